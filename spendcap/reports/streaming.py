"""Reading any number of rows in constant memory."""

from collections.abc import Iterator
from typing import Any

from django.db import connection
from django.db.models import QuerySet
from django.db.transaction import atomic

_ROWS_PER_FETCH = 2000


def stream(rows: QuerySet[Any, Any]) -> Iterator[Any]:
    """The rows of one snapshot, a few at a time."""
    pooled = connection.settings_dict.get("DISABLE_SERVER_SIDE_CURSORS")
    if connection.vendor != "postgresql" or not pooled:
        yield from rows.iterator(_ROWS_PER_FETCH)
        return
    # Here `iterator` would load every row. A pooler can follow a cursor inside one transaction.
    with atomic():
        yield from rows._iterator(True, _ROWS_PER_FETCH)  # type: ignore[attr-defined]
