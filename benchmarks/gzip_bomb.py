"""How much a worker's memory grows while it fetches 1 GiB of gzip.

    python -m benchmarks.gzip_bomb

Each case gets a new worker, warmed by one small page. The figure is the rise of the kernel's
high-water mark of resident memory, so no peak is missed; that needs Linux. It runs on SQLite and
the file broker, or on DATABASE_URL and REDIS_URL.
"""

import re
import tempfile
from pathlib import Path
from typing import Any

import httpx2
import psutil

from tests.harness.install import Install, wait_for
from tests.outbound.site import Site

# One emoji makes Python keep four bytes for every character of a text.
FILLINGS = {
    "zeros": b"\0",
    "words": b"word ",
    "tags": b"<p>x",
    "emoji": b"a" * 1020 + "🙂".encode(),
}
LIMITS = {"default": {}, "1 GiB": {"total_bytes": 2**30, "total_seconds": 600}}


def fetch(api: httpx2.Client, url: str, **limits: int) -> dict[str, Any]:
    job = api.post("/tenants/acme/jobs", json={"kind": "fetch", "urls": [url], **limits}).json()
    path = f"/tenants/acme/jobs/{job['id']}"
    wait_for(lambda: api.get(path).json()["stop_reason"], "the job")
    return dict(api.get(path).json())


def megabytes(process: psutil.Process, line: str) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(rf"{line}:\s+(\d+) kB", status)[0]) * 1024 / 1e6


def main() -> None:
    env = {"SPENDCAP_ALLOWED_NETWORKS": "127.0.0.1/32", "SPENDCAP_JOB_WORKERS": "1"}
    with tempfile.TemporaryDirectory() as folder, Install(folder, **env) as install, Site() as site:
        api = install.serve("web").api(install.key())
        api.put("/tenants/acme")
        install.serve("beat")  # a dying worker may take a message with it
        print(f"{'filling':8} {'total_bytes':12} {'stop_reason':12} {'bytes kept':>10}  growth")
        for limit, limits in LIMITS.items():
            for name, filling in FILLINGS.items():
                server = install.serve("worker")
                fetch(api, site.page("/small", "<p>Hello"))
                [worker] = psutil.Process(server.process.pid).children()[0].children()
                before = megabytes(worker, "VmRSS")
                job = fetch(api, site.bomb("/bomb", filling), **limits)
                growth = megabytes(worker, "VmHWM") - before
                kept = job["spent"]["bytes"]
                print(f"{name:8} {limit:12} {job['stop_reason']:12} {kept:10}  {growth:.0f} MB")
                server.kill()


if __name__ == "__main__":
    main()
