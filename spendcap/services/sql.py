"""The services' hand-written SQL, above all what stands in front of every paid call.

Under the lock there is one read and one write. Rows travel as JSON both ways, so the text of a
statement does not depend on their number and PostgreSQL can keep it prepared.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import CharField, Field, JSONField, Model
from django.utils import timezone
from msgspec import json
from psycopg import Cursor

from spendcap.models import Alert, AuditEvent, Cap, Claim, Counter, Entry, Refusal, Rollup, TopUp
from spendcap.models.rollups import HALVES

Row = dict[str, Any]
Table = type[Model]

_LOCK_KEY = int.from_bytes(b"spendcap")
# A plan that is made while a table is nearly empty must not scan it once it has grown.
_PLANS = {"enable_seqscan": "off", "jit": "off", "plan_cache_mode": "force_generic_plan"}


def _lock(call: str, timeout: str = "3s", **settings: str) -> str:
    """The settings last for one transaction, so they hold in any host and behind any pooler."""
    settings |= {"lock_timeout": timeout, "idle_in_transaction_session_timeout": "60s"}
    changes = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())
    return f"concat({', '.join(changes)}, {call})"


SHARED_LOCK = _lock(f"pg_advisory_xact_lock_shared({_LOCK_KEY})", **_PLANS)
HURRIED_SHARED_LOCK = _lock(f"pg_advisory_xact_lock_shared({_LOCK_KEY})", "200ms", **_PLANS)
EXCLUSIVE_LOCK = _lock(f"pg_advisory_xact_lock({_LOCK_KEY})")
DELIVERIES_LOCK = _lock(f"pg_advisory_xact_lock({_LOCK_KEY + 1})")
ISOLATION = "current_setting('transaction_isolation')"

_COUNTERS = "COALESCE(tenant_id, 0) IN (%(tenant)s, 0)"
_HELD = "tenant_id = %(tenant)s AND state = 'held'"
# name: (table, condition). {now} is the clock; {ids} and {values} are lists.
_READS: dict[str, tuple[Table, str]] = {
    "caps": (
        Cap,
        "tenant_id = %(tenant)s OR plan_id = %(plan)s OR (tenant_id IS NULL AND plan_id IS NULL)",
    ),
    "counters": (Counter, f"{_COUNTERS} AND value = ''"),
    "per_counters": (Counter, f"{_COUNTERS} AND value {{values}}"),
    "top_ups": (TopUp, "tenant_id = %(tenant)s AND expires_at > {now}"),
    "claims": (Claim, "id {ids}"),
    "overdue": (Claim, f"{_HELD} AND expires_at <= %(due)s ORDER BY expires_at LIMIT %(most)s"),
    "first_overdue": (Claim, f"{_HELD} AND expires_at <= {{now}} ORDER BY expires_at LIMIT 1"),
}


def _replace(*columns: str) -> str:
    return "DO UPDATE SET " + ", ".join(f'"{name}" = excluded."{name}"' for name in columns)


_MARKS = ("estimated", "unpriced", "overran", "given_back")
# What to do with a row that exists. Under the lock, the new row is the whole truth.
_CONFLICTS: dict[Table, str] = {
    Claim: "ON CONFLICT (id) "
    + _replace("state", "price", "stated", "booked", "expires_at", *_MARKS),
    Counter: "ON CONFLICT (COALESCE(tenant_id, 0), value, cap_id) " + _replace("spent", "held"),
    Entry: "",
    Alert: "ON CONFLICT DO NOTHING",
    Refusal: "ON CONFLICT (tenant_id, minute, code, shadow, source, cap_name, value) "
    + _replace("meter", "cap", "spent", "held", "requested", "labels", "detail", "last_at")
    + ", count = spendcap_refusal.count + excluded.count",
    # An import's rows. Claims wait for these too, and the ORM takes several times as long.
    Cap: "ON CONFLICT (tenant_id, name) "
    + _replace("meter", "amount", "period", "mode", "match", "per", "alert_at"),
    AuditEvent: "",
    # A fold brings only what its own entries add.
    Rollup: "ON CONFLICT (tenant_id, meter, span, slot, model) DO UPDATE SET "
    + ", ".join(f"{half} = spendcap_rollup.{half} + excluded.{half}" for half in HALVES),
}

# Other transactions that write entries. Each takes this lock before its first id, and keeps it
# until its commit can be seen.
ENTRY_WRITERS = """
    SELECT ARRAY(
        SELECT virtualtransaction FROM pg_locks
        WHERE relation = 'spendcap_entry'::regclass AND mode = 'RowExclusiveLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND pid IS DISTINCT FROM pg_backend_pid()
    )
