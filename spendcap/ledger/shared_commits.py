"""Lets a WSGI server's threads that want one tenant at the same time share a lock and a commit.

They would take turns at the database anyway. Nobody waits for company: a group is whoever arrived
while the last one was at work, and each is answered only after the commit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from threading import Event, Lock

from spendcap.errors import SpendcapError, UnavailableError
from spendcap.ledger import groups
from spendcap.ledger.claims import Outcome
from spendcap.rules.operations import Operation


@dataclass
class _Caller:
    operations: Sequence[Operation]
    outcomes: list[Outcome] | SpendcapError | None = None
    woken: Event = field(default_factory=Event)


_queues: dict[str, list[_Caller]] = {}
_guard = Lock()


def run_shared(tenant: str, operations: Sequence[Operation]) -> list[Outcome]:
    """Like `claims.run`, but never inside a transaction: another thread may do the work."""
    caller = _Caller(operations)
    with _guard:
        queue = _queues.setdefault(tenant, [])
        queue.append(caller)
        first = len(queue) == 1
    if not first:
        caller.woken.wait()
    if caller.outcomes is None:  # it stands at the front
        _serve(tenant, queue)
    if not isinstance(caller.outcomes, list):
        raise caller.outcomes  # type: ignore[misc]
    return caller.outcomes


def _serve(tenant: str, queue: list[_Caller]) -> None:
    group = queue.copy()
    answers: Sequence[list[Outcome] | SpendcapError]
    answers = [UnavailableError("the server is stopping; it is safe to retry")] * len(group)
    try:
        answers = groups.of_tenant(tenant, [caller.operations for caller in group])
    finally:
        for caller, outcomes in zip(group, answers, strict=True):
            caller.outcomes = outcomes
        with _guard:
            del queue[: len(group)]
            if not queue:
                del _queues[tenant]
            for caller in queue[:1] + group[1:]:
                caller.woken.set()
