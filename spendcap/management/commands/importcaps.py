from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from spendcap.management.base import SpendcapCommand
from spendcap.reports.changes import summary_in_words
from spendcap.rules.limits import MAX_BODY_BYTES
from spendcap.setup.imports import import_caps


class Command(SpendcapCommand):
    help = (
        "Create and change tenants and caps from a CSV file, all or nothing. "
        "Its columns are tenant, name, meter, amount and period, and any other cap or tenant field."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", help="the CSV file")
        parser.add_argument("--dry-run", action="store_true", help="only show what would change")

    def handle(self, *args: Any, **options: Any) -> str:
        try:
            with Path(options["file"]).open("rb") as file:
                data = file.read(MAX_BODY_BYTES + 1)
        except OSError as error:
            raise CommandError(f"cannot read {options['file']}: {error.strerror}") from None
        changes = import_caps(data, dry_run=options["dry_run"], actor=self.actor)
        for change in changes:
            self.stdout.write(f"{change.action} {change.kind} {change.subject}: {change.in_words}")
        verb = "A dry run, so nothing was changed. It found" if options["dry_run"] else "Imported"
        return f"{verb} {summary_in_words(changes)}."
