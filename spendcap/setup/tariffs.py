"""Setting and deleting the tariff of a tenant or a plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack

from spendcap.db import audit
from spendcap.db.locks import lock_shared_caps, lock_tenant
from spendcap.db.outages import reaching_database
from spendcap.errors import NotFoundError
from spendcap.ledger.prices import with_model
from spendcap.models import Tariff
from spendcap.models.meters import decimals
from spendcap.reports import billing
from spendcap.rules.billing.bodies import TariffBody, read_tariff
from spendcap.rules.fields import check
from spendcap.setup.plans import find_plan


@reaching_database()
def put_tariff(
    *,
    tenant: str | None = None,
    plan: str | None = None,
    actor: str = audit.PROGRAM,
    **body: Unpack[TariffBody],
) -> tuple[Tariff, bool]:
    """Create or replace a tariff, for claims from now on. Also says if it is new."""
    fields = check(TariffBody, body)
    read = read_tariff(fields, decimals, lambda model: with_model({}, model)["model"])
    columns = {"meter": read.meter, "rates": read.rates, "by_model": read.by_model}
    with _lock(tenant, plan) as (owner, whose):
        old = Tariff.objects.filter(**owner).first()
        show_cost = fields.get("show_cost", False)
        new = Tariff(pk=old.pk if old else None, show_cost=show_cost, **owner, **columns)
        new.save()
        before = billing.tariff(old) if old else None
        audit.record(actor, "tariff", whose, before, billing.tariff(new), tenant=tenant or "")
    return new, old is None


def delete_tariff(
    *, tenant: str | None = None, plan: str | None = None, actor: str = audit.PROGRAM
) -> None:
    """Delete a tariff. If it replaced a plan's, that one is in force again."""
    with _lock(tenant, plan) as (owner, whose):
        old = Tariff.objects.filter(**owner).first()
        if old is None:
            raise NotFoundError(f"{whose} has no tariff of its own")
        audit.record(actor, "tariff", whose, billing.tariff(old), None, tenant=tenant or "")
        old.delete()


@contextmanager
def _lock(tenant: str | None, plan: str | None) -> Iterator[tuple[dict[str, int], str]]:
    if tenant is not None and plan is None:
        with lock_tenant(tenant) as locked:
            yield {"tenant_id": locked.id}, f"tenant {tenant}"
    elif plan is not None and tenant is None:
        with lock_shared_caps(exclusive=True):
            yield {"plan_id": find_plan(plan).pk}, f"plan {plan}"
    else:
        raise TypeError("give exactly one of tenant= and plan=")
