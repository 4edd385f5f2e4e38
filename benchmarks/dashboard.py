"""How much longer the dashboard's pages take with a hundred times the tenants and entries.

usage: python -m benchmarks.dashboard [--database sqlite] [--rounds N]

docs/dashboard.md has the method and the figures. It exits with 1 if a page misses the target.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

import httpx2

from tests.harness.install import Install
from tests.harness.postgres import Postgres

SIZES = {"small": (100, 10_000), "large": (10_000, 1_000_000)}
TARGET = 3
_TODAY = datetime.now(UTC).date()
PAGES = {
    "Overview": "/",
    "Overview, today": "/?range=today",
    "Overview, 24 days that ended": f"/?from={_TODAY - timedelta(26)}&to={_TODAY - timedelta(3)}",
    "Overview, page 3": "/?page=3",
    "Overview, search": "/?q=tenant-1",
    "Overview, near cap": "/?filter=near",
    "Overview, uncapped": "/?filter=uncapped",
    "Overview, by tightest cap": "/?sort=-cap",
    "Overview, by name": "/?sort=name",
    "A middling tenant": "/tenants/tenant-50/",
    "The busiest tenant": "/tenants/tenant-0/",
    "Its entries": "/tenants/tenant-0/entries/",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["postgres", "sqlite"], default="postgres")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    clients, seeded, times = {}, {}, defaultdict(list)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(Postgres()) if options.database == "postgres" else None
        for size, counts in SIZES.items():
            print(f"Writing {counts[0]:,} tenants and {counts[1]:,} entries...", file=sys.stderr)
            url = postgres.create_database(size) if postgres else ""
            install = stack.enter_context(Install(folder / size, DATABASE_URL=url, REDIS_URL=""))
            seed = [sys.executable, "-m", "benchmarks.dashboard_seed", *map(str, counts)]
            seeded[size] = json.loads(
                subprocess.check_output([*seed, *PAGES.values()], env=install.env)
            )
            server = install.serve("web", SPENDCAP_WEB_WORKERS="1", SPENDCAP_WEB_THREADS="1")
            cookies = {"sessionid": seeded[size]["session"]}
            clients[size] = stack.enter_context(
                httpx2.Client(base_url=server.url, cookies=cookies, timeout=60, trust_env=False)
            )
        for _ in range(1 + options.rounds):
            for path in PAGES.values():
                for size, client in clients.items():  # in turn, so that both meet the same noise
                    started = time.perf_counter()
                    client.get(path).raise_for_status()
                    times[size, path].append(time.perf_counter() - started)

    print("| page | small | large | ratio | queries |\n|---|--:|--:|--:|--:|")
    missed = False
    for name, path in PAGES.items():
        small, large = (median(times[size, path][1:]) * 1000 for size in SIZES)  # the first is cold
        few, many = (seeded[size]["queries"][path] for size in SIZES)
        missed |= large > TARGET * small or many > few
        print(f"| {name} | {small:.0f} ms | {large:.0f} ms | {large / small:.1f} | {few}, {many} |")
    print(f"\nFolded {seeded['large']['folded_per_second']:,.0f} entries a second.")
    sys.exit(missed)


if __name__ == "__main__":
    main()
