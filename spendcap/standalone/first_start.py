"""Migrations and the first sign-in. Several servers may start at once."""

import fcntl
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor

_MIGRATION_LOCK = int.from_bytes(b"spendmig")


def migrate() -> None:
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        with _alone():
            call_command("migrate", verbosity=0)


def create_database_if_new() -> None:
    with suppress(OperationalError):  # the command itself says that the database is down
        if "spendcap_tenant" not in connection.introspection.table_names():
            migrate()
            print(f"Set up a new database: {connection.settings_dict['NAME']}", file=sys.stderr)


def create_first_admin() -> str | None:
    """The password of the new user "admin", or None if there are users already."""
    if not User.objects.exists():
        with _alone():
            if not User.objects.exists():
                password = secrets.token_urlsafe(15)
                User.objects.create_superuser("admin", password=password)
                return password
    return None


@contextmanager
def _alone() -> Iterator[None]:
    if connection.vendor == "sqlite":
        with (settings.DATA_DIR / "start.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    # In a transaction on a second connection, so that the lock also holds behind a pooler.
    other = connection.copy()
    try:
        other.set_autocommit(False)
        other.cursor().execute("SELECT pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])
        yield
    finally:
        other.close()
