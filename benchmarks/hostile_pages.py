"""What it costs to make text of 4 MiB of hostile HTML, and to read a hostile robots.txt.

    python -m benchmarks.hostile_pages

Each case runs in a new process. The figures are CPU time and the rise in peak memory, on Linux.
"""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from spendcap.jobs.web import robots, text
from spendcap.jobs.web.fetcher import MAX_PAGE_BYTES

# A page is a start, and then each filling for an equal share of its size.
PAGES = {
    "ordinary": ("", '<div class="row"><p>Some words, and <a href="/a/page">a link</a>.</div>\n'),
    "<": ("", "<"),
    "references": ("", "&amp;"),
    "paragraphs": ("", "<p>x"),
    "nesting": ("", "<div>"),
    "stray end tags": ("", "<b>", "</i>"),
    "repeated <body>": ("", "<b>", "<body>"),
    "attributes": ("<a ", "x "),
    "inline image": ('<img src="', "x"),
    "comment": ("<!--", "-"),
    "emoji": ("", "a" * 1020 + "🙂"),
}


def measure(name: str) -> str:
    work: Callable[[], object]
    if name in PAGES:
        start, *fillings = (part.encode() for part in PAGES[name])
        share = MAX_PAGE_BYTES // len(fillings)
        body = start + b"".join(each * (share // len(each)) for each in fillings) + b">"
        work = partial(text.read, body, "text/html")
    else:
        lines = (f"{field}{n}" for field in ("User-agent: ", "Disallow: /") for n in range(2500))
        work = partial(robots._parse, "\n".join(lines))
    peak, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    work()
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    return f"{name:16} {time.process_time() - started:6.2f} s {growth * 1024 / 1e6:5.0f} MB"


def main() -> None:
    for name in (*PAGES, "robots.txt"):
        with ProcessPoolExecutor(1) as process:
            print(process.submit(measure, name).result(), flush=True)


if __name__ == "__main__":
    main()
