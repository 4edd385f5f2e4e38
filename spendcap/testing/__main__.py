"""`python -m spendcap.testing` serves the fake judge until it is interrupted."""

import argparse
import threading
from contextlib import suppress

from spendcap.testing import FakeJudge

parser = argparse.ArgumentParser("python -m spendcap.testing", description="Serve a fake judge.")
parser.add_argument("--port", type=int, default=8100, help="on 127.0.0.1 (default: 8100)")
port = parser.parse_args().port
try:
    judge = FakeJudge(port=port)
except (OSError, OverflowError) as error:
    parser.error(f"cannot listen on port {port}: {error}")

with judge, suppress(KeyboardInterrupt):
    print("This judge is FAKE: it matches words, and its answers mean nothing. To use it:")
    print(f"export SPENDCAP_JUDGE_URL={judge.url} SPENDCAP_JUDGE_KEY={judge.key}", flush=True)
    threading.Event().wait()
