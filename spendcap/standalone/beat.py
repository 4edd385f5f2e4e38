"""The beat part of `serve`: `python -m spendcap.standalone.beat` runs the scheduled tasks.

Each has a thread of its own, so a slow one delays no other and never overlaps itself. They run
here, not through the broker, so an idle server does little and holds expire while Redis is down.
"""

import gc
import logging
import signal
from collections.abc import Callable, Mapping
from functools import partial
from threading import Event, Thread
from typing import Any

import django
from celery.schedules import maybe_schedule, schedule
from django.db import InterfaceError, OperationalError, close_old_connections, connections

from spendcap.errors import UnavailableError
from spendcap.standalone.celery import app

logger = logging.getLogger("spendcap.beat")

FIRST_RUN_SECONDS = 60  # at the latest, or a daily restart would keep a daily task from running
KEEP_CONNECTION_SECONDS = 20  # a task that rests for longer closes its database connection


def start(entries: Mapping[str, Mapping[str, Any]], stop: Event) -> list[Thread]:
    """`entries` is a schedule in Celery's form."""
    threads = []
    for name, entry in entries.items():
        task = partial(app.tasks[entry["task"]], *entry.get("args", ()), **entry.get("kwargs", {}))
        when = maybe_schedule(entry["schedule"], app=app)
        threads.append(Thread(target=_repeat, args=(name, task, when, stop), name=name))
        threads[-1].start()
    return threads


def _repeat(name: str, task: Callable[[], object], when: Any, stop: Event) -> None:
    rest = when.remaining_estimate(when.now()).total_seconds()
    if isinstance(when, schedule):  # an interval, not a crontab
        rest = min(rest, FIRST_RUN_SECONDS)
    while not stop.wait(rest):
        started = when.now()
        try:
            task()
        except (UnavailableError, OperationalError, InterfaceError) as error:
            logger.warning("%s waits for its next turn: %s", name, error)
        except Exception:
            logger.exception("%s failed", name)
        rest = when.remaining_estimate(started).total_seconds()
        if rest > KEEP_CONNECTION_SECONDS:
            connections.close_all()
        close_old_connections()  # those that broke
    connections.close_all()


def main() -> None:
    django.setup()
    app.loader.import_default_modules()
    gc.freeze()
    # Blocked before any thread starts, so that they come to `sigwait` and to nobody else.
    stops, stop = {signal.SIGINT, signal.SIGTERM}, Event()
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        start(app.conf.beat_schedule, stop)
        signal.sigwait(stops)
    finally:
        stop.set()  # the process ends when the tasks that are running have


if __name__ == "__main__":
    main()
