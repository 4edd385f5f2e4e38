"""A tenant's spend by model, from rollups, and by any other label, from a bounded range."""

from collections import Counter
from datetime import datetime
from typing import Any

from django.db.models import FloatField, Sum
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse

from spendcap.dashboard import choices
from spendcap.dashboard.access import find_tenant, page, show, sight_of
from spendcap.dashboard.choices import Page, Scope, page_of, slice_of
from spendcap.errors import InvalidError
from spendcap.models import Tenant
from spendcap.models.functions import Member, database_now
from spendcap.reports.rollups import ENTRY_SUMS, Rollups, Spend
from spendcap.reports.usage import find_entries
from spendcap.rules.amounts import USD
from spendcap.rules.claims import TOKENS
from spendcap.rules.fields import LabelKey, check

TOP = 8
PAGE_SIZE = 100
PREVIEW_ENTRIES = 10_000
MAX_DAYS = 92
_SAMPLE = 200  # the newest entries, whose labels are offered
_NOT_A_LABEL = "Type only a label's name, such as user, with no space and no value."

Row = dict[str, Any]


def by_model(tenant: Tenant, scope: Scope, rollups: Rollups) -> Page[Row]:
    return _with_bars(slice_of(_models(tenant, scope, rollups), TOP))


def preview(request: HttpRequest, tenant: Tenant, scope: Scope) -> dict[str, Any]:
    """Only as far back as the newest entries reach, so that a busy tenant's page stays quick."""
    newest = find_entries(tenant, since=scope.window.start, until=scope.window.end).order_by("-at")
    seen = Counter(
        key for labels in newest.values_list("labels", flat=True)[:_SAMPLE] for key in labels
    )
    del seen["model"]
    keys = sorted(seen, key=lambda key: (key != "user", -seen[key], key))
    key, problem = keys[0] if keys else "user", ""
    try:
        key = _label(request.GET.get("label", ""), key)
    except InvalidError:
        problem = _NOT_A_LABEL
    beyond = newest.values_list("at", flat=True)[PREVIEW_ENTRIES : PREVIEW_ENTRIES + 1]
    since = next(iter(beyond), None)
    found = slice_of(_values(tenant, scope, key, since or scope.window.start), TOP)
    shown = _with_bars(_read(found))
    return {"key": key, "problem": problem, "offered": keys, "since": since, "page": shown}


@page
def whole(request: HttpRequest, slug: str) -> HttpResponse:
    tenant = find_tenant(request, slug)
    # `label` belongs to the tenant's page, whose view comes along for the way back.
    key = _label(request.GET.get("by") or request.GET.get("label", ""), "user")
    most_days = choices.MAX_DAYS if key == "model" else MAX_DAYS
    scope = Scope(request, sight_of(request, tenant), tenant.calendar, database_now(), most_days)
    if key == "model":
        found = page_of(request, _models(tenant, scope, Rollups()), PAGE_SIZE)
    else:
        found = _read(page_of(request, _values(tenant, scope, key, scope.window.start), PAGE_SIZE))
    context = {"tenant": tenant, "scope": scope, "key": key, "page": _with_bars(found)}
    return show(request, "breakdown", context, zone=scope.zone)


def _label(text: str, default: str) -> str:
    return str(check(LabelKey, text.strip() or default, field="label"))


def _models(tenant: Tenant, scope: Scope, rollups: Rollups) -> list[Row]:
    rows: list[Row] = []
    models = rollups.by_model(tenant.pk, {scope.meter, USD, *TOKENS}, scope.window)
    for name, sums in models.items():
        tokens = sum(sums[meter].amount for meter in TOKENS)
        unpriced = 0 if sums[USD].amount or scope.sight.hides_cost else tokens
        if any(sums[scope.meter]) or unpriced:
            rows.append({"name": name, "spend": sums[scope.meter], "unpriced": unpriced})
    return sorted(rows, key=lambda row: (-row["spend"].amount, row["name"]))


def _values(tenant: Tenant, scope: Scope, key: str, since: datetime) -> Any:
    entries = find_entries(tenant, since=since, until=scope.window.end, meter=scope.meter)
    sums = entries.values(name=Member("labels", key)).annotate(**ENTRY_SUMS)
    return sums.annotate(rank=Sum(Cast("amount", FloatField()))).order_by("-rank", "name")


def _read(found: Page[Row]) -> Page[Row]:
    return found._replace(
        rows=[{"name": row["name"], "spend": Spend.read(row)} for row in found.rows]
    )


def _with_bars(found: Page[Row]) -> Page[Row]:
    most = max([1, *(row["spend"].amount for row in found.rows)])
    for row in found.rows:
        row["width"] = f"{max(row['spend'].amount, 0) / most:.2%}"
    return found
