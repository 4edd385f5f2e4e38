"""The httpx2 transport that puts an SDK's requests under a tenant's caps."""

import weakref
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from functools import partial

import httpx2

from spendcap.client._attempt import Attempt, Metering
from spendcap.client._refusal import refusing_response
from spendcap.client._session import Session
from spendcap.errors import SpendcapError
from spendcap.metering.protocols import is_free

Inner = httpx2.BaseTransport | httpx2.AsyncBaseTransport

# The SDKs' own default, which httpx2's would lower tenfold.
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)


class MeteringTransport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Claims before each request and settles after it. Made by `Tenant.transport`.

    It serves an `httpx2.Client` and an `httpx2.AsyncClient` alike.
    """

    def __init__(self, session: Session, metering: Metering, inner: Inner | None) -> None:
        self._session = session
        self._metering = metering
        if inner is None:
            tls = httpx2.create_ssl_context()
            self._sync: Inner = httpx2.HTTPTransport(verify=tls, limits=_LIMITS)
            self._async: Inner = httpx2.AsyncHTTPTransport(verify=tls, limits=_LIMITS)
        else:
            self._sync = self._async = inner

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if not isinstance(self._sync, httpx2.BaseTransport):
            raise TypeError("An httpx2.Client needs a sync transport as `inner`.")
        if is_free(request):
            return self._sync.handle_request(request)
        request.read()
        try:
            attempt = self._metering.begin(request)
        except SpendcapError as error:
            return refusing_response(error)
        with attempt.sending():
            response = self._sync.handle_request(attempt.request)
        body = _Body(self._session, attempt, response)
        if body.due():
            attempt.settle()
        return body.as_response()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not isinstance(self._async, httpx2.AsyncBaseTransport):
            raise TypeError("An httpx2.AsyncClient needs an async transport as `inner`.")
        if is_free(request):
            return await self._async.handle_async_request(request)
        await request.aread()
        try:
            begin = partial(self._metering.begin, request)
            attempt = await self._session.in_thread(begin, undo=Attempt.give_back)
        except SpendcapError as error:
            return refusing_response(error)
        with attempt.sending():
            response = await self._async.handle_async_request(attempt.request)
        body = _Body(self._session, attempt, response)
        if body.due():
            await self._session.in_thread(attempt.settle)
        return body.as_response()

    def close(self) -> None:
        if isinstance(self._sync, httpx2.BaseTransport):
            self._sync.close()

    async def aclose(self) -> None:
        if isinstance(self._async, httpx2.AsyncBaseTransport):
            await self._async.aclose()


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """The provider's reply on its way to the SDK.

    The claim is settled before the bytes that end the reply are passed on, so a caller's next
    request finds the hold gone. A reply that is closed or dropped early settles in the background.
    """

    def __init__(self, session: Session, attempt: Attempt, response: httpx2.Response) -> None:
        self._session = session
        self._attempt = attempt
        self._response = response
        self._reply = attempt.receive(response)
        self._abandon = weakref.finalize(self, attempt.abandon)

    def due(self) -> bool:
        """True once, when the cost is known. For an error status, that is before its body."""
        return self._reply.reading.final and self._abandon.detach() is not None

    def as_response(self) -> httpx2.Response:
        headers = self._response.headers.copy()
        for name in ("Content-Encoding", "Content-Length"):  # The SDK gets the decoded bytes.
            headers.pop(name, None)
        return httpx2.Response(
            self._response.status_code,
            headers=headers,
            stream=self,
            extensions=self._response.extensions,
        )

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._response.iter_bytes():
            passed = self._reply.feed(chunk)
            if self.due():
                self._attempt.settle()
            yield passed
        passed = self._reply.end()
        if self._abandon.detach():
            self._attempt.settle()
        yield passed

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async with aclosing(self._response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                passed = self._reply.feed(chunk)
                if self.due():
                    await self._session.in_thread(self._attempt.settle)
                yield passed
        passed = self._reply.end()
        if self._abandon.detach():
            await self._session.in_thread(self._attempt.settle)
        yield passed

    def close(self) -> None:
        self._abandon()
        self._response.close()

    async def aclose(self) -> None:
        self._abandon()
        await self._response.aclose()
