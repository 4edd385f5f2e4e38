"""What only a web process knows: how long claims take in it, and how many share a commit."""

import os
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Gauge, Histogram, Metric
from prometheus_client.multiprocess import MultiProcessCollector

_registry = CollectorRegistry()
_latency = Histogram(
    "spendcap_operation_seconds",
    "How long an operation takes, from its request's last byte to its commit.",
    ["operation"],
    buckets=(0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5),
    registry=_registry,
)
LATENCY = {
    name: _latency.labels(name)
    for name in ("claim", "spend", "settle", "release", "extend", "batch")
}
WAITING = Gauge(
    "spendcap_queue_length",
    "Places that are taken in the writer's queue.",
    multiprocess_mode="livesum",
    registry=_registry,
)
GROUP_SIZE = Histogram(
    "spendcap_group_size",
    "How many requests the writer takes at once.",
    buckets=(1, 2, 4, 8, 16, 32, 64, 128, 256),
    registry=_registry,
)


def collect() -> Iterable[Metric]:
    """This process's or, where `serve` runs several, all of this machine's."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return _registry.collect()
    together = CollectorRegistry()
    MultiProcessCollector(together)  # type: ignore[no-untyped-call]
    return together.collect()
