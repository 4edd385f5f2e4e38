import signal
import sys
from contextlib import contextmanager
from subprocess import PIPE, Popen

import pytest

SUPERVISE = """
import os, signal, sys
from spendcap.standalone import supervisor

exec(sys.argv[1])
supervisor.supervise({"child": ["sh", "-c", sys.argv[2]]})
"""


@contextmanager
def supervising(child, first):
    """`child` is a shell script. `first` is Python that runs before the supervisor does."""
    with Popen([sys.executable, "-c", SUPERVISE, first, child], stdout=PIPE) as supervisor:
        try:
            yield supervisor
        finally:
            supervisor.kill()


@pytest.mark.parametrize(("inherited", "then"), [("SIG_DFL", b""), ("SIG_IGN", b"started\n")])
def test_a_hang_up_stops_it_except_under_nohup(inherited, then):
    """The child hangs up on its supervisor and ends, so a second run shows that it lives."""
    first = f"signal.signal(signal.SIGHUP, signal.{inherited})"
    with supervising("echo started; kill -HUP $PPID", first) as supervisor:
        assert [supervisor.stdout.readline() for _ in range(2)] == [b"started\n", then]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_stop_that_comes_while_a_child_is_started_is_not_lost(name):
    first = f"os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.{name}))"
    with supervising("exec sleep 600", first) as supervisor:
        assert supervisor.wait(60) == 0


@pytest.mark.parametrize(("grace", "stops"), [(0.1, 1), (600, 2)])
def test_a_child_that_lingers_is_killed_after_the_grace_or_a_second_stop(grace, stops):
    child = "trap 'echo asked' TERM; echo started; for _ in $(seq 2000); do sleep 0.05; done"
    with supervising(child, f"supervisor.GRACE_SECONDS = {grace}") as supervisor:
        for line in [b"started\n", b"asked\n"][:stops]:
            assert supervisor.stdout.readline() == line
            supervisor.send_signal(signal.SIGTERM)
        supervisor.communicate(timeout=60)  # the output ends only when the child has
        assert supervisor.returncode == 0