"""

FIND_KEY = """
    SELECT k.id, k.name, k.role, t.slug, k.expires_at <= %(now)s, k.last_used_at > %(lately)s
    FROM spendcap_apikey k LEFT JOIN spendcap_tenant t ON t.id = k.tenant_id
    WHERE k.digest = %(digest)s AND k.revoked_at IS NULL
"""
# The name as given beats the list's name for it, and one provider beats any.
FIND_PRICE = """
    SELECT model, input, output, COALESCE(cache_read, input), COALESCE(cache_write, input)
    FROM spendcap_price WHERE model IN (%(given)s, %(listed)s) AND provider IN (%(provider)s, '')
    ORDER BY model = %(given)s DESC, provider DESC LIMIT 1
"""
ANYTHING_SINCE = """
    SELECT EXISTS (
        SELECT 1 FROM spendcap_entry WHERE tenant_id = %(tenant)s AND at >= %(start)s
        UNION ALL
        SELECT 1 FROM spendcap_claim WHERE tenant_id = %(tenant)s AND created_at >= %(start)s
    )
"""
DELETE_COUNTERS = (
    "DELETE FROM spendcap_counter WHERE COALESCE(tenant_id, 0) = %(owner)s AND cap_id = %(cap)s"
)
FIND_PROVIDER = "SELECT provider FROM spendcap_claim WHERE id = %(id)s"


class Database:
    """This thread's connection, for one short piece of work."""

    def __init__(self) -> None:
        self.connection: Any = connections[DEFAULT_DB_ALIAS]
        self.postgres: bool = self.connection.vendor == "postgresql"

    def one(self, statement: str, params: Mapping[str, Any] | Sequence[Any] = ()) -> Any:
        """The first row of a query, or None."""
        rows = self.run(statement, params).fetchall()
        return rows[0] if rows else None

    def run(self, statement: str, params: Mapping[str, Any] | Sequence[Any]) -> Any:
        cursor = self._prepared(statement) if self.postgres else self.connection.cursor()
        cursor.execute(statement, params)
        return cursor

    def read(self, names: tuple[str, ...], **params: Any) -> tuple[datetime, list[list[Row]]]:
        """The time, and the rows of each of the named `_READS`."""
        if not self.postgres:
            params["now"] = self.store_time(timezone.now())
        now, *tables = self.one(_read_statement(names, self.postgres), params)
        return self.load_time(now), [json.decode(rows) if rows else [] for rows in tables]

    def write(self, tables: Mapping[Table, Sequence[Row]]) -> None:
        """A column that a row leaves out is NULL."""
        filled = tuple(table for table, rows in tables.items() if rows)
        params = {}
        for table in filled:
            columns = _fields(table)
            arrays = [list(map(row.get, columns)) for row in tables[table]]
            params[table._meta.db_table] = as_json(arrays)
        for statement in _write_statements(filled, self.postgres):
            self.run(statement, params)

    def store_time(self, moment: datetime) -> Any:
        return moment if self.postgres else self.connection.ops.adapt_datetimefield_value(moment)

    def load_time(self, value: str | datetime) -> datetime:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        return moment if self.postgres else moment.replace(tzinfo=self.connection.timezone)

    def _prepared(self, statement: str) -> Any:
        """Django's own cursors bind on the client and never prepare. One of psycopg's is kept
        for each statement, since it remembers how to convert that statement's values."""
        connection = self.connection
        connection.close_if_health_check_failed()
        if connection.connection is None:
            connection.ensure_connection()
        cursors = vars(connection).setdefault("spendcap_cursors", {})
        cursor = cursors.get(statement)
        if cursor is None or cursor.connection is not connection.connection:
            with connection.wrap_database_errors:
                cursor = cursors[statement] = Cursor(connection.connection)
        wrap = connection.make_debug_cursor if connection.queries_logged else connection.make_cursor
        return wrap(cursor)


