import signal
import sys
from subprocess import PIPE, Popen

import pytest

# The child hangs up on its supervisor and ends, so a second run shows that the supervisor lives.
SUPERVISE = """
import signal, sys
from spendcap.standalone.supervisor import supervise

signal.signal(signal.SIGHUP, signal.Handlers(int(sys.argv[1])))
supervise({"child": ["sh", "-c", "echo started; kill -HUP $PPID"]})
"""


@pytest.mark.parametrize(
    ("inherited", "then"), [(signal.SIG_DFL, b""), (signal.SIG_IGN, b"started\n")]
)
def test_a_hang_up_stops_it_except_under_nohup(inherited, then):
    with Popen([sys.executable, "-c", SUPERVISE, str(inherited.value)], stdout=PIPE) as supervisor:
        said = [supervisor.stdout.readline() for _ in range(2)]
        supervisor.terminate()
    assert said == [b"started\n", then]
