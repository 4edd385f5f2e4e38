"""Threads with database connections of their own.

A claim must commit before the money is spent, and must stand when the caller's transaction is
rolled back. Django has one connection for each thread, so the work goes to another thread.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from django.db import connection

from spendcap.client._connection import NotSentError

T = TypeVar("T")
Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]

MAX_THREADS = 8
WAIT_SECONDS = 10.0
IDLE_SECONDS = 2.0


class DatabaseThreads:
    """A thread that has been idle for a moment closes its connection and ends."""

    def __init__(self) -> None:
        self._room = threading.Semaphore(MAX_THREADS)
        self._idle: dict[Inbox, threading.Thread] = {}  # Whoever pops an inbox may use it.

    def run(self, work: Callable[[], T]) -> T:
        if not self._room.acquire(timeout=WAIT_SECONDS):
            raise NotSentError(f"all {MAX_THREADS} connections to the database are busy")
        try:
            try:
                inbox = self._inbox()
            except RuntimeError:  # The process is exiting, and this is its last flush.
                return work()
            done: Future[T] = Future()
            inbox.put((work, done))
            return done.result()
        finally:
            self._room.release()

    def close(self) -> None:
        for inbox in list(self._idle):
            if thread := self._idle.pop(inbox, None):
                inbox.put(None)
                thread.join()

    def _inbox(self) -> Inbox:
        try:
            return self._idle.popitem()[0]  # The latest, so that spare threads get to end.
        except KeyError:
            inbox = Inbox()
        threading.Thread(target=self._serve, args=[inbox], name="spendcap-db", daemon=True).start()
        return inbox

    def _serve(self, inbox: Inbox) -> None:
        while job := self._next(inbox):
            work, done = job
            try:
                answer = work()
            except BaseException as error:
                done.set_exception(error)
                break
            if connection.errors_occurred:
                connection.close_if_unusable_or_obsolete()
            self._idle[inbox] = threading.current_thread()
            done.set_result(answer)
        connection.close()

    def _next(self, inbox: Inbox) -> tuple[Callable[[], Any], Future[Any]] | None:
        try:
            return inbox.get(timeout=IDLE_SECONDS)
        except Empty:
            # If a caller has taken the inbox meanwhile, its work is about to arrive.
            return None if self._idle.pop(inbox, None) else inbox.get()
