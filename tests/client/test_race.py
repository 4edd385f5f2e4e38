"""The three real SDKs, from 16 threads, against a real server, until the cap stops them."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial
from itertools import cycle, islice

import pytest

from spendcap import BudgetExceededError
from spendcap.client import Client, refusal
from tests.client.calls import CALLS, ask_judge, judge_sdk, listed_cost
from tests.client.conftest import booked, cap, estimated, line

THREADS = 16
DEAREST_HOLD = Decimal("0.002")


@pytest.mark.parametrize("limit", [{"usd": Decimal("0.06")}, {"attempts": 100}])
def test_the_sdks_stop_at_the_cap_and_the_providers_tally_equals_the_ledger(
    limit, server, slug, provider, judge
):
    provider.faults += [None, None, 429, None, None, None, 500] * 3
    judge.fail(529, times=2, retry_after=0)

    def until_refused(calls, first):
        for call in islice(cycle(calls), first, first + 200):
            try:
                call()
            except Exception as error:
                return refusal(error) or error
        return None

    with Client(server.url, server.admin_key, timeout=60) as client:
        acme = client.tenant(slug)
        acme.save()
        cap(acme, **limit)
        with acme.transport() as transport, ThreadPoolExecutor(THREADS) as threads:
            sdks = [
                make(transport, max_retries=6) for make in (provider.openai, provider.anthropic)
            ]
            calls = [partial(call, *sdks) for call in CALLS.values()]
            calls.append(partial(ask_judge, judge_sdk(judge, transport)))
            endings = list(threads.map(partial(until_refused, calls), range(THREADS)))
            # While they raced, the others' holds refused some. One caller takes what is left.
            endings.append(until_refused(calls, 0))
        assert client.flush()

        assert [type(ending) for ending in endings] == [BudgetExceededError] * (THREADS + 1), (
            endings
        )
        assert not provider.faults
        assert judge.input_tokens
        assert booked(acme) == {
            "attempts": provider.tally["attempts"] + judge.requests,
            "input_tokens": provider.tally["input_tokens"] + judge.input_tokens,
            "output_tokens": provider.tally["output_tokens"] + judge.output_tokens,
            "usd": listed_cost(provider.billed) + judge.input_tokens * Decimal("0.000000042"),
        }
        [(meter, amount)] = limit.items()
        assert amount - DEAREST_HOLD < line(acme, meter).spent <= amount
        assert (estimated(acme), line(acme, meter).held) == ({}, 0)
