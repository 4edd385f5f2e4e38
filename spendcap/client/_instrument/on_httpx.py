"""httpx, whose requests and responses are translated to httpx2's and back."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx
import httpx2

from spendcap.client._instrument.bridge import Sender, carrying
from spendcap.client._instrument.meter import Hook, Meter
from spendcap.client._instrument.on_httpx2 import Watched, client_hooks

_NOT_SENT = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.PoolTimeout,
    httpx.ProxyError,
    httpx.UnsupportedProtocol,
)


def _not_sent(error: Exception) -> bool:
    return isinstance(error, _NOT_SENT)


class _Watched(Watched):
    def ours(self, request: Any) -> Any:
        return _request(httpx2, request)

    def send(self, meter: Meter, request: Any) -> Any:
        def send(ours: httpx2.Request) -> Any:
            return _response(httpx2, self.inner.handle_request(_request(httpx, ours)))

        with carrying():
            transport = meter.transport(Sender(send, _not_sent))
            return _response(httpx, transport.handle_request(self.ours(request)))

    async def asend(self, meter: Meter, request: Any) -> Any:
        async def send(ours: httpx2.Request) -> Any:
            return _response(httpx2, await self.inner.handle_async_request(_request(httpx, ours)))

        with carrying():
            transport = meter.transport(Sender(send, _not_sent))
            return _response(httpx, await transport.handle_async_request(self.ours(request)))


def _request(library: Any, request: Any) -> Any:
    return library.Request(
        request.method,
        str(request.url),
        headers=request.headers.raw,
        content=request.content,
        extensions=request.extensions,
    )


def _response(library: Any, response: Any) -> Any:
    return library.Response(
        response.status_code,
        headers=response.headers.raw,
        stream=_Stream(response.stream),
        extensions=response.extensions,
    )


class _Stream(
    httpx.SyncByteStream, httpx.AsyncByteStream, httpx2.SyncByteStream, httpx2.AsyncByteStream
):
    """Either library's stream, as one that both accept."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._stream)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._stream)

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


def hooks() -> list[Hook]:
    return client_hooks(httpx, _Watched)
