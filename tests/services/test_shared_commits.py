import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from spendcap import errors
from spendcap.ledger import shared_commits
from spendcap.ledger.claims import Done
from spendcap.rules.operations import Release
from tests.harness.install import wait_for


@pytest.mark.parametrize("outage", [False, True])
def test_those_who_wait_share_a_commit_and_each_gets_its_own_outcome(monkeypatch, outage):
    groups, go_on = [], threading.Event()

    def run(tenant, operations):
        groups.append([each.id for each in operations])
        go_on.wait()
        if outage and len(operations) > 1:
            raise errors.UnavailableError("down")
        return [errors.NotFoundError("c") if op.id == "c" else Done(op.id) for op in operations]

    monkeypatch.setattr(shared_commits, "run", run)
    with ThreadPoolExecutor(4) as threads:
        calls = []
        for name in "abcd":
            calls.append(threads.submit(shared_commits.run_queued, "acme", Release(name)))
            wait_for(lambda: groups and len(shared_commits._queues["acme"]) == len(calls))
        go_on.set()
    outcomes = [
        call.exception().code if call.exception() else call.result().claim for call in calls
    ]
    assert outcomes == (["a", *["unavailable"] * 3] if outage else ["a", "b", "not_found", "d"])
    assert (groups, shared_commits._queues) == ([["a"], ["b", "c", "d"]], {})
