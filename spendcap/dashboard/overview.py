"""The overview: total spend, and the tenants that the viewer may see."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from django.db.models import Q, QuerySet, Sum, Value
from django.db.models.functions import Coalesce, Lower, NullIf
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from spendcap.dashboard import charts
from spendcap.dashboard.access import admin_url, is_staff, page, show, visible_tenants
from spendcap.dashboard.choices import Scope, one_of, page_of
from spendcap.dashboard.gauges import FIRST_SPEND, Gauge, tightest
from spendcap.models import ApiKey, Cap, Claim, Entry, Refusal, Tenant
from spendcap.models.functions import database_now, without_jit
from spendcap.models.rollups import ALL_TENANTS
from spendcap.reports.budget import budget_lines
from spendcap.reports.rollups import Rollups, Spend
from spendcap.reports.standing import Standing, is_capped
from spendcap.rules.windows import Calendar

PAGE_SIZE = 25
WATCHED = 4
_FEW = 1000  # tenants, whose rollups are quicker to look up than everyone's are to read
FILTERS = {
    "": "All",
    "near": "Near cap",
    "at": "At cap",
    "frozen": "Frozen",
    "uncapped": "Uncapped",
    "archived": "Archived",
}
SORTS = ("-spend", "spend", "-cap", "cap", "-refusals", "refusals", "name", "-name")


@page
@without_jit()
def overview(request: HttpRequest) -> HttpResponse:
    scope, staff = Scope(request, Calendar(), database_now()), is_staff(request)
    chosen, sort = one_of(request, "filter", FILTERS, ""), one_of(request, "sort", SORTS, "-spend")
    visible = visible_tenants(request)
    own = None if staff else list(visible.values_list("pk", flat=True))
    if own == []:
        return show(request, "no_tenants", {})

    # Every tenant gets a number to filter and sort by. Only those on show get more.
    rollups, standing = Rollups(), Standing(own, scope.now)
    archived = set(visible.filter(archived=True).order_by().values_list("pk", flat=True))
    near = {k: v for k, v in standing.shares(near_only=True).items() if k not in archived}
    at_cap = {tenant_id for tenant_id, share in near.items() if share >= 1}
    refusals = _refusals(own, scope)
    found = _find(visible, request.GET.get("q", "").strip(), chosen, sort)
    if chosen in ("near", "at"):
        found = [each for each in found if each in near and (each in at_cap) == (chosen == "at")]
    scores: Mapping[int, float] = refusals if sort.endswith("refusals") else {}
    if sort.endswith("spend"):
        scores = rollups.by_tenant(
            found if len(found) <= _FEW else own, scope.meter, scope.window, scope.now
        )
    elif sort.endswith("cap"):
        scores = standing.shares(near_only=False)
    found.sort(key=lambda tenant_id: scores.get(tenant_id, 0), reverse=sort.startswith("-"))
    listed = page_of(request, found, PAGE_SIZE)
    watched = sorted(near, key=lambda each: (-min(near[each], 1), -refusals.get(each, 0), each))
    watched = watched[:WATCHED]

    edges, everyone = scope.edges(), own or [ALL_TENANTS]
    series = rollups.series({*listed.rows, *everyone}, scope.meter, edges)
    totals = [reduce(Spend.plus, part) for part in zip(*map(series.get, everyone), strict=True)]
    rows = _rows([*listed.rows, *watched], scope)
    so_far = sum(edge <= scope.now for edge in edges) or None
    for tenant_id in rows.keys() & listed.rows:
        rows[tenant_id] |= {
            "spend": reduce(Spend.plus, series[tenant_id]),
            "trend": charts.sparkline(series[tenant_id][:so_far]),
            "refusals": refusals.get(tenant_id, 0),
        }
    context = {
        "scope": scope,
        "total": reduce(Spend.plus, totals),
        "chart": charts.bars(edges, totals, scope.meter, scope.interval, scope.zone),
        "counts": {"near": len(near) - len(at_cap), "at": len(at_cap), "found": len(found)},
        "refused": sum(refusals.values()),
        "watched": [rows[each] for each in watched if each in rows],
        "rows": [rows[each] for each in listed.rows if each in rows],
        "page": listed,
        "filters": FILTERS,
        "filter": chosen,
        "sort": sort,
        "platform": [Gauge(line, scope.now) for line in budget_lines(None)] if staff else [],
        "steps": _first_steps(request) if staff else None,
    }
    return show(request, "overview", context)


def _find(tenants: QuerySet[Tenant], search: str, chosen: str, sort: str) -> list[int]:
    tenants = tenants.filter(archived=chosen == "archived")
    if search:
        tenants = tenants.filter(Q(slug__icontains=search) | Q(name__icontains=search))
    if chosen == "frozen":
        tenants = tenants.filter(frozen=True)
    if chosen == "uncapped":
        tenants = tenants.exclude(is_capped())
    if sort.endswith("name"):
        name = Lower(Coalesce(NullIf("name", Value("")), "slug"))
        tenants = tenants.order_by(name.desc() if sort == "-name" else name, "pk")
    else:
        tenants = tenants.order_by("pk")
    return list(tenants.values_list("pk", flat=True))


def _refusals(tenant_ids: list[int] | None, scope: Scope) -> dict[int, int]:
    start, end = scope.window
    rows = Refusal.objects.filter(shadow=False, minute__gte=start, minute__lt=end)
    if tenant_ids is not None:
        rows = rows.filter(tenant__in=tenant_ids)
    return dict(rows.values_list("tenant").annotate(sum=Sum("count")))


def _rows(tenant_ids: list[int], scope: Scope) -> dict[int, dict[str, Any]]:
    chosen = Tenant.objects.filter(pk__in=tenant_ids).select_related("plan")
    tenants = list(chosen.annotate(first_spend=FIRST_SPEND))
    lines = Standing(tenant_ids, scope.now).lines(tenants)
    rows = {}
    for tenant in tenants:
        gauges = [
            Gauge(line, scope.now, tenant.time_zone, tenant.first_spend)
            for [line] in lines[tenant.pk]
        ]
        rows[tenant.pk] = {"tenant": tenant, "gauge": tightest(gauges)}
    return rows


def _first_steps(request: HttpRequest) -> dict[str, Any] | None:
    """Shown until the first claim."""
    if Entry.objects.exists() or Claim.objects.exists():
        return None
    tenant = Tenant.objects.first()
    api = request.build_absolute_uri(reverse("spendcap:overview")) + "api/v1"
    return {
        "tenant": tenant,
        "capped": tenant and Cap.objects.exists(),
        "key": ApiKey.objects.exclude(role="read").filter(revoked_at=None).exists(),
        "tenant_url": admin_url("spendcap_tenant_change", tenant.pk)
        if tenant
        else admin_url("spendcap_tenant_add"),
        "key_url": admin_url("spendcap_apikey_add"),
        "api": api,
        "claims_url": f"{api}/tenants/{tenant.slug if tenant else 'acme'}/claims",
    }
