"""What a reply is booked as, however it ended."""

import logging
from collections import Counter
from dataclasses import dataclass
from math import ceil

from spendcap.metering import Json, estimate
from spendcap.metering.formats.base import Format
from spendcap.metering.replies import Reply
from spendcap.metering.usage import STANDARD, Usage
from spendcap.rules import limits
from spendcap.rules.bodies import SettleBody
from spendcap.rules.fields import check

log = logging.getLogger("spendcap.metering")

_TOKENS = ("input_tokens", "output_tokens")
_MOST_TOKENS = 10**12


@dataclass(frozen=True, kw_only=True)
class Held:
    """What the claims were made for."""

    likely_input: int
    output: int
    context: dict[str, str]
    asked_context: dict[str, str]
    claims: int
    incomplete: bool  # the reply will not show all that the call costs
    strict: bool


def settles(
    request: Format, reply: Reply, held: Held, *, seconds: float, stopped: bool
) -> list[Json | None]:
    """What a settle leaves out is booked as held, and marked estimated."""
    reply.catch_up()
    try:
        bodies = _bodies(request, reply, held, seconds=seconds, stopped=stopped)
        for body in filter(None, bodies):
            check(SettleBody, body)
            if max(int(body.get("amounts", {}).get(name, 0)) for name in _TOKENS) > _MOST_TOKENS:
                raise ValueError("no call has that many tokens")
    except (ValueError, TypeError, ArithmeticError) as error:
        log.warning("Booking a call as held, as its usage is unusable: %s", error)
        bodies = [{} for _ in range(held.claims)]
    name = reply.reading.id or reply.request_id
    if isinstance(name, str) and name.isprintable() and 0 < len(name) <= limits.MAX_LABEL_LENGTH:
        bodies = [None if body is None else {**body, "request_id": name} for body in bodies]
    return bodies


def _bodies(
    request: Format, reply: Reply, held: Held, *, seconds: float, stopped: bool
) -> list[Json | None]:
    reading, others = reply.reading, held.claims - 1
    used = request.used(reading) if reading.usage else []
    first = (used[0] if used else None) or Usage()
    counted = any(part and (part.usd or any(part.counts.values())) for part in used)
    if reading.error and not (reading.whole and counted) and not reply.output_tokens():
        return [{"failed": True}, *[None] * others]

    wrote = any(part and (part.usd or part.counts["output_tokens"]) for part in used)
    # Usage that says nothing was written, under a reply with text in it, is no usage.
    if used and reading.whole and (wrote or not request.limit_fields or not reply.output_tokens()):
        first.estimated |= first.usd is None and (held.incomplete or len(used) > held.claims)
        first.context = _context(first.context, held)
        parts = [first, *used[1:], *[None] * others][: held.claims]
        return [part.body(request.provider) if part else None for part in parts]

    if held.strict:
        return [{} for _ in range(held.claims)]
    over = stopped or reply.ended or reading.error or reading.final
    if request.limit_fields and over and (reply.streamed or used):
        guess = _guess(first, reply, held, seconds)
        return [guess.body(request.provider), *[None] * others]
    # Nobody knows how far the provider got. Anthropic states the input first, so that is known.
    known = Counter({name: n for name, n in first.counts.items() if n and "output" not in name})
    body = Usage(known, first.model).body(request.provider) if known["input_tokens"] else {}
    return [body, *({} for _ in range(others))]


def _guess(said: Usage, reply: Reply, held: Held, seconds: float) -> Usage:
    """From what was seen, and from how long it ran, since reasoning may be hidden."""
    counts = said.counts
    counts["input_tokens"] = counts["input_tokens"] or held.likely_input
    unseen = ceil(seconds * estimate.TOKENS_PER_SECOND)
    guess = min(max(reply.output_tokens(), unseen), held.output)
    counts["output_tokens"] = max(counts["output_tokens"], guess)
    return Usage(counts, said.model, _context(said.context, held), estimated=True)


def _context(answered: dict[str, str], held: Held) -> dict[str, str]:
    """The tier that answered, or else the one asked for. The ordinary one goes without saying."""
    context = held.asked_context | answered
    return {k: v for k, v in context.items() if v != STANDARD[k] or k in held.context}
