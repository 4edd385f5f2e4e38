"""The caller's end of a call, as ASGI messages. Every wait for it ends."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from spendcap.api.wire import ALWAYS, Answer
from spendcap.gateway.errors import RequestTimeoutError
from spendcap.gateway.room import check_size

Message = Mapping[str, Any]

_ALWAYS = [(name.lower().encode(), value.encode()) for name, value in ALWAYS.items()]
_SILENCES_PER_BODY = 10  # a whole body may take this many times the longest silence


class GoneError(Exception):
    """The caller hung up before its body was whole."""


class Peer:
    def __init__(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
        seconds: float,
    ) -> None:
        self.scope = scope
        self._receive, self._send, self._seconds = receive, send, seconds
        length = next((value for name, value in scope["headers"] if name == b"content-length"), b"")
        self.length = int(length) if length.isdigit() else None
        self.started = False
        self.gone = False  # it hung up, or stopped reading
        self.stalled = False  # the latter, so it is still connected

    async def body(self, take: Callable[[int], None]) -> bytes:
        """`take` is told the size of each piece, and may refuse it."""
        check_size(self.length or 0)
        loop, pieces, size, more = asyncio.get_running_loop(), [], 0, True
        ends = loop.time() + self._seconds * _SILENCES_PER_BODY
        while more:
            try:
                async with asyncio.timeout_at(min(ends, loop.time() + self._seconds)):
                    message = await self._receive()
            except TimeoutError:
                raise RequestTimeoutError("body: it came too slowly") from None
            if message["type"] == "http.disconnect":
                raise GoneError
            piece, more = message.get("body", b""), message.get("more_body", False)
            check_size(size := size + len(piece))
            take(len(piece))
            pieces.append(piece)
        return b"".join(pieces)

    async def hang_up(self) -> None:
        """Once the body has been read, the only message left to come is that it has gone."""
        await self._receive()
        self.gone = True

    async def answer(self, answer: Answer) -> None:
        await self.start(answer.status, answer.headers | {"content-length": str(len(answer.body))})
        await self.piece(answer.body, last=True)

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        self.started = True
        try:
            await self._send(
                {"type": "http.response.start", "status": status, "headers": pairs + _ALWAYS}
            )
        except OSError:  # ASGI's error for a closed connection
            self.gone = True

    async def piece(self, piece: bytes, *, last: bool = False) -> None:
        """Waits while the caller is behind, so that nothing piles up here."""
        if self.gone or not (piece or last):
            return
        try:
            async with asyncio.timeout(self._seconds):
                await self._send(
                    {"type": "http.response.body", "body": piece, "more_body": not last}
                )
        except OSError as error:
            self.gone, self.stalled = True, isinstance(error, TimeoutError)
