"""What an idle `spendcap serve` costs, and how long it takes to stop.

Only spendcap's own processes are counted, on the default settings and so with the file broker.
"""

import os
import signal
import time

import psutil

from benchmarks import callers
from benchmarks.bench import Bench, Site
from tests.harness.install import Install, Server, wait_for

MOST_PERCENT = 2
MOST_STOP_SECONDS = 2
MOST_WEB_MEGABYTES = 350


def idle(bench: Bench, site: Site) -> None:
    print("\n| `spendcap serve` | figure | target |\n|---|--:|---|")
    bench.load(site, callers.priced_cycles, site.tenants, 64)
    workers = site.server.web_processes()
    megabytes = sum(each.memory_info().rss for each in [workers[0].parent(), *workers]) / 1e6
    _show("all web processes after load, resident MB", megabytes, MOST_WEB_MEGABYTES)
    for name, url in (("SQLite", ""), ("PostgreSQL", bench.postgres.create_database("idle"))):
        with Install(bench.folder / f"idle-{name}", DATABASE_URL=url, REDIS_URL="") as install:
            del install.env["SPENDCAP_WEB_WORKERS"]  # back to the default
            server = install.serve()
            supervisor = settle(server, install.key())
            before, seconds = cpu_seconds(supervisor), bench.options.soak
            time.sleep(seconds)
            percent = 100 * (cpu_seconds(supervisor) - before) / seconds
            _show(f"idle on {name}, % of a core", percent, MOST_PERCENT)
            began = time.monotonic()
            os.killpg(supervisor.pid, signal.SIGTERM)
            server.process.wait()
            _show("seconds to stop", time.monotonic() - began, MOST_STOP_SECONDS)


def _show(what: str, figure: float, most: float) -> None:
    print(
        f"| {what} | {figure:.1f} | under {most}{': **missed**' * (figure >= most)} |", flush=True
    )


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
