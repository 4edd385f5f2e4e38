"""What each operation does to a tenant's ledger. The server and its fake both go through here."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Protocol

from msgspec import Struct

from spendcap.errors import IdempotencyConflictError, InvalidError, NotFoundError, SpendcapError
from spendcap.rules import claims, refusals
from spendcap.rules.amounts import USD, Decimals, Labels, Units
from spendcap.rules.billing import charging
from spendcap.rules.billing.tariffs import Tariff
from spendcap.rules.caps import Cap, Line
from spendcap.rules.claims import Answerer, Claim, Settlement
from spendcap.rules.decision import Refusal, decide
from spendcap.rules.operations import Extend, Open, Operation, Release, Settle

EXPIRIES_BEFORE_REFUSING = 100


class Ledger(Protocol):
    """One tenant's ledger, while nobody else writes to it."""

    slug: str
    stopped: str | None  # "frozen" or "archived"
    now: datetime
    tariff: Tariff | None

    @property
    def decimals(self) -> Decimals: ...

    @property
    def caps(self) -> Sequence[Cap]: ...

    @property
    def claims(self) -> Mapping[str, Claim]:
        """At least those that the operations name."""

    def covering(self, labels: Labels) -> Sequence[Line]:
        """The lines that count what is spent under these labels now, and the balances'."""

    def record(self, claim: Claim, kind: str) -> Claim:
        """Take a claim's new state. `kind` is that of the entries which this implies."""

    def refused(self, error: SpendcapError, request: Open, line: Line | None) -> None:
        """Note a refusal, or one that a shadow cap would have made."""

    def expire_overdue(self, most: int) -> int:
        """Expire the oldest overdue holds, and say how many."""


class Done(Struct, frozen=True):
    claim: Claim
    replayed: bool = False


def apply(ledger: Ledger, operation: Operation) -> Done | SpendcapError:
    """An error is returned, not raised, so that a refusal still commits what it learned."""
    claim = ledger.claims.get(operation.id)
    try:
        if isinstance(operation, Open):
            return _replay(claim, operation) if claim else Done(_open(ledger, operation))
        if claim is None:
            raise NotFoundError("there is no such claim")
        match operation:
            case Settle(_, says, answerer):
                return Done(ledger.record(_settle(ledger, claim, says, answerer), "settle"))
            case Release():
                return Done(ledger.record(claims.release(claim), "release"))
            case Extend(_, ttl_seconds):
                expires_at = ledger.now + timedelta(seconds=ttl_seconds)
                return Done(ledger.record(claims.extend(claim, expires_at), "extend"))
    except SpendcapError as error:
        # Its frames hold it in a cycle, and a flood of those would keep the collector busy.
        return error.with_traceback(None)


def _replay(claim: Claim, request: Open) -> Done:
    if claim.request_digest not in (request.request_digest, ""):  # an erasure blanks it
        raise IdempotencyConflictError("this idempotency key was used with a different request")
    return Done(claim, replayed=True)


def _open(ledger: Ledger, request: Open) -> Claim:
    if request.at and request.at > ledger.now:
        raise InvalidError("must not lie in the future", field="at")
    if ledger.tariff:
        request = charging.quote(request, ledger.tariff, ledger.decimals)
    granted = request.ask.amounts if request.force else _grant(ledger, request)
    claim = request.grant(granted, ledger.now)
    if says := request.settlement(granted):
        claim = _settle(ledger, claim, says, None)
    return ledger.record(claim, "spend")


def _grant(ledger: Ledger, request: Open) -> Units:
    if ledger.stopped:
        raise _refuse(ledger, request, None)
    if request.tariff and charging.cannot_charge(request, request.tariff):
        error = refusals.cannot_charge(request, request.tariff)
        ledger.refused(error, request, None)
        raise error
    decision = decide(request.ask, ledger.covering(request.labels))
    if isinstance(decision, Refusal):
        # Beat may be down, and an overdue hold may be all that stands in the way.
        if decision.line.held and ledger.expire_overdue(EXPIRIES_BEFORE_REFUSING):
            return _grant(ledger, request)
        raise _refuse(ledger, request, decision)
    for line in decision.would_refuse:
        _refuse(ledger, request, Refusal(line))
    if request.tariff:
        return charging.fit(request.ask, request.tariff, decision.amounts)
    return decision.amounts


def _refuse(ledger: Ledger, request: Open, refusal: Refusal | None) -> SpendcapError:
    error: SpendcapError
    if refusal is None:
        error = refusals.frozen(ledger.slug, ledger.stopped)
    elif refusal.unknown_price:
        error = refusals.unknown_price(request, refusal.line)
    else:
        error = refusals.over_cap(request, refusal.line, ledger.now, ledger.decimals)
    ledger.refused(error, request, refusal.line if refusal else None)
    return error


def _settle(ledger: Ledger, claim: Claim, says: Settlement, answerer: Answerer | None) -> Claim:
    usd_capped = any(cap.meter == USD and cap.covers(claim.labels) for cap in ledger.caps)
    if claim.tariff and USD in claim.tariff.weights:
        usd_capped = True  # a missing price matters as much to a charge as to a cap
    return claims.settle(claim, says, answerer, usd_capped=usd_capped)
