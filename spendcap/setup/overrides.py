"""Storing caps' overrides, under the lock of the change."""

from collections import defaultdict
from collections.abc import Sequence

from django.db.models import QuerySet

from spendcap.db.database import Database, Writes
from spendcap.models import Cap
from spendcap.models.caps import Override


def by_cap(rows: QuerySet[Override]) -> dict[int, dict[str, int]]:
    """A cap with none has an empty mapping."""
    found: dict[int, dict[str, int]] = defaultdict(dict)
    for cap_id, value, amount in rows.values_list("cap", "value", "amount"):
        found[cap_id][value] = amount
    return found


def store(changes: Sequence[tuple[Cap | None, Cap]]) -> None:
    """Give each saved cap the overrides that were set on it, in place of its old self's."""
    changed = [new for old, new in changes if new.overrides != (old.overrides if old else {})]
    if fresh := {(cap.tenant_id, cap.name): cap for cap in changed if cap.pk is None}:
        written = Cap.objects.filter(tenant__in={tenant_id for tenant_id, _ in fresh})
        for pk, tenant_id, name in written.values_list("pk", "tenant", "name"):
            if cap := fresh.get((tenant_id, name)):  # written in bulk, which gives no ids
                cap.pk = pk
    if changed:
        Override.objects.filter(cap__in=changed).delete()
        rows = [
            {"cap_id": cap.pk, "value": value, "amount": amount}
            for cap in changed
            for value, amount in cap.overrides.items()
        ]
        Database().write(Writes().add(Override, rows))
