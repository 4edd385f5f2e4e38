"""The life of a claim. Each function returns the claim as it stands afterwards.

A claim is stored field by field, with these classes as JSON, so their names must not change.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from spendcap.errors import ClaimClosedError, InvalidError
from spendcap.rules.amounts import ATTEMPTS, INPUT_TOKENS, OUTPUT_TOKENS, USD, Labels, Units
from spendcap.rules.prices import Price

State = Literal["held", "settled", "released", "expired"]
OnExpiry = Literal["book", "release"]
T = TypeVar("T")

TOKENS = (INPUT_TOKENS, OUTPUT_TOKENS)


class Settlement(Struct, frozen=True, omit_defaults=True):
    """What one settle says, or all of a claim's settles together."""

    amounts: Units = {}
    failed: bool = False
    model: str | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None


class Booked(Struct, frozen=True, omit_defaults=True):
    amount: int
    estimated: bool = False
    priced_as: str = ""


class Claim(Struct, frozen=True, array_like=True):
    id: str  # 32 hex digits
    granted: Units
    labels: Labels
    created_at: datetime
    expires_at: datetime
    on_expiry: OnExpiry = "book"
    truncated: bool = False
    provider: str = ""
    price: Price | None = None
    idempotency_key: str = ""
    request_digest: str = ""
    state: State = "held"
    stated: Settlement | None = None
    booked: Mapping[str, Booked] = {}
    estimated: bool = False
    unpriced: bool = False  # it booked tokens with no price, under a `usd` cap
    overran: bool = False  # it booked more than it held
    given_back: bool = False  # its hold was freed without being booked

    @property
    def held(self) -> Units:
        return self.granted if self.state == "held" else {}

    @property
    def settled(self) -> Units | None:
        return {meter: part.amount for meter, part in self.booked.items()} if self.booked else None

    @property
    def overrun(self) -> Units:
        return self.excess(self.booked) if self.overran else {}

    def excess(self, booked: Mapping[str, Booked]) -> Units:
        """How far a booking passes the hold."""
        hold = {} if self.given_back else self.granted
        return {
            meter: part.amount - hold.get(meter, 0)
            for meter, part in booked.items()
            if part.amount > hold.get(meter, 0)
        }


def settle(claim: Claim, says: Settlement, price: Price | None, *, usd_capped: bool) -> Claim:
    """`price` is that of the model which this settle names, if it names one with a price."""
    stated = says if claim.stated is None else _merge(claim.stated, says)
    if stated == claim.stated:
        return claim
    check_cache(stated)
    if price is None or (claim.stated and claim.stated.model):
        price = claim.price

    booked = {
        meter: _book(meter, claim.granted, stated) for meter in {**claim.granted, **stated.amounts}
    }
    needs_price = USD not in stated.amounts and not stated.amounts.keys().isdisjoint(TOKENS)
    if needs_price and price:
        booked[USD] = _price_tokens(booked, stated, price)
    unpriced = needs_price and not price and usd_capped and any(map(stated.amounts.get, TOKENS))
    says_nothing = not stated.amounts and not stated.failed
    return replace(
        claim,
        state="settled",
        stated=stated,
        price=price,
        booked=booked,
        estimated=says_nothing or unpriced or any(part.estimated for part in booked.values()),
        unpriced=unpriced,
        overran=bool(claim.excess(booked)),
    )


def _book(meter: str, granted: Units, stated: Settlement) -> Booked:
    if meter in stated.amounts:
        return Booked(stated.amounts[meter])
    if meter == ATTEMPTS:
        return Booked(granted[meter])
    return Booked(0) if stated.failed else Booked(granted[meter], estimated=True)


def _price_tokens(booked: Mapping[str, Booked], stated: Settlement, price: Price) -> Booked:
    tokens = {meter: booked[meter].amount for meter in TOKENS if meter in booked}
    cost = price.of(tokens, stated.cache_read_tokens or 0, stated.cache_write_tokens or 0)
    return Booked(cost, any(booked[meter].estimated for meter in tokens), price.model)


def _merge(old: Settlement, new: Settlement) -> Settlement:
    for meter, amount in new.amounts.items():
        _agree(f"amounts.{meter}", old.amounts.get(meter), amount)
    return Settlement(
        {**old.amounts, **new.amounts},
        old.failed or new.failed,
        _agree("model", old.model, new.model),
        _agree("cache_read_tokens", old.cache_read_tokens, new.cache_read_tokens),
        _agree("cache_write_tokens", old.cache_write_tokens, new.cache_write_tokens),
    )


def _agree(name: str, old: T | None, new: T | None) -> T | None:
    if old is not None and new is not None and old != new:
        raise ClaimClosedError(f"{name}: the claim was already settled with another value")
    return new if old is None else old


def check_cache(stated: Settlement) -> None:
    cached = (stated.cache_read_tokens or 0) + (stated.cache_write_tokens or 0)
    if cached > stated.amounts.get(INPUT_TOKENS, cached):
        raise InvalidError(
            "must include the cached tokens: cache_read_tokens and cache_write_tokens add to more",
            field=f"amounts.{INPUT_TOKENS}",
        )


def release(claim: Claim) -> Claim:
    if claim.state == "settled":
        raise ClaimClosedError("the claim is settled, and cannot be released")
    return replace(claim, state="released", booked={}, estimated=False, given_back=True)


def extend(claim: Claim, expires_at: datetime) -> Claim:
    if claim.state != "held":
        raise ClaimClosedError(f"the claim is {claim.state}, and cannot be extended")
    return replace(claim, expires_at=expires_at)


def expire(claim: Claim) -> Claim:
    if claim.on_expiry == "release":
        return replace(claim, state="expired", given_back=True)
    # A caller that vanished may well have spent.
    booked = {meter: Booked(amount, estimated=True) for meter, amount in claim.granted.items()}
    return replace(claim, state="expired", booked=booked, estimated=True)


def differences(
    before: Mapping[str, Booked], after: Mapping[str, Booked]
) -> list[tuple[str, Booked]]:
    """The entries that turn one booking into another.

    An estimate is taken back whole when the truth arrives, so that a report can sum the
    estimated part of any range.
    """
    entries = []
    for meter, old in before.items():
        new = after.get(meter)
        if new and (old.estimated, old.priced_as) == (new.estimated, new.priced_as):
            after = {**after, meter: replace(new, amount=new.amount - old.amount)}
        else:
            entries.append((meter, replace(old, amount=-old.amount)))
    return [each for each in (*entries, *after.items()) if each[1].amount]
