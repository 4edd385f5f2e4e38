"""Where a tenant's caps stand."""

from collections.abc import Iterable
from datetime import datetime

from django.db.models import Q

from spendcap import models
from spendcap.models.caps import PLATFORM
from spendcap.models.functions import database_now
from spendcap.reports.sums import Sums, window_sums
from spendcap.rules.amounts import Labels
from spendcap.rules.caps import SHARED, Cap, Line, TopUp, in_force, topped_up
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
    counters = {
        (counter.cap_id, counter.window_start, counter.window_end, counter.value): counter
        for counter in models.Counter.objects.filter(
            Q(tenant=tenant) | Q(tenant=None), value__in={SHARED, *labels.values()}
        )
    }
    top_ups = _top_ups(tenant, at)
    lines = []
    for cap in caps:
        window = cap.window(tenant.calendar if tenant else Calendar(), at)
        value = cap.value_of(labels)
        if (cap.id, *window, SHARED) in counters:
            sums = counters.get((cap.id, *window, value), Sums())
        else:  # Reads store no counters.
            sums = window_sums(tenant.pk if tenant else None, cap, window, value).get(value, Sums())
        lines.append(
            Line(cap, window, value, sums.spent, sums.held, topped_up(cap, value, top_ups))
        )
    return lines


def _top_ups(tenant: models.Tenant | None, at: datetime) -> Iterable[TopUp]:
    active = models.TopUp.objects.filter(tenant=tenant, created_at__lte=at, expires_at__gt=at)
    return [TopUp(*row) for row in active.values_list(*TopUp._fields)]
