"""What tokens cost, from the offline list of `genai-prices` or from an admin's own rates."""

from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from math import ceil
from typing import TYPE_CHECKING, Any, NamedTuple

from spendcap.rules.amounts import (
    BUILT_IN_METERS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    USD,
    Units,
    divide_up,
)

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

MILLION = 1_000_000
_DOLLAR: int = 10 ** BUILT_IN_METERS[USD]


class Rates(NamedTuple):
    """`usd` units per million tokens, for requests with more than `above` input tokens."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    per_request: int = 0
    above: int = -1


class Price(NamedTuple):
    """A model's rates at one moment. A claim keeps it, so a settle needs no look-up."""

    model: str
    tiers: tuple[Rates, ...]  # by rising `above`

    def of(self, tokens: Units, cache_read: int = 0, cache_write: int = 0) -> int:
        """The cost in `usd` units, rounded up. The input tokens include the cached ones."""
        inputs = tokens.get(INPUT_TOKENS, 0)
        rates = next(tier for tier in reversed(self.tiers) if inputs > tier.above)
        cache_write = min(cache_write, inputs)
        cache_read = min(cache_read, inputs - cache_write)
        cost = (
            (inputs - cache_read - cache_write) * rates.input
            + cache_read * rates.cache_read
            + cache_write * rates.cache_write
            + tokens.get(OUTPUT_TOKENS, 0) * rates.output
        )
        return divide_up(cost, MILLION) + rates.per_request


def model_name(model: str, provider: str | None = None) -> str:
    """The price list's name for a model, by which labels and caps compare it."""
    listed = _find(model, provider) or _find(model, None)
    return (listed.id if listed else model).lower()


def listed_price(model: str, provider: str | None, moment: datetime) -> Price | None:
    listed = _find(model, provider)
    if listed is None:
        return None
    prices = {
        key: price for key, price in vars(listed.get_prices(moment)).items() if price is not None
    }
    if prices and not any(key.endswith("_mtok") for key in prices):
        return None  # billed by the second or the page: its tokens must not pass as free
    starts = {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
    return Price(listed.id.lower(), tuple(_rates(prices, above) for above in [-1, *sorted(starts)]))


def _rates(prices: dict[str, Any], above: int) -> Rates:
    units = {key: ceil(_in_tier(price, above) * _DOLLAR) for key, price in prices.items()}

    def rate(direction: str) -> int:
        # An image or audio model may have no rate for plain tokens: take its dearest kind.
        kinds = (units[key] for key in units if key.startswith(direction) and key.endswith("_mtok"))
        return units.get(f"{direction}_mtok", max(kinds, default=0))

    return Rates(
        input=rate("input"),
        output=rate("output"),
        cache_read=units.get("cache_read_mtok", rate("input")),
        cache_write=units.get("cache_write_mtok", rate("input")),
        per_request=divide_up(units.get("requests_kcount", 0), 1000),
        above=above,
    )


def _in_tier(price: Any, above: int) -> Decimal:
    if isinstance(price, Decimal):
        return price
    reached: list[Decimal] = [tier.price for tier in price.tiers if tier.start <= above]
    return reached[-1] if reached else Decimal(price.base)


@lru_cache(maxsize=4096)
def _find(model: str, provider: str | None) -> "ModelInfo | None":
    # Imported late: the list is slow to load, and many processes never price anything.
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(model, None, provider, None)[1]
    except LookupError:
        return None
