"""Which counters a change to the set-up makes stale. The next write builds them again.

A counter that is out of force misses writes, and would grant them anew if it came back.
Call these under the change's lock, once it is written, with each row as it was and as it is.
"""

from collections.abc import Sequence

from django.db.models import OuterRef

from spendcap.models import Cap, Counter, Tenant
from spendcap.models.caps import replaced_by_own


def delete_for_tenants(changes: Sequence[tuple[Tenant | None, Tenant]]) -> None:
    redrawn = [new.pk for old, new in changes if old and old.calendar != new.calendar]
    Counter.objects.filter(tenant__in=redrawn).delete()

    moved = [new.pk for old, new in changes if old and old.plan_id != new.plan_id]
    Counter.objects.filter(tenant__in=moved, cap__plan__isnull=False).delete()


def delete_for_caps(changes: Sequence[tuple[Cap | None, Cap]]) -> None:
    rescoped = [new.pk for old, new in changes if old and _scope(old) != _scope(new)]
    Counter.objects.filter(cap__in=rescoped).delete()

    # A tenant's new cap puts its plan's cap of that name out of force.
    gainers = {new.tenant_id for old, new in changes if not old and new.tenant_id}
    replaced = replaced_by_own(OuterRef("tenant"), "cap__name")
    Counter.objects.filter(replaced, tenant__in=gainers, cap__plan__isnull=False).delete()


def _scope(cap: Cap) -> tuple[object, ...]:
    """What the cap counts."""
    return cap.meter, cap.period, cap.match, cap.per
