"""Changes that depend on what is stored, as a form's do.

Each takes the lock, reads, asks its caller what to change, and writes. So nobody's change is
undone by a page that was opened before it, and what was just deleted is not made anew.
"""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, TypeVar

from django.db.models import QuerySet

from spendcap.db.locks import lock_shared_caps, lock_tenant, transaction
from spendcap.errors import InvalidError, NotFoundError
from spendcap.ledger.counting.building import building
from spendcap.models import Cap, Plan, Tenant
from spendcap.models.caps import PLATFORM
from spendcap.reports import records
from spendcap.reports.budget import caps_of
from spendcap.rules import caps as rules
from spendcap.setup.caps import put_cap
from spendcap.setup.plans import find_plan, put_plan
from spendcap.setup.tenants import put_tenant

T = TypeVar("T")
Fields = Mapping[str, Any]


@building
def all_or_nothing(calls: Callable[[], T]) -> T:
    """Several services commit as one. A lock that one of them takes is held to the end."""
    with transaction():
        return calls()


@building
def edit_tenant(slug: str, changes: Callable[[Tenant], Fields], *, actor: str) -> Tenant:
    with lock_tenant(slug) as locked:
        return put_tenant(slug, actor=actor, **changes(Tenant.objects.get(pk=locked.id)))[0]


def edit_plan(slug: str, changes: Callable[[Plan], Fields], *, actor: str) -> Plan:
    with lock_shared_caps(exclusive=True):
        return put_plan(slug, actor=actor, **changes(find_plan(slug)))[0]


@building
def edit_platform_caps(write: Callable[[QuerySet[Cap]], T]) -> T:
    with lock_shared_caps(exclusive=True):
        return write(Cap.objects.filter(PLATFORM))


@building
def edit_cap_amount(
    tenant: str,
    name: str,
    amount: Callable[[rules.Cap], Decimal | None],
    *,
    actor: str,
    value: str = "",
) -> Cap:
    """All else about the cap stays. If it is the plan's, the tenant gets a copy in its place.

    With a `value`, the amount is that value's override, and None takes it away.
    """
    with lock_tenant(tenant) as locked:
        caps = caps_of(Tenant.objects.get(pk=locked.id))
        old = next((cap for cap in caps if cap.name == name and cap.source != "platform"), None)
        if old is None:
            raise NotFoundError(f"tenant {tenant} has no cap {name!r}")
        fields, new = records.cap(Cap.objects.get(pk=old.id)), amount(old)
        if not value:
            fields["amount"] = new
        elif new is not None:
            fields["overrides"][value] = new
        elif fields["overrides"].pop(value, None) is None:
            raise InvalidError(f"{value!r} has no override to take away", field="amount")
        return put_cap(tenant=tenant, actor=actor, **fields)[0]
