"""The table of live figures: where each cap in force stands."""

from collections.abc import Sequence
from typing import Any

from spendcap.admin import display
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


def figures(lines: Sequence[Line]) -> list[dict[str, Any]]:
    """The rows of `budget.html`."""
    return [
        line.describe(lambda units, meter=line.cap.meter: display.amount(units, meter))  # type: ignore[misc]
        | {
            "rule": display.cap(line.cap),
            "whose": display.labels({line.cap.per: line.value}) if line.value else "",
            "is_topped_up": bool(line.topped_up),
            "percent": 100 - 100 * line.remaining // line.limit if line.limit else 100,
            "resets_at": display.moment(line.resets_at),
        }
        for line in lines
    ]
