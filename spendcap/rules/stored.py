"""A claim as a database row. This is a stored format: old rows must always keep opening."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from spendcap.rules.claims import Booked, Claim, Statement
from spendcap.rules.prices import Price, Rates


def claim_to_row(claim: Claim) -> dict[str, Any]:
    """Every column but the tenant and the times. Named tuples are stored as JSON arrays."""
    return {
        "id": claim.id,
        "state": claim.state,
        "granted": claim.granted,
        "labels": claim.labels,
        "truncated": claim.truncated,
        "on_expiry": claim.on_expiry,
        "provider": claim.provider,
        "price": claim.price,
        "stated": claim.stated,
        "booked": claim.booked or None,
        "estimated": claim.estimated,
        "unpriced": claim.unpriced,
        "overran": bool(claim.booked and claim.overrun),
        "given_back": claim.given_back,
        "idempotency_key": claim.idempotency_key,
        "request_digest": claim.request_digest,
    }


def claim_from_row(
    row: Mapping[str, Any], claim_id: str, created_at: datetime, expires_at: datetime
) -> Claim:
    price, stated, booked = row["price"], row["stated"], row["booked"]
    return Claim(
        id=claim_id,
        granted=row["granted"],
        labels=row["labels"],
        created_at=created_at,
        expires_at=expires_at,
        on_expiry=row["on_expiry"],
        truncated=bool(row["truncated"]),
        provider=row["provider"],
        price=price and Price(price[0], tuple(Rates(*tier) for tier in price[1])),
        idempotency_key=row["idempotency_key"],
        request_digest=row["request_digest"],
        state=row["state"],
        stated=stated and Statement(*stated),
        booked={meter: Booked(*part) for meter, part in booked.items()} if booked else {},
        estimated=bool(row["estimated"]),
        unpriced=bool(row["unpriced"]),
        given_back=bool(row["given_back"]),
    )
