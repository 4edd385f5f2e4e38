"""Recomputes every counter and rollup from entries and open claims."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from spendcap import models
from spendcap.db.locks import lock_platform, lock_shared_caps, lock_tenant
from spendcap.errors import NotFoundError
from spendcap.ledger import rollups
from spendcap.reports import records
from spendcap.reports.budget import caps_of
from spendcap.reports.sums import Sums, window_sums
from spendcap.rules.caps import SHARED, Cap
from spendcap.rules.windows import Calendar, Window


def verify(*, repair: bool = False) -> list[str]:
    """A sentence for each counter or rollup that is wrong. It is safe to run under traffic.

    A repair deletes the counters of such a cap; the next claim builds them again.
    """
    with lock_shared_caps(exclusive=False):
        lock_platform()
        faults = list(_check(None, repair))
    counted = models.Tenant.objects.filter(pk__in=models.Counter.objects.values("tenant"))
    for slug in list(counted.values_list("slug", flat=True)):
        with suppress(NotFoundError), lock_tenant(slug) as locked:  # it may be deleted meanwhile
            faults += _check(models.Tenant.objects.get(pk=locked.id), repair)
    if faults and repair:  # reports must look for the windows that are now unbuilt
        models.Watermark.objects.update(change_id=0)
    return faults + rollups.check(repair=repair)


def _check(tenant: models.Tenant | None, repair: bool) -> Iterator[str]:
    counters = models.Counter.objects.filter(tenant=tenant)
    by_cap = defaultdict(list)
    for counter in counters:
        by_cap[counter.cap_id].append(counter)
    own = (cap for cap in caps_of(tenant) if (cap.source == "platform") == (tenant is None))
    in_force = {cap.id: cap for cap in own}
    for cap_id, stored in by_cap.items():
        cap = in_force.get(cap_id)
        faults = list(_compare(tenant, cap, stored)) if cap else ["it is not in force, but counts"]
        for fault in faults:
            whose = f"tenant {tenant.slug}" if tenant else "platform"
            yield f"{whose}, cap {(cap or stored[0].cap).name!r}: {fault}"
        if faults and repair:
            counters.filter(cap=cap_id).delete()


def _compare(tenant: models.Tenant | None, cap: Cap, stored: list[models.Counter]) -> Iterator[str]:
    window = cap.window(tenant.calendar if tenant else Calendar(), stored[0].window_start)
    if any(Window(each.window_start, each.window_end) != window for each in stored):
        yield f"a counter's window is not the {cap.period} from {records.moment(window.start)}"
        return
    have = {each.value: Sums(each.spent, each.held) for each in stored}
    if SHARED not in have:
        yield "the counter that marks its window as built is missing"
    want = window_sums(tenant.pk if tenant else None, cap, window)
    for value in sorted({*have, *want}):
        for column, got, right in zip(
            Sums._fields, have.get(value, Sums()), want.get(value, Sums()), strict=True
        ):
            if got != right:
                whose = f" for {cap.per} {value!r}" if value else ""
                yield (
                    f"{column}{whose} is {records.amount(got, cap.meter)}, "
                    f"but the ledger says {records.amount(right, cap.meter)}"
                )
