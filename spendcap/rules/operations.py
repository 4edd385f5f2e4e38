"""Requests, checked and priced, so that nothing slow is left to do under the lock."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from spendcap.errors import InvalidError
from spendcap.rules import limits
from spendcap.rules.amounts import (
    ATTEMPTS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    USD,
    Decimals,
    Labels,
    Units,
    all_to_units,
)
from spendcap.rules.bodies import SettleBody, SpendBody
from spendcap.rules.claims import TOKENS, Claim, OnExpiry, Settlement, check_cache
from spendcap.rules.decision import Ask
from spendcap.rules.prices import Price, model_name

# Gives the price of a model at a provider, or None.
Prices = Callable[[str, str | None], Price | None]

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str).encode


class Open(Struct, frozen=True):
    """A claim or, with `spend`, a claim that is settled at once."""

    id: str
    ask: Ask
    labels: Labels
    provider: str
    price: Price | None
    ttl_seconds: int
    on_expiry: OnExpiry
    idempotency_key: str
    request_digest: str
    spend: Settlement | None
    force: bool
    at: datetime | None
    estimated: bool

    def grant(self, granted: Units, now: datetime) -> Claim:
        return Claim(
            id=self.id,
            granted=granted,
            labels=self.labels,
            created_at=self.at or now,
            expires_at=now + timedelta(seconds=self.ttl_seconds),
            on_expiry=self.on_expiry,
            truncated=granted != self.ask.amounts,
            provider=self.provider,
            price=self.price,
            idempotency_key=self.idempotency_key,
            request_digest=self.request_digest,
        )

    def settlement(self, granted: Units) -> Settlement | None:
        """What a spend's own settle says: that all of the grant was spent."""
        if self.spend is None:
            return None
        if self.estimated:
            return Settlement()
        stated = dict(granted)
        if self.ask.priced and not stated.keys().isdisjoint(TOKENS):
            del stated[USD]  # so that the entry says which model priced it
        return replace(self.spend, amounts=stated)


class Settle(Struct, frozen=True):
    id: str
    says: Settlement
    price: Price | None


class Release(Struct, frozen=True):
    id: str


class Extend(Struct, frozen=True):
    id: str
    ttl_seconds: int


Operation = Open | Settle | Release | Extend


def digest(request: Mapping[str, Any]) -> str:
    """Tells a replay from a conflict. Stored, so its form must never change."""
    return sha256(_canonical(request).encode()).hexdigest()[:32]


def read_open(
    claim_id: str, body: SpendBody, key: str, decimals: Decimals, prices: Prices, *, spend: bool
) -> Open:
    amounts = all_to_units(body.get("amounts", {}), decimals, field="amounts")
    minimum = all_to_units(body.get("minimum", {}), decimals, field="minimum")
    model, provider, force = body.get("model"), body.get("provider"), body.get("force", False)
    if "at" in body and not force:
        raise InvalidError("only a forced spend can be backdated", field="at")
    says = _settlement(body, amounts)
    check_cache(says)
    price = prices(model, provider) if model else None
    parsed = {**body, "amounts": amounts, "minimum": minimum, "spend": spend}
    return Open(
        id=claim_id,
        ask=_ask(says, minimum, price, has_model=model is not None),
        labels=with_model(body.get("labels", {}), model, provider),
        provider=provider or "",
        price=price,
        ttl_seconds=body.get("ttl_seconds", limits.DEFAULT_TTL_SECONDS),
        on_expiry=body.get("on_expiry", "book"),
        idempotency_key=key,
        request_digest=digest({k: v for k, v in parsed.items() if v}) if key else "",
        spend=says if spend else None,
        force=force,
        at=body.get("at"),
        estimated=body.get("estimated", False),
    )


def read_settle(claim_id: str, body: SettleBody, decimals: Decimals, prices: Prices) -> Settle:
    amounts = all_to_units(body.get("amounts", {}), decimals, field="amounts")
    model, provider = body.get("model"), body.get("provider")
    says = _settlement(body, amounts, model_name(model, provider) if model else None)
    return Settle(claim_id, says, prices(model, provider) if model else None)


def with_model(
    labels: Labels, model: str | None = None, provider: str | None = None, *, field: str = "labels"
) -> Labels:
    """The model is also a label, under the price list's name for it."""
    if model is None and "model" not in labels:
        return labels
    names = {model_name(name, provider) for name in (model, labels.get("model")) if name}
    if len(names) > 1:
        raise InvalidError("names another model than `model` does", field=f"{field}.model")
    return {**labels, "model": names.pop()[: limits.MAX_LABEL_LENGTH]}


def _settlement(body: Mapping[str, Any], amounts: Units, model: str | None = None) -> Settlement:
    return Settlement(
        amounts,
        body.get("failed", False),
        model,
        body.get("cache_read_tokens"),
        body.get("cache_write_tokens"),
    )


def _ask(says: Settlement, minimum: Units, price: Price | None, *, has_model: bool) -> Ask:
    amounts = {ATTEMPTS: 1, **says.amounts}
    needs_price = USD not in amounts and (has_model or not amounts.keys().isdisjoint(TOKENS))
    priced = needs_price and price is not None
    for meter, least in minimum.items():
        if priced and meter != OUTPUT_TOKENS:
            reason = f"a claim that the server prices may give only {OUTPUT_TOKENS} a minimum"
            raise InvalidError(reason, field=f"minimum.{meter}")
        if least > amounts.get(meter, -1):
            reason = f"needs amounts.{meter}, and must not be more than it"
            raise InvalidError(reason, field=f"minimum.{meter}")
    if priced and price:
        cached = (says.cache_read_tokens or 0, says.cache_write_tokens or 0)
        minimum = {**minimum, USD: price.of({**amounts, **minimum}, *cached)}
        amounts[USD] = price.of(amounts, *cached)
        if amounts[USD] > limits.MAX_UNITS:
            raise InvalidError("their price passes 64 bits", field=f"amounts.{INPUT_TOKENS}")
    return Ask(amounts, minimum, not says.amounts, priced, needs_price and not priced)
