"""robots.txt, as RFC 9309 has it, and the Crawl-delay that many sites add to it."""

import re
import threading
import time
from collections import defaultdict
from functools import lru_cache

from protego import Protego

from spendcap.jobs.web.fetcher import Fetcher, SkippedError
from spendcap.jobs.web.walk import Note
from spendcap.outbound.http import USER_AGENT

MAX_ROBOTS_BYTES = 500 * 1024
ROBOTS_REDIRECTS = 5  # the RFC asks for these, whatever the job allows a page
_PARSED_FILES = 8  # kept at once, since rules take many times the memory of their text
_AGENT_LINE = re.compile(r"\s*user(?:-|\s*)agent(?:\s*:|\s)([^#]*)", re.IGNORECASE)
_OUR_NAME = re.compile(rf"\*?{USER_AGENT}(?![\w-])", re.IGNORECASE)


class TooSoonError(Exception):
    """The site's Crawl-delay has not passed yet."""


class Robots:
    """Reads each origin's robots.txt once, as a request like any other."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._files: dict[str, dict[str, str]] = {}  # each has a `text`, or else an `error`
        self._next_request: dict[str, float] = {}  # by the wall clock, which outlives a turn
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._parse = lru_cache(_PARSED_FILES)(_parse)

    def remember(self, note: Note) -> None:
        self._files.update(note["robots"])
        for url, moment in note.get("next_request", {}).items():
            self._next_request[url] = max(moment, self._next_request.get(url, 0))

    def seconds_until(self, url: str) -> float:
        """How much of its site's Crawl-delay `url` has still to wait."""
        return max(0, self._next_request.get(_robots_url(url), 0) - time.time())

    def admit(self, url: str, note: Note) -> None:
        """Let `url` be requested now, or raise. What a later turn must know is added to `note`."""
        robots_url = _robots_url(url)
        with self._locks[robots_url]:
            if robots_url not in self._files:
                self._files[robots_url] = note["robots"][robots_url] = self._read(robots_url)
            file = self._files[robots_url]
            if "error" in file:
                raise SkippedError(f"robots.txt could not be read: {file['error']}")
            rules = self._parse(file["text"])
            if not rules.can_fetch(url, USER_AGENT):
                raise SkippedError("robots.txt disallows this page")
            if self.seconds_until(url):
                raise TooSoonError
            if delay := rules.crawl_delay(USER_AGENT):
                self._next_request[robots_url] = time.time() + delay
                note.setdefault("next_request", {})[robots_url] = self._next_request[robots_url]

    def _read(self, url: str) -> dict[str, str]:
        page = self._fetcher.fetch(
            url, max_bytes=MAX_ROBOTS_BYTES, max_redirects=ROBOTS_REDIRECTS, as_type="text/plain"
        )
        if self._fetcher.stopped is not None:
            raise self._fetcher.stopped
        # A missing file allows everything, and one that is out of reach allows nothing.
        if page.status is None or page.status >= 500 or page.status == 429:
            return {"error": page.error or f"status {page.status}"}
        if page.status >= 300:
            return {"text": ""}
        return {"error": page.error} if page.error else {"text": page.document.text}


def _robots_url(url: str) -> str:
    """`url` is in normal form. This runs for every waiting link, so it parses nothing."""
    return "/".join([*url.split("/", 3)[:3], "robots.txt"])


def _parse(text: str) -> Protego:
    """Protego copies each rule for each agent of its group, so all other agents get one name."""
    return Protego.parse("\n".join(map(_with_agent_renamed, text.splitlines())))


def _with_agent_renamed(line: str) -> str:
    if not (match := _AGENT_LINE.match(line)):
        return line
    name = match[1].strip()
    return f"User-agent: {USER_AGENT if _OUR_NAME.match(name) else '*' if name == '*' else 'other'}"
