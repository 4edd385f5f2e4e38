"""Runs an itinerary of pages, a few at a time. An itinerary is a list of URLs, or a crawl."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from spendcap.jobs.web.fetcher import Fetcher, Page

PAGES_AT_ONCE = 4
LONGEST_SLEEP_SECONDS = 2.0  # a job that must wait longer gives up its worker meanwhile
_POLL_SECONDS = 0.1  # how soon a page is started whose wait ends while others are in flight

Note = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """Finished work. `note` is JSON: given its earlier notes, an itinerary goes on from there."""

    note: Note
    page: Page | None
    index: int | None = None  # of the page's result, if the itinerary fixes it


class Itinerary(Protocol):
    def next_visit(self) -> Callable[[], Step | None] | None:
        """Work that can start now, to be run in a thread."""

    def seconds_to_wait(self) -> float | None:
        """With no work running: how long until some can start, or None if none is left."""

    def ending(self) -> str | None:
        """The stop reason, once no work is left."""


def walk(itinerary: Itinerary, fetcher: Fetcher, pausing: Callable[[], bool]) -> Iterator[Step]:
    """Yield steps until the itinerary ends or must wait long, a limit is met, or `pausing()`."""
    running: set[Future[Step | None]] = set()
    with ThreadPoolExecutor(PAGES_AT_ONCE) as threads:
        while True:
            while len(running) < PAGES_AT_ONCE and not fetcher.stopped and not pausing():
                if (visit := itinerary.next_visit()) is None:
                    break
                running.add(threads.submit(visit))
            if running:
                done, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
                yield from filter(None, (future.result() for future in done))
                continue
            seconds = itinerary.seconds_to_wait()
            if seconds is None or seconds > LONGEST_SLEEP_SECONDS or fetcher.stopped or pausing():
                return
            fetcher.sleep(seconds)


class UrlList:
    """The itinerary of a fetch job: these URLs, each result at its URL's index."""

    def __init__(self, fetcher: Fetcher, urls: Sequence[str], notes: Iterable[Note] = ()) -> None:
        self._fetcher = fetcher
        done = {note["index"] for note in notes}
        self._left = [(index, url) for index, url in enumerate(urls) if index not in done][::-1]

    def next_visit(self) -> Callable[[], Step | None] | None:
        return partial(self._visit, *self._left.pop()) if self._left else None

    def seconds_to_wait(self) -> float | None:
        return 0 if self._left else None

    def ending(self) -> str | None:
        return None if self._left else "completed"

    def _visit(self, index: int, url: str) -> Step | None:
        page = self._fetcher.fetch(url)
        return None if page.never_started else Step({"index": index}, page, index)
