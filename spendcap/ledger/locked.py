"""The part of a locked tenant's ledger that some operations need: read once, written once."""

from collections.abc import Collection, Iterable
from datetime import datetime

from spendcap import models
from spendcap.db import locks
from spendcap.db.database import Database, as_json
from spendcap.db.rows import EntryRow
from spendcap.ledger.counters import Counters
from spendcap.ledger.events import Events
from spendcap.rules import claims
from spendcap.rules.amounts import Labels, Units
from spendcap.rules.caps import Line, in_force
from spendcap.rules.claims import Booked, Claim

_TABLES = ("caps", "top_ups", "counters", "claims", "first_overdue")


class LockedLedger:
    def __init__(
        self,
        tenant: locks.LockedTenant,
        claim_ids: Collection[str] = (),
        label_sets: Iterable[Labels] = (),
    ) -> None:
        """Load the caps, these claims, and the counters for them and for these labels."""
        self.tenant = tenant
        self.claims: dict[str, Claim] = {}
        self._database = database = Database()
        self._changed: dict[str, Claim] = {}
        self._entries: list[EntryRow] = []

        params = {"tenant": tenant.id, "plan": tenant.plan_id or 0, "ids": as_json(claim_ids)}
        now, caps, top_ups, counters, found, overdue = database.read(_TABLES, **params)
        if any(cap.source == "platform" for cap in caps):
            locks.lock_platform()  # what was read is stale after the wait
            now, caps, top_ups, counters, found, overdue = database.read(_TABLES, **params)
        self.now: datetime = now
        self.counters = Counters(database, tenant, now, in_force(caps), top_ups, counters)
        self.events = Events(tenant.id, now)
        self._has_overdue = bool(overdue)  # known now, so that a refusal needs no second read
        self._take_in(found, label_sets)

    def record(self, claim: Claim, kind: str) -> Claim:
        """Take a claim's new state, and with it the entries and counter moves that it implies."""
        before = self.claims.get(claim.id)
        if claim == before:
            return claim
        held, entries = claim.held, []
        if before and before.held:
            held = {meter: held.get(meter, 0) - amount for meter, amount in before.held.items()}
        if claim.booked or (before and before.booked):
            entries = claims.differences(before.booked if before else {}, claim.booked)
        moved = self._post(entries, (kind, claim.id, None), claim.labels, claim.created_at, held)
        if entries and claim.overran:
            for line in moved:
                if line.cap.meter in claim.overrun:
                    self.events.alert("overrun", line)
        self.claims[claim.id] = self._changed[claim.id] = claim
        return claim

    def adjust(self, adjustment: models.Adjustment) -> None:
        entries = [
            (meter, Booked(amount)) for meter, amount in adjustment.amounts.items() if amount
        ]
        self._post(
            entries, ("adjustment", None, adjustment.pk), adjustment.labels, adjustment.at, {}
        )

    def expire_overdue(self, most: int) -> int:
        """Expire the oldest overdue holds and say how many. Only the first call looks."""
        if not self._has_overdue:
            return 0
        self._has_overdue = False
        _, found = self._database.read(("overdue",), tenant=self.tenant.id, due=self.now, most=most)
        # Earlier operations of this batch may have settled or extended some.
        overdue = [c for c in self._take_in(found) if c.held and c.expires_at <= self.now]
        for claim in overdue:
            self.record(claims.expire(claim), "expiry")
        return len(overdue)

    def write(self) -> None:
        for before, line in self.counters.moved():
            self.events.spent(before, line)
        self._database.write(
            {
                models.Claim: list(self._changed.values()),
                models.Entry: self._entries,
                models.Counter: self.counters.rows(),
                models.Refusal: list(self.events.refusals.values()),
                models.Alert: list(self.events.alerts.values()),
            },
            tenant_id=self.tenant.id,
            booked_at=self.now,
        )

    def _post(
        self,
        entries: Collection[tuple[str, Booked]],
        cause: tuple[str, str | None, int | None],  # the kind, and the claim or the adjustment
        labels: Labels,
        at: datetime,
        held: Units,
    ) -> Iterable[Line]:
        """Append entries and change what is held. Returns the lines that moved."""
        spent: dict[str, int] = {}
        for meter, entry in entries:
            spent[meter] = spent.get(meter, 0) + entry.amount
        moved = self.counters.move(labels, at, spent, held)  # first, since it may refuse
        for meter, entry in entries:
            self._entries.append(
                EntryRow(*cause, meter, entry.amount, entry.estimated, entry.priced_as, labels, at)
            )
        return moved

    def _take_in(self, found: list[Claim], label_sets: Iterable[Labels] = ()) -> list[Claim]:
        """Returns the claims as they stand here, where some may have changed."""
        found = [self.claims.setdefault(claim.id, claim) for claim in found]
        self.counters.load_values([*label_sets, *(claim.labels for claim in found)])
        return found
