"""The services' hand-written SQL, above all what stands in front of every paid call.

Under the lock there is one read and one write. Rows travel as JSON both ways, so the text of a
statement does not depend on their number and PostgreSQL can keep it prepared.
"""

from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import CharField, DateTimeField, Field, JSONField, Model, UUIDField

from spendcap.db.rows import CounterRow, ExpiryRow
from spendcap.models import Alert, AuditEvent, Cap, Claim, Counter, Entry, Refusal, Rollup, TopUp
from spendcap.models.rollups import HALVES
from spendcap.rules import caps, claims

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
_OWNERS = "tenant_id = %(tenant)s OR plan_id = %(plan)s OR (tenant_id IS NULL AND plan_id IS NULL)"
_OVERDUE = f"{_HELD} AND expires_at <= {{due}} ORDER BY expires_at LIMIT {{most}}"
# name: (table, the shape of a row, condition). {now} is the clock; {ids} and {values} are lists.
READS: dict[str, tuple[Table, Any, str]] = {
    "caps": (Cap, caps.Cap, _OWNERS),
    "counters": (Counter, CounterRow, f"{_COUNTERS} AND value = ''"),
    "per_counters": (Counter, CounterRow, f"{_COUNTERS} AND value {{values}}"),
    "top_ups": (TopUp, caps.TopUp, "tenant_id = %(tenant)s AND expires_at > {now}"),
    # "+ 0" hides the index under which all of a tenant's claims lie together.
    "claims": (Claim, claims.Claim, "id {ids} AND tenant_id + 0 = %(tenant)s"),
    "overdue": (Claim, claims.Claim, _OVERDUE.format(due="%(due)s", most="%(most)s")),
    "first_overdue": (Claim, ExpiryRow, _OVERDUE.format(due="{now}", most=1)),
}
# A cap's only field that is no column.
_SOURCE = """
    CASE WHEN tenant_id IS NOT NULL THEN 'tenant' WHEN plan_id IS NOT NULL THEN 'plan'
    ELSE 'platform' END
"""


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
NOTE_KEY_USE = "UPDATE spendcap_apikey SET last_used_at = %(now)s WHERE id = %(id)s"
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


@cache
def read_statement(names: tuple[str, ...], postgres: bool) -> str:
    if postgres:
        # Not now(), which is stale after a wait for the lock.
        clock = "clock_timestamp()"
        ids = "= ANY(ARRAY(SELECT json_array_elements_text(%(ids)s::json)::uuid))"
        values = "= ANY(ARRAY(SELECT json_array_elements_text(%(values)s::json)))"
    else:
        clock = "%(now)s"
        ids = "IN (SELECT value FROM json_each(%(ids)s))"
        values = "IN (SELECT each.value FROM json_each(%(values)s) AS each)"
    parts = ["now" if postgres else "now || 'Z'"]
    for name in names:
        table, shape, condition = READS[name]
        where = condition.format(now="clock.now", ids=ids, values=values)
        fields = {field.column: field for field in table._meta.fields}
        members = ", ".join(
            _to_json(fields[column], postgres) if column in fields else _SOURCE
            for column in shape.__match_args__
        )
        rows = f"FROM {table._meta.db_table} WHERE {where}"
        parts.append(
            f"ARRAY(SELECT json_build_array({members}) {rows})"
            if postgres
            else f"json((SELECT json_group_array(json_array({members})) FROM (SELECT * {rows})))"
        )
    answer = ("json_build_array({})::text" if postgres else "json_array({})").format(
        ", ".join(parts)
    )
    return f"WITH clock AS (SELECT {clock} AS now) SELECT {answer} FROM clock"


def _to_json(field: Any, postgres: bool) -> str:
    column = f'"{field.column}"'
    if postgres:
        return f"replace({column}::text, '-', '')" if isinstance(field, UUIDField) else column
    if isinstance(field, JSONField):
        return f"json({column})"
    return f"{column} || 'Z'" if isinstance(field, DateTimeField) else column


@cache
def write_statements(
    shapes: tuple[tuple[Table, tuple[str, ...]], ...], postgres: bool
) -> list[str]:
    inserts = [_insert(table, columns, postgres) for table, columns in shapes]
    if not postgres or len(inserts) < 2:
        return inserts
    steps = (f"step_{index} AS ({insert})" for index, insert in enumerate(inserts[:-1]))
    return [f"WITH {', '.join(steps)} {inserts[-1]}"]


def _insert(table: Table, sent: tuple[str, ...], postgres: bool) -> str:
    """Each row is an array, which PostgreSQL takes apart three times as fast as an object."""
    name, fields = table._meta.db_table, written_fields(table)
    columns = ", ".join(f'"{column}"' for column in fields)
    members = ", ".join(
        _from_json(sent.index(column), field, postgres) if column in sent else f"%({column})s"
        for column, field in fields.items()
    )
    if postgres:
        rows = f"jsonb_array_elements(%({name})s::jsonb) AS each"
    else:  # "WHERE true" keeps SQLite from reading ON CONFLICT as the ON of a join.
        rows = f"json_each(%({name})s) AS each WHERE true"
    return f"INSERT INTO {name} ({columns}) SELECT {members} FROM {rows} {_CONFLICTS[table]}"


def _from_json(index: int, field: Any, postgres: bool) -> str:
    if not postgres:
        member = f"json_extract(each.value, '$[{index}]')"
        is_time = isinstance(field, DateTimeField)  # Django's form has no T and no Z
        return f"replace(rtrim({member}, 'Z'), 'T', ' ')" if is_time else member
    if isinstance(field, JSONField):
        return f"NULLIF(each -> {index}, 'null')" if field.null else f"each -> {index}"
    if isinstance(field, CharField):  # a cast would cut text that is too long, not refuse it
        return f"each ->> {index}"
    return f"(each ->> {index})::{field.cast_db_type(connections[DEFAULT_DB_ALIAS])}"


@cache
def written_fields(table: Table) -> dict[str, "Field[Any, Any]"]:
    return {str(field.column): field for field in table._meta.fields if not field.auto_created}
