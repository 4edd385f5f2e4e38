"""Setting and deleting an admin's own prices."""

from typing import Any, Unpack

from spendcap import models
from spendcap.db import audit
from spendcap.db.locks import transaction
from spendcap.errors import NotFoundError
from spendcap.reports import records
from spendcap.rules.amounts import BUILT_IN_METERS, USD, to_units
from spendcap.rules.bodies import PriceBody
from spendcap.rules.fields import LabelValue, check


def put_price(
    model: str, *, actor: str = audit.PROGRAM, **body: Unpack[PriceBody]
) -> tuple[models.Price, bool]:
    """Add or override a model's price, in dollars per million tokens. Also says if it is new."""
    fields = check(PriceBody, body)
    which = _which(model, fields.get("provider"))
    rates: dict[str, int | None] = {"cache_read": None, "cache_write": None}
    for name in records.RATES:
        if name in ("input", "output") or fields.get(name) is not None:
            rates[name] = to_units(fields[name], BUILT_IN_METERS[USD], field=name)
    with transaction():
        old = models.Price.objects.filter(**which).first()
        before = records.price(old) if old else None
        price, created = models.Price.objects.update_or_create(defaults=rates, **which)
        audit.record(actor, "price", str(price), before, records.price(price))
    return price, created


def delete_price(model: str, *, provider: str | None = None, actor: str = audit.PROGRAM) -> None:
    """Go back to the price list for this model."""
    with transaction():
        price = models.Price.objects.filter(**_which(model, provider)).first()
        if price is None:
            raise NotFoundError(f"no price was set for {model!r}")
        audit.record(actor, "price", str(price), records.price(price), None)
        price.delete()


def _which(model: str, provider: str | None) -> dict[str, Any]:
    # Lower case can be longer than the original, so it is what gets checked.
    return {
        "model": check(LabelValue, model.lower(), field="model"),
        "provider": check(LabelValue, provider.lower(), field="provider") if provider else "",
    }
