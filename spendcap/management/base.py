from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import DatabaseError

from spendcap.errors import SpendcapError


class SpendcapCommand(BaseCommand):
    """Says what went wrong in one line, with no traceback."""

    actor = "command line"

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except (SpendcapError, DatabaseError) as error:
            cause = f" ({error.__cause__})" if isinstance(error.__cause__, DatabaseError) else ""
            raise CommandError(f"{error}{cause}") from error
