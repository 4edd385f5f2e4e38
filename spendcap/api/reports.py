"""Budgets, entries, usage, refusals and the audit trail."""

from collections.abc import Iterator
from functools import partial
from typing import Literal
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpResponse
from rest_framework.request import Request
from typing_extensions import TypedDict

from spendcap.api import answers, wire
from spendcap.api.endpoint import Endpoint, route
from spendcap.api.paging import Page, PageQuery, from_text, page, page_of
from spendcap.models import AuditEvent, Claim, Entry, Refusal, Tenant
from spendcap.models.ledger import EntryKind
from spendcap.models.meters import decimals
from spendcap.reports import records
from spendcap.reports.budget import budget_lines
from spendcap.reports.sums import with_labels
from spendcap.reports.usage import find_entries, usage
from spendcap.rules.amounts import decimals_of
from spendcap.rules.caps import Line, without_platform_figures
from spendcap.rules.fields import LabelSet, MeterName, Moment, Name, Slug
from spendcap.rules.operations import with_model
from spendcap.rules.windows import Calendar


@from_text
class BudgetQuery(TypedDict, total=False):
    at: Moment
    """Show today's caps in this moment's windows."""
    labels: LabelSet


@from_text
class RangeQuery(PageQuery, total=False):
    since: Moment
    until: Moment
    """Not included."""
    meter: MeterName
    labels: LabelSet


@from_text
class EntriesQuery(RangeQuery, total=False):
    kind: EntryKind
    claim: UUID


@from_text
class UsageQuery(RangeQuery, total=False):
    interval: Literal["minute", "hour", "day", "week", "month"]
    group_by: Name
    """Up to four of `tenant`, `model`, `kind` and `label.NAME`, with commas between."""


@from_text
class AuditQuery(PageQuery, total=False):
    tenant: Slug
    kind: Name


def entries_for(tenant: Tenant | None, query: RangeQuery) -> QuerySet[Entry]:
    if "meter" in query:
        decimals_of(query["meter"], decimals, field="meter")
    return find_entries(
        tenant,
        since=query.get("since"),
        until=query.get("until"),
        meter=query.get("meter"),
        labels=with_model(query.get("labels", {})),
    )


def usage_for(tenant: Tenant | None, query: UsageQuery) -> Iterator[records.Record]:
    sums = usage(
        entries_for(tenant, query),
        tenant.calendar if tenant else Calendar(),
        interval=query.get("interval"),
        group_by=[name.strip() for name in query.get("group_by", "").split(",") if name],
    )
    return (
        {
            "start": records.moment(each.start),
            "meter": each.meter,
            "group": each.group,
            "amount": records.amount(each.amount, each.meter),
            "estimated": records.amount(each.estimated, each.meter),
        }
        for each in sums
    )


def _budget(lines: list[Line]) -> HttpResponse:
    caps = [line.describe(partial(records.amount, meter=line.cap.meter)) for line in lines]
    return wire.answer({"caps": caps})


class Budget(Endpoint):
    @route("read", {200: answers.Budget}, query=BudgetQuery)
    def get(self, request: Request, tenant: str) -> HttpResponse:
        """Show where each cap stands. A key bound to the tenant is not shown the platform's."""
        query = self.query()
        labels = with_model(query.get("labels", {}))
        return _budget(
            budget_lines(self.tenant(), at=query.get("at"), labels=labels, platform=not self.bound)
        )


class PlatformBudget(Endpoint):
    @route("admin", {200: answers.Budget}, query=BudgetQuery)
    def get(self, request: Request) -> HttpResponse:
        """Show where each platform cap stands."""
        return _budget(budget_lines(None, at=self.query().get("at")))


class Entries(Endpoint):
    @route("read", {200: Page[answers.Entry]}, query=EntriesQuery)
    def get(self, request: Request, tenant: str) -> HttpResponse:
        """List ledger entries, newest first."""
        query = self.query()
        entries = entries_for(self.tenant(), query)
        if "kind" in query:
            entries = entries.filter(kind=query["kind"])
        if "claim" in query:
            made_at = Claim.objects.filter(id=query["claim"]).values("created_at")
            entries = entries.filter(claim=query["claim"], at=made_at[:1])
        return page(self, entries, records.entry, "-at", "-id")


class TenantUsage(Endpoint):
    @route("read", {200: Page[answers.Usage]}, query=UsageQuery)
    def get(self, request: Request, tenant: str) -> HttpResponse:
        """Sum a tenant's spend, with intervals in its own zone."""
        return page_of(self, usage_for(self.tenant(), self.query()))


class AllUsage(Endpoint):
    @route("read", {200: Page[answers.Usage]}, query=UsageQuery)
    def get(self, request: Request) -> HttpResponse:
        """Sum the spend of all tenants, with intervals in UTC. A bound key gets its tenant's."""
        own = Tenant.objects.get(slug=self.caller.tenant) if self.bound else None
        return page_of(self, usage_for(own, self.query()))


class Refusals(Endpoint):
    @route("read", {200: Page[answers.Refusal]}, query=RangeQuery)
    def get(self, request: Request, tenant: str) -> HttpResponse:
        """List refusals, shadow ones too, newest first."""
        query = self.query()
        lookups = {"since": "last_at__gte", "until": "last_at__lt", "meter": "meter"}
        given = {lookup: query[name] for name, lookup in lookups.items() if name in query}
        labels = with_model(query.get("labels", {}))
        refusals = with_labels(self.tenant().refusals.filter(**given), labels)
        return page(self, refusals, self._show, "-minute", "-id")

    def _show(self, row: Refusal) -> records.Record:
        record = records.refusal(row)
        return without_platform_figures(record) if self.bound else record


class Audit(Endpoint):
    @route("admin", {200: Page[answers.AuditEvent]}, query=AuditQuery)
    def get(self, request: Request) -> HttpResponse:
        """List who changed what, newest first."""
        given = {name: value for name, value in self.query().items() if name in ("tenant", "kind")}
        return page(self, AuditEvent.objects.filter(**given), records.audit_event, "-id")
