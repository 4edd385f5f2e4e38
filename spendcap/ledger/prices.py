"""A model's price: an admin's own if there is one, else the list's."""

from django.utils import timezone

from spendcap.db.database import Database
from spendcap.rules.operations import Prices
from spendcap.rules.prices import Price, Rates, listed_price, model_name

# The name as given beats the list's name for it, and one provider beats any.
_FIND_PRICE = """
    SELECT model, input, output, COALESCE(cache_read, input), COALESCE(cache_write, input)
    FROM spendcap_price WHERE model IN (%(given)s, %(listed)s) AND provider IN (%(provider)s, '')
    ORDER BY model = %(given)s DESC, provider DESC LIMIT 1
"""


def price_list() -> Prices:
    """Prices for one batch or group of requests. It keeps what it has looked up."""
    known: dict[tuple[str, str | None], Price | None] = {}

    def find(model: str, provider: str | None) -> Price | None:
        if (model, provider) not in known:
            known[model, provider] = price_of(model, provider)
        return known[model, provider]

    return find


def price_of(model: str, provider: str | None) -> Price | None:
    names = {"given": model.lower(), "listed": model_name(model, provider)}
    own = Database().one(_FIND_PRICE, {**names, "provider": (provider or "").lower()})
    if own:
        return Price(own[0], (Rates(*own[1:]),))
    return listed_price(model, provider, timezone.now())
