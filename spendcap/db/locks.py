"""Transactions, and the only code that takes locks. The order is always:

1. the advisory lock: shared, or exclusive to change plan or platform caps;
2. the tenant's row;
3. the platform's caps, while there are any.

On SQLite, the write lock that BEGIN IMMEDIATE takes stands for all three.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db import InterfaceError, OperationalError
from django.db.models import Value
from django.db.models.expressions import RawSQL
from django.db.transaction import atomic

from spendcap.db import sql
from spendcap.db.database import Database
from spendcap.errors import NotFoundError, UnavailableError
from spendcap.models import Cap, Job, Tenant
from spendcap.models.caps import PLATFORM
from spendcap.rules.fields import SLUG
from spendcap.rules.windows import Calendar

DATABASE_DOWN = (OperationalError, InterfaceError)

_is_slug = re.compile(SLUG).fullmatch
_in_transaction = ContextVar("spendcap_in_transaction", default=False)
# Tenants whose lock timed out here last time. Their callers wait only briefly until one gets it
# again, or they would tie up every thread and so stall the other tenants.
_stuck: set[str] = set()


class LockedTenant(NamedTuple):
    id: int
    slug: str
    plan_id: int | None
    time_zone: str
    month_starts_on: int
    frozen: bool
    archived: bool

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.time_zone, self.month_starts_on)


def _timed_out(error: Exception) -> bool:
    cause = error.__cause__
    code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None)
    return code in ("55P03", "SQLITE_BUSY")  # the first is PostgreSQL's lock_not_available


def unavailable(cause: Exception) -> UnavailableError:
    what = "is busy: a lock was held too long" if _timed_out(cause) else "is unavailable"
    return UnavailableError(f"the database {what}; it is safe to retry", retry_after=1)


@contextmanager
def reaching_database() -> Iterator[None]:
    try:
        yield
    except DATABASE_DOWN as error:
        raise unavailable(error) from error


@contextmanager
def transaction() -> Iterator[None]:
    """Commits on leaving. Services may nest in it, but it refuses to nest in a host's atomic
    block, which could hold the lock for long or undo a claim that was acknowledged."""
    nested = _in_transaction.get()
    token = _in_transaction.set(True)
    try:
        with reaching_database(), atomic(durable=not nested):
            yield
    finally:
        _in_transaction.reset(token)


@contextmanager
def lock_tenant(slug: str) -> Iterator[LockedTenant]:
    """A transaction in which nobody else writes to this tenant, nor to plan or platform caps."""
    with transaction():
        database = Database()
        query = _tenant_query(database.postgres, hurried=slug in _stuck)
        try:
            row = database.one(query, {"slug": slug}) if _is_slug(slug) else None
        except OperationalError as error:
            if _timed_out(error):
                _stuck.add(slug)
            raise
        _stuck.discard(slug)
        if row is None:
            raise NotFoundError(f"there is no tenant {slug!r}")
        if database.postgres and row[-1] != "read committed":
            # An older snapshot would not show what the last holder of the lock wrote.
            raise ImproperlyConfigured(f"spendcap needs READ COMMITTED isolation, not {row[-1]}")
        yield LockedTenant._make(row[: len(LockedTenant._fields)])


@cache
def _tenant_query(postgres: bool, *, hurried: bool) -> str:
    """Compiled once: building a queryset costs more than running this one.

    No other table may be joined in, since its rows would be from before the wait.
    """
    shared_lock = sql.HURRIED_SHARED_LOCK if hurried else sql.SHARED_LOCK
    riders = [RawSQL(rider, ()) for rider in (shared_lock, sql.ISOLATION) if postgres]
    tenants = Tenant.objects.select_for_update(no_key=True).filter(slug=Value("")).order_by()
    statement, _ = tenants.values_list(*LockedTenant._fields, *riders).query.sql_with_params()
    return statement % "%(slug)s"


def lock_platform() -> None:
    """Inside another lock, queue behind every tenant's writes, as a platform cap demands."""
    list(Cap.objects.select_for_update(no_key=True).filter(PLATFORM).order_by("id").values("id"))


@contextmanager
def lock_shared_caps(*, exclusive: bool) -> Iterator[None]:
    """A transaction in which plans and platform caps stand still, but for our own changes.

    The exclusive lock shuts out every tenant, even one that is created meanwhile.
    """
    with transaction():
        database = Database()
        if database.postgres:
            database.one(f"SELECT {sql.EXCLUSIVE_LOCK if exclusive else sql.SHARED_LOCK}")
        yield


@contextmanager
def lock_tenants(slugs: Iterable[str]) -> Iterator[None]:
    """`lock_tenant` for those of these tenants that exist, taken in one order."""
    with lock_shared_caps(exclusive=False):
        tenants = Tenant.objects.select_for_update(no_key=True).filter(slug__in=list(slugs))
        list(tenants.order_by("id").values("id"))
        yield


def lock_job_row(job_id: UUID) -> Job:
    """The job as it stands once its row is ours. Take its tenant's lock first, if at all."""
    return Job.objects.select_for_update(no_key=True).get(pk=job_id)


@contextmanager
def lock_deliveries() -> Iterator[None]:
    """A transaction in which nobody else writes to destinations or deliveries.

    No claim takes this lock, and its holder takes none of the others.
    """
    with transaction():
        database = Database()
        if database.postgres:
            database.one(f"SELECT {sql.DELIVERIES_LOCK}")
        yield
