"""The overview: each tenant's spend against its caps."""

from django.http import HttpRequest, HttpResponse

from spendcap.dashboard.access import find_tenant, page, show, visible_tenants
from spendcap.dashboard.figures import natural
from spendcap.models import Tenant
from spendcap.reports.budget import budget_lines


def _row(tenant: Tenant) -> tuple[Tenant, list[list[str]]]:
    return tenant, [
        [line.cap.name, *(natural(n, line.cap.meter) for n in (line.spent, line.held, line.limit))]
        for line in budget_lines(tenant, platform=False)
    ]


@page
def overview(request: HttpRequest) -> HttpResponse:
    return show(request, "overview", {"rows": map(_row, visible_tenants(request)[:100])})


@page
def tenant(request: HttpRequest, slug: str) -> HttpResponse:
    return show(request, "overview", {"rows": [_row(find_tenant(request, slug))]})
