"""A locked tenant's counters, in memory: loaded or built, moved, and handed over to be written."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from spendcap.db.database import Asked, Database, Writes
from spendcap.db.locks import LockedTenant, SlowWorkError
from spendcap.db.rows import CounterRow
from spendcap.errors import InvalidError
from spendcap.models import Counter
from spendcap.reports.sums import Sums, window_sums
from spendcap.rules.amounts import Labels, Units
from spendcap.rules.caps import SHARED, Cap, Line, TopUp, topped_up
from spendcap.rules.limits import MAX_UNITS
from spendcap.rules.windows import LIFETIME, Window

# A million dollars. An amount this large is checked against the tenant's whole ledger.
_HUGE = 10**15

Key = tuple[int, str]  # a cap's id and a `per` value


_ANYTHING_SINCE = """
    SELECT EXISTS (
        SELECT 1 FROM spendcap_entry WHERE tenant_id = %(tenant)s AND at >= %(start)s
        UNION ALL
        SELECT 1 FROM spendcap_claim WHERE tenant_id = %(tenant)s AND created_at >= %(start)s
    )
"""
_DELETE_COUNTERS = (
    "DELETE FROM spendcap_counter WHERE COALESCE(tenant_id, 0) = %(owner)s AND cap_id = %(cap)s"
)


def load_values(database: Database, wanted: Sequence[tuple["Counters", Sequence[Labels]]]) -> None:
    """Load the counters that `per` caps keep for these labels, for many tenants in one read."""
    missing = [(each, keys) for each, label_sets in wanted if (keys := each._missing(label_sets))]
    if not missing:
        return
    asked = [Asked(each._tenant.id, values={key[1] for key in keys}) for each, keys in missing]
    _, found = database.read(("per_counters",), asked)
    for (counters, keys), [rows] in zip(missing, found, strict=True):
        stored = {(row.cap_id, row.value): (row.spent, row.held) for row in rows}
        for key, cap in keys.items():
            counters._keep(cap, key[1], *stored.get(key, Sums()))  # a missing one is 0


class Counters:
    """Unless `patient`, it raises `SlowWorkError` where it would have to sum entries."""

    def __init__(
        self,
        database: Database,
        tenant: LockedTenant,
        now: datetime,
        caps: list[Cap],
        top_ups: list[TopUp],
        shared_rows: list[CounterRow],
        *,
        patient: bool,
    ) -> None:
        self.caps, self._patient = caps, patient
        self._database, self._tenant, self._top_ups = database, tenant, top_ups
        self._windows: dict[int, Window] = {}
        self._lines: dict[Key, Line] = {}
        self._loaded: dict[Key, Line] = {}  # how each line that moved stood at first
        self._totals: dict[str, int] = {}
        self._last: tuple[Labels, datetime | None, list[Key]] = {}, None, []
        stored = {row.cap_id: row for row in shared_rows}
        for cap in caps:
            row = stored.get(cap.id)
            if row and (window := Window(row.window_start, row.window_end)).covers(now):
                self._windows[cap.id] = window
                self._keep(cap, SHARED, row.spent, row.held)
            else:
                self._build(cap, cap.window(tenant.calendar, now))

    def take_platform_from(self, earlier: "Counters") -> None:
        """Go on from where another tenant of the same commit left the platform's counters."""
        for cap in self.caps:
            if cap.source == "platform" and (line := earlier._lines.get((cap.id, SHARED))):
                self._lines[cap.id, SHARED] = line

    def covering(self, labels: Labels, at: datetime) -> list[Line]:
        """The lines that count what is spent under these labels at this time."""
        return [self._lines[key] for key in self._keys(labels, at)]

    def move(self, labels: Labels, at: datetime, spent: Units, held: Units) -> Iterable[Line]:
        """Add these to every line or to none. Returns the lines that moved."""
        moved = {}
        for key in self._keys(labels, at):
            line = self._lines[key]
            meter = line.cap.meter
            more_spent, more_held = spent.get(meter, 0), held.get(meter, 0)
            if more_spent or more_held:
                self._loaded.setdefault(key, line)
                moved[key] = line = line.moved(more_spent, more_held)
                _check_sum(meter, line.spent, line.held)
        for amount in (*spent.values(), *held.values()):
            if abs(amount) > _HUGE:
                self._check_totals(spent, held)
                break
        self._lines.update(moved)
        return moved.values()

    def moved(self) -> list[tuple[Line, Line]]:
        """Each line that moved, as it was loaded and as it stands."""
        return [(before, self._lines[key]) for key, before in self._loaded.items()]

    def rows(self) -> list[CounterRow]:
        return [self._row(line) for _, line in self.moved()]

    def _missing(self, label_sets: Sequence[Labels]) -> dict[Key, Cap]:
        caps = [cap for cap in self.caps if cap.per]
        wanted = {(cap.id, cap.value_of(labels)): cap for cap in caps for labels in label_sets}
        return {key: cap for key, cap in wanted.items() if key not in self._lines}

    def _sum(self, cap: Cap, window: Window) -> dict[str, Sums]:
        if not self._patient:
            raise SlowWorkError
        return window_sums(self._tenant.id, cap, window)

    def _keys(self, labels: Labels, at: datetime) -> list[Key]:
        """Kept from one call to the next, since a batch's claims tend to be alike."""
        if self._last[:2] != (labels, at):
            caps = (c for c in self.caps if c.covers(labels) and self._windows[c.id].covers(at))
            self._last = labels, at, [(cap.id, cap.value_of(labels)) for cap in caps]
        return self._last[2]

    def _build(self, cap: Cap, window: Window) -> None:
        """Count what the window has already seen, for every `per` value at once."""
        database, sums = self._database, {SHARED: Sums()}
        since = {"tenant": self._tenant.id, "start": window.start}
        # A window that has just begun is empty, and asking costs a tenth of summing.
        if cap.source == "platform" or database.one(_ANYTHING_SINCE, since)[0]:
            sums = self._sum(cap, window)
        for each in sums.values():
            _check_sum(cap.meter, *each)
        database.run(_DELETE_COUNTERS, {"owner": self._owner(cap) or 0, "cap": cap.id})
        rows = [self._row(Line(cap, window, value, *each)) for value, each in sums.items()]
        database.write(Writes().add(Counter, rows))
        self._windows[cap.id] = window
        self._keep(cap, SHARED, *sums[SHARED])

    def _keep(self, cap: Cap, value: str, spent: int, held: int) -> None:
        extra = topped_up(cap, value, self._top_ups) if self._top_ups else 0
        self._lines[cap.id, value] = Line(cap, self._windows[cap.id], value, spent, held, extra)

    def _check_totals(self, spent: Units, held: Units) -> None:
        """Keep a meter that has no cap yet from growing past what a counter could hold."""
        totals = {}
        for meter in {**spent, **held}:
            more_spent = spent.get(meter, 0)
            if meter not in self._totals:
                everything = Cap("", meter, 0, "lifetime")
                self._totals[meter] = sum(self._sum(everything, LIFETIME)[SHARED])
            totals[meter] = self._totals[meter] + more_spent + held.get(meter, 0)
            _check_sum(meter, more_spent, totals[meter] - more_spent)
        self._totals.update(totals)

    def _owner(self, cap: Cap) -> int | None:
        return None if cap.source == "platform" else self._tenant.id

    def _row(self, line: Line) -> CounterRow:
        owner = self._owner(line.cap)
        return CounterRow(owner, line.cap.id, line.value, *line.window, line.spent, line.held)


def _check_sum(meter: str, spent: int, held: int) -> None:
    if abs(spent) > MAX_UNITS or held > MAX_UNITS or abs(spent + held) > MAX_UNITS:
        raise InvalidError("the sum of this meter passes 64 bits", field=f"amounts.{meter}")
