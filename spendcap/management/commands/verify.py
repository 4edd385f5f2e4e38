from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from spendcap import services
from spendcap.management.base import SpendcapCommand


class Command(SpendcapCommand):
    help = "Check that every counter and rollup equals its entries and open claims."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--repair", action="store_true", help="rebuild what is wrong")

    def handle(self, *args: Any, **options: Any) -> str:
        if options["repair"]:
            for fault in services.verify(repair=True):
                self.stdout.write(f"Repaired: {fault}")
        faults = services.verify()
        for fault in faults:
            self.stdout.write(fault)
        if faults:
            raise CommandError(
                f"{len(faults)} fault(s); `verify --repair` rebuilds from the ledger"
            )
        return "Every counter equals its entries and open claims, and so does every rollup."
