"""robots.txt, as RFC 9309 has it."""

import threading
import time
from collections import defaultdict

import httpx2
from protego import Protego

from spendcap.jobs.web.fetcher import Fetcher, SkippedError
from spendcap.jobs.web.walk import Note
from spendcap.outbound.http import USER_AGENT

MAX_ROBOTS_BYTES = 500 * 1024


class Robots:
    """Reads each origin's robots.txt once, as a request like any other."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._rules: dict[str, Protego | str] = {}  # a string says why the file is out of reach
        self._next_request: dict[str, float] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def remember(self, files: Note) -> None:
        for url, file in files.items():
            self._rules[url] = file.get("error") or Protego.parse(file["text"])

    def admit(self, url: str, files: Note) -> None:
        """Wait out the site's Crawl-delay, or raise `SkippedError`. Adds a new file to `files`."""
        robots_url = str(httpx2.URL(url).copy_with(raw_path=b"/robots.txt"))
        with self._locks[robots_url]:
            if robots_url not in self._rules:
                files[robots_url] = self._read(robots_url)
                self.remember({robots_url: files[robots_url]})
            rules = self._rules[robots_url]
            if isinstance(rules, str):
                raise SkippedError(f"robots.txt could not be read: {rules}")
            if not rules.can_fetch(url, USER_AGENT):
                raise SkippedError("robots.txt disallows this page")
            self._fetcher.sleep(self._next_request.get(robots_url, 0) - time.monotonic())
            self._next_request[robots_url] = time.monotonic() + (rules.crawl_delay(USER_AGENT) or 0)

    def _read(self, url: str) -> dict[str, str]:
        page = self._fetcher.fetch(url, max_bytes=MAX_ROBOTS_BYTES, as_type="text/plain")
        if self._fetcher.stopped is not None:
            raise self._fetcher.stopped
        # A missing file allows everything, and one that is out of reach allows nothing.
        if page.status is None or page.status >= 500 or page.status == 429:
            return {"error": page.error or f"status {page.status}"}
        if page.status >= 300:
            return {"text": ""}
        return {"error": page.error} if page.error else {"text": page.document.text}
