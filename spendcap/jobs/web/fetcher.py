"""Fetches one page at a time per thread, under a `Budget` and a `Spender` that all share."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import httpx2

from spendcap.errors import InvalidError
from spendcap.jobs.spender import Spender, StoppedError
from spendcap.jobs.web import text
from spendcap.jobs.web.slices import Siblings, Slices
from spendcap.local import Budget
from spendcap.outbound.addresses import parse_url, resolve_link
from spendcap.outbound.http import DeadlineError, GuardedClient, RequestError

MAX_PAGE_BYTES = 4 * 1024 * 1024  # bounds a worker's memory, whatever the job's `total_bytes`
READING_SECONDS = 1.0  # to make text of a body, however little of the job's time is left


class SkippedError(Exception):
    """Raised by a fetch's `check` to keep a URL from being requested."""


@dataclass
class Page:
    url: str
    final_url: str
    status: int | None = None
    content_type: str = ""
    byte_count: int = 0  # of the last reply's body, decoded
    truncated: bool = False
    document: text.Document = field(default_factory=text.Document)
    error: str | None = None
    requests: int = 0

    @property
    def never_started(self) -> bool:
        """Whether a limit stopped the job before anything was sent for this page."""
        return self.truncated and not self.requests


class Fetcher:
    """`stopped` is the first limit that was met; after it, no new request is sent."""

    def __init__(
        self, client: GuardedClient, budget: Budget, spender: Spender, cancelled: threading.Event
    ) -> None:
        self._client = client
        self._budget = budget
        self._siblings = Siblings(spender)
        self._cancelled = cancelled
        self.stopped: StoppedError | None = None

    def fetch(
        self,
        url: str,
        *,
        check: Callable[[str], None] | None = None,
        redirected_to: Sequence[str] = (),
        max_bytes: int = MAX_PAGE_BYTES,
        max_redirects: int | None = None,
        as_type: str = "",
    ) -> Page:
        """Get `url` and follow its redirects, calling `check` with each URL before it is sent.

        `redirected_to` is where an earlier fetch had got, hop by hop; this goes on from its last.
        `max_redirects` overrides the budget's, and `as_type` the type that the server declares.
        """
        if max_redirects is None:
            max_redirects = self._budget.max_redirects
        page = Page(url, final_url=url, requests=len(redirected_to))
        body = bytearray()
        try:
            target: str | None = str(parse_url(redirected_to[-1] if redirected_to else url))
            while target is not None:
                if page.requests > max_redirects:
                    raise SkippedError(f"more than {max_redirects} redirects")
                if not self._time_left():  # a check may be slow, and refuse one URL after another
                    raise self._out_of_time()
                if check is not None:
                    check(target)
                target = self._request(target, page, body, max_bytes)
        except StoppedError as stop:
            self.stopped = self.stopped or stop
            page.truncated = True
            if page.status is None or httpx2.codes.is_redirect(page.status):
                page.error = f"stopped before the page was reached: {stop.reason}"
        except (RequestError, InvalidError, SkippedError) as error:
            page.error = str(error)
        page.byte_count = len(body)
        content = bytes(body)
        body.clear()
        page.document = text.read(content, as_type or page.content_type, self.reading_time())
        page.truncated |= page.document.truncated
        return page

    def reading_time(self) -> Callable[[], bool]:
        """Give a function that says whether work on a page that has arrived may go on."""
        at_least_until = time.monotonic() + READING_SECONDS
        return lambda: time.monotonic() < at_least_until or self._in_time()

    def sleep(self, seconds: float) -> None:
        """Wait, but not past the deadline or a cancel."""
        self._cancelled.wait(min(seconds, self._budget.remaining_seconds))
        self._in_time()

    def _request(self, url: str, page: Page, body: bytearray, max_bytes: int) -> str | None:
        """Make one physical request, and return where it redirects to."""
        if self.stopped is not None:
            raise self.stopped
        if not self._time_left():
            raise self._out_of_time()
        if not (remaining := self._budget.remaining_bytes):
            raise StoppedError("total_bytes")
        slices = Slices(self._siblings, remaining)
        page.requests += 1
        page.final_url, page.status, page.content_type, page.truncated = url, None, "", False
        body.clear()
        sent = True
        try:
            with self._client.stream("GET", url, self._time_left) as response:
                page.status = response.status_code
                page.content_type = response.headers.get("content-type", "")[:200]
                page.truncated = not self._read(response, slices, body, max_bytes)
        except RequestError as error:
            sent = error.sent
            if isinstance(error, DeadlineError):
                raise self._out_of_time() from None
            raise
        finally:
            slices.close(sent=sent)
        if not response.has_redirect_location:
            return None
        try:
            return str(resolve_link(response.headers["location"], url))
        except InvalidError as error:
            raise SkippedError(f"the redirect was not followed: {error}") from None

    def _read(
        self, response: httpx2.Response, slices: Slices, body: bytearray, max_bytes: int
    ) -> bool:
        """Read into `body` what can be paid for, and return whether that was all of it."""
        for chunk in response.iter_bytes():
            fitting = min(len(chunk), max_bytes - len(body))
            affordable = self._budget.take(fitting)
            unpaid = memoryview(chunk)[:affordable]
            while unpaid:
                paid = slices.take(len(unpaid))
                body += unpaid[:paid]
                unpaid = unpaid[paid:]
            if affordable < fitting:
                raise StoppedError("total_bytes")
            if fitting < len(chunk):
                return False
        return True

    def _in_time(self) -> bool:
        if self._time_left():
            return True
        self.stopped = self.stopped or self._out_of_time()
        return False

    def _time_left(self) -> float:
        return 0 if self._cancelled.is_set() else self._budget.remaining_seconds

    def _out_of_time(self) -> StoppedError:
        return StoppedError("cancelled" if self._cancelled.is_set() else "total_seconds")
