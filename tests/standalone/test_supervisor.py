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


@pytest.mark.parametrize(("grace", "stops"), [(0.1, [1]), (600, [1, 2])])
def test_a_child_that_lingers_is_killed_after_the_grace_or_a_second_stop(grace, stops):
    """It is asked again every second, so the third line comes a second after the first stop."""
    child = "trap 'echo asked' TERM; echo started; for _ in $(seq 2000); do sleep 0.05; done"
    with supervising(child, f"supervisor.GRACE_SECONDS = {grace}") as supervisor:
        for lines in stops:
            assert all(supervisor.stdout.readline() for _ in range(lines))
            supervisor.send_signal(signal.SIGTERM)
        supervisor.communicate(timeout=60)  # the output ends only when the child has
        assert supervisor.returncode == 0


def test_a_stop_that_make_passes_on_does_not_cut_the_grace_short():
    last_words = "kill -TERM $PPID; sleep 0.3; echo finished; exit"
    child = f"trap '{last_words}' TERM; echo started; for _ in $(seq 2000); do sleep 0.05; done"
    with supervising(child, "") as supervisor:
        assert supervisor.stdout.readline() == b"started\n"
        supervisor.terminate()
        assert supervisor.stdout.read() == b"finished\n"
