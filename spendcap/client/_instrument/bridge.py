"""Lets another library do the sending for the metering transport, which knows only httpx2."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx2


class _NotSentError(httpx2.ConnectError):
    """Carries a library's own error through the transport, which then gives the hold back."""


class Sender(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """`not_sent` knows the library's errors after which not a byte of the request has left."""

    def __init__(
        self, send: Callable[[httpx2.Request], Any], not_sent: Callable[[Exception], bool]
    ) -> None:
        self._send = send
        self._not_sent = not_sent

    def handle_request(self, request: httpx2.Request) -> Any:
        with self._marking():
            return self._send(request)

    async def handle_async_request(self, request: httpx2.Request) -> Any:
        with self._marking():
            return await self._send(request)

    @contextmanager
    def _marking(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._not_sent(error):
                raise _NotSentError(str(error)) from error
            raise


@contextmanager
def carrying() -> Iterator[None]:
    """Around a transport with a `Sender`, so that the caller gets its library's own error."""
    try:
        yield
    except _NotSentError as carrier:
        error: Any = carrier.__cause__
        raise error from error.__cause__
