"""A request's body in and its answer out, as ASGI messages. Every wait for the caller ends."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from django.http import HttpResponseBase

from spendcap.errors import SpendcapError, TooLargeError, UnavailableError
from spendcap.front.asgi import Receive, Scope, Send
from spendcap.rules.limits import MAX_BODY_BYTES

MAX_UPLOAD_BYTES = 2 * MAX_BODY_BYTES  # the largest file, and the form around it
MAX_HELD_BYTES = 64 * 1024 * 1024  # of all bodies together
SMALL_BODY_BYTES = 16 * 1024  # there is always room for these, so uploads keep no call out


class HungUpError(Exception):
    """The caller has gone or stopped reading, so there is nobody to answer."""


class _RequestTimeoutError(SpendcapError):
    status = 408
    code = "request_timeout"


class Bodies:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._held = 0

    @asynccontextmanager
    async def read(self, scope: Scope, receive: Receive) -> AsyncIterator[bytes]:
        """The whole body, which counts as held until the block ends."""
        _check_size(int(dict(scope["headers"]).get(b"content-length", 0)))
        size = 0

        def take(piece: bytes) -> None:
            nonlocal size
            size += len(piece)
            self._held += len(piece)
            _check_size(size)
            if size > SMALL_BODY_BYTES and self._held > MAX_HELD_BYTES:
                raise UnavailableError("too many uploads are under way", retry_after=5)

        try:
            yield await self.read_small(receive, take)
        finally:
            self._held -= size

    async def read_small(self, receive: Receive, take: Callable[[bytes], object] = len) -> bytes:
        """A body whose length is known to be small, or else is watched by `take`."""
        pieces, more = [], True
        try:
            async with asyncio.timeout(self._seconds):
                while more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise HungUpError
                    pieces.append(message.get("body", b""))
                    take(pieces[-1])
                    more = message.get("more_body", False)
        except TimeoutError:
            late = f"body: must arrive within {self._seconds:g} seconds"
            raise _RequestTimeoutError(late) from None
        return b"".join(pieces)


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise TooLargeError(f"body: must be at most {MAX_BODY_BYTES} bytes")


class Reply:
    def __init__(self, send: Send, seconds: float) -> None:
        self._send, self._seconds = send, seconds
        self.started = False

    async def whole(self, response: Any) -> None:
        await self.start(response)
        await self.piece(response.content, last=True)

    async def start(self, response: HttpResponseBase) -> None:
        cookies = (("Set-Cookie", each.OutputString()) for each in response.cookies.values())
        headers = [
            (name.lower().encode("ascii"), value.encode("latin-1"))
            for name, value in (*response.items(), *cookies)
        ]
        self.started = True
        start = {"type": "http.response.start", "status": response.status_code, "headers": headers}
        await self._send(start)

    async def piece(self, piece: bytes, *, last: bool = False) -> None:
        try:
            async with asyncio.timeout(self._seconds):
                await self._send(
                    {"type": "http.response.body", "body": piece, "more_body": not last}
                )
        except OSError:  # TimeoutError is one, and so is ASGI's error for a closed connection
            raise HungUpError from None
