"""How a running job learns that its worker was told to stop.

Celery tells only a worker's main process, and then waits for the pool's processes to end their
tasks, which for a crawl may take an hour.
"""

import mmap
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from celery.signals import worker_shutting_down

# The main process imports this before it forks the pool, so they all share this byte.
_stopping = mmap.mmap(-1, 1)


@worker_shutting_down.connect
def _tell_the_pool(**_: object) -> None:
    _stopping[0] = 1


@contextmanager
def watching() -> Iterator[Callable[[], bool]]:
    """Give a function that says whether to stop.

    A SIGTERM to this very process, as when its whole group gets one, takes effect on leaving.
    """
    signals: list[int] = []

    def told_to_stop() -> bool:
        return bool(signals or _stopping[0])

    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        yield told_to_stop
        return
    handler = signal.signal(signal.SIGTERM, lambda number, frame: signals.append(number))
    try:
        yield told_to_stop
    finally:
        signal.signal(signal.SIGTERM, handler)
        if signals:
            signal.raise_signal(signal.SIGTERM)
