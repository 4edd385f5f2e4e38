"""A tenant's records, a page at a time or as CSV."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse

from spendcap.dashboard.access import find_tenant, page, show, sight_of
from spendcap.dashboard.choices import Scope, page_of
from spendcap.errors import InvalidError
from spendcap.models import Tenant
from spendcap.models.functions import database_now
from spendcap.reports import exports
from spendcap.reports.usage import find_entries, usage
from spendcap.rules.windows import Window

PAGE_SIZE = 50


def _between(column: str, window: Window) -> dict[str, Any]:
    return {f"{column}__gte": window.start, f"{column}__lt": window.end}


def _refusals(tenant: Tenant, window: Window) -> QuerySet[Any]:
    return tenant.refusals.filter(**_between("minute", window)).order_by("-minute", "-last_at")


def _alerts(tenant: Tenant, window: Window) -> QuerySet[Any]:
    return tenant.alerts.filter(**_between("created_at", window)).order_by("-pk")


def _holds(tenant: Tenant, window: Window) -> QuerySet[Any]:
    """All that are open, whatever the dates."""
    return tenant.claims.filter(state="held").order_by("expires_at", "pk")


def _entries(tenant: Tenant, window: Window) -> QuerySet[Any]:
    entries = tenant.entries.filter(**_between("at", window))
    return entries.select_related("claim").order_by("-at", "-pk")


def _marked(mark: str, tenant: Tenant, window: Window) -> QuerySet[Any]:
    claims = tenant.claims.filter(**{mark: True}, **_between("created_at", window))
    return claims.order_by("-created_at", "pk")


# Each has a title, and a template of its name.
LISTS: dict[str, tuple[str, Callable[[Tenant, Window], QuerySet[Any]]]] = {
    "refusals": ("Refusals", _refusals),
    "alerts": ("Alerts", _alerts),
    "holds": ("Open holds", _holds),
    "entries": ("Entries", _entries),
    "overruns": ("Overruns", partial(_marked, "overran")),
    "unpriced": ("Claims with unpriced tokens", partial(_marked, "unpriced")),
}


@page
def records(request: HttpRequest, slug: str, name: str) -> HttpResponse:
    tenant = find_tenant(request, slug)
    scope = Scope(request, sight_of(request, tenant), tenant.calendar, database_now())
    title, find = LISTS[name]
    context = {
        "tenant": tenant,
        "scope": scope,
        "sight": scope.sight,
        "name": name,
        "title": title,
        "table": f"spendcap/dashboard/tables/{name}.html",
        "page": page_of(request, scope.sight.rows(find(tenant, scope.window)), PAGE_SIZE),
    }
    return show(request, "records", context, zone=scope.zone)


@page
def download(request: HttpRequest, slug: str, name: str) -> StreamingHttpResponse:
    """Every meter, over the chosen dates."""
    tenant = find_tenant(request, slug)
    scope = Scope(request, sight_of(request, tenant), tenant.calendar, database_now())
    if scope.problem:
        raise InvalidError(scope.problem)
    entries = find_entries(tenant, since=scope.window.start, until=scope.window.end)
    entries = scope.sight.rows(entries)
    if name == "usage":
        sums = usage(entries, tenant.calendar, interval="day", group_by=["model"])
        chunks = exports.usage_csv(sums, ["model"])
    else:
        chunks = exports.entries_csv(entries)
    return exports.download(chunks, f"{slug}-{name}-{scope.first}-to-{scope.last}.csv")
