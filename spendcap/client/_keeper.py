"""The background thread that extends open holds and delivers what could not be sent at once."""

import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from spendcap.client._connection import pause
from spendcap.errors import SpendcapError, UnavailableError

log = logging.getLogger("spendcap.client")

MAX_BACKLOG = 100_000
TICK_SECONDS = 0.05
IDLE_SECONDS = 2.0


class Renewable(Protocol):
    def _renew_if_due(self) -> None: ...


@dataclass(frozen=True)
class Unsent:
    """Something that the server must learn. `send` is one try, and is safe to repeat.

    What is not `urgent` may well be needless, and must never keep real spend waiting.
    """

    description: str
    send: Callable[[], object]
    urgent: bool = True


class Keeper:
    """One for each client. Its thread runs only while there is something to do."""

    def __init__(self) -> None:
        # Re-entrant, and never held across a request: the garbage collector may call `defer`
        # for a dropped stream at any point in any thread.
        self._lock = threading.RLock()
        self._sending = threading.Lock()
        # Weak, so that a claim which its owner has lost stops being extended, and expires.
        self._holds: dict[int, weakref.ref[Renewable]] = {}
        self._urgent: deque[Unsent] = deque()
        self._rest: deque[Unsent] = deque()
        self._failures = 0
        self._next_try = 0.0
        self._running = False

    @property
    def failing(self) -> bool:
        """Whether the latest try in the background found the server away."""
        return self._failures > 0

    @property
    def _backlog(self) -> deque[Unsent]:
        """The queue whose turn it is. An urgent delivery that keeps failing gives up some turns."""
        if self._rest and (not self._urgent or self._failures % 4 == 3):
            return self._rest
        return self._urgent

    def keep(self, hold: Renewable) -> None:
        holds, key = self._holds, id(hold)
        holds[key] = weakref.ref(hold, lambda _: holds.pop(key, None))
        self._start()

    def forget(self, hold: Renewable) -> None:
        self._holds.pop(id(hold), None)

    def deliver(self, unsent: Unsent) -> None:
        """Send now if the server is there, or else later. Raises what the server rejects."""
        if self.failing:
            self.defer(unsent)
            return
        try:
            unsent.send()
        except UnavailableError:
            self.defer(unsent)

    def defer(self, unsent: Unsent) -> None:
        """Send in the background. Never waits and never raises."""
        backlog = self._urgent if unsent.urgent else self._rest
        if len(backlog) >= MAX_BACKLOG:
            log.error("Not delivered, as %d are waiting: %s", MAX_BACKLOG, unsent.description)
            return
        backlog.append(unsent)
        self._start()

    def flush(self, timeout: float) -> bool:
        """Deliver from this thread, which also works at exit. False if time ran out."""
        deadline = time.monotonic() + timeout
        self._next_try = 0.0
        while self._backlog and time.monotonic() < deadline:
            if not self._send_next():
                time.sleep(TICK_SECONDS / 5)
        return not self._backlog

    def close(self, timeout: float) -> None:
        """Flush, and log whatever is left, so that it can be booked by hand."""
        self._holds.clear()
        self.flush(timeout)
        with self._sending:
            while self._backlog:
                log.error("Never delivered: %s", self._backlog.popleft().description)

    def _start(self) -> None:
        with self._lock:
            if not self._running:
                self._running = True
                try:
                    threading.Thread(target=self._run, name="spendcap", daemon=True).start()
                except RuntimeError:  # The process is exiting. Its last flush does the work.
                    self._running = False

    def _run(self) -> None:
        last_busy = time.monotonic()
        while True:
            self._renew_holds()
            if not self._send_next():
                time.sleep(TICK_SECONDS)
            with self._lock:
                if self._holds or self._backlog:
                    last_busy = time.monotonic()
                elif time.monotonic() - last_busy > IDLE_SECONDS:
                    self._running = False
                    return

    def _renew_holds(self) -> None:
        for reference in self._holds.copy().values():
            if hold := reference():
                try:
                    hold._renew_if_due()
                except Exception:
                    log.exception("A hold could not be extended")
                    self.forget(hold)

    def _send_next(self) -> bool:
        """Try the oldest delivery, if one is due and no other thread is at it."""
        if not self._sending.acquire(blocking=False):
            return False
        try:
            backlog = self._backlog
            if not backlog or time.monotonic() < self._next_try:
                return False
            unsent = backlog[0]
            try:
                unsent.send()
            except UnavailableError as error:
                if not self.failing:
                    log.warning("Will keep trying to deliver: %s", error)
                self._next_try = time.monotonic() + pause(self._failures)
                self._failures += 1
                backlog.rotate(-1)  # One busy tenant must not hold up the others.
                return False
            except Exception as error:
                trace = not isinstance(error, SpendcapError)
                log.error("Rejected: %s: %s", unsent.description, error, exc_info=trace)
            self._failures = 0
            backlog.popleft()
            return True
        finally:
            self._sending.release()
