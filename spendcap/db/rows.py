"""Rows as they travel to and from the database. Each field is named after its column."""

from datetime import datetime

from msgspec import Struct


class CounterRow(Struct, array_like=True):
    tenant_id: int | None
    cap_id: int
    value: str
    window_start: datetime
    window_end: datetime
    spent: int
    held: int

    @property
    def key(self) -> tuple[int | None, int, str]:
        return self.tenant_id, self.cap_id, self.value


class ExpiryRow(Struct, array_like=True):
    expires_at: datetime
