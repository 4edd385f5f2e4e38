"""A tenant's monthly statements."""

from dataclasses import dataclass
from datetime import datetime

from spendcap.client._calls import Calls, request
from spendcap.client._records import Amount, read
from spendcap.client._wire import segment


@dataclass(frozen=True, kw_only=True)
class StatementLine:
    """What was booked for one model, by meter. `late` is the part from earlier months."""

    model: str | None
    amounts: dict[str, Amount]
    late: dict[str, Amount]


@dataclass(frozen=True, kw_only=True)
class StatementBalance:
    """opening + added - used - lapsed = closing, which is the next month's opening."""

    meter: str
    opening: Amount
    added: Amount
    used: Amount
    lapsed: Amount
    closing: Amount


@dataclass(frozen=True, kw_only=True)
class Statement:
    """What was booked from `start` until `end`. Once it is `final`, it never changes.

    `late` is the part of `totals` that belongs to earlier months, `estimated` the part that is a
    guess. `units` has the unit of each meter that has one.
    """

    tenant: str
    month: str
    start: datetime
    end: datetime
    final: bool
    totals: dict[str, Amount]
    late: dict[str, Amount]
    estimated: dict[str, Amount]
    units: dict[str, str]
    lines: list[StatementLine]
    balances: list[StatementBalance]


class StatementCalls(Calls):
    @request
    def statement(self, month: str) -> Statement:
        """For the tenant's month that starts in `month`, such as "2026-11"."""
        path = f"{self._path}/statements/{segment(month, 'month')}"
        return read(Statement, self._connection.get(path))
