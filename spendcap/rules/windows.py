"""Windows: the half-open UTC interval of a period that holds a given moment."""

from calendar import monthrange
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo, available_timezones

Period = Literal["minute", "hour", "day", "week", "month", "lifetime"]
PERIODS: tuple[Period, ...] = get_args(Period)

# Every zone in use is a whole number of these away from UTC.
QUARTER_HOUR = timedelta(minutes=15)


class Window(NamedTuple):
    start: datetime
    end: datetime

    def covers(self, moment: datetime) -> bool:
        return self.start <= moment < self.end


LIFETIME = Window(datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC))


class Calendar(NamedTuple):
    """How a tenant divides time. The platform uses the defaults."""

    time_zone: str = "UTC"
    month_starts_on: int = 1

    def window(self, period: str, moment: datetime) -> Window:
        moment = moment.astimezone(UTC)
        if period == "lifetime":
            return LIFETIME
        if period == "minute":
            start = moment.replace(second=0, microsecond=0)
            return Window(start, start + timedelta(minutes=1))
        zone = ZoneInfo(self.time_zone)
        if period == "hour":
            return _hour(moment, zone)
        day = moment.astimezone(zone).date()
        # Where clocks go back across midnight, the old date returns after the new day began.
        if moment >= _midnight(day + timedelta(days=1), zone):
            day += timedelta(days=1)
        first, after = self._days(period, day)
        return Window(_midnight(first, zone), _midnight(after, zone))

    def start_of_month(self, months_since_year_zero: int) -> datetime:
        return _midnight(self._month_start(months_since_year_zero), ZoneInfo(self.time_zone))

    def _days(self, period: str, day: date) -> tuple[date, date]:
        if period == "day":
            return day, day + timedelta(days=1)
        if period == "week":
            monday = day - timedelta(days=day.weekday())
            return monday, monday + timedelta(days=7)
        month = day.year * 12 + day.month - 1
        if day < self._month_start(month):
            month -= 1
        return self._month_start(month), self._month_start(month + 1)

    def _month_start(self, months_since_year_zero: int) -> date:
        year, month = divmod(months_since_year_zero, 12)
        last_day = monthrange(year, month + 1)[1]
        return date(year, month + 1, min(self.month_starts_on, last_day))


def _midnight(day: date, zone: ZoneInfo) -> datetime:
    # A skipped midnight comes out as the moment of the jump, a doubled one as the first.
    return datetime.combine(day, time(), zone).astimezone(UTC)


def _hour(moment: datetime, zone: ZoneInfo) -> Window:
    """Walk to the nearest full hours on the local clock, which may shift by half an hour."""
    start = moment.replace(minute=moment.minute // 15 * 15, second=0, microsecond=0)
    end = start + QUARTER_HOUR
    while start.astimezone(zone).minute >= 15:
        start -= QUARTER_HOUR
    while end.astimezone(zone).minute >= 15:
        end += QUARTER_HOUR
    return Window(start, end)


@cache
def time_zones() -> frozenset[str]:
    # "localtime" differs from one machine to the next.
    return frozenset(available_timezones() - {"localtime", "Factory"})
