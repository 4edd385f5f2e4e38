"""What the server answers, typed. Fields that a newer server adds are ignored."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from spendcap.errors import UnavailableError
from spendcap.rules import claims
from spendcap.rules.amounts import Decimals, Units, to_json


def read_amount(value: Any) -> Any:
    """Whole meters travel as JSON integers, others as decimal strings."""
    return Decimal(value) if isinstance(value, str) else value


Amount = Annotated[int | Decimal, BeforeValidator(read_amount)]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    @classmethod
    def _read(cls, answer: Any) -> Self:
        try:
            return cls.model_validate(answer)
        except ValidationError as error:
            detail = f"the answer is not a spendcap {cls.__name__}. Is the URL right?"
            raise UnavailableError(detail) from error


class ClaimRecord(_Record):
    """A claim as the server last described it."""

    id: str
    state: claims.State
    granted: dict[str, Amount]
    settled: dict[str, Amount] | None
    overrun: dict[str, Amount]
    truncated: bool
    estimated: bool
    labels: dict[str, str]
    created_at: datetime
    expires_at: datetime


def describe(claim: claims.Claim, decimals: Decimals) -> dict[str, Any]:
    """A claim that was decided in this process, as the server would describe it."""

    def shown(units: Units) -> dict[str, int | str]:
        return {meter: to_json(amount, decimals(meter)) for meter, amount in units.items()}

    return {
        **{name: getattr(claim, name) for name in ClaimRecord.model_fields},
        "granted": shown(claim.granted),
        "settled": claim.settled and shown(claim.settled),
        "overrun": shown(claim.overrun),
    }


class BudgetLine(_Record):
    """One cap in one window. On a `per` cap, `value` says whose counter it is."""

    name: str
    meter: str
    period: str
    mode: str
    cap: Amount
    spent: Amount
    held: Amount
    remaining: Amount
    topped_up: Amount
    window_start: datetime | None
    resets_at: datetime | None
    source: str
    match: dict[str, str]
    per: str | None
    value: str | None = None


class Usage(_Record):
    """One meter's sum for one interval and group. `estimated` is the part that is a guess."""

    start: datetime | None
    meter: str
    group: dict[str, str | None]
    amount: Amount
    estimated: Amount


class Job(_Record):
    """A fetch, crawl or judge job as it now stands."""

    id: str
    kind: str
    state: str
    stop_reason: str | None
    detail: str | None
    truncated: bool
    progress: dict[str, int | None]  # `done` and `total`
    labels: dict[str, str]
    spent: dict[str, Amount]

    @property
    def finished(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")
