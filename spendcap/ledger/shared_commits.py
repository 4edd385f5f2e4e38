"""Lets the threads that want one tenant at the same time share a lock and a commit.

They would take turns at the database anyway. Nobody waits for company: a group is whoever arrived
while the last one was at work, and each is answered only after the commit.
"""

from dataclasses import dataclass, field
from threading import Event, Lock

from spendcap.ledger.claims import Done, run
from spendcap.rules.operations import Operation


@dataclass
class _Caller:
    operation: Operation
    outcome: Done | BaseException | None = None
    woken: Event = field(default_factory=Event)


_queues: dict[str, list[_Caller]] = {}
_guard = Lock()


def run_queued(tenant: str, operation: Operation) -> Done:
    """Like `run_one`, but never inside a transaction: the work may be done on another thread."""
    caller = _Caller(operation)
    with _guard:
        queue = _queues.setdefault(tenant, [])
        queue.append(caller)
        first = len(queue) == 1
    if not first:
        caller.woken.wait()
    if caller.outcome is None:  # it stands at the front
        _serve(tenant, queue)
    if not isinstance(caller.outcome, Done):
        raise caller.outcome  # type: ignore[misc]
    return caller.outcome


def _serve(tenant: str, queue: list[_Caller]) -> None:
    group = queue.copy()
    try:
        outcomes = run(tenant, [caller.operation for caller in group])
        for caller, outcome in zip(group, outcomes, strict=True):
            caller.outcome = outcome
    except BaseException as error:
        for caller in group:
            caller.outcome = error
    with _guard:
        del queue[: len(group)]
        if not queue:
            del _queues[tenant]
        for caller in queue[:1] + group[1:]:
            caller.woken.set()
