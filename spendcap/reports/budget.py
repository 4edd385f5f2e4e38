"""Where a tenant's caps stand."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet

from spendcap import models
from spendcap.models.caps import IN_FORCE, PLATFORM, Override
from spendcap.models.functions import database_now
from spendcap.reports.sums import Sums, window_sums
from spendcap.rules.amounts import Labels
from spendcap.rules.caps import SHARED, Cap, Line, TopUp, in_force, line_for
from spendcap.rules.windows import Calendar


def caps_of(tenant: models.Tenant | None) -> list[Cap]:
    """The caps in force for a tenant, the platform's too. With no tenant, those alone."""
    owners = PLATFORM
    if tenant:
        owners |= Q(tenant=tenant)
    if tenant and tenant.plan_id:
        owners |= Q(plan_id=tenant.plan_id)
    return in_force(cap.as_rule() for cap in models.Cap.objects.filter(owners))


def budget_lines(
    tenant: models.Tenant | None,
    *,
    at: datetime | None = None,
    labels: Labels | None = None,
    platform: bool = True,
) -> list[Line]:
    """Today's caps in the windows of `at`. `labels` choose the counter of each `per` cap."""
    at, labels = at or database_now(), labels or {}
    caps = [cap for cap in caps_of(tenant) if platform or cap.source != "platform"]
    tallies = models.Tally.objects.filter(IN_FORCE, Q(tenant=tenant) | Q(tenant=None))
    stored = models.Counter.objects.filter(
        tally__in=tallies, value__in={SHARED, *labels.values()}
    ).select_related("tally")
    counters = {
        (row.tally.cap_id, row.tally.window, row.value): Sums(row.spent, row.held) for row in stored
    }
    tenant_id = tenant.pk if tenant else None
    top_ups = by_tenant(top_ups_at(at).filter(tenant=tenant))[tenant_id]
    overrides = overrides_of(caps, value__in=labels.values()) if labels else {}
    lines = []
    for cap in caps:
        window = cap.window(tenant.calendar if tenant else Calendar(), at)
        value = cap.value_of(labels)
        if (cap.id, window, SHARED) in counters:
            sums = counters.get((cap.id, window, value), Sums())
        else:  # Reads store no counters.
            sums = window_sums(tenant_id, cap, window, value).get(value, Sums())
        lines.append(line_for(cap, window, value, sums, top_ups, overrides.get((cap.id, value))))
    return lines


def overrides_of(caps: Iterable[Cap], **only: Any) -> dict[tuple[int, str], int]:
    """By cap's id and value. With no `per` cap among them, it needs no query."""
    rows = Override.objects.filter(cap__in={cap.id for cap in caps if cap.per}, **only)
    return {(cap, value): units for cap, value, units in rows.values_list("cap", "value", "amount")}


def top_ups_at(moment: datetime) -> QuerySet[models.TopUp]:
    return models.TopUp.objects.filter(created_at__lte=moment, expires_at__gt=moment)


def by_tenant(top_ups: QuerySet[models.TopUp]) -> dict[int | None, list[TopUp]]:
    """A tenant with none has an empty list."""
    found: dict[int | None, list[TopUp]] = defaultdict(list)
    rows: Any = top_ups.values("tenant", "cap_name", "meter", "per", "value", "amount")
    for row in rows:
        found[row.pop("tenant")].append(TopUp(**row))
    return found
