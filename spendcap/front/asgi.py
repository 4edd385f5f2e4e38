"""ASGI's messages, as the front reads and sends them."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from spendcap.api.wire import ALWAYS, Answer

_ALWAYS = [(name.lower().encode(), value.encode()) for name, value in ALWAYS.items()]

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Mapping[str, Any]], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


def header(scope: Scope, name: bytes) -> str | None:
    """As Django reads it: the values of a header that is repeated are joined."""
    values = [value for key, value in scope["headers"] if key == name]
    return b",".join(values).decode("latin-1") if values else None


async def respond(send: Send, answer: Answer) -> None:
    headers = [(name.lower().encode(), value.encode()) for name, value in answer.headers.items()]
    headers += [*_ALWAYS, (b"content-length", b"%d" % len(answer.body))]
    await send({"type": "http.response.start", "status": answer.status, "headers": headers})
    await send({"type": "http.response.body", "body": answer.body})
