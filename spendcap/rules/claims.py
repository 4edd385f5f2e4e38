"""The life of a claim. Each function returns the claim as it stands afterwards.

A claim is stored field by field, with these classes as JSON, so their names must not change.
"""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from spendcap.errors import ClaimClosedError
from spendcap.rules.amounts import ATTEMPTS, INPUT_TOKENS, USD, Labels, Units
from spendcap.rules.billing.tariffs import Terms
from spendcap.rules.pricing.costs import cost
from spendcap.rules.pricing.details import Context, Details
from spendcap.rules.pricing.prices import Price, PricedBy, counts_of
from spendcap.rules.pricing.rates import Kept
from spendcap.rules.settlements import TOKENS, Settlement, agree, check_cache, merge

__all__ = ["TOKENS", "Booked", "Claim", "Settlement"]

State = Literal["held", "settled", "released", "expired"]
OnExpiry = Literal["book", "release"]
# Given its provider, the name and the price of the model that a settle names.
Answerer = Callable[[str | None], tuple[str, Price | None]]

_NOTHING = Settlement()


class Pricing(Struct, frozen=True, omit_defaults=True):
    """What a claim was held for besides its amounts, and whose prices it has."""

    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    details: Details = {}
    price_context: Context = {}
    hold_by: PricedBy | None = "list"
    price_by: PricedBy | None = "list"
    answered: bool = False  # its price is that of the model that answered
    stand_in: bool = False  # another model answered, which has no price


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
    price: tuple[str, Kept] | None = None  # the model and its rates
    idempotency_key: str = ""
    request_digest: str = ""
    state: State = "held"
    stated: Settlement | None = None
    booked: Mapping[str, Booked] = {}
    estimated: bool = False
    unpriced: bool = False  # it booked usage with no price, under a `usd` cap
    overran: bool = False  # it booked more than it held
    given_back: bool = False  # its hold was freed without being booked
    request_id: str | None = None
    pricing: Pricing | None = None
    tariff: Terms | None = None

    @property
    def held(self) -> Units:
        return self.granted if self.state == "held" else {}

    @property
    def settled(self) -> Units | None:
        return {meter: part.amount for meter, part in self.booked.items()} if self.booked else None

    @property
    def overrun(self) -> Units:
        return self.excess(self.booked) if self.overran else {}

    @property
    def usage(self) -> Settlement:
        """The finer counts, the tier and the model as settled, and until then as held for."""
        said = self.stated.with_guess() if self.stated else _NOTHING
        held = self.pricing
        if held is None:
            return said
        if held.price_context:
            said = replace(said, price_context={**held.price_context, **said.price_context})
        if not (held.details or held.cache_read_tokens or held.cache_write_tokens):
            return said
        counted = all(meter in said.amounts for meter in TOKENS if meter in self.granted)
        if said.failed or said.details or (said.has_usage and counted):
            return said
        said = replace(said, details=held.details)
        if INPUT_TOKENS in said.amounts:
            return said
        return replace(
            said,
            cache_read_tokens=said.cache_read_tokens or held.cache_read_tokens,
            cache_write_tokens=said.cache_write_tokens or held.cache_write_tokens,
        )

    @property
    def counts(self) -> Details:
        """All that its price applies to."""
        usage, amounts = self.usage, self.settled or self.granted
        return counts_of(amounts, usage.cache_read_tokens, usage.cache_write_tokens, usage.details)

    @property
    def priced_by(self) -> PricedBy | None:
        """Where its `usd` comes from. None if it has none, or if that was not recorded."""
        booked, pricing = self.booked.get(USD), self.pricing
        if booked and booked.priced_as:
            return pricing.price_by if pricing else None
        if self.stated and USD in self.stated.with_guess().amounts:
            return "stated"
        if pricing:
            return pricing.hold_by
        return "stated" if USD in self.granted and not self.price else None

    def excess(self, booked: Mapping[str, Booked]) -> Units:
        """How far a booking passes the hold."""
        hold = {} if self.given_back else self.granted
        return {
            meter: part.amount - hold.get(meter, 0)
            for meter, part in booked.items()
            if part.amount > hold.get(meter, 0)
        }


