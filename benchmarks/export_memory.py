"""The web server's memory while it streams a million rows of CSV.

    python -m benchmarks.export_memory [--rows N] [--pause SECONDS]

It runs on SQLite, or on a new database at DATABASE_URL. SPENDCAP_PREPARED_STATEMENTS=false
measures the set-up for PgBouncer. The reader pauses once, as a slow connection would.
"""

import argparse
import tempfile
import threading
import time

import httpx2
import psutil

from tests.harness.install import Install, Server

SEED = """
from django.db import connection
from spendcap import services
services.put_tenant("acme")
services.spend("acme")
label = "json_build_object" if connection.vendor == "postgresql" else "json_object"
connection.cursor().execute(f'''
    INSERT INTO spendcap_entry
        (tenant_id, claim_id, kind, meter, amount, labels, estimated, priced_as, at, booked_at)
    WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows})
    SELECT tenant_id, claim_id, kind, 'usd', n, {label}('user', 'user-' || n), false, 'gpt-4o',
        at, booked_at
    FROM spendcap_entry, numbers
''')
"""


def measure(server: Server, api: httpx2.Client, path: str, pause: float) -> None:
    processes = psutil.Process(server.process.pid).children(recursive=True)

    def megabytes() -> float:
        return sum(process.memory_info().rss for process in processes) / 1e6

    samples, done = [megabytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            samples.append(megabytes())

    threading.Thread(target=watch, daemon=True).start()
    started, lines, size = time.monotonic(), 0, 0
    with api.stream("GET", path, timeout=600) as response:
        response.raise_for_status()
        time.sleep(pause)
        for chunk in response.iter_bytes():
            lines, size = lines + chunk.count(b"\n"), size + len(chunk)
    done.set()
    print(
        f"{path}: {lines - 1:,} rows, {size / 1e6:.0f} MB in {time.monotonic() - started:.0f} s; "
        f"the server grew by {max(samples) - samples[0]:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--pause", type=float, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Install(folder) as install:
        key = install.key()
        install.run("shell", "-c", SEED.replace("{rows}", str(options.rows)))
        server = install.serve("web", SPENDCAP_WEB_WORKERS="1")
        api = server.api(key)
        api.get("/caps.csv").raise_for_status()
        for path in ("/entries.csv", "/usage.csv?interval=day&group_by=label.user"):
            measure(server, api, path, options.pause)


if __name__ == "__main__":
    main()
