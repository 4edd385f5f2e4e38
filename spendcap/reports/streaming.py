"""Reading and sending any number of rows in constant memory."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from threading import BoundedSemaphore
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connection
from django.db.models import QuerySet
from django.db.transaction import atomic
from django.http import StreamingHttpResponse

from spendcap.errors import UnavailableError

_ROWS_PER_FETCH = 2000

# True on the threads of `spendcap serve`, which has given each caller a share of the downloads.
downloads_are_rationed = ContextVar("spendcap_downloads_are_rationed", default=False)
_long_downloads = BoundedSemaphore(2)


def stream(rows: QuerySet[Any, Any]) -> Iterator[Any]:
    """The rows of one snapshot, a few at a time."""
    pooled = connection.settings_dict.get("DISABLE_SERVER_SIDE_CURSORS")
    if connection.vendor != "postgresql" or not pooled:
        yield from rows.iterator(_ROWS_PER_FETCH)
        return
    # Here `iterator` would load every row. A pooler can follow a cursor inside one transaction.
    with atomic():
        with _server_side_cursors():  # Django decides by the time that it has the first row
            found = rows.iterator(_ROWS_PER_FETCH)
            first = list(islice(found, 1))
        yield from first
        yield from found


@contextmanager
def _server_side_cursors() -> Iterator[None]:
    """For this thread's connection alone: every thread shares the dictionary of settings."""
    shared = connection.settings_dict
    connection.settings_dict = shared | {"DISABLE_SERVER_SIDE_CURSORS": False}
    try:
        yield
    finally:
        connection.settings_dict = shared


@contextmanager
def long_download() -> Iterator[None]:
    """On another server a download keeps one of a few threads, and claims must still find one."""
    if downloads_are_rationed.get():
        yield
        return
    if not _long_downloads.acquire(blocking=False):
        raise UnavailableError("too many long downloads are running", retry_after=10)
    try:
        yield
    finally:
        _long_downloads.release()


class Download(StreamingHttpResponse):
    """Streams under Django's ASGI handler too, which would first gather a whole iterator."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = iter(self)
        while (piece := await sync_to_async(lambda: next(pieces, None))()) is not None:
            yield piece