def settle(claim: Claim, says: Settlement, answerer: Answerer | None, *, usd_capped: bool) -> Claim:
    """`answerer` is for the model which this settle names, if it names one."""
    before = claim
    if answerer:
        claim, says = _answered(claim, says, answerer)
    if says.provider or says.request_id:
        claim, says = _identified(claim, says), replace(says, provider=None, request_id=None)
    stated = says if claim.stated is None else merge(claim.stated, says)
    if stated == claim.stated:
        return before if claim == before else claim
    claim = replace(claim, state="settled", stated=stated)
    said = stated.with_guess()
    check_cache(said)

    booked = {
        meter: _book(meter, claim, stated, said) for meter in {**claim.granted, **said.amounts}
    }
    incomplete = unpriced = False
    if USD not in said.amounts and said.has_usage:
        usd, unpriced = _price(claim, stated, booked)
        incomplete = unpriced and (usd_capped or bool(said.details))
        if usd:
            booked[USD] = usd
    if claim.tariff and (charge := _charge(claim.tariff, stated, said, booked, unpriced)):
        booked[claim.tariff.meter] = charge
    says_nothing = not (stated.amounts or stated.failed or stated.details)
    return replace(
        claim,
        booked=booked,
        estimated=says_nothing or incomplete or any(part.estimated for part in booked.values()),
        unpriced=unpriced and usd_capped,
        overran=bool(claim.excess(booked)),
    )


def _answered(claim: Claim, says: Settlement, answerer: Answerer) -> tuple[Claim, Settlement]:
    """Choose the price: an admin's for the name asked for, else that of the model that answered,
    else that of the model asked for."""
    name, price = answerer(says.provider or claim.provider or None)
    if says.guess:
        says = replace(says, guess=replace(says.guess, model=name))
    else:
        says = replace(says, model=name)
    stated, asked, pricing = claim.stated, claim.labels.get("model"), claim.pricing
    if stated and (stated.model or stated.with_guess().model == name):
        return claim, says  # an earlier settle chose
    if pricing and claim.price and pricing.price_by == "admin" and not pricing.answered:
        return claim, says
    elsewhere = says.provider and says.provider != claim.provider
    if pricing and claim.price and price and price.model == claim.price[0] and not elsewhere:
        # The same model, so the rates of the claim's own moment stand.
        return replace(claim, pricing=replace(pricing, stand_in=False)), says
    if pricing is None:
        pricing = Pricing(hold_by=replace(claim, stated=None, booked={}).priced_by, price_by=None)
    if price is None:
        stand_in = name != asked or pricing.answered
        return replace(claim, pricing=replace(pricing, stand_in=stand_in)), says
    pricing = replace(pricing, price_by=price.by, answered=True, stand_in=False)
    return replace(claim, price=(price.model, price.rates), pricing=pricing), says


def _identified(claim: Claim, says: Settlement) -> Claim:
    if claim.stated and not (claim.estimated or says.guess):
        agree("request_id", claim.request_id, says.request_id)
    # Entries carry the provider, so it is fixed once there are any.
    provider = claim.provider or ("" if claim.booked else says.provider or "")
    return replace(claim, provider=provider, request_id=says.request_id or claim.request_id)


def _book(meter: str, claim: Claim, known: Settlement, said: Settlement) -> Booked:
    if meter in known.amounts:
        return Booked(known.amounts[meter])
    if meter in said.amounts:
        return Booked(said.amounts[meter], estimated=True)
    if meter == ATTEMPTS:
        return Booked(claim.granted[meter])
    if said.failed:
        return Booked(0, estimated=not known.failed)
    return Booked(claim.granted[meter], estimated=True)


def _price(
    claim: Claim, known: Settlement, booked: Mapping[str, Booked]
) -> tuple[Booked | None, bool]:
    """The `usd` of what was used, if there is any to be had, and whether a part has no price."""
    usage, tokens = claim.usage, {}
    guessed = usage.details != known.details or not known.has_usage
    for meter in TOKENS:
        if part := booked.get(meter):
            tokens[meter] = part.amount
            guessed |= part.estimated
    counts = counts_of(tokens, usage.cache_read_tokens, usage.cache_write_tokens, usage.details)
    if claim.price is None:
        return None, any(map(usage.amounts.get, TOKENS)) or any(usage.details.values())
    model, rates = claim.price
    amount, missing, exact = cost(rates, counts, usage.price_context)
    if missing and not amount:
        return None, bool(counts) or not usage.failed
    stand_in = bool(claim.pricing and claim.pricing.stand_in)
    return Booked(amount, guessed or stand_in or not exact, model), stand_in or bool(missing)


def _charge(
    terms: Terms, known: Settlement, said: Settlement, booked: Mapping[str, Booked], unpriced: bool
) -> Booked | None:
    """What the tariff makes of a booking. None where its meter is booked like any other."""
    rated = {meter: booked[meter] for meter in terms.weights if meter in booked}
    if terms.meter in said.amounts or not (rated or terms.meter in booked):
        return None
    # Like a stated `usd`, the claim's own amount stands until a settle says what was used.
    if terms.stated and not (rated.keys() & said.amounts or (USD in rated and said.has_usage)):
        return None
    estimated = any(part.estimated for part in rated.values()) or (
        unpriced and USD in terms.weights
    )
    if said.failed and ATTEMPTS in rated:
        del rated[ATTEMPTS]
        estimated |= not known.failed
    return Booked(terms.charge({meter: part.amount for meter, part in rated.items()}), estimated)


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
