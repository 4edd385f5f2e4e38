"""One physical request to a provider: what is claimed before it, and settled after it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2

from spendcap.client._claim import Claim
from spendcap.client._claimant import Claimant
from spendcap.client._connection import NOT_SENT
from spendcap.client._keeper import log
from spendcap.client._request import read_body, with_body
from spendcap.client._wire import Json, stated
from spendcap.errors import InvalidError, UnmeteredError
from spendcap.metering.old_replies import EventReply, JsonReply, Reply
from spendcap.metering.protocols import Protocol, protocol_of, provider_of

DEFAULT_OUTPUT_TOKENS = 4096


@dataclass(frozen=True, kw_only=True)
class Metering:
    """A transport's settings, and the claim that they give for a request."""

    claimant: Claimant
    provider: str | None
    default_output_tokens: int
    min_output_tokens: int | None
    estimate_input: Callable[[Json], int] | None
    allow_unmetered: bool

    def __post_init__(self) -> None:
        for name in ("default_output_tokens", "min_output_tokens"):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < 1):
                raise InvalidError("must be a whole number, 1 or more", field=name)

    def begin(self, request: httpx2.Request) -> "Attempt":
        """Claim for the request, or raise the refusal."""
        try:
            protocol = self._understand(request)
        except UnmeteredError as error:
            if not self.allow_unmetered:
                raise UnmeteredError(
                    f"{request.method} {request.url.path} {error}. "
                    "To send it all the same, pass allow_unmetered=True to transport()."
                ) from None
            # With no amounts, it counts an attempt and is refused once any cap is used up.
            return Attempt(self.claimant.claim({}), request)
        return self._begin_metered(request, protocol)

    def _understand(self, request: httpx2.Request) -> Protocol:
        kind = protocol_of(request)
        if kind is None:
            raise UnmeteredError("may cost money, and is not a request that can be metered")
        protocol = kind(read_body(request))
        if (cost := protocol.uncounted_cost()) and not self.allow_unmetered:
            raise UnmeteredError(f"uses {cost}, whose cost cannot be metered")
        return protocol

    def _begin_metered(self, request: httpx2.Request, protocol: Protocol) -> "Attempt":
        body, answers = protocol.body, protocol.answers()
        estimate = self.estimate_input(body) if self.estimate_input else protocol.input_tokens()
        amounts, minimum = {"input_tokens": estimate}, None
        asked = protocol.output_limit()
        if protocol.limit_fields:
            limit = self.default_output_tokens if asked is None else asked
            amounts["output_tokens"] = limit * answers
            if self.min_output_tokens:
                lowest = min(max(self.min_output_tokens, protocol.lowest_limit()), limit)
                minimum = {"output_tokens": lowest * answers}
        elif unlimited := protocol.unlimited_output_tokens():
            amounts["output_tokens"] = unlimited
        model = provider = None
        if body.get("model"):
            model = str(body["model"])
            provider = self.provider or provider_of(request.url, model, protocol)
        hide_usage = protocol.ask_for_usage()

        claim = self.claimant.claim(
            stated(amounts=amounts, minimum=minimum, model=model, provider=provider)
        )

        affordable = int(claim.granted["output_tokens"]) // answers if minimum else asked
        if affordable is not None and affordable != asked:
            protocol.set_output_limit(affordable)
        if hide_usage or affordable != asked:
            request = with_body(request, body)
        return Attempt(claim, request, protocol, provider, hide_usage)


@dataclass
class Attempt:
    claim: Claim
    request: httpx2.Request
    protocol: Protocol | None = None
    provider: str | None = None
    hide_usage: bool = False

    def __post_init__(self) -> None:
        self._reply = Reply()
        self._failed = False

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Closes the claim if the request ends without a reply."""
        try:
            yield
        except NOT_SENT:
            self.give_back()
            raise
        except BaseException:  # A timeout or a cancelled task: the provider may well bill it.
            self.abandon()
            raise

    def receive(self, response: httpx2.Response) -> Reply:
        """The reader for this response's body."""
        self._failed = not response.is_success
        content_type = response.headers.get("Content-Type", "")
        if self._failed or self.protocol is None:
            self._reply.reading.final = self._failed
        elif self.protocol.body.get("stream") and "json" not in content_type:
            self._reply = EventReply(self.protocol, hide_usage=self.hide_usage)
        else:
            self._reply = JsonReply()
        return self._reply

    def settle(self, *, wait: bool = True) -> None:
        """Never raises: a reply that is paid for reaches the caller, whatever its usage says."""
        try:
            self.claim._close("settle", self._outcome(), wait=wait)
        except Exception as error:
            log.warning("Booking %r as estimated, as its usage is unusable: %s", self.claim, error)
            self.claim._close("settle", {}, wait=False)

    def abandon(self) -> None:
        """Settle what is known so far, without waiting: the garbage collector may be calling."""
        self.settle(wait=False)

    def give_back(self) -> None:
        self.claim._give_back()

    def _outcome(self) -> Json:
        """The settle's body. What it leaves out is booked as held, and marked estimated."""
        reading = self._reply.reading
        if self._failed:
            return {"failed": True}
        if self.protocol is None or not reading.usage:
            return {}
        tokens = self.protocol.tokens(reading.usage)
        amounts = {"input_tokens": tokens["input_tokens"]}
        if reading.final and (tokens["output_tokens"] or "output_tokens" in self.claim.granted):
            amounts["output_tokens"] = tokens["output_tokens"]
        return stated(
            amounts=amounts,
            model=reading.model,
            provider=reading.model and self.provider,
            cache_read_tokens=tokens["cache_read_tokens"] or None,
            cache_write_tokens=tokens["cache_write_tokens"] or None,
        )
