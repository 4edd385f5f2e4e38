import pytest

from spendcap import services


@pytest.fixture(autouse=True)
def ledger(acme, clock):
    """Every test here has the tenant acme, and ends with counters that match the ledger."""
    yield
    assert services.verify() == []
