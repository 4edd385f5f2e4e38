import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from spendcap import BudgetExceededError, SpendCap


def refusal(cap):
    with pytest.raises(BudgetExceededError) as raised:
        cap.claim()
    return raised.value


def figures(error):
    return error.limit, error.cap, error.spent


def test_without_limits_it_only_counts():
    cap = SpendCap()
    for tokens in (5, None, 0, 7):
        cap.claim()
        cap.settle(tokens)
    assert (cap.attempts, cap.input_tokens) == (4, 12)


def test_the_attempt_limit_is_hard():
    cap = SpendCap(max_attempts=2)
    cap.claim()
    cap.claim()
    assert figures(refusal(cap)) == ("attempts", 2, 2)
    assert cap.attempts == 2


def test_calls_in_flight_may_settle_past_the_token_limit():
    cap = SpendCap(max_input_tokens=100)
    cap.claim()
    cap.claim()
    cap.settle(100)
    assert figures(refusal(cap)) == ("input_tokens", 100, 100)
    cap.settle(60)
    assert figures(refusal(cap)) == ("input_tokens", 100, 160)
    assert cap.attempts == 2


@pytest.mark.parametrize("field", ["max_attempts", "max_input_tokens"])
@pytest.mark.parametrize("value", [0, -1, 1.5, 2.0, True, "3"])
def test_a_limit_is_none_or_a_positive_int(field, value):
    with pytest.raises(ValueError, match=field):
        SpendCap(**{field: value})


@pytest.mark.parametrize("value", [-1, 1.5, True, "3"])
def test_nonsense_is_not_settled(value):
    cap = SpendCap()
    with pytest.raises(ValueError, match="input_tokens"):
        cap.settle(value)
    assert cap.input_tokens == 0


def test_the_error_survives_pickling():
    cap = SpendCap(max_attempts=1)
    cap.claim()
    error = refusal(cap)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), figures(copy)) == (type(error), str(error), ("attempts", 1, 1))


def test_threads_get_exactly_the_limit(eager_threads):
    cap = SpendCap(max_attempts=5000)

    def spend(_):
        for _ in range(1000):
            with suppress(BudgetExceededError):
                cap.claim()
                cap.settle(2)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(spend, range(8)))
    assert (cap.attempts, cap.input_tokens) == (5000, 10_000)
