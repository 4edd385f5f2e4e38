"""Requests read against the stored meters, prices and claims."""

from collections.abc import Sequence
from typing import Any

from spendcap.errors import SpendcapError
from spendcap.ledger import claims
from spendcap.ledger.prices import StoredPrices, price_list
from spendcap.models.meters import decimals
from spendcap.rules import reading


class Reader(reading.Reader):
    """Readers that share `prices` ask the database for them once."""

    def __init__(
        self, tenant: str, *, may_backdate: bool = True, prices: StoredPrices | None = None
    ) -> None:
        prices = prices or price_list()
        super().__init__(tenant, decimals, prices, may_backdate=may_backdate)


def run_batch(
    tenant: str, items: Sequence[Any], *, may_backdate: bool = True
) -> list[claims.Done | SpendcapError]:
    """An outcome for each item, in order. A bad item does not stop the others."""
    reader = Reader(tenant, may_backdate=may_backdate)
    read = [reader.any(item) for item in items]
    outcomes = iter(claims.run(tenant, [op for op in read if not isinstance(op, SpendcapError)]))
    return [op if isinstance(op, SpendcapError) else next(outcomes) for op in read]
