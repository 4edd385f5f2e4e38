"""A thread that keeps its database connection, and whose work can be stopped from outside."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections

from spendcap.errors import UnavailableError
from spendcap.front.django_side import queries
from spendcap.reports.streaming import downloads_are_rationed

Result = TypeVar("Result")

SLOW_SECONDS = 1.5  # of work, after which we ask whether the database still answers anybody
CUT_AFTER_SECONDS = 1  # of cancelling in vain

_here = threading.local()
_pulse = queries.Pulse()


class RequestThread:
    """It serves one request at a time, step by step, since a cursor belongs to its thread."""

    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(1, name, initializer=self._begin)
        self._database: Any = None
        self._step: Future[Any] | None = None
        self._to_close: Callable[[], None] | None = None
        self.stopped = False

    def _begin(self) -> None:
        _here.thread = self
        self._database = connections[DEFAULT_DB_ALIAS]
        downloads_are_rationed.set(True)

    async def run(self, work: Callable[[], Result], seconds: float) -> Result:
        self.stopped = False
        self._step = submitted = self._executor.submit(work)
        step: asyncio.Future[Any] = asyncio.wrap_future(submitted)
        try:
            async with asyncio.timeout(seconds):
                while not (await asyncio.wait([step], timeout=SLOW_SECONDS))[0]:
                    silent = _pulse.is_silent()
                    await asyncio.wait([step, silent], return_when=asyncio.FIRST_COMPLETED)
                    if not step.done() and silent.result():
                        raise UnavailableError("the database does not answer", retry_after=2)
        except TimeoutError:
            late = f"no answer was ready within {seconds:g} seconds"
            raise UnavailableError(late, retry_after=10) from None
        finally:
            step.cancel()  # nobody will ask how an unfinished one ended
        return submitted.result()

    def close_afterwards(self, close: Callable[[], None]) -> None:
        self._to_close = close

    def finish(self, then: Callable[[], None]) -> None:
        """Stop what still runs, and call `then` on the loop when the thread is fit for more."""
        self.stopped = bool(self._step and not self._step.done())
        if not self.stopped and not self._to_close:
            then()
            return
        loop = asyncio.get_running_loop()

        def tidy() -> None:
            self._tidy()
            with suppress(RuntimeError):  # the server has stopped meanwhile
                loop.call_soon_threadsafe(then)

        threading.Thread(target=tidy, name="tidying").start()

    def _tidy(self) -> None:
        """Off the loop, since a cancel waits for PostgreSQL."""
        if self._step:
            self._interrupt(self._step)
        with suppress(RuntimeError):  # the interpreter is ending, and takes no more work
            closing = self._executor.submit(self._close)
            wait([closing], CUT_AFTER_SECONDS)
            self._interrupt(closing)

    def _interrupt(self, step: Future[Any]) -> None:
        """Again and again, since a cancel that comes between two queries is lost."""
        cut_at = time.monotonic() + CUT_AFTER_SECONDS
        while not step.done():
            if self._database:
                queries.cancel(self._database)
                if time.monotonic() > cut_at:
                    queries.cut(self._database)
            wait([step], 0.05)

    def _close(self) -> None:
        close, self._to_close = self._to_close, None
        if close:
            close()
        if self.stopped:  # else a cancel that is still on its way could hit the next request
            self._database.close()


def not_stopped(record: logging.LogRecord) -> bool:
    """A log filter: the error with which a stopped request ends is no fault."""
    return not (hasattr(_here, "thread") and _here.thread.stopped)
