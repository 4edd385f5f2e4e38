"""What a claim and its settle cost, beside the least that PostgreSQL must do for them.

`make bench` runs it. docs/performance.md has the method and the figures.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import callers
from benchmarks.load import Caller, drive
from benchmarks.seed import CAP_AMOUNT
from tests.harness.install import Install, Server
from tests.harness.postgres import Postgres, program

FLOOR = Path(__file__).with_name("floor")


class Result(NamedTuple):
    per_second: float
    p50_ms: float
    p99_ms: float


class Site(NamedTuple):
    """`spendcap serve` with its default settings, and its tenants' keys."""

    server: Server
    tenants: callers.Tenants


Measure = Callable[[], Result]


def summarise(cycles: int, seconds: float, latencies: list[float]) -> Result:
    ordered = sorted(latencies) or [float("nan")]
    p50, p99 = (ordered[int(len(ordered) * share)] * 1000 for share in (0.5, 0.99))
    return Result(cycles / seconds, p50, p99)


class Bench:
    def __init__(self, options: argparse.Namespace, postgres: Postgres, folder: Path) -> None:
        self.options, self.postgres, self.folder = options, postgres, folder
        postgres.create_database("floor")
        postgres.execute((FLOOR / "schema.sql").read_text(), "floor")

    @contextmanager
    def site(self, name: str, entries: int) -> Iterator[Site]:
        url = "" if name == "sqlite" else self.postgres.create_database(name)
        with Install(self.folder / name, DATABASE_URL=url, REDIS_URL="") as install:
            del install.env["SPENDCAP_WEB_WORKERS"]  # back to the default
            seed = [
                sys.executable,
                "-m",
                "benchmarks.seed",
                str(self.options.tenants),
                str(entries),
            ]
            tenants = json.loads(subprocess.check_output(seed, env=install.env))
            if url:
                self.postgres.execute("VACUUM ANALYZE", name)
            site = Site(install.serve(), tenants)
            self.load(site, callers.cycles, tenants, seconds=self.options.seconds * 2)  # warm up
            yield site
            install.run("verify")

    def floor(self, tenants: int) -> Result:
        seconds, log = self.options.seconds, self.folder / "pgbench"
        report = subprocess.check_output(
            [
                *(program("pgbench"), "-n", "-M", "prepared", "-c", "16", "-j", "2"),
                *("-T", str(seconds), "-D", f"tenants={tenants}", "-f", FLOOR / "cycle.sql"),
                *(
                    "--log",
                    "--sampling-rate=0.1",
                    f"--log-prefix={log}",
                    self.postgres.url("floor"),
                ),
            ],
            text=True,
        )
        latencies = []
        for path in self.folder.glob("pgbench.*"):
            latencies += [int(line.split()[2]) / 1e6 for line in path.read_text().splitlines()]
            path.unlink()
        return summarise(int(re.findall(r"processed: (\d+)", report)[0]), seconds, latencies)

    def load(
        self,
        site: Site,
        kind: Callable[[callers.Tenants], Caller],
        tenants: callers.Tenants,
        connections: int = 16,
        *,
        beside: callers.Tenants = (),
        seconds: float = 0,
    ) -> Result:
        """With `beside`, 16 more connections run cycles on those tenants, and are not counted."""
        seconds = seconds or self.options.seconds
        others = [callers.cycles(beside) for _ in range(16)] if beside else []
        own = [kind(tenants) for _ in range(connections)]
        tallies = drive(site.server.port, own + others, seconds)[:connections]
        latencies = [latency for tally in tallies for latency in tally.latencies]
        return summarise(sum(tally.cycles for tally in tallies), seconds, latencies)

    def compare(self, cases: Sequence[tuple[str, Measure]]) -> None:
        """Take turns, so that a slow spell of the machine falls on all. The first is the base."""
        rounds = [[measure() for _, measure in cases] for _ in range(self.options.rounds)]
        for index, (name, _) in enumerate(cases):
            rate, p50, p99 = map(median, zip(*(each[index] for each in rounds), strict=True))
            ratios = sorted(each[index].per_second / (each[0].per_second or 1) for each in rounds)
            ratio = f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})" if index else ""
            print(f"| {name} | {rate:,.0f} | {p50:.1f} | {p99:.1f} | {ratio} |", flush=True)


def run(bench: Bench, stack: ExitStack) -> None:
    entries, load = bench.options.entries, bench.load
    site = stack.enter_context(bench.site("small", entries))
    many, hot, rest = site.tenants, site.tenants[:1], site.tenants[1:]
    cycles = partial(load, site, callers.cycles)
    print("| case | a second | p50 ms | p99 ms | ratio to the first of its group |")
    print("|---|--:|--:|--:|---|")

    # First, while the small ledger is still small.
    with bench.site("large", entries * 10) as large:
        bench.compare(
            [
                (f"**{entries:,} entries**", partial(cycles, many)),
                (f"{entries * 10:,} entries", partial(load, large, callers.cycles, large.tenants)),
            ]
        )
    for name, tenants in ((f"{len(many):,} tenants", many), ("one hot tenant", hot)):
        bench.compare(
            [
                (f"**floor, {name}**", partial(bench.floor, len(tenants))),
                ("cycles", partial(cycles, tenants)),
                ("cycles priced by model", partial(load, site, callers.priced_cycles, tenants)),
                ("batches of 100", partial(load, site, callers.batches, tenants, 4)),
            ]
        )
    granted = partial(callers.claims, usd=1, status=201)
    refused = partial(callers.claims, usd=CAP_AMOUNT + 1, status=402)
    bench.compare(
        [
            ("**granted claims, one tenant**", partial(load, site, granted, hot)),
            ("refused claims", partial(load, site, refused, hot)),
        ]
    )
    bench.compare(
        [
            ("**4 callers beside 16 on all tenants**", partial(cycles, rest, 4, beside=rest)),
            ("beside 16 on one hot tenant", partial(cycles, rest, 4, beside=hot)),
        ]
    )
    with bench.site("sqlite", entries) as small:
        bench.compare(
            [
                ("**SQLite, cycles**", partial(load, small, callers.cycles, small.tenants)),
                ("one hot tenant", partial(load, small, callers.cycles, small.tenants[:1])),
                ("batches of 100", partial(load, small, callers.batches, small.tenants, 4)),
            ]
        )
    soak(bench, site)


def soak(bench: Bench, site: Site) -> None:
    def megabytes() -> str:
        return ", ".join(f"{p.memory_info().rss / 1e6:.0f}" for p in site.server.web_processes())

    before, seconds = megabytes(), bench.options.soak
    mix = [kind(site.tenants) for kind in [callers.cycles, callers.priced_cycles] * 7]
    tallies = drive(site.server.port, [*mix, callers.batches(site.tenants)], seconds)
    print(
        f"\nResident MB of each web process: {before} before and {megabytes()} after a soak of "
        f"{sum(tally.cycles for tally in tallies):,} mixed cycles in {seconds} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"seconds": 5, "rounds": 3, "tenants": 1000, "entries": 100_000, "soak": 60}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    with Postgres() as postgres, tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        run(Bench(options, postgres, Path(folder)), stack)


if __name__ == "__main__":
    main()
