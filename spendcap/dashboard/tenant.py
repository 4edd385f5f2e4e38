"""One tenant's page."""

from datetime import timedelta
from functools import reduce
from math import inf
from typing import Any

from django.db.models import Sum
from django.http import HttpRequest, HttpResponse

from spendcap.dashboard import balances, breakdown, charts
from spendcap.dashboard.access import admin_url, find_tenant, may, page, show, sight_of
from spendcap.dashboard.choices import Scope, edges, slice_of
from spendcap.dashboard.gauges import Gauge, first_to_run_out, gauges_of
from spendcap.dashboard.jobs import newest_jobs
from spendcap.dashboard.lists import LISTS
from spendcap.models import Tenant
from spendcap.models.functions import database_now
from spendcap.reports.rollups import Rollups, Spend
from spendcap.rules.windows import Window

RECENT = 8
PER_VALUES = 4
_LIFETIME_SHOWN = timedelta(days=60), timedelta(days=30)  # before and after today
_INTERVALS = {"day": "hour", "week": "day", "month": "day", "lifetime": "day"}


@page
def tenant_page(request: HttpRequest, slug: str) -> HttpResponse:
    tenant, rollups = find_tenant(request, slug), Rollups()
    scope = Scope(request, sight_of(request, tenant), tenant.calendar, database_now())
    caps = gauges_of([tenant.pk], scope.now, scope.sight, values=PER_VALUES).get(tenant, [])
    times = scope.edges()
    sums = rollups.series([tenant.pk], scope.meter, times)[tenant.pk]
    context = {
        "tenant": tenant,
        "scope": scope,
        "sight": scope.sight,
        "caps": [{"gauge": first, "others": others} for first, *others in caps],
        "outlook": _outlook(request, tenant, scope, [each[0] for each in caps], rollups),
        "total": reduce(Spend.plus, sums),
        "chart": charts.bars(times, sums, scope.meter, scope.interval, scope.zone),
        "models": breakdown.by_model(tenant, scope, rollups),
        "labels": breakdown.preview(request, tenant, scope),
        **balances.of_tenant(request, tenant, scope.sight, scope.now, rollups),
        **_records(tenant, scope),
        "may": {
            action: may(request, action)
            for action in ("add_cap", "change_cap", "add_topup", "delete_topup", "change_tenant")
        },
        "settings_url": may(request, "change_tenant")
        and admin_url("spendcap_tenant_change", tenant.pk),
    }
    return show(request, "tenant", context, zone=scope.zone)


def _records(tenant: Tenant, scope: Scope) -> dict[str, Any]:
    lists = {
        name: scope.sight.rows(find(tenant, scope.window)) for name, (_, find) in LISTS.items()
    }
    lists["jobs"] = newest_jobs().filter(tenant=tenant)
    refused = lists["refusals"].filter(shadow=False).aggregate(sum=Sum("count", default=0))
    return {
        "counts": {
            "refusals": refused["sum"],
            "overruns": lists["overruns"].count(),
            "unpriced": lists["unpriced"].count(),
        },
        "recent": {
            name.replace("-", "_"): slice_of(lists[name], RECENT)
            for name in ("refusals", "holds", "alerts", "top-ups", "jobs", "entries")
        },
    }


def _outlook(
    request: HttpRequest, tenant: Tenant, scope: Scope, gauges: list[Gauge], rollups: Rollups
) -> dict[str, Any] | None:
    """Cumulative spend against one cap. Rollups know no labels, so not against a narrower one."""
    whole = [
        gauge
        for gauge in gauges
        if gauge.line.cap.period in _INTERVALS and not (gauge.line.cap.match or gauge.line.cap.per)
    ]
    if not whole:
        return None

    def interest(gauge: Gauge) -> tuple[float, ...]:
        cap = gauge.line.cap
        chosen = cap.name == request.GET.get("cap")
        soon = -gauge.runs_out_at.timestamp() if gauge.runs_out_at else -inf
        urgency = gauge.state == "at", soon, gauge.share
        return chosen, cap.meter == scope.meter, cap.mode == "enforce", *urgency

    gauge = max(whole, key=interest)
    cap, window = gauge.line.cap, gauge.line.window
    if cap.period == "lifetime":
        before, after = (
            scope.calendar.window("day", moment).start
            for moment in (scope.now - _LIFETIME_SHOWN[0], scope.now + _LIFETIME_SHOWN[1])
        )
        window = Window(before, after)
    interval = _INTERVALS[cap.period]
    times = edges(scope.calendar, interval, window)
    sums = rollups.series([tenant.pk], cap.meter, times)[tenant.pk]
    return {
        "gauge": gauge,
        "first": first_to_run_out(gauges) if gauge.line.remaining else None,
        "names": [each.line.cap.name for each in whole],
        "chart": charts.cumulative(gauge, times, sums, interval, scope.zone),
    }
