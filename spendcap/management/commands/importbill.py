from argparse import ArgumentParser
from typing import Any

from spendcap.bills.storing import import_bill, in_words
from spendcap.management.base import SpendcapCommand, read_file


class Command(SpendcapCommand):
    help = (
        "Import a provider's bill, all or nothing: OpenAI's or Anthropic's cost export, "
        "or a CSV file with the columns date, model and usd."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", help="the CSV file")
        parser.add_argument("--provider", required=True, help="such as openai")
        parser.add_argument("--account", help="an upstream's name, if you have several accounts")
        parser.add_argument("--dry-run", action="store_true", help="only show what the file holds")

    def handle(self, *args: Any, **options: Any) -> str:
        choices = {name: options[name] for name in ("provider", "account", "dry_run")}
        days = import_bill(read_file(options["file"]), actor=self.actor, **choices)
        for each in days:
            was = "" if each.before in (None, each.billed) else f" (was ${each.before:,f})"
            self.stdout.write(f"{each.day} ${each.billed:,f}{was}")
        found, *notes = in_words(days)
        verb = "A dry run, so nothing was changed. It found" if options["dry_run"] else "Imported"
        return "\n".join([f"{verb} {found}.", *notes])
