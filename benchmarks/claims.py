"""What a claim and its settle cost, beside the least that PostgreSQL must do for them."""

from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks import callers
from benchmarks.bench import Bench, Site
from benchmarks.load import Caller, drive
from benchmarks.seed import CAP_AMOUNT


def growth(bench: Bench, site: Site) -> None:
    entries, cycles = bench.options.entries, partial(bench.load, kind=callers.cycles)
    with bench.site("large", entries * 10) as large:
        bench.compare(
            [
                (f"**{entries:,} entries**", partial(cycles, site, tenants=site.tenants)),
                (f"{entries * 10:,} entries", partial(cycles, large, tenants=large.tenants)),
            ]
        )


def floors(bench: Bench, site: Site) -> None:
    load, many = partial(bench.load, site), site.tenants
    for name, tenants in ((f"{len(many):,} tenants", many), ("one hot tenant", many[:1])):
        bench.compare(
            [
                (f"**floor, {name}**", partial(bench.floor, len(tenants))),
                ("cycles", partial(load, callers.cycles, tenants)),
                ("batches of 100", partial(load, callers.batches, tenants, 4)),
            ]
        )
    for name, connections in (("64 connections", 64), ("a lone caller", 1)):
        bench.compare(
            [
                (f"**floor, {name}**", partial(bench.floor, len(many), connections)),
                ("cycles", partial(load, callers.cycles, many, connections)),
            ]
        )


def prices(bench: Bench, site: Site) -> None:
    load = partial(bench.load, site, tenants=site.tenants)
    bench.compare(
        [
            ("**cycles that state tokens and dollars**", partial(load, callers.unpriced_cycles)),
            ("priced by model", partial(load, callers.priced_cycles)),
            ("that state dollars alone", partial(load, callers.cycles)),
        ]
    )
    # On a busy machine, CPU time is steadier than a rate.
    kinds = (callers.unpriced_cycles, callers.priced_cycles)
    rounds = [[_cpu_ms(bench, site, kind) for kind in kinds] for _ in range(bench.options.rounds)]
    stated, priced = map(median, zip(*rounds, strict=True))
    print(
        f"| web CPU a cycle: {stated:.2f} ms stated, {priced:.2f} ms priced | | | "
        f"| {priced / stated:.2f} (target: at most 1.10) |"
    )


def _cpu_ms(bench: Bench, site: Site, kind: Callable[[callers.Tenants], Caller]) -> float:
    def used() -> float:
        return float(sum(sum(each.cpu_times()[:2]) for each in site.server.web_processes()))

    before = used()
    cycles = bench.load(site, kind, site.tenants).per_second * bench.options.seconds
    return (used() - before) * 1000 / max(cycles, 1)


def refusals(bench: Bench, site: Site) -> None:
    load = partial(bench.load, site, tenants=site.tenants[:1])
    granted = partial(callers.claims, usd=1, status=201)
    refused = partial(callers.claims, usd=CAP_AMOUNT + 1, status=402)
    bench.compare(
        [
            ("**granted claims, one tenant**", partial(load, granted)),
            ("refused claims", partial(load, refused)),
        ]
    )


def neighbours(bench: Bench, site: Site) -> None:
    hot, rest = site.tenants[:1], site.tenants[1:]
    four = partial(bench.load, site, callers.cycles, rest, 4)
    bench.compare(
        [
            ("**4 callers beside 16 on all tenants**", partial(four, beside=rest)),
            ("beside 16 on one hot tenant", partial(four, beside=hot)),
        ]
    )


def sqlite(bench: Bench, site: Site) -> None:
    with bench.site("sqlite", bench.options.entries) as small:
        load = partial(bench.load, small)
        bench.compare(
            [
                ("**SQLite, cycles**", partial(load, callers.cycles, small.tenants)),
                ("one hot tenant", partial(load, callers.cycles, small.tenants[:1])),
                ("batches of 100", partial(load, callers.batches, small.tenants, 4)),
            ]
        )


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
