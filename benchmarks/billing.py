"""What a tariff and a balance add to a cycle, with one credit and with a thousand."""

import json
import subprocess
import sys
from functools import partial

from benchmarks import callers
from benchmarks.bench import Bench, Site
from benchmarks.seed import CAP_AMOUNT
from tests.harness.install import Install

TARGET = 0.8  # of the cycles a second, which is a cycle that takes 25% longer
TENANTS = 50
CREDITS = 1000


def prepaid(bench: Bench, site: Site) -> None:
    """On an installation of its own, so that the other groups' tenants stay plain."""
    url = bench.postgres.create_database("billing")
    credits = min(CREDITS, bench.options.entries)
    with Install(bench.folder / "billing", DATABASE_URL=url, REDIS_URL="") as install:
        del install.env["SPENDCAP_WEB_WORKERS"]  # back to the default
        count = 2 * TENANTS + 1
        seed = [sys.executable, "-m", "benchmarks.seed", str(count), str(2 * count)]
        tenants = json.loads(subprocess.check_output(seed, env=install.env))
        plain, paying, many = tenants[:TENANTS], tenants[TENANTS:-1], tenants[-1:]
        server = install.serve()
        admin = server.api(install.key())
        admin.put("/meters/billed", json={"decimals": 6}).raise_for_status()
        for slug, _ in paying + many:
            tariff = {"meter": "billed", "rates": {"usd": "1.3"}}
            admin.put(f"/tenants/{slug}/tariff", json=tariff).raise_for_status()
        for slug, _ in paying + many * credits:
            credit = {"meter": "billed", "amount": CAP_AMOUNT, "reason": "paid"}
            admin.post(f"/tenants/{slug}/credits", json=credit).raise_for_status()
        bench.postgres.execute("VACUUM ANALYZE", "billing")

        load = partial(bench.load, Site(server, tenants), callers.cycles)
        load(tenants)  # warm up
        target = f"(target: {TARGET:.2f} or more)"
        bench.compare(
            [
                (f"**cycles on {TENANTS} tenants**", partial(load, plain)),
                (f"with a tariff and a balance {target}", partial(load, paying)),
            ]
        )
        bench.compare(
            [
                ("**cycles on one tenant**", partial(load, plain[:1])),
                (f"with a tariff and 1 credit {target}", partial(load, paying[:1])),
                (f"with a tariff and {credits:,} credits {target}", partial(load, many)),
            ]
        )
        install.run("verify")
