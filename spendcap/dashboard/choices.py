"""What the address asks for: dates, meter and page."""

from collections.abc import Collection, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any, Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.dateformat import format as format_date

from spendcap.errors import InvalidError
from spendcap.models.meters import all_meters
from spendcap.rules.amounts import USD
from spendcap.rules.limits import EARLIEST_YEAR, LATEST_YEAR
from spendcap.rules.windows import Calendar, Window

T = TypeVar("T")

RANGES = {
    "today": "Today",
    "7d": "7 days",
    "30d": "30 days",
    "month": "This month",
    "last-month": "Last month",
}
DEFAULT_RANGE = "30d"
MAX_DAYS = 366
MAX_PAGE = 100_000


class Scope:
    """The meter and the whole days that a page is about, in one calendar."""

    def __init__(self, request: HttpRequest, calendar: Calendar, now: datetime) -> None:
        self.calendar, self.now, self.zone = calendar, now, ZoneInfo(calendar.time_zone)
        self.ranges, self.meters = RANGES, all_meters()
        self.meter = one_of(request, "meter", self.meters, USD)
        self.today = now.astimezone(self.zone).date()
        if request.GET.get("from") or request.GET.get("to"):
            self.range = ""
            self.last = _date(request, "to") or self.today
            self.first = _date(request, "from") or self.last
        else:
            self.range = one_of(request, "range", RANGES, DEFAULT_RANGE)
            self.first, self.last = self._preset()
        self.days = (self.last - self.first).days + 1
        if self.days < 1:
            raise InvalidError("the first day must not come after the last")
        if self.days > MAX_DAYS:
            raise InvalidError(f"choose at most {MAX_DAYS} days at a time, not {self.days}")
        self.window = Window(self._day(self.first).start, self._day(self.last).end)
        self.interval = "hour" if self.days <= 2 else "day" if self.days <= 92 else "week"

    def __str__(self) -> str:
        last = format_date(self.last, "j M Y")
        if self.days == 1:
            return last
        first = format_date(self.first, "j M" if self.first.year == self.last.year else "j M Y")
        return f"{first} to {last}"

    def edges(self) -> list[datetime]:
        return edges(self.calendar, self.interval, self.window)

    def _preset(self) -> tuple[date, date]:
        if self.range in ("today", "7d", "30d"):
            days = 1 if self.range == "today" else int(self.range[:-1])
            return self.today - timedelta(days=days - 1), self.today
        month = self.calendar.window("month", self.now)
        if self.range == "last-month":
            month = self.calendar.window("month", month.start - timedelta(seconds=1))
        last = (month.end - timedelta(seconds=1)).astimezone(self.zone).date()
        return month.start.astimezone(self.zone).date(), last

    def _day(self, day: date) -> Window:
        return self.calendar.window("day", datetime.combine(day, time(12), self.zone))


def edges(calendar: Calendar, interval: str, window: Window) -> list[datetime]:
    """The window's start, each start of an interval inside it, and its end."""
    found = [window.start]
    while found[-1] < window.end:
        found.append(min(calendar.window(interval, found[-1]).end, window.end))
    return found


def one_of(request: HttpRequest, name: str, options: Collection[str], default: str) -> str:
    chosen = request.GET.get(name) or default
    if chosen != default and chosen not in options:
        raise InvalidError(f"must be one of {', '.join(filter(None, options))}", field=name)
    return chosen


def _date(request: HttpRequest, name: str) -> date | None:
    if not (text := request.GET.get(name, "").strip()):
        return None
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise InvalidError("must be a date, such as 2026-03-21", field=name) from None
    if not EARLIEST_YEAR <= day.year <= LATEST_YEAR:
        raise InvalidError(f"must lie in the years {EARLIEST_YEAR} to {LATEST_YEAR}", field=name)
    return day


class Page(NamedTuple, Generic[T]):
    """It counts nothing, so its cost does not grow with the rows that follow."""

    rows: list[T]
    number: int
    more: bool


def page_of(request: HttpRequest, rows: Sequence[T] | QuerySet[Any, T], size: int) -> Page[T]:
    text = request.GET.get("page") or "1"
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_PAGE):
        raise InvalidError(f"must be a number from 1 to {MAX_PAGE}", field="page")
    return slice_of(rows, size, int(text))


def slice_of(rows: Sequence[T] | QuerySet[Any, T], size: int, number: int = 1) -> Page[T]:
    found = list(rows[(number - 1) * size : number * size + 1])
    return Page(found[:size], number, len(found) > size)
