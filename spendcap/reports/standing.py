"""Where the caps of many tenants stand, in a number of queries that does not grow with them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from django.db.models import (
    Case,
    Exists,
    F,
    FloatField,
    Max,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    Sum,
    Value,
    When,
    expressions,
)
from django.db.models.functions import Cast, Coalesce, Least, RowNumber

from spendcap import models
from spendcap.models.functions import read_sum
from spendcap.reports.sums import Sums, sum_rows
from spendcap.rules.caps import SHARED, Cap, Line, TopUp, in_force, topped_up
from spendcap.rules.windows import LIFETIME, Calendar, Window

NEAR = 0.8
_ALMOST = 1 - 1e-9
# No window is longer, even where the clocks change.
_LONGEST = {
    "minute": timedelta(minutes=1),
    "hour": timedelta(hours=2),
    "day": timedelta(hours=27),
    "week": timedelta(days=7, hours=3),
    "month": timedelta(days=32),
}
_SCOPES_PER_QUERY = 100  # SQLite joins at most 500 SELECTs


class Unbuilt(NamedTuple):
    """A cap with no counter for its current window, which may not stand at 0 of something."""

    tenant_id: int
    cap: Cap
    window: Window
    active: bool  # the tenant has entries or holds in the window


def share(line: Line) -> float:
    """The part of a cap that is spent or held. It reaches 1 only when nothing remains."""
    used = line.spent + line.held
    if line.remaining:
        return min(used / line.limit, _ALMOST)
    return max(used / line.limit, 1.0) if line.limit else 1.0


def is_capped() -> Q:
    """For tenants: some cap of their own or their plan's is enforced."""
    enforced = models.Cap.objects.filter(mode="enforce")
    replaced = models.Cap.objects.filter(tenant=OuterRef(OuterRef("pk")), name=OuterRef("name"))
    own = Exists(enforced.filter(tenant=OuterRef("pk")))
    return Q(own) | Q(Exists(enforced.filter(~Exists(replaced), plan=OuterRef("plan"))))


class Standing:
    """The caps of these tenants, or with None of all, leaving out the platform's.

    Counters say most of it. Only a cap that changed since its tenant's last write has spend but
    no counter, and is summed from entries.
    """

    def __init__(self, tenant_ids: Collection[int] | None, now: datetime) -> None:
        self._tenant_ids, self._now = tenant_ids, now
        self._top_ups = models.TopUp.objects.filter(created_at__lte=now, expires_at__gt=now)
        self._unbuilt = find_unbuilt(tenant_ids, now)
        self._summed = _sum_unbuilt([each for each in self._unbuilt if each.active])

    def shares(self, *, near_only: bool) -> dict[int, float]:
        """For each tenant, the `share` of its tightest enforced cap."""
        counters = self._counters(self._tenant_ids).filter(cap__mode="enforce")
        if near_only:  # before top-ups, which cost a look-up each and can only lower a share
            four_fifths = F("cap__amount") - F("cap__amount") / 5
            counters = counters.filter(Q(used__gte=four_fifths) | Q(cap__amount=0))
        shares = dict(counters.values_list("tenant").annotate(most=Max("share")))
        top_ups = self._top_ups_of(self._tenant_ids)
        for tenant_id, cap, window, _ in self._unbuilt:
            if cap.mode == "enforce":
                sums = self._summed.get((tenant_id, cap.id), {})
                tightest = share(_lines(cap, window, sums, top_ups[tenant_id])[0])
                shares[tenant_id] = max(tightest, shares.get(tenant_id, 0))
        return {whose: most for whose, most in shares.items() if most >= NEAR or not near_only}

    def lines(
        self, tenants: Sequence[models.Tenant], *, values: int = 1
    ) -> dict[int, list[list[Line]]]:
        """For each tenant and cap in force, the lines of its tightest `per` values."""
        ids = [tenant.pk for tenant in tenants]
        plans = {tenant.plan_id for tenant in tenants}
        caps = defaultdict(list)
        for row in models.Cap.objects.filter(Q(tenant__in=ids) | Q(plan__in=plans)):
            caps[row.tenant_id, row.plan_id].append(row.as_rule())
        rank = expressions.Window(
            RowNumber(), partition_by=[F("tenant"), F("cap")], order_by=["-share", "-used", "value"]
        )
        counted: dict[tuple[int, int], dict[str, Sums]] = defaultdict(dict)
        tightest = self._counters(ids).annotate(rank=rank).filter(rank__lte=values)
        for tenant_id, cap_id, value, *sums in tightest.values_list(
            "tenant", "cap", "value", "spent", "held"
        ):
            counted[tenant_id, cap_id][value] = Sums(*sums)
        top_ups, known = self._top_ups_of(ids), self._summed | counted
        return {
            tenant.pk: [
                _lines(
                    cap,
                    cap.window(tenant.calendar, self._now),
                    known.get((tenant.pk, cap.id), {}),
                    top_ups[tenant.pk],
                )[:values]
                for cap in in_force(caps[tenant.pk, None] + caps[None, tenant.plan_id])
            ]
            for tenant in tenants
        }

    def _counters(self, tenant_ids: Collection[int] | None) -> Any:
        """The current counters, with `share` worked out as for a line."""
        same = {"cap_name": "cap__name", "meter": "cap__meter", "per": "cap__per"}
        top_ups = self._top_ups.filter(
            tenant=OuterRef("tenant"),
            value=OuterRef("value"),
            **{name: OuterRef(column) for name, column in same.items()},
        )
        extra = Subquery(top_ups.values("tenant").annotate(sum=Sum("amount")).values("sum"))
        ratio = Cast("used", FloatField()) / Cast("limit", FloatField())
        counters = _of(
            models.Counter.objects.filter(window_end__gt=self._now), "tenant", tenant_ids
        )
        return counters.alias(
            used=F("spent") + F("held"),
            limit=F("cap__amount") + Coalesce(extra, 0),
            share=Case(
                When(used__lt=F("limit"), limit__gt=0, then=Least(ratio, _ALMOST)),
                When(limit=0, then=1.0),
                default=ratio,
            ),
        )

    def _top_ups_of(self, tenant_ids: Collection[int] | None) -> dict[int, list[TopUp]]:
        found = defaultdict(list)
        for row in _of(self._top_ups, "tenant", tenant_ids).values_list("tenant", *TopUp._fields):
            found[row[0]].append(TopUp(*row[1:]))
        return found


