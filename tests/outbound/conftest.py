import threading
from collections import Counter

import pytest

from spendcap import Budget
from spendcap.jobs.spender import StoppedError
from spendcap.jobs.web.fetcher import Fetcher
from spendcap.outbound.http import GuardedClient
from tests.outbound.site import LOOPBACK, Site


class MemorySpender:
    """The least that meets the `Spender` protocol."""

    def __init__(self):
        self.caps = {}
        self.spent = Counter()
        self.held = Counter()
        self.holds = []
        self.refused = threading.Event()

    def claim(self, amounts, *, minimum=None, model=None):
        granted = dict(amounts)
        for meter, cap in self.caps.items():
            if asked := amounts.get(meter):
                granted[meter] = min(asked, cap - self.spent[meter] - self.held[meter])
                if granted[meter] < (minimum or {}).get(meter, asked):
                    self.refused.set()
                    raise StoppedError("budget_exceeded", meter=meter)
        self.held.update(granted)
        self.holds.append(MemoryHold(self, granted, model))
        return self.holds[-1]


class MemoryHold:
    def __init__(self, ledger, granted, model):
        self.ledger, self.granted, self.model = ledger, granted, model
        self.outcome = "held"

    def settle(self, amounts=None, *, failed=False, model=None):
        self.release()
        self.outcome = "failed" if failed else "settled" if amounts else "estimated"
        self.model = model or self.model
        booked = {} if failed else amounts or self.granted
        self.ledger.spent += Counter({**booked, "attempts": self.granted["attempts"]})

    def release(self):
        assert self.outcome == "held"
        self.outcome = "released"
        self.ledger.held -= Counter(self.granted)


@pytest.fixture
def ledger():
    ledger = MemorySpender()
    yield ledger
    assert all(hold.outcome != "held" for hold in ledger.holds)


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
def private_site():
    """On a loopback address that `LOOPBACK` does not allow, so a broken guard reaches only this."""
    try:
        site = Site(host="127.0.0.2")
    except OSError:
        pytest.skip("127.0.0.1 is this system's only loopback address")
    with site:
        yield site


@pytest.fixture
def cancelled():
    return threading.Event()


@pytest.fixture
def fetcher(ledger, cancelled):
    return lambda **limits: Fetcher(GuardedClient(LOOPBACK), Budget(**limits), ledger, cancelled)
