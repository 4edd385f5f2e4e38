"""Runs child processes until it is stopped, and starts again any that ends."""

import ctypes
import logging
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import DEVNULL, Popen, TimeoutExpired

logger = logging.getLogger(__name__)

GRACE_SECONDS = 10
_PR_SET_PDEATHSIG = 1


def supervise(commands: Mapping[str, Sequence[str]]) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    children: dict[str, Popen[bytes]] = {}
    with suppress(KeyboardInterrupt):
        while True:
            for name, command in commands.items():
                if name in children and children[name].poll() is None:
                    continue
                if name in children:
                    logger.error("%s ended with status %s; restarting", name, children[name].poll())
                children[name] = Popen(command, stdin=DEVNULL, preexec_fn=_end_with_parent)
            time.sleep(1)
    _stop(list(children.values()))


def _stop(children: list[Popen[bytes]]) -> None:
    for child in children:
        child.terminate()
    deadline = time.monotonic() + GRACE_SECONDS
    with suppress(TimeoutExpired, KeyboardInterrupt):
        for child in children:
            child.wait(max(0, deadline - time.monotonic()))
    for child in children:
        child.kill()  # what was acknowledged is committed, and a cut-off job resumes


def _end_with_parent() -> None:
    """Else a server whose supervisor was killed would keep the port."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
