import math
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from spendcap import Budget


def test_defaults():
    budget = Budget()
    assert (budget.total_seconds, budget.total_bytes, budget.max_redirects) == (30, 2 * 2**20, 5)


def test_take_gives_what_remains():
    budget = Budget(total_bytes=10)
    assert (budget.take(4), budget.truncated) == (4, False)
    assert (budget.take(99), budget.truncated) == (6, True)
    assert (budget.take(1), budget.take(0), budget.truncated) == (0, 0, True)
    assert (budget.spent_bytes, budget.remaining_bytes) == (10, 0)


def test_an_exact_fit_and_taking_nothing_do_not_truncate():
    budget = Budget(total_bytes=10)
    assert (budget.take(10), budget.take(0), budget.truncated) == (10, 0, False)


def test_the_clock_starts_at_construction_and_stops_at_zero(monkeypatch):
    now = 100.0
    monkeypatch.setattr("time.monotonic", lambda: now)
    budget = Budget(total_seconds=5)
    now = 102.0
    assert (budget.remaining_seconds, budget.expired) == (3, False)
    now = 105.0
    assert (budget.remaining_seconds, budget.expired) == (0, True)
    now = 999.0
    assert budget.remaining_seconds == 0


@pytest.mark.parametrize("field", ["total_seconds", "total_bytes", "max_redirects"])
@pytest.mark.parametrize("value", [-1, True, "5", None, math.nan])
def test_a_bad_limit_is_named(field, value):
    with pytest.raises(ValueError, match=field):
        Budget(**{field: value})


def test_a_negative_take_gives_nothing_back():
    budget = Budget(total_bytes=10)
    with pytest.raises(ValueError, match="at least 0"):
        budget.take(-1)
    assert budget.remaining_bytes == 10


def test_threads_share_the_bytes_exactly(eager_threads):
    budget = Budget(total_bytes=20_000)
    with ThreadPoolExecutor(8) as threads:
        taken = threads.map(lambda _: sum(budget.take(3) for _ in range(1000)), range(8))
    assert sum(taken) == budget.spent_bytes == 20_000


def test_it_starts_no_thread():
    before = set(threading.enumerate())
    Budget().take(1)
    assert set(threading.enumerate()) <= before


def test_importing_it_loads_only_the_standard_library():
    script = """
import sys
before = set(sys.modules)
from spendcap import Budget, BudgetExceededError, SpendCap
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "spendcap\n"
