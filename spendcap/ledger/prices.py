"""A model's price: an admin's own if there is one, else the list's."""

from django.utils import timezone

from spendcap.db import sql
from spendcap.db.database import Database
from spendcap.rules.prices import Price, Rates, listed_price, model_name


def price_of(model: str, provider: str | None) -> Price | None:
    names = {"given": model.lower(), "listed": model_name(model, provider)}
    own = Database().one(sql.FIND_PRICE, {**names, "provider": (provider or "").lower()})
    if own:
        return Price(own[0], (Rates(*own[1:]),))
    return listed_price(model, provider, timezone.now())
