"""Rows as they travel to and from the database. Each field is named after its column."""

from datetime import datetime

from msgspec import Struct

from spendcap.rules.amounts import Labels


class CounterRow(Struct, array_like=True):
    tenant_id: int | None
    cap_id: int
    value: str
    window_start: datetime
    window_end: datetime
    spent: int
    held: int


class EntryRow(Struct, array_like=True):
    """Without the tenant and `booked_at`, which all entries of a commit share."""

    kind: str
    claim_id: str | None
    adjustment_id: int | None
    meter: str
    amount: int
    estimated: bool
    priced_as: str
    labels: Labels
    at: datetime


class ExpiryRow(Struct, array_like=True):
    expires_at: datetime
