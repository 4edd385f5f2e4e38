"""What only the fake has. tests/client holds the rest of it to the real server's behaviour."""

import asyncio
from decimal import Decimal

import pytest

from spendcap import BudgetExceededError, NotFoundError, UnavailableError
from spendcap.testing import FakeServer


@pytest.fixture
def fake():
    return FakeServer(meters={"credits": 2})


@pytest.fixture
def tenant(fake):
    with fake.client(retries=0) as client:
        tenant = client.tenant("acme")
        tenant.save()
        tenant.set_cap("daily", meter="credits", amount=1, period="day")
        yield tenant


def test_its_clock_expires_holds_and_resets_windows(fake, tenant):
    tenant.claim(credits="0.991", ttl_seconds=60)
    with pytest.raises(BudgetExceededError):
        tenant.claim(credits="0.01")
    fake.advance(2 * 86400)
    [claim] = fake.claims("acme")
    assert (claim.state, claim.settled["credits"]) == ("expired", Decimal(1))
    assert tenant.budget()[0].remaining == 1


def test_it_can_be_down(fake, tenant):
    fake.down = True
    with pytest.raises(UnavailableError):
        tenant.claim()


def test_its_sync_and_async_clients_share_the_ledger(fake, tenant):
    async def spend():
        async with fake.async_client() as client:
            await client.tenant("acme").spend(credits=1)

    asyncio.run(spend())
    assert tenant.budget()[0].spent == 1


def test_it_says_what_it_lacks(tenant):
    with pytest.raises(NotFoundError, match="fake server does not serve"):
        tenant.jobs()
