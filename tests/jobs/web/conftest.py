import threading

import pytest

from spendcap import Budget
from spendcap.jobs.web.fetcher import Fetcher
from spendcap.outbound.http import GuardedClient
from tests.outbound.conftest import private_site  # noqa: F401  (a fixture)
from tests.outbound.site import LOOPBACK


@pytest.fixture
def cancelled():
    return threading.Event()


@pytest.fixture
def fetcher(spender, cancelled):
    return lambda **limits: Fetcher(GuardedClient(LOOPBACK), Budget(**limits), spender, cancelled)
