"""Asks OpenAI and Anthropic what they charged. OpenAI counts in dollars, and Anthropic in cents."""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

from msgspec import DecodeError, Meta, Struct, json

from spendcap.bills.charges import Charges, check_currency
from spendcap.bills.names import model_in
from spendcap.errors import InvalidError

T = TypeVar("T")
Moment = Annotated[datetime, Meta(tz=True)]

MAX_DAYS = 31  # the most that Anthropic answers for at once
MAX_PAGES = 100
_ANALYTICS_BETA = "analytics-usage-cost-2026-08-24"


class FetchError(Exception):
    """Its text is shown to staff. It never quotes the provider's, which may hold part of a key."""

    def __init__(self, reason: str, *, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.status, self.retry_after = status, retry_after


# Takes a path, a query and headers. Gives the body of a 200, or raises FetchError.
Get = Callable[[str, Mapping[str, Any], Mapping[str, str]], bytes]


class Report(NamedTuple):
    charges: Charges
    as_of: datetime | None = None  # if the provider says how far its figures go


class _Page(Struct, Generic[T]):
    data: list[T]
    has_more: bool
    next_page: str | None = None
    data_refreshed_at: Moment | None = None


class _Dollars(Struct):
    value: Decimal | None = None
    currency: str | None = None


class _OpenAiCost(Struct):
    amount: _Dollars | None = None
    line_item: str | None = None
    model: str | None = None


class _OpenAiDay(Struct):
    start_time: Annotated[int, Meta(ge=0, lt=2**33)]
    results: list[_OpenAiCost]


class _Cents(Struct):
    amount: Decimal
    currency: str


class _Group(Struct):
    model: str | None = None
    cost_type: str | None = None


class _AnalyticsRow(Struct):
    starting_at: Moment
    group: _Group
    cost: _Cents


class _ReportedCost(_Cents):
    model: str | None = None
    cost_type: str | None = None


class _ReportedDay(Struct):
    starting_at: Moment
    results: list[_ReportedCost]


def openai(get: Get, key: str, start: datetime, end: datetime) -> Report:
    query = {
        "start_time": int(start.timestamp()),
        "end_time": int(end.timestamp()),
        "bucket_width": "1d",
        "group_by[]": ["line_item"],
        "limit": MAX_DAYS,
    }
    charges, headers = Charges(), {"authorization": f"Bearer {key}"}
    for page in _pages(get, "/v1/organization/costs", query, headers, _Page[_OpenAiDay]):
        for bucket in page.data:
            day = datetime.fromtimestamp(bucket.start_time, UTC).date()
            charges.cover(day)
            for cost in bucket.results:
                if cost.amount and cost.amount.value is not None:
                    item = cost.line_item or ""
                    dollars = _checked(cost.amount.value, cost.amount.currency)
                    charges.add(day, dollars, model=cost.model or model_in(item), item=item)
    return Report(charges)


def anthropic(get: Get, key: str, start: datetime, end: datetime) -> Report:
    """The analytics route has every cost, but is closed to some organisations. The older report
    is open to all, but leaves out Priority Tier."""
    headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
    span = {"starting_at": f"{start:%FT%TZ}", "ending_at": f"{end:%FT%TZ}"}
    try:
        return _analytics(get, span, headers | {"anthropic-beta": _ANALYTICS_BETA}, start, end)
    except FetchError as error:
        if error.status not in (400, 403, 404):
            raise
    query = {**span, "bucket_width": "1d", "group_by[]": ["description"], "limit": MAX_DAYS}
    charges = Charges()
    for page in _pages(get, "/v1/organizations/cost_report", query, headers, _Page[_ReportedDay]):
        for bucket in page.data:
            charges.cover(_day(bucket.starting_at))
            for cost in bucket.results:
                _add_cents(charges, bucket.starting_at, cost, cost)
    return Report(charges)


READERS = {"openai": openai, "anthropic": anthropic}


def _analytics(
    get: Get, span: Mapping[str, str], headers: Mapping[str, str], start: datetime, end: datetime
) -> Report:
    query = {**span, "time_bucket_width": "1d", "group_by[]": ["model", "cost_type"], "limit": 1000}
    charges, as_of, path = Charges(), None, "/v1/organizations/analytics/cost"
    for page in _pages(get, path, query, headers, _Page[_AnalyticsRow]):
        as_of = as_of or page.data_refreshed_at
        for row in page.data:
            _add_cents(charges, row.starting_at, row.cost, row.group)
    while as_of and start < min(as_of, end):  # a day that cost nothing has no row
        charges.cover(_day(start))
        start += timedelta(days=1)
    return Report(charges, as_of)


def _pages(
    get: Get, path: str, query: Mapping[str, Any], headers: Mapping[str, str], shape: type[_Page[T]]
) -> Iterator[_Page[T]]:
    cursors: list[str] = []
    while len(cursors) < MAX_PAGES:
        body = get(path, {**query, "page": cursors[-1]} if cursors else query, headers)
        try:
            page = json.decode(body, type=shape)
        except (DecodeError, UnicodeDecodeError, RecursionError):
            raise FetchError("the reply is not a cost report; is the URL right?") from None
        yield page
        if not page.has_more:
            return
        if not page.next_page or page.next_page in cursors:
            raise FetchError("the reply says that there is more, but names no new page")
        cursors.append(page.next_page)
    raise FetchError(f"the report has more than {MAX_PAGES} pages")


def _add_cents(charges: Charges, at: datetime, cost: _Cents, of: _Group | _ReportedCost) -> None:
    sign, digits, exponent = _checked(cost.amount, cost.currency).as_tuple()
    dollars = Decimal((sign, digits, int(exponent) - 2))
    charges.add(_day(at), dollars, model=of.model or "", item=of.cost_type or "")


def _checked(amount: Decimal, currency: str | None) -> Decimal:
    check_currency(currency, "currency")
    if not amount.is_finite() or abs(amount.adjusted()) > 10_000:
        raise InvalidError("is not a number", field="amount")
    return amount


def _day(moment: datetime) -> date:
    return moment.astimezone(UTC).date()
