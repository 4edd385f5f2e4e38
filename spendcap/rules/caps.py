"""Caps, and the budget line that says where one of them stands."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from spendcap.rules.amounts import Labels
from spendcap.rules.windows import LIFETIME, Calendar, Window

Source = Literal["tenant", "plan", "platform"]
Mode = Literal["enforce", "shadow"]

# The `per` value of claims that lack the label, and of every claim under a cap with no `per`.
SHARED = ""


class Cap(Struct, frozen=True, array_like=True):
    name: str
    meter: str
    amount: int
    period: str
    source: Source = "tenant"
    mode: str = "enforce"
    match: Labels = {}
    per: str = ""
    alert_at: tuple[int, ...] = ()
    id: int = 0

    def covers(self, labels: Labels) -> bool:
        return not self.match or self.match.items() <= labels.items()

    def value_of(self, labels: Labels) -> str:
        return labels.get(self.per, SHARED)

    def window(self, calendar: Calendar, moment: datetime) -> Window:
        return (Calendar() if self.source == "platform" else calendar).window(self.period, moment)


def source_of(tenant_id: int | None, plan_id: int | None) -> Source:
    return "tenant" if tenant_id else "plan" if plan_id else "platform"


def in_force(caps: Iterable[Cap]) -> list[Cap]:
    """A tenant's own cap replaces its plan's of the same name."""
    caps = sorted(caps, key=lambda cap: (cap.source == "platform", cap.name))
    own = {cap.name for cap in caps if cap.source == "tenant"}
    return [cap for cap in caps if cap.source != "plan" or cap.name not in own]


class TopUp(NamedTuple):
    cap_name: str
    meter: str
    per: str
    value: str
    amount: int


def topped_up(cap: Cap, value: str, top_ups: Iterable[TopUp]) -> int:
    if cap.source == "platform":
        return 0
    return sum(up.amount for up in top_ups if up[:4] == (cap.name, cap.meter, cap.per, value))


class Line(Struct, frozen=True):
    """One cap's counter for one `per` value and window."""

    cap: Cap
    window: Window
    value: str = SHARED
    spent: int = 0
    held: int = 0
    topped_up: int = 0

    @property
    def limit(self) -> int:
        return self.cap.amount + self.topped_up

    @property
    def remaining(self) -> int:
        limit = self.limit
        return max(0, min(limit, limit - self.spent - self.held))

    @property
    def resets_at(self) -> datetime | None:
        return None if self.window == LIFETIME else self.window.end

    def moved(self, spent: int, held: int) -> "Line":
        return Line(
            self.cap, self.window, self.value, self.spent + spent, self.held + held, self.topped_up
        )

    def describe(self, show: Callable[[int], Any]) -> dict[str, Any]:
        """The design's budget line, with each amount as `show` writes it."""
        cap = self.cap
        return {
            "name": cap.name,
            "meter": cap.meter,
            "period": cap.period,
            "mode": cap.mode,
            "cap": show(self.limit),
            "spent": show(self.spent),
            "held": show(self.held),
            "remaining": show(self.remaining),
            "window_start": None if self.window == LIFETIME else self.window.start,
            "resets_at": self.resets_at,
            "source": cap.source,
            "match": dict(cap.match),
            "per": cap.per or None,
            "value": self.value or None,
            "topped_up": show(self.topped_up),
        }


def without_platform_figures(line: Mapping[str, Any]) -> dict[str, Any]:
    """A tenant may learn that the platform refused, but not what the platform spends."""
    hidden = ("cap", "spent", "held", "remaining") if line.get("source") == "platform" else ()
    return {name: None if name in hidden else value for name, value in line.items()}
