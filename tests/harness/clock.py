"""A clock that tests set, for the process and for PostgreSQL alike."""

import time
from datetime import UTC, datetime, timedelta

import time_machine
from django.db import connection

LONGEST_TEST_SECONDS = 120


def wait_out_midnight():
    """Days, weeks and months end then, which would empty a cap in the middle of a test."""
    if (left := -time.time() % 86_400) < LONGEST_TEST_SECONDS:
        time.sleep(left)


class Clock:
    """It stands still between moves. On PostgreSQL it holds for this thread's connection."""

    def __init__(self, start="2026-03-10T12:00:00Z"):
        self._travel = time_machine.travel(datetime.now(UTC), tick=False)
        self._traveller = self._travel.start()
        # A schema ahead of pg_catalog hides the real clock_timestamp().
        self._sql(
            "CREATE SCHEMA IF NOT EXISTS test_clock;"
            "CREATE OR REPLACE FUNCTION test_clock.clock_timestamp() RETURNS timestamptz"
            " AS $$ SELECT current_setting('test.now')::timestamptz $$ LANGUAGE sql;"
            "SET search_path = public, test_clock, pg_catalog"
        )
        self.set(start)

    def set(self, moment):
        self.now = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        self._traveller.move_to(self.now.astimezone(UTC))
        self._sql(f"SET test.now = '{self.now.isoformat()}'")

    def advance(self, **delta):
        self.set(self.now + timedelta(**delta))

    def stop(self):
        self._travel.stop()
        self._sql("RESET search_path")

    def _sql(self, statement):
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute(statement)
