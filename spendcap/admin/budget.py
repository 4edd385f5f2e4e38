"""The table of live figures: where each cap in force stands."""

from collections.abc import Sequence
from typing import Any

from django.utils import timezone

from spendcap.admin import display
from spendcap.admin.fields import write_labels
from spendcap.models import Counter, Tenant
from spendcap.reports.budget import budget_lines
from spendcap.reports.sums import window_sums
from spendcap.rules.caps import Line


def tenant_lines(tenant: Tenant, *, platform: bool) -> list[Line]:
    """A `per` cap has a counter for each value, and is shown by the one that has spent most."""
    lines = budget_lines(tenant, platform=platform)
    return [_fullest(tenant, line) if line.cap.per else line for line in lines]


def _fullest(tenant: Tenant, line: Line) -> Line:
    cap, window = line.cap, line.window
    built = Counter.objects.filter(
        tenant=tenant, cap=cap.id, window_start=window.start, window_end=window.end
    )
    value = built.order_by("-spent", "-held").values_list("value", flat=True).first()
    if value is None:
        sums = window_sums(tenant.pk, cap, window)
        value = max(sums, key=sums.__getitem__)
    lines = budget_lines(tenant, labels={cap.per: value}, platform=False) if value else []
    return next((each for each in lines if each.cap.id == cap.id), line)


def figures(lines: Sequence[Line], time_zone: str = "UTC") -> list[dict[str, Any]]:
    """The rows of `budget.html`."""
    with timezone.override(time_zone):
        return [_row(line) for line in lines]


def _row(line: Line) -> dict[str, Any]:
    cap, limit = line.cap, line.limit
    amounts = {"Spent": line.spent, "Held": line.held, "Remaining": line.remaining}
    return {
        "name": cap.name,
        "source": cap.source,
        "rule": display.cap(cap),
        "whose": write_labels({cap.per: line.value}) if line.value else "",
        "topped_up": display.amount(line.topped_up, cap.meter) if line.topped_up else "",
        "figures": {label: display.figure(units, cap.meter) for label, units in amounts.items()},
        "percent": 100 * (limit - line.remaining) // limit if limit else 100,
        "resets_at": display.moment(line.resets_at, "%Y-%m-%d %H:%M %Z"),
    }
