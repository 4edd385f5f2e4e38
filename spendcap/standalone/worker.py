"""A Celery worker of `serve`: `python -m spendcap.standalone.worker QUEUE [OPTION...]`."""

import gc
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from billiard import active_children
from celery import signals
from celery.worker import state

from spendcap.standalone.celery import app


@signals.worker_init.connect
def _settle_in(**kwargs: Any) -> None:
    # What start-up loaded stays for good: forked processes share it, and no exit has to scan it.
    gc.freeze()
    # Celery announces every signal there, past any log level. Logs and `print` do not use it.
    sys.__stdout__ = Path(os.devnull).open("w")  # type: ignore[misc]  # noqa: SIM115
    signals.worker_process_init.connect(partial(_leave_if_orphaned, os.getpid()), weak=False)


def _leave_if_orphaned(parent: int, **kwargs: Any) -> None:
    """Celery has only just tied this pool process to its parent, which may have left before."""
    if os.getppid() != parent:
        os._exit(0)


@signals.worker_shutting_down.connect
def _leave_if_idle(**kwargs: Any) -> None:
    """Celery's own way out sleeps for seconds. A message on its way here only wakes a worker, and
    beat sends another. With work in hand, the supervisor's next signal brings us back here."""
    # Celery 5.6 empties the reserved set as it closes, while tasks still run.
    if not (state.reserved_requests or state.active_requests):
        for process in active_children():
            process.terminate()
        os._exit(0)


if __name__ == "__main__":
    queue, *options = sys.argv[1:]
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.start(
        ["--quiet", "worker", f"--queues={queue}", f"--hostname={queue}@%h", *alone, *options]
    )
