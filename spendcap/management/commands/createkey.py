from argparse import ArgumentParser
from typing import Any

from spendcap import services
from spendcap.management.base import SpendcapCommand
from spendcap.models.keys import ROLES


class Command(SpendcapCommand):
    help = "Print a new API key. Only its digest is stored, so it cannot be shown again."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--role", required=True, choices=ROLES)
        parser.add_argument("--tenant", help="bind the key to this tenant; else it reaches all")
        parser.add_argument("--name", default="", help="what the key is for")
        parser.add_argument(
            "--plan", action="append", dest="plans", help="a plan that a provision key may use"
        )

    def handle(self, *args: Any, **options: Any) -> str | None:
        fields = {name: options[name] for name in ("role", "tenant", "name", "plans")}
        return services.create_key(actor=self.actor, **fields)[1]
