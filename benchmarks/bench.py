"""Servers to measure, the floor to measure them against, and rounds in which they take turns."""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import callers
from benchmarks.load import Caller, drive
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
            install.env["SPENDCAP_ALLOWED_NETWORKS"] = "127.0.0.0/8"  # for fake providers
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

    def floor(self, tenants: int, connections: int = 16) -> Result:
        seconds, log = self.options.seconds, self.folder / "pgbench"
        report = subprocess.check_output(
            [
                *(program("pgbench"), "-n", "-M", "prepared", "-c", str(connections), "-j", "2"),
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
