"""Requests as they are sent, and problems as they are raised."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from spendcap import errors
from spendcap.client._records import BudgetLine, read_amount
from spendcap.rules.amounts import BUILT_IN_METERS, to_units
from spendcap.rules.fields import LabelSet, check

AmountLike = int | Decimal | str
Json = dict[str, Any]

REFUSALS = (errors.BudgetExceededError, errors.TenantFrozenError, errors.UnknownPriceError)

_ERRORS = {
    error.code: error
    for error in (
        errors.InvalidError,
        errors.UnknownPriceError,
        errors.NotAuthenticatedError,
        errors.TenantFrozenError,
        errors.PermissionDeniedError,
        errors.NotFoundError,
        errors.IdempotencyConflictError,
        errors.ClaimClosedError,
        errors.TooLargeError,
        errors.UnavailableError,
    )
}
_FIGURES = ("cap", "spent", "held", "remaining", "topped_up")


@dataclass(frozen=True)
class Call:
    """One request. It is safe to send again, since its body and idempotency key are fixed."""

    method: str
    path: str
    content: bytes | None = None
    idempotency_key: str | None = None

    def __str__(self) -> str:
        return f"{self.method} {self.path} {(self.content or b'').decode()}".rstrip()


def post(path: str, body: Json) -> Call:
    """A POST that is repeatable by nature."""
    return Call("POST", path, encode(body))


def create(path: str, body: Json, idempotency_key: str | None = None) -> Call:
    """A POST that spends or creates, and so needs a key to be repeatable."""
    key = str(uuid.uuid4()) if idempotency_key is None else idempotency_key
    if not (0 < len(key) <= 255 and key.isascii() and key.isprintable() and key == key.strip()):
        raise errors.InvalidError(
            "must be 1 to 255 printable ASCII characters, with no space at either end",
            field="idempotency_key",
        )
    return Call("POST", path, encode(body), key)


def stated(**fields: Any) -> Json:
    """The fields that the caller gave. The server knows the defaults of the rest."""
    return {name: value for name, value in fields.items() if value is not None}


def checked_amounts(amounts: Mapping[str, AmountLike], field: str = "amounts") -> Json:
    """Refuse nonsense at once, and not only when a delivery from the background arrives."""
    for meter, amount in amounts.items():
        decimals = BUILT_IN_METERS.get(meter, 0 if isinstance(amount, int) else 9)
        to_units(amount, decimals, field=f"{field}.{meter}")
    return dict(amounts)


def checked_labels(labels: Mapping[str, str]) -> dict[str, str]:
    checked: dict[str, str] = check(LabelSet, dict(labels), field="labels")
    return checked


def segment(name: str, field: str) -> str:
    """A name as one step of a path, so that it cannot lead to another route."""
    if not name.strip(".") or "/" in name:
        raise errors.InvalidError(f"{name!r} is not a valid name", field=field)
    return quote(name, safe="")


def moment(value: datetime | None) -> str | None:
    if value is not None and value.utcoffset() is None:
        raise errors.InvalidError(f"{value} needs a time zone")
    return value.isoformat() if value else None


def usage_query(
    since: datetime | None,
    until: datetime | None,
    meter: str | None,
    interval: str | None,
    group_by: str | Sequence[str],
) -> Json:
    groups = group_by if isinstance(group_by, str) else ",".join(group_by)
    return stated(
        since=moment(since),
        until=moment(until),
        meter=meter,
        interval=interval,
        group_by=groups or None,
    )


def encode(body: Json) -> bytes:
    try:
        return json.dumps(body, default=_plain, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise errors.InvalidError(f"the request cannot be written as JSON: {error}") from None


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def error_from(problem: Mapping[str, Any], retry_after: int | None) -> errors.SpendcapError:
    """The error that a problem's `code` names."""
    detail = problem["detail"]
    if problem["code"] == errors.BudgetExceededError.code:
        line = {name: problem.get(name) for name in BudgetLine.model_fields}
        line |= {name: read_amount(problem.get(name)) for name in _FIGURES}
        return errors.BudgetExceededError(
            detail,
            limit=problem.get("meter", ""),
            cap=line["cap"],
            spent=line["spent"],
            requested=read_amount(problem.get("requested")),
            line=line,
            retry_after=retry_after,
        )
    error = _ERRORS.get(problem["code"], errors.SpendcapError)(detail)
    error.retry_after = retry_after
    if isinstance(error, errors.InvalidError):
        error.field = problem.get("field")
    return error


def problem_from(error: errors.SpendcapError) -> Json:
    """The reverse of `error_from`."""
    problem: Json = {"code": error.code, "detail": error.detail}
    if isinstance(error, errors.BudgetExceededError):
        problem |= {**(error.line or {}), "requested": error.requested}
    if isinstance(error, errors.InvalidError):
        problem["field"] = error.field
    return problem
