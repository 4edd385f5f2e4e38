"""What a cap's counters must be, summed from entries and open claims."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from django.db.models import BigIntegerField, F, Model, Q, QuerySet, Value
from django.db.models.functions import Cast, NullIf
from django.db.models.lookups import Exact

from spendcap.models import Claim, Entry
from spendcap.models.functions import Member, exact_sum, read_sum
from spendcap.rules.amounts import Labels
from spendcap.rules.caps import SHARED, Cap
from spendcap.rules.windows import Window

M = TypeVar("M", bound=Model)


class Sums(NamedTuple):
    spent: int = 0
    held: int = 0

    def plus(self, other: "Sums") -> "Sums":
        return Sums(self.spent + other.spent, self.held + other.held)


def with_labels(rows: QuerySet[M], labels: Labels) -> QuerySet[M]:
    return rows.filter(*(Exact(Member("labels", key), value) for key, value in labels.items()))


def covered(rows: QuerySet[M], cap: Cap) -> QuerySet[M]:
    """`Cap.covers` for queries."""
    rows = with_labels(rows, cap.match)
    return rows.exclude(Exact(Member("labels", cap.per), SHARED)) if cap.skips else rows


def window_sums(
    tenant_id: int | None, cap: Cap, window: Window, only: str | None = None
) -> dict[str, Sums]:
    """The sums for each `per` value, or for `only` that one. The shared one is always there."""
    rows = counted_by(tenant_id, cap)
    if cap.per and only is not None:
        rows &= Q(Exact(Member("labels", cap.per), only))
    spent, held = sum_rows(cap, window, rows)
    # One statement is one snapshot, so a settle that commits meanwhile is counted exactly once.
    return _collect(spent.union(held, all=True))


def held_sums(tenant_id: int | None, cap: Cap, window: Window) -> dict[str, Sums]:
    """`window_sums` of the open claims alone."""
    _, held = sum_rows(cap, window, counted_by(tenant_id, cap))
    return _collect(held)


def counted_by(tenant_id: int | None, cap: Cap) -> Q:
    return Q() if cap.source == "platform" else Q(tenant_id=tenant_id)


def sum_rows(cap: Cap, window: Window, only: Q, **groups: Any) -> Iterator[QuerySet[Any]]:
    """The queries for what a cap counts as spent and as held, by `per` value and `groups`."""
    entries = Entry.objects.filter(meter=cap.meter, at__gte=window.start, at__lt=window.end)
    claims = Claim.objects.filter(
        state="held", created_at__gte=window.start, created_at__lt=window.end
    )
    granted = Cast(NullIf(Member("granted", cap.meter), Value("")), BigIntegerField())
    value = Member("labels", cap.per) if cap.per else Value(SHARED)
    parts: list[tuple[QuerySet[Any], Any, str]] = [
        (entries, F("amount"), "spent"),
        (claims, granted, "held"),
    ]
    for rows, amount, column in parts:
        rows = covered(rows.filter(only), cap)
        grouped = rows.values(column=Value(column), value=value, **groups)
        yield grouped.annotate(**exact_sum("sum", amount))


def _collect(rows: Iterable[dict[str, Any]]) -> dict[str, Sums]:
    sums: dict[str, Sums] = defaultdict(Sums, {SHARED: Sums()})
    for row in rows:
        if total := read_sum("sum", row):
            sums[row["value"]] = sums[row["value"]]._replace(**{row["column"]: total})
    return dict(sums)
