"""Storing caps' overrides, under the lock of the change."""

from collections.abc import Sequence

from spendcap.db.database import Database, Writes
from spendcap.models import Cap
from spendcap.models.caps import Override


def store(changes: Sequence[tuple[Cap | None, Cap]]) -> None:
    """Give each saved cap the overrides that were set on it, in place of its old self's."""
    changed = [new for old, new in changes if new.overrides != (old.overrides if old else {})]
    if changed:
        Override.objects.filter(cap__in=changed).delete()
        rows = [
            {"cap_id": cap.pk, "value": value, "amount": amount}
            for cap in changed
            for value, amount in cap.overrides.items()
        ]
        Database().write(Writes().add(Override, rows))
