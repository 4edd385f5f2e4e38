import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import OperationalError
from psycopg.errors import LockNotAvailable

from spendcap import errors
from spendcap.ledger import claims, shared_commits
from spendcap.ledger.claims import Done
from spendcap.rules.operations import Release
from tests.harness.install import wait_for


@pytest.mark.parametrize("outage", [False, True])
def test_those_who_wait_share_a_commit_and_each_gets_its_own_outcome(monkeypatch, outage):
    groups, go_on = [], threading.Event()

    busy = OperationalError()
    busy.__cause__ = LockNotAvailable()

    def run(tenant, operations):
        groups.append([each.id for each in operations])
        go_on.wait()
        if outage and len(operations) > 1:
            raise errors.UnavailableError("down") from busy
        return [errors.NotFoundError("c") if op.id == "c" else Done(op.id) for op in operations]

    monkeypatch.setattr(claims, "run", run)
    with ThreadPoolExecutor(4) as threads:
        calls = []
        for name in "abcd":
            calls.append(threads.submit(shared_commits.run_shared, "acme", [Release(name)]))
            wait_for(lambda: groups and len(shared_commits._queues["acme"]) == len(calls))
        go_on.set()
    answers = [call.exception() or call.result()[0] for call in calls]
    outcomes = [each.claim if isinstance(each, Done) else each.code for each in answers]
    assert outcomes == (["a", *["unavailable"] * 3] if outage else ["a", "b", "not_found", "d"])
    assert (groups, shared_commits._queues) == ([["a"], ["b", "c", "d"]], {})
