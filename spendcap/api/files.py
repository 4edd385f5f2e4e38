"""CSV out and in."""

from collections.abc import Iterator
from typing import Any, Literal

from django.http import HttpResponse, StreamingHttpResponse
from rest_framework.request import Request
from typing_extensions import TypedDict

from spendcap import services
from spendcap.api import answers, wire
from spendcap.api.endpoint import Endpoint, route
from spendcap.api.paging import from_text
from spendcap.api.reports import entries_for
from spendcap.errors import InvalidError
from spendcap.models import Tenant
from spendcap.models.ledger import EntryKind
from spendcap.reports import exports
from spendcap.reports.changes import summary
from spendcap.reports.usage import usage
from spendcap.rules.fields import LabelSet, MeterName, Moment, Name
from spendcap.rules.windows import Calendar


@from_text
class _Range(TypedDict, total=False):
    since: Moment
    until: Moment
    """Not included."""
    meter: MeterName
    labels: LabelSet


@from_text
class EntriesFileQuery(_Range, total=False):
    kind: EntryKind


@from_text
class UsageFileQuery(_Range, total=False):
    interval: Literal["minute", "hour", "day", "week", "month"]
    group_by: Name
    """Up to four of `tenant`, `model`, `kind` and `label.NAME`, with commas between."""


@from_text
class ImportQuery(TypedDict, total=False):
    dry_run: bool
    """Only say what would change."""


class Change(TypedDict):
    row: int
    tenant: str
    cap: str | None
    before: dict[str, Any] | None
    after: dict[str, Any]


class Imported(TypedDict):
    dry_run: bool
    new_tenants: int
    changed_tenants: int
    new_caps: int
    changed_caps: int
    changes: list[Change]


class _Export(Endpoint):
    def whose(self) -> Tenant | None:
        """The tenant in the path, else the key's own, else None for all."""
        if "tenant" in self.kwargs:
            return self.tenant()
        return Tenant.objects.get(slug=self.caller.tenant) if self.bound else None

    def file(self, chunks: Iterator[str], name: str) -> StreamingHttpResponse:
        return exports.download(chunks, f"{name}.csv", bom=False)


class EntriesFile(_Export):
    @route("read", {200: answers.Csv}, query=EntriesFileQuery)
    def get(self, request: Request, **path: str) -> StreamingHttpResponse:
        """Download ledger entries, oldest first."""
        query = self.query()
        entries = entries_for(self.whose(), query)
        if "kind" in query:
            entries = entries.filter(kind=query["kind"])
        return self.file(exports.entries_csv(entries), "entries")


class UsageFile(_Export):
    @route("read", {200: answers.Csv}, query=UsageFileQuery)
    def get(self, request: Request, **path: str) -> StreamingHttpResponse:
        """Download sums of spend, with intervals in the tenant's zone or, over all, in UTC."""
        query, tenant = self.query(), self.whose()
        group_by = [name.strip() for name in query.get("group_by", "").split(",") if name]
        sums = usage(
            entries_for(tenant, query),
            tenant.calendar if tenant else Calendar(),
            interval=query.get("interval"),
            group_by=group_by,
        )
        return self.file(exports.usage_csv(sums, group_by), "usage")


class CapsFile(_Export):
    @route("read", {200: answers.Csv})
    def get(self, request: Request, **path: str) -> StreamingHttpResponse:
        """Download tenants and their own caps, in the form that the import reads."""
        tenant = self.whose()
        tenants = Tenant.objects.filter(pk=tenant.pk) if tenant else Tenant.objects.all()
        return self.file(exports.caps_csv(tenants), "caps")


class AllCapsFile(CapsFile):
    @route("admin", {200: Imported}, body=answers.Csv, query=ImportQuery)
    def post(self, request: Request) -> HttpResponse:
        """Import tenants and caps, all or nothing. A repeat changes nothing more."""
        dry_run = self.query().get("dry_run", False)
        if request._request.content_type == "multipart/form-data":
            raise InvalidError("must be the file itself, as with curl --data-binary", field="body")
        data = wire.read_bytes(request._request)
        changes = services.import_caps(data, dry_run=dry_run, actor=self.caller.actor)
        listed = [change._asdict() for change in changes]
        return wire.answer({"dry_run": dry_run, **summary(changes), "changes": listed})