def _lines(cap: Cap, window: Window, sums: dict[str, Sums], top_ups: list[TopUp]) -> list[Line]:
    """Tightest first."""
    lines = [
        Line(cap, window, value, *each, topped_up(cap, value, top_ups))
        for value, each in sorted((sums or {SHARED: Sums()}).items())
    ]
    return sorted(lines, key=lambda line: (share(line), line.spent + line.held), reverse=True)


def _of(rows: QuerySet[Any], column: str, tenant_ids: Collection[int] | None) -> QuerySet[Any]:
    if tenant_ids is None:
        return rows.filter(**{f"{column}__isnull": False})
    return rows.filter(**{f"{column}__in": tenant_ids})


def find_unbuilt(tenant_ids: Collection[int] | None, now: datetime) -> list[Unbuilt]:
    """The database rules out what it can without knowing any calendar."""
    window_of = cache(lambda zone, day, period: Calendar(zone, day).window(period, now))
    own, of_plans = (_unbuilt_rows(path, tenant_ids, now) for path in ("tenant", "plan__tenants"))
    found = []
    for tenant_id, zone, day, last_entry, last_hold, *cap in own.union(of_plans, all=True):
        cap_id, name, meter, amount, period, mode, match, per = cap
        window = window_of(zone, day, period)
        active = any(last and last >= window.start for last in (last_entry, last_hold))
        if active or not amount:
            rule = Cap(name, meter, amount, period, mode=mode, match=match, per=per, id=cap_id)
            found.append(Unbuilt(tenant_id, rule, window, active))
    return found


def _unbuilt_rows(path: str, tenant_ids: Collection[int] | None, now: datetime) -> Any:
    whose = OuterRef("whose")
    # "+ 0" hides the index on cap, under which all of a plan's tenants lie together.
    built = models.Counter.objects.alias(of=F("cap") + 0).filter(
        tenant=whose, of=OuterRef("pk"), window_end__gt=now
    )
    entries = models.Entry.objects.filter(tenant=whose, at__gte=OuterRef("earliest"))
    holds = models.Claim.objects.filter(tenant=whose, state="held")
    caps = models.Cap.objects.annotate(
        whose=F(f"{path}__id"), zone=F(f"{path}__time_zone"), day=F(f"{path}__month_starts_on")
    ).alias(
        earliest=Case(
            *(When(period=period, then=Value(now - most)) for period, most in _LONGEST.items()),
            default=Value(LIFETIME.start),
        )
    )
    caps = _of(caps, "whose", tenant_ids).filter(~Exists(built))
    if path != "tenant":
        caps = caps.filter(~Exists(models.Cap.objects.filter(tenant=whose, name=OuterRef("name"))))
    return (
        caps.filter(Q(amount=0) | Exists(entries) | Exists(holds))
        .order_by()
        .values_list(
            *("whose", "zone", "day"),
            Subquery(entries.order_by("-at").values("at")[:1]),
            Subquery(holds.values("tenant").annotate(last=Max("created_at")).values("last")),
            *("id", "name", "meter", "amount", "period", "mode", "match", "per"),
        )
    )


def _sum_unbuilt(unbuilt: list[Unbuilt]) -> dict[tuple[int, int], dict[str, Sums]]:
    """Caps that count the same thing in the same window are summed together."""
    scopes = defaultdict(list)
    for each in unbuilt:
        cap = each.cap
        scopes[cap.meter, cap.per, tuple(sorted(cap.match.items())), each.window].append(each)
    alike = list(scopes.values())
    sums: dict[tuple[int, int], dict[str, Sums]] = defaultdict(lambda: defaultdict(Sums))
    for start in range(0, len(alike), _SCOPES_PER_QUERY):
        some = alike[start : start + _SCOPES_PER_QUERY]
        cap_ids = defaultdict(list)
        for scope, group in enumerate(some):
            for each in group:
                cap_ids[scope, each.tenant_id].append(each.cap.id)
        first, *rest = (rows for scope, group in enumerate(some) for rows in _sums(scope, group))
        for row in first.union(*rest, all=True):
            for cap_id in cap_ids[row["scope"], row["whose"]]:
                values, total = sums[row["whose"], cap_id], read_sum("sum", row)
                values[row["value"]] = values[row["value"]]._replace(**{row["column"]: total})
    return dict(sums)


def _sums(scope: int, group: list[Unbuilt]) -> Iterator[QuerySet[Any]]:
    whose = Q(tenant__in={each.tenant_id for each in group})
    return sum_rows(group[0].cap, group[0].window, whose, scope=Value(scope), whose=F("tenant"))
