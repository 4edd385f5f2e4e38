"""One admitted call: to the provider, back to the caller, and into the ledger before its end."""

import asyncio
import logging
from collections.abc import Callable
from uuid import UUID

from spendcap.api.wire import Answer
from spendcap.gateway import answers
from spendcap.gateway.admission import Admitted
from spendcap.gateway.errors import CutError, KeyRejectedError, UnreachableError, UpstreamError
from spendcap.gateway.holds import Holds
from spendcap.gateway.incoming import Incoming
from spendcap.gateway.peer import Peer
from spendcap.gateway.providers import Providers, Response, key_header
from spendcap.metering.call import Call
from spendcap.metering.replies import EventReply, Reply
from spendcap.setup.keys import Caller

logger = logging.getLogger(__name__)


class Relay:
    """`key` is the provider's, and `alert` tells the operator that the provider rejects it."""

    def __init__(
        self,
        providers: Providers,
        peer: Peer,
        incoming: Incoming,
        caller: Caller,
        admitted: Admitted,
        holds: Holds,
        key: str,
        alert: Callable[[], None],
    ) -> None:
        self._providers, self._peer, self._holds = providers, peer, holds
        self._incoming, self._caller, self._admitted = incoming, caller, admitted
        self._key, self._alert = key, alert
        self._headers = {"spendcap-claim": str(UUID(holds.first_id))} if admitted.call else {}

    async def run(self, body: bytes | None) -> None:
        try:
            answer = await self._exchange(body)
        except UpstreamError as error:
            self._log(error)
            if isinstance(error, UnreachableError):
                await self._holds.release()
            answer = answers.refusal(self._incoming.path, error, self._caller)
        finally:
            await self._settle()
        if answer:
            await self._peer.answer(answer._replace(headers=answer.headers | self._headers))

    async def _exchange(self, body: bytes | None) -> Answer | None:
        """None if the answer was a stream, and has been passed on."""
        admitted, method = self._admitted, self._incoming.method
        headers = admitted.headers | key_header(self._incoming.key_header, self._key)
        async with await self._providers.send(method, admitted.url, headers, body) as response:
            if response.status < 300:
                call = admitted.call
                return await (self._paid(call, response) if call else self._free(response))
            outcome = await self._failed(response)
        return await self._exchange(outcome) if isinstance(outcome, bytes) else outcome

    async def _free(self, response: Response) -> Answer:
        body = await self._providers.whole(response)
        if self._incoming.method == "GET":
            body = answers.own_models(body, self._caller)
        return self._answer(response, body)

    async def _failed(self, response: Response) -> Answer | bytes:
        """The answer, or else the body to send again, without what metering added to it."""
        call, status, again = self._admitted.call, response.status, None
        try:
            body = await self._providers.whole(response)
            if call and call.may_resend(status) and (again := call.resend(status, body)):
                return again
        finally:
            if call and not again:
                call.receive(status, response.headers)
        error = answers.stand_in(status, body, self._caller)
        if error is None:
            body = answers.without_account(body, self._caller)
            return self._answer(response, answers.without_cost(body, self._caller))
        if isinstance(error, KeyRejectedError):
            self._log(error)
            self._alert()
        own = answers.refusal(self._incoming.path, error, self._caller)
        return own._replace(headers=answers.passed_headers(response.headers) | own.headers)

    async def _paid(self, call: Call, response: Response) -> Answer | None:
        reply = call.receive(response.status, response.headers)
        as_it_comes = ":stream" in self._incoming.path or self._incoming.path.endswith("/speech")
        if not (reply.streamed or as_it_comes):
            whole = await self._providers.whole(response)
            return self._answer(response, reply.feed(whole) + reply.end())
        headers = answers.passed_headers(response.headers) | self._headers
        await self._peer.start(response.status, headers | {"x-accel-buffering": "no"})
        watch = None if response.content.is_eof() else asyncio.create_task(self._watch(response))
        try:
            await self._stream(response, reply)
        finally:
            if watch:
                watch.cancel()
        if self._peer.stalled:
            raise CutError("the caller stopped reading")
        return None

    async def _stream(self, response: Response, reply: Reply) -> None:
        last = b""
        try:
            while not self._stopped:
                passed = reply.feed(await self._providers.piece(response))
                if response.content.at_eof():
                    last = self._shown(passed + reply.end(), reply)
                    break
                if reply.final:
                    await self._settle()
                await self._peer.piece(self._shown(passed, reply))
        except UpstreamError as error:
            if not (self._stopped or reply.final):
                self._log(error)
                if not isinstance(reply, EventReply):
                    raise CutError(error.detail) from None
                last = answers.error_event(self._incoming.path, error)
        await self._settle()
        await self._peer.piece(last, last=True)

    def _shown(self, events: bytes, reply: Reply) -> bytes:
        if reply.reading.error:
            events = answers.without_account(events, self._caller)
        return answers.without_key(events, self._key)

    @property
    def _stopped(self) -> bool:
        """A trusted caller's hang-up stops the provider. A `call` key's would hide the usage."""
        return self._peer.gone and self._caller.permit is None

    async def _watch(self, response: Response) -> None:
        await self._peer.hang_up()
        if self._stopped:
            response.close()

    async def _settle(self) -> None:
        if self._admitted.call and self._holds.are_open:
            await self._holds.close(self._admitted.call.settles(stopped=self._stopped))

    def _answer(self, response: Response, body: bytes) -> Answer:
        headers = answers.passed_headers(response.headers)
        return Answer(response.status, headers, answers.without_key(body, self._key))

    def _log(self, error: UpstreamError) -> None:
        """Only a failure to connect is quoted, since any other may quote the answer."""
        cause = f" ({error.__cause__})" if isinstance(error, UnreachableError) else ""
        logger.warning("Upstream %s: %s%s", self._incoming.upstream, error.detail, cause)
