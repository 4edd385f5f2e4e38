"""Long writes, cut into commits so short that no claim notices one."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from django.db import connection
from django.db.models import QuerySet

from spendcap.db.locks import transaction

ROWS_PER_STEP = 1000


@contextmanager
def giving_way() -> Iterator[None]:
    """Around one commit of many. SQLite has no queue for its lock: those who wait look again now
    and then, and would never find it free. So it is left free for as long as it was held."""
    started = time.monotonic()
    yield
    if connection.vendor == "sqlite":
        time.sleep(time.monotonic() - started)


def delete_in_steps(
    rows: QuerySet[Any],
    deadline: float,
    lock: Callable[[], AbstractContextManager[None]] = transaction,
) -> None:
    """Stops after the step that passes `deadline`, on the monotonic clock. The rows are looked for
    outside the lock, so they must be such that nothing can bring them back into use."""
    while ids := list(rows.order_by().values_list("pk", flat=True)[:ROWS_PER_STEP]):
        with giving_way(), lock():
            rows.model.objects.filter(pk__in=ids).delete()
        if time.monotonic() > deadline:
            return
