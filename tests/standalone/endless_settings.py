"""The stand-alone settings, under which a report that is grouped by `endless` never ends.

It stands for one over millions of entries. Each leaves a file in `running` while its query runs.
"""

from uuid import uuid4

from django.db.backends.signals import connection_created
from django.dispatch import receiver

from spendcap.standalone.settings import *  # noqa: F403
from spendcap.standalone.settings import DATA_DIR

RUNNING = DATA_DIR / "running"
RUNNING.mkdir(exist_ok=True)
ENDLESS = {
    "postgresql": "SELECT pg_sleep(3600)",
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n",
}


def stretch(execute, sql, params, many, context):
    if "endless" in f"{sql} {params}":
        mark, database = RUNNING / uuid4().hex, context["connection"]
        mark.touch()
        try:
            with database.wrap_database_errors:
                database.connection.execute(ENDLESS[database.vendor])
        finally:
            mark.unlink()
    return execute(sql, params, many, context)


@receiver(connection_created)
def watch(connection, **kwargs):
    connection.execute_wrappers[:] = [stretch]
