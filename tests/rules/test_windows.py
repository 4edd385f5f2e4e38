from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spendcap.rules.windows import PERIODS, Calendar, time_zones


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("zone", "starts_on", "period", "moment", "start", "end"),
    [
        ("Europe/Amsterdam", 1, "day", "2026-03-29T12", "2026-03-28T23", "2026-03-29T22"),
        ("Europe/Amsterdam", 1, "day", "2026-10-25T12", "2026-10-24T22", "2026-10-25T23"),
        ("Europe/Amsterdam", 1, "hour", "2026-10-25T01:30", "2026-10-25T01", "2026-10-25T02"),
        ("Asia/Kathmandu", 1, "hour", "2026-03-10T12:10", "2026-03-10T11:15", "2026-03-10T12:15"),
        ("America/Santiago", 1, "day", "2026-09-06T12", "2026-09-06T04", "2026-09-07T03"),
        ("UTC", 1, "week", "2026-03-08T23:59", "2026-03-02", "2026-03-09"),
        ("UTC", 1, "minute", "2026-03-08T23:59:59.999", "2026-03-08T23:59", "2026-03-09"),
        ("UTC", 31, "month", "2026-02-27", "2026-01-31", "2026-02-28"),
        ("UTC", 31, "month", "2026-02-28", "2026-02-28", "2026-03-31"),
        ("UTC", 15, "month", "2026-01-14", "2025-12-15", "2026-01-15"),
    ],
)
def test_known_windows(zone, starts_on, period, moment, start, end):
    assert Calendar(zone, starts_on).window(period, utc(moment)) == (utc(start), utc(end))


def assert_tiles(calendar, period, moment):
    window = calendar.window(period, moment)
    assert window.covers(moment)
    assert calendar.window(period, window.start) == window
    assert calendar.window(period, window.end - timedelta(microseconds=1)) == window
    assert calendar.window(period, window.end).start == window.end


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.sampled_from(sorted(time_zones())),
    st.integers(1, 31),
    st.sampled_from(PERIODS[:-1]),
    st.datetimes(utc("2000-01-01").replace(tzinfo=None), utc("2199-01-01").replace(tzinfo=None)),
)
def test_windows_leave_no_gap_and_never_overlap(zone, starts_on, period, moment):
    assert_tiles(Calendar(zone, starts_on), period, moment.replace(tzinfo=UTC))


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Australia/Lord_Howe", "2026-04-04"),  # half an hour back
        ("Australia/Lord_Howe", "2026-10-03"),
        ("America/Havana", "2026-10-31"),  # midnight happens twice
        ("America/St_Johns", "2006-10-28"),  # back across midnight
        ("Pacific/Apia", "2011-12-29"),  # a day is skipped
    ],
)
@pytest.mark.parametrize("period", ["hour", "day"])
def test_odd_changes_of_the_clock(zone, day, period):
    for step in range(48 * 6):
        assert_tiles(Calendar(zone), period, utc(day) + timedelta(minutes=10 * step))
