"""A database that is down or busy, as the error that tells a caller to try again."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import InterfaceError, OperationalError

from spendcap.errors import UnavailableError

DATABASE_DOWN = (OperationalError, InterfaceError)


def timed_out(error: Exception) -> bool:
    cause = error.__cause__
    code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None)
    return code in ("55P03", "SQLITE_BUSY")  # the first is PostgreSQL's lock_not_available


def unavailable(cause: Exception) -> UnavailableError:
    what = "is busy: a lock was held too long" if timed_out(cause) else "is unavailable"
    return UnavailableError(f"the database {what}; it is safe to retry", retry_after=1)


@contextmanager
def reaching_database() -> Iterator[None]:
    try:
        yield
    except DATABASE_DOWN as error:
        raise unavailable(error) from error