def as_json(value: object) -> str:
    return json.encode(value).decode()


@cache
def _read_statement(names: tuple[str, ...], postgres: bool) -> str:
    if postgres:
        # Not now(), which is stale after a wait for the lock.
        clock = "clock_timestamp()"
        ids = "= ANY(ARRAY(SELECT json_array_elements_text(%(ids)s::json)::uuid))"
        values = "= ANY(ARRAY(SELECT json_array_elements_text(%(values)s::json)))"
    else:
        clock = "%(now)s"
        ids = "IN (SELECT value FROM json_each(%(ids)s))"
        values = "IN (SELECT each.value FROM json_each(%(values)s) AS each)"
    parts = ["now"]
    for name in names:
        table, condition = _READS[name]
        where = condition.format(now="clock.now", ids=ids, values=values)
        rows = f"(SELECT * FROM {table._meta.db_table} WHERE {where}) AS r"
        parts.append(f"(SELECT {_aggregate(table, postgres)} FROM {rows})")
    return f"WITH clock AS (SELECT {clock} AS now) SELECT {', '.join(parts)} FROM clock"


def _aggregate(table: Table, postgres: bool) -> str:
    if postgres:
        return "json_agg(r)::text"
    pairs = (
        f"'{field.column}', "
        + ('json("{}")' if isinstance(field, JSONField) else '"{}"').format(field.column)
        for field in table._meta.fields
    )
    return f"json_group_array(json_object({', '.join(pairs)}))"


@cache
def _write_statements(tables: tuple[Table, ...], postgres: bool) -> list[str]:
    inserts = [_insert(table, postgres) for table in tables]
    if not postgres or len(inserts) < 2:
        return inserts
    steps = (f"step_{index} AS ({insert})" for index, insert in enumerate(inserts[:-1]))
    return [f"WITH {', '.join(steps)} {inserts[-1]}"]


def _insert(table: Table, postgres: bool) -> str:
    """Each row is an array, which PostgreSQL takes apart three times as fast as an object."""
    name, fields = table._meta.db_table, _fields(table)
    columns = ", ".join(f'"{column}"' for column in fields)
    if postgres:
        members = (_typed(index, field) for index, field in enumerate(fields.values()))
        rows = f"jsonb_array_elements(%({name})s::jsonb) AS each"
    else:  # "WHERE true" keeps SQLite from reading ON CONFLICT as the ON of a join.
        members = (f"json_extract(each.value, '$[{index}]')" for index in range(len(fields)))
        rows = f"json_each(%({name})s) AS each WHERE true"
    select = f"SELECT {', '.join(members)} FROM {rows}"
    return f"INSERT INTO {name} ({columns}) {select} {_CONFLICTS[table]}"


def _typed(index: int, field: Any) -> str:
    if isinstance(field, JSONField):
        return f"NULLIF(each -> {index}, 'null')" if field.null else f"each -> {index}"
    if isinstance(field, CharField):  # a cast would cut text that is too long, not refuse it
        return f"each ->> {index}"
    return f"(each ->> {index})::{field.cast_db_type(connections[DEFAULT_DB_ALIAS])}"


@cache
def _fields(table: Table) -> dict[str, "Field[Any, Any]"]:
    return {str(field.column): field for field in table._meta.fields if not field.auto_created}
