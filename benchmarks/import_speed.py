"""How long an import takes, and how long claims for one of its tenants wait meanwhile.

    python -m benchmarks.import_speed [--tenants N]

It runs on SQLite, or on a new database at DATABASE_URL.
"""

import argparse
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2

from tests.harness.install import Install


def caps_file(path: Path, tenants: int, amount: int, zone: str) -> Path:
    rows = (
        f"t{index},{period},usd,{amount},{period},{zone}"
        for index in range(tenants)
        for period in ("day", "week", "month")
    )
    path.write_text("\n".join(["tenant,name,meter,amount,period,time_zone", *rows]))
    return path


def measure(what: str, install: Install, api: httpx2.Client, path: Path) -> None:
    waits, statuses, started = [], Counter(), time.monotonic()
    with ThreadPoolExecutor() as pool:
        importing = pool.submit(install.run, "importcaps", path)
        while not importing.done():
            asked = time.monotonic()
            statuses[api.post("/tenants/t0/spends").status_code] += 1
            waits.append(time.monotonic() - asked)
            time.sleep(0.01)
    print(
        f"{what}: {importing.result().stdout.splitlines()[-1]} "
        f"The command took {time.monotonic() - started:.1f} s. "
        f"Claims were answered {dict(statuses)}, the slowest in {max(waits):.2f} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, default=1000)
    tenants = parser.parse_args().tenants
    with tempfile.TemporaryDirectory() as folder, Install(folder) as install:
        key, path = install.key(), Path(folder, "caps.csv")
        api = install.serve("web").api(key)
        api.put("/tenants/t0").raise_for_status()
        measure("All new", install, api, caps_file(path, tenants, 100, "UTC"))
        measure("All changed", install, api, caps_file(path, tenants, 200, "Asia/Tokyo"))
        measure("Unchanged", install, api, path)
        print(install.run("verify").stdout, end="")


if __name__ == "__main__":
    main()
