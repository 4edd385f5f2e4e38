"""Runs child processes until it is stopped, and starts again any that ends."""

import ctypes
import logging
import signal
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from subprocess import DEVNULL, Popen

logger = logging.getLogger(__name__)

GRACE_SECONDS = 30  # for work in flight, such as a stream from a provider
# `make` passes on a signal that its whole process group got, and that is no second request.
SAME_STOP_SECONDS = 1
_PR_SET_PDEATHSIG = 1

# A signal is noted here and never raised, since Python drops an exception that lands in a fork
# hook or a finalizer. Unlike an Event, a SimpleQueue is safe to use in a signal handler.
_stops: SimpleQueue[int] = SimpleQueue()


def supervise(commands: Mapping[str, Sequence[str]]) -> None:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, lambda number, frame: _stops.put(number))

    children = {name: _start(command) for name, command in commands.items()}
    while not _told_to_stop(within=1):
        for name, child in children.items():
            if child.poll() is not None and _stops.empty():  # Ctrl-C reaches the children too
                logger.error("%s ended with status %s; restarting", name, child.returncode)
                children[name] = _start(commands[name])
    _stop(children.values())
    for number in numbers:  # Python's exit drops our handler, and a late signal would kill us
        signal.signal(number, signal.SIG_IGN)


def _told_to_stop(within: float) -> bool:
    with suppress(Empty):
        return bool(_stops.get(timeout=within))
    return False


def _start(command: Sequence[str]) -> Popen[bytes]:
    return Popen(command, stdin=DEVNULL, preexec_fn=end_with_parent)


def _stop(children: Collection[Popen[bytes]]) -> None:
    """A second signal cuts the grace short."""
    began, asked = time.monotonic(), -inf
    while any(child.poll() is None for child in children):
        if time.monotonic() > asked + 1:  # again, since a child that is starting may miss it
            asked = time.monotonic()
            for child in children:
                child.terminate()
        told, waited = _told_to_stop(within=0.02), time.monotonic() - began
        if (told and waited > SAME_STOP_SECONDS) or waited > GRACE_SECONDS:
            break
    for child in children:
        child.kill()  # what was acknowledged is committed, and a cut-off job resumes
        child.wait()


def end_with_parent(number: int = signal.SIGTERM) -> None:
    """Else a server whose supervisor was killed would keep the port."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
