"""Refusals and alerts, gathered under the lock and written in the same commit."""

from datetime import datetime
from typing import Any

from spendcap.db.database import Row, Writes
from spendcap.errors import SpendcapError
from spendcap.models import Alert, Refusal
from spendcap.rules.amounts import Labels
from spendcap.rules.caps import SHARED, Line
from spendcap.rules.limits import MAX_UNITS

# Past this many rows for a tenant and minute, `per` values share one row and raise no alert.
MAX_REFUSAL_ROWS = 100
_NO_FIGURES = {"meter": "", "cap": None, "spent": None, "held": None}


class Events:
    def __init__(self, tenant_id: int, now: datetime) -> None:
        self._refusals: dict[tuple[Any, ...], Row] = {}
        self._alerts: dict[tuple[Any, ...], Row] = {}
        self._tenant_id, self._now = tenant_id, now
        self._named: set[tuple[str, str]] | None = None

    def refused(
        self,
        error: SpendcapError,
        labels: Labels,
        line: Line | None = None,
        requested: int | None = None,
    ) -> None:
        value = line.value if line and self._has_room_for(line) else SHARED
        cause = {
            "code": error.code,
            "shadow": bool(line and line.cap.mode == "shadow"),
            "source": line.cap.source if line else "",
            "cap_name": line.cap.name if line else "",
            "value": value,
        }
        key = tuple(cause.values())
        self._refusals[key] = {
            **cause,
            **({**_figures(line), "held": line.held} if line else _NO_FIGURES),
            "tenant_id": self._tenant_id,
            "minute": self._minute,
            "requested": requested,
            "labels": labels,
            "detail": error.detail,
            "count": self._refusals.get(key, {"count": 0})["count"] + 1,
            "last_at": self._now,
        }
        over_cap = error.code == "budget_exceeded" and not cause["shadow"]
        if line and over_cap and value == line.value:
            self.alert("refusal", line)

    def spent(self, before: Line, line: Line) -> None:
        """Every threshold that is reached, not only those just crossed, since a cap may have
        been lowered. The table's constraint keeps each to once a window."""
        if line.spent <= before.spent:
            return
        for percent in line.cap.alert_at:
            if line.spent * 100 >= line.limit * percent:
                self.alert("threshold", line, percent)
        if line.spent > line.limit:
            self.alert("overrun", line)

    def alert(self, kind: str, line: Line, threshold: int = 0) -> None:
        self._alerts[line.cap.id, line.value, kind, threshold] = {
            **_figures(line),
            "tenant_id": None if line.cap.source == "platform" else self._tenant_id,
            "kind": kind,
            "threshold": threshold,
            "cap_name": line.cap.name,
            "period": line.cap.period,
            "value": line.value,
            "window_start": line.window.start,
            "window_end": line.window.end,
            "created_at": self._now,
            "dispatched_at": None,
        }

    def hand_over(self, writes: Writes) -> None:
        writes.add(Refusal, list(self._refusals.values()))
        writes.add(Alert, list(self._alerts.values()))

    @property
    def _minute(self) -> datetime:
        return self._now.replace(second=0, microsecond=0)

    def _has_room_for(self, line: Line) -> bool:
        if line.value == SHARED:
            return True
        if self._named is None:
            rows = Refusal.objects.filter(tenant=self._tenant_id, minute=self._minute)
            self._named = set(rows.values_list("cap_name", "value"))
        if len(self._named) < MAX_REFUSAL_ROWS:
            self._named.add((line.cap.name, line.value))
        return (line.cap.name, line.value) in self._named


def _figures(line: Line) -> Row:
    return {"meter": line.cap.meter, "cap": min(line.limit, MAX_UNITS), "spent": line.spent}
