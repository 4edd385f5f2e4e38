"""What an idle `spendcap serve` costs, and how long it takes to stop.

    python -m benchmarks.idle [--seconds 60]

It runs on SQLite, or on a new database of the server in DATABASE_URL, and on REDIS_URL if that
is set. Only spendcap's own processes are counted. It exits with 1 if a target is missed.
"""

import os
import signal
import sys
import time
from argparse import ArgumentParser
from tempfile import TemporaryDirectory

import psutil

from tests.harness.install import Install, Server, wait_for

MOST_PERCENT = 2
MOST_STOP_SECONDS = 2


def cpu_seconds(part: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in [part, *part.children(recursive=True)])


def settle(server: Server, key: str) -> psutil.Process:
    """Leave a cap and an expired hold behind, and wait until every part has finished loading."""
    api, supervisor = server.api(key), psutil.Process(server.process.pid)
    api.put("/tenants/acme").raise_for_status()
    cap = {"meter": "usd", "amount": 10, "period": "month"}
    api.put("/tenants/acme/caps/monthly", json=cap).raise_for_status()
    hold = api.post("/tenants/acme/claims", json={"amounts": {"usd": 1}, "ttl_seconds": 1})
    path = f"/tenants/acme/claims/{hold.json()['id']}"
    wait_for(lambda: api.get(path).json()["state"] == "expired", "the expiry")

    def quiet() -> bool:
        before = cpu_seconds(supervisor)
        time.sleep(2)
        return cpu_seconds(supervisor) - before < 0.2

    wait_for(quiet, "the parts to load")
    return supervisor


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    seconds = parser.parse_args().seconds
    with TemporaryDirectory() as folder, Install(folder) as install:
        del install.env["SPENDCAP_WEB_WORKERS"]  # back to the default
        server = install.serve()
        supervisor = settle(server, install.key())
        before = {part: cpu_seconds(part) for part in [*supervisor.children(), supervisor]}
        time.sleep(seconds)
        for part, start in before.items():
            family = [part, *part.children(recursive=True)]
            percent = 100 * (cpu_seconds(part) - start) / seconds
            megabytes = sum(each.memory_info().rss for each in family) / 1e6
            name = "all" if part == supervisor else " ".join(part.cmdline()[2:4]).split(".", 2)[2]
            print(f"{name:<16}{percent:5.2f}% of a core {megabytes:5.0f} MB resident")
        began = time.monotonic()
        os.killpg(supervisor.pid, signal.SIGTERM)
        server.process.wait()
        stop = time.monotonic() - began
        print(f"stopped in {stop:.2f} s")
    sys.exit(percent >= MOST_PERCENT or stop >= MOST_STOP_SECONDS)


if __name__ == "__main__":
    main()
