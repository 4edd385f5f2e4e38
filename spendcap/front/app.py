"""Sends each request to the event loop or to Django."""

import re

from spendcap.front import claims
from spendcap.front.asgi import App, Receive, Scope, Send
from spendcap.front.writer import Writer


class Front:
    """ASGI middleware that answers claims itself, and passes all else to `app`.

    `prefix` is the path at which `spendcap.urls` is included, such as "spend/".
    """

    def __init__(self, app: App, prefix: str = "") -> None:
        self._app = app
        self._writer = Writer()
        root = re.escape(f"/{prefix.strip('/')}".rstrip("/"))
        self._claims = claims.Claims(self._writer)
        self._is_claim = re.compile(f"{root}/api/v1{claims.PATH}").fullmatch

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await _live(receive, send)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if scope.get("method") == "POST" and (found := self._is_claim(path)):
            return await self._claims.answer(found.groupdict(), scope, receive, send)
        return await self._app(scope, receive, send)


async def _live(receive: Receive, send: Send) -> None:
    """Django has no use for the server's start and end, and raises if it is told of them."""
    for _ in ("startup", "shutdown"):
        await send({"type": f"{(await receive())['type']}.complete"})
