"""A tenant's statements: the list of its months, and one month as a page or a file."""

from datetime import date, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import Min
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse

from spendcap.dashboard.access import find_tenant, is_staff, page, show, sight_of
from spendcap.dashboard.choices import page_of
from spendcap.ledger.billing.statements import find_statement
from spendcap.models import Tenant
from spendcap.models.functions import database_now
from spendcap.reports import exports, statements
from spendcap.reports.billing import tariff_of
from spendcap.reports.booked import Booked
from spendcap.reports.sight import Sight
from spendcap.rules.amounts import USD
from spendcap.rules.billing.months import Month, month_name

PAGE_SIZE = 12


@page
def month_list(request: HttpRequest, slug: str) -> HttpResponse:
    tenant = find_tenant(request, slug)
    sight, months = sight_of(request, tenant), _months(tenant)
    listed = page_of(request, months[::-1], PAGE_SIZE)
    paid = _pays_in(tenant)
    rows = [_shown(find_statement(tenant, month_name(each), sight), paid) for each in listed.rows]
    context = {"tenant": tenant, "sight": sight, "rows": rows, "page": listed}
    return show(request, "statements", context, zone=ZoneInfo(tenant.time_zone))


@page
def one(request: HttpRequest, slug: str, month: str) -> HttpResponse:
    tenant = find_tenant(request, slug)
    sight, months = _sight(request, tenant), _months(tenant)
    found = find_statement(tenant, month, sight)
    paid, totals = _pays_in(tenant), found.totals
    meters = sorted(totals, key=lambda meter: (meter == paid, meter == USD, meter))
    context = {
        "tenant": tenant,
        "sight": sight,
        **_shown(found, paid),
        "cost_is_secret": is_staff(request) and Sight.of_members([tenant.pk]).hides_cost,
        "meters": meters,
        "lines": [
            (model, [(meter, line.get(meter, Booked())) for meter in meters])
            for model, line in sorted(found.lines.items(), key=lambda item: not item[0])
        ],
        "totals": [(meter, totals[meter]) for meter in meters],
        "has_late": any(each.late for each in totals.values()),
        "has_estimates": any(each.estimated for each in totals.values()),
        "earlier": found.month > months[0] and month_name(found.month - 1),
        "later": found.month < months[-1] and month_name(found.month + 1),
    }
    return show(request, "statement", context, zone=ZoneInfo(tenant.time_zone))


@page
def download(request: HttpRequest, slug: str, month: str) -> StreamingHttpResponse:
    tenant = find_tenant(request, slug)
    found = find_statement(tenant, month, _sight(request, tenant))
    return exports.download(statements.as_csv([found]), f"{slug}-statement-{month}.csv")


def _sight(request: HttpRequest, tenant: Tenant) -> Sight:
    """Staff pass a statement on, so they too get it as the tenant sees it, unless they ask."""
    return sight_of(request, tenant) if "cost" in request.GET else Sight.of_members([tenant.pk])


def _months(tenant: Tenant) -> range:
    """From the first in which anything can have been booked, to the running one."""
    first = tenant.entries.aggregate(at=Min("at", default=tenant.created_at))["at"]
    since = min(first, tenant.created_at)
    now = database_now()
    return range(tenant.months.at(min(since, now)), tenant.months.at(now) + 1)


def _pays_in(tenant: Tenant) -> str:
    tariff = tariff_of(tenant)
    return tariff.meter if tariff else USD


def _shown(found: statements.Statement, paid: str) -> dict[str, Any]:
    """An earlier tariff may have charged in another meter, so any that has a unit is a total."""
    totals = found.totals
    charged = [meter for meter in totals if found.units[meter] or meter == paid != USD] or [paid]
    return {
        "statement": found,
        "title": _first_day(found.month),
        "last_moment": found.window.end - timedelta.resolution,
        "charged": [(meter, totals.get(meter, Booked()).amount) for meter in charged],
    }


def _first_day(month: Month) -> date:
    return date(month // 12, month % 12 + 1, 1)
