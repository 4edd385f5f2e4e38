"""Idempotency for objects other than claims. Use it under the lock that guards their creation."""

from collections.abc import Mapping
from typing import Any, TypeVar

from django.db.models import QuerySet

from spendcap.errors import IdempotencyConflictError
from spendcap.models.base import Idempotent
from spendcap.rules.fields import IdempotencyKey, check
from spendcap.rules.operations import digest

M = TypeVar("M", bound=Idempotent)


def stamp(key: str | None, request: Mapping[str, Any]) -> dict[str, str]:
    """The columns by which a new object remembers its parsed request."""
    if key is None:
        return {}
    key = check(IdempotencyKey, key, field="idempotency_key")
    return {"idempotency_key": key, "request_digest": digest(request)}


def replay(rows: QuerySet[M], stamped: Mapping[str, str]) -> M | None:
    """The object that this request made before, if any."""
    earlier = rows.filter(idempotency_key=stamped["idempotency_key"]).first() if stamped else None
    if earlier and earlier.request_digest != stamped["request_digest"]:
        raise IdempotencyConflictError("this idempotency key was used with a different request")
    return earlier
