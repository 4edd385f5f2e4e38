"""What beat does in the background. No promise depends on any of it being on time."""

import logging
from collections.abc import Callable, Iterable
from datetime import timedelta

from django.db.models import Max

from spendcap.db.locks import LockedTenant, lock_tenant
from spendcap.errors import SpendcapError
from spendcap.ledger.locked import load_one, write
from spendcap.models import AuditEvent, Claim, Counter, Refusal, Tenant, Watermark
from spendcap.models.functions import database_now
from spendcap.reports.unbuilt import find_unbuilt

logger = logging.getLogger(__name__)

EXPIRIES_PER_COMMIT = 500
BUILDS_PER_RUN = 1000
KEEP_REFUSALS = timedelta(days=30)


def expire_holds() -> int:
    """Expire every overdue hold, in short commits that let claims in between."""
    overdue = Claim.objects.filter(state="held", expires_at__lte=database_now())
    slugs = list(
        Tenant.objects.filter(pk__in=overdue.values("tenant")).values_list("slug", flat=True)
    )
    total = 0
    while slugs:
        counts = _for_each(slugs, _expire)
        total += sum(counts.values())
        slugs = [slug for slug, count in counts.items() if count == EXPIRIES_PER_COMMIT]
    return total


def _expire(tenant: LockedTenant) -> int:
    ledger = load_one(tenant)
    count = ledger.expire_overdue(EXPIRIES_PER_COMMIT)
    write([ledger])
    return count


def build_windows() -> None:
    """Build the counters that a change of caps left missing, so that reports need not sum them."""
    newest = AuditEvent.objects.aggregate(id=Max("pk", default=0))["id"]
    waiting = {each.tenant_id for each in find_unbuilt(None, database_now()) if each.active}
    if not waiting and not Watermark.objects.filter(change_id=newest).exists():
        Watermark.objects.update_or_create(pk=1, defaults={"change_id": newest})
    tenants = Tenant.objects.filter(pk__in=list(waiting)[:BUILDS_PER_RUN])
    _for_each(
        tenants.values_list("slug", flat=True),
        lambda tenant: len(load_one(tenant).counters.caps),
    )


def sweep() -> None:
    """Delete old refusals, and the counters of ended windows that no claim has replaced."""
    now = database_now()
    Refusal.objects.filter(minute__lt=now - KEEP_REFUSALS).delete()
    ended = Counter.objects.filter(window_end__lte=now)
    slugs = Tenant.objects.filter(pk__in=ended.values("tenant")).values_list("slug", flat=True)
    _for_each(slugs, lambda tenant: ended.filter(tenant=tenant.id).delete()[0])


def _for_each(slugs: Iterable[str], work: Callable[[LockedTenant], int]) -> dict[str, int]:
    """One tenant that is stuck must not hold up the others."""
    counts = {}
    for slug in slugs:
        try:
            with lock_tenant(slug) as tenant:
                counts[slug] = work(tenant)
        except SpendcapError as error:
            logger.warning("Skipped tenant %s until the next run: %s", slug, error)
    return counts
