"""The part of a locked tenant's ledger that some operations need: read once, written once."""

from collections.abc import Collection, Iterable
from datetime import datetime

from spendcap import models
from spendcap.rules import claims
from spendcap.rules.amounts import Labels, Units
from spendcap.rules.caps import Cap, Line, TopUp, in_force, source_of
from spendcap.rules.claims import Booked, Claim
from spendcap.rules.stored import claim_from_row, claim_to_row
from spendcap.services import locks
from spendcap.services.counters import Counters
from spendcap.services.events import Events
from spendcap.services.sql import Database, Row, as_json

_TABLES = ("caps", "top_ups", "counters", "claims", "first_overdue")


class Book:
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
        self._entries: list[Row] = []

        params = {"tenant": tenant.id, "plan": tenant.plan_id or 0, "ids": as_json(claim_ids)}
        self.now, tables = database.read(_TABLES, **params)
        caps = in_force(map(_cap, tables[0]))
        if any(cap.source == "platform" for cap in caps):
            locks.lock_platform()
            self.now, tables = database.read(_TABLES, **params)  # stale after the wait
        _, top_up_rows, counter_rows, claim_rows, overdue = tables
        self._has_overdue = bool(overdue)  # known now, so that a refusal needs no second read

        top_ups = [TopUp(*(row[name] for name in TopUp._fields)) for row in top_up_rows]
        self.counters = Counters(database, tenant, self.now, caps, top_ups, counter_rows)
        self.events = Events(database, tenant.id, self.now)
        self._take_in(claim_rows, label_sets)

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
        cause = {"kind": kind, "claim_id": claim.id}
        moved = self.post(entries, cause, claim.labels, claim.created_at, held)
        if entries and (overrun := claim.overrun):
            for line in moved:
                if line.cap.meter in overrun:
                    self.events.alert("overrun", line)
        self.claims[claim.id] = self._changed[claim.id] = claim
        return claim

    def post(
        self,
        entries: Collection[tuple[str, Booked]],
        cause: Row,
        labels: Labels,
        at: datetime,
        held: Units,
    ) -> Iterable[Line]:
        """Append entries and change what is held. Returns the lines that moved."""
        changes = {meter: (0, amount) for meter, amount in held.items() if amount}
        for meter, entry in entries:
            spent, hold = changes.get(meter, (0, 0))
            changes[meter] = (spent + entry.amount, hold)
        moved = self.counters.move(labels, at, changes)
        for meter, entry in entries:
            self._entries.append(
                {
                    **cause,
                    "tenant_id": self.tenant.id,
                    "meter": meter,
                    "amount": entry.amount,
                    "labels": labels,
                    "estimated": entry.estimated,
                    "priced_as": entry.priced_as,
                    "at": self._database.store_time(at),
                    "booked_at": self._database.store_time(self.now),
                }
            )
        return moved

    def expire_overdue(self, most: int) -> int:
        """Expire the oldest overdue holds and say how many. Only the first call looks."""
        if not self._has_overdue:
            return 0
        self._has_overdue = False
        due = self._database.store_time(self.now)
        _, [rows] = self._database.read(("overdue",), tenant=self.tenant.id, due=due, most=most)
        # Earlier operations of this batch may have settled or extended some.
        overdue = [c for c in self._take_in(rows) if c.held and c.expires_at <= self.now]
        for claim in overdue:
            self.record(claims.expire(claim), "expiry")
        return len(overdue)

    def write(self) -> None:
        for before, line in self.counters.moved():
            self.events.spent(before, line)
        self._database.write(
            {
                models.Claim: [self._row(claim) for claim in self._changed.values()],
                models.Entry: self._entries,
                models.Counter: self.counters.rows(),
                models.Refusal: list(self.events.refusals.values()),
                models.Alert: list(self.events.alerts.values()),
            }
        )

    def _take_in(self, rows: list[Row], label_sets: Iterable[Labels] = ()) -> list[Claim]:
        load, found = self._database.load_time, []
        for row in rows:
            if row["tenant_id"] == self.tenant.id:
                claim_id = row["id"].replace("-", "")
                times = load(row["created_at"]), load(row["expires_at"])
                found.append(
                    self.claims.setdefault(claim_id, claim_from_row(row, claim_id, *times))
                )
        self.counters.load_values([*label_sets, *(claim.labels for claim in found)])
        return found

    def _row(self, claim: Claim) -> Row:
        row = claim_to_row(claim)
        row["tenant_id"] = self.tenant.id
        row["created_at"] = self._database.store_time(claim.created_at)
        row["expires_at"] = self._database.store_time(claim.expires_at)
        return row


def _cap(row: Row) -> Cap:
    return Cap(
        name=row["name"],
        meter=row["meter"],
        amount=row["amount"],
        period=row["period"],
        source=source_of(row["tenant_id"], row["plan_id"]),
        mode=row["mode"],
        match=row["match"],
        per=row["per"],
        alert_at=tuple(row["alert_at"]),
        id=row["id"],
    )
