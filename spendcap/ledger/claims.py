"""The claim service: lock, load, decide, write. A single operation is a batch of one."""

from collections.abc import Sequence
from datetime import timedelta

from msgspec import Struct

from spendcap.db.locks import lock_tenant
from spendcap.errors import (
    IdempotencyConflictError,
    InvalidError,
    NotFoundError,
    SpendcapError,
)
from spendcap.ledger import refusals
from spendcap.ledger.locked import LockedLedger
from spendcap.rules import claims
from spendcap.rules.amounts import USD, Units
from spendcap.rules.claims import Claim, Settlement
from spendcap.rules.decision import Refusal, decide
from spendcap.rules.operations import Extend, Open, Operation, Release, Settle
from spendcap.rules.prices import Price

EXPIRIES_BEFORE_REFUSING = 100


class Done(Struct, frozen=True):
    claim: Claim
    replayed: bool = False


def run(tenant: str, operations: Sequence[Operation]) -> list[Done | SpendcapError]:
    """Apply the operations in order, in one commit.

    Errors are returned, not raised, so that a refusal still commits what it learned.
    """
    claim_ids = [op.id for op in operations if not isinstance(op, Open) or op.idempotency_key]
    label_sets = [op.labels for op in operations if isinstance(op, Open)]
    with lock_tenant(tenant) as locked:
        ledger = LockedLedger(locked, claim_ids, label_sets)
        outcomes = [_apply(ledger, operation) for operation in operations]
        ledger.write()
    return outcomes


def run_one(tenant: str, operation: Operation) -> Done:
    [outcome] = run(tenant, [operation])
    if isinstance(outcome, SpendcapError):
        raise outcome
    return outcome


def _apply(ledger: LockedLedger, operation: Operation) -> Done | SpendcapError:
    claim = ledger.claims.get(operation.id)
    try:
        if isinstance(operation, Open):
            return _replay(claim, operation) if claim else Done(_open(ledger, operation))
        if claim is None:
            raise NotFoundError("there is no such claim")
        match operation:
            case Settle(_, says, price):
                return Done(ledger.record(_settle(ledger, claim, says, price), "settle"))
            case Release():
                return Done(ledger.record(claims.release(claim), "release"))
            case Extend(_, ttl_seconds):
                expires_at = ledger.now + timedelta(seconds=ttl_seconds)
                return Done(ledger.record(claims.extend(claim, expires_at), "extend"))
    except SpendcapError as error:
        return error


def _replay(claim: Claim, request: Open) -> Done:
    if claim.request_digest != request.request_digest:
        raise IdempotencyConflictError("this idempotency key was used with a different request")
    return Done(claim, replayed=True)


def _open(ledger: LockedLedger, request: Open) -> Claim:
    if request.at and request.at > ledger.now:
        raise InvalidError("must not lie in the future", field="at")
    granted = request.ask.amounts if request.force else _grant(ledger, request)
    claim = request.grant(granted, ledger.now)
    if says := request.settlement(granted):
        claim = _settle(ledger, claim, says, None)
    return ledger.record(claim, "spend")


def _grant(ledger: LockedLedger, request: Open) -> Units:
    if ledger.tenant.frozen or ledger.tenant.archived:
        raise refusals.frozen(ledger, request)
    decision = decide(request.ask, ledger.counters.covering(request.labels, ledger.now))
    if isinstance(decision, Refusal):
        # Beat may be down, and an overdue hold may be all that stands in the way.
        if decision.line.held and ledger.expire_overdue(EXPIRIES_BEFORE_REFUSING):
            return _grant(ledger, request)
        refuse = refusals.unknown_price if decision.unknown_price else refusals.over_cap
        raise refuse(ledger, request, decision.line)
    for line in decision.would_refuse:
        refusals.over_cap(ledger, request, line)
    return decision.amounts


def _settle(ledger: LockedLedger, claim: Claim, says: Settlement, price: Price | None) -> Claim:
    usd_capped = any(cap.meter == USD and cap.covers(claim.labels) for cap in ledger.counters.caps)
    return claims.settle(claim, says, price, usd_capped=usd_capped)
