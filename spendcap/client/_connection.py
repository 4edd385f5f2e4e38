"""HTTP to the spendcap server: a short timeout, safe retries, and typed errors."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import httpx2

from spendcap.client._problems import error_from
from spendcap.client._records import Page, read
from spendcap.client._wire import Call, Json
from spendcap.errors import InvalidError, SpendcapError, TooLargeError, UnavailableError

# After one of these, not a byte of the request has left.
NOT_SENT = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.ProxyError,
    httpx2.UnsupportedProtocol,
)
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 1.0


class NotSentError(UnavailableError):
    """No try reached the server, so nothing there has changed."""


@dataclass
class Connection:
    url: str
    key: str = field(repr=False)
    timeout: float
    retries: int
    transport: httpx2.BaseTransport | None

    def __post_init__(self) -> None:
        # Both often come from a file or the clipboard, with a newline or the API's prefix.
        self.url = (self.url or "").strip().rstrip("/").removesuffix("/api/v1")
        self.key = (self.key or "").strip()
        try:
            url = httpx2.URL(self.url)
        except httpx2.InvalidURL as error:
            raise InvalidError(str(error), field="url") from None
        if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
            raise InvalidError("must look like https://host or http://host:8000", field="url")
        if not (self.key and self.key.isascii() and self.key.isprintable()):
            raise InvalidError("must be a key from `spendcap createkey`", field="key")
        if not self.timeout > 0:
            raise InvalidError("must be more than 0", field="timeout")
        if self.retries < 0:
            raise InvalidError("must be 0 or more", field="retries")
        self.open()

    def open(self) -> None:
        self._http = httpx2.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"},
            timeout=self.timeout,
            transport=self.transport,
        )

    def close(self) -> None:
        self._http.close()

    def send(self, call: Call, *, retry: bool = True) -> Json:
        """The server's answer. Raises `UnavailableError` if trying again later could help."""
        failures, arrived = 0, False
        while True:
            try:
                return self._try(call)
            except UnavailableError as error:
                arrived |= not isinstance(error, NotSentError)
                if not retry or failures >= self.retries:
                    if arrived and isinstance(error, NotSentError):
                        raise UnavailableError(error.detail) from error
                    raise
            time.sleep(pause(failures))
            failures += 1

    def get(self, path: str, query: Json | None = None) -> Json:
        return self.send(Call("GET", f"{path}?{httpx2.QueryParams(query)}" if query else path))

    def results(self, path: str, query: Json | None = None) -> Iterator[Json]:
        """Every item of a list, over all its pages."""
        page = read(Page, self.get(path, query))
        yield from page["results"]
        while page["next"]:
            # Only the query is taken, so the key goes to no other host than the configured one.
            page = read(Page, self.get(f"{path}?{httpx2.URL(page['next']).query.decode()}"))
            yield from page["results"]

    def _try(self, call: Call) -> Json:
        if self._http.is_closed:
            raise SpendcapError("this spendcap client is closed")
        headers = {"Idempotency-Key": call.idempotency_key} if call.idempotency_key else {}
        try:
            response = self._http.request(
                call.method, call.path, content=call.content, headers=headers
            )
        except httpx2.RequestError as error:
            kind = NotSentError if isinstance(error, NOT_SENT) else UnavailableError
            raise kind(f"spendcap at {self.url} did not answer: {error!r}") from error
        return self._read(response)

    def _read(self, response: httpx2.Response) -> Json:
        status = response.status_code
        if status == 204:
            return {}
        try:
            body = response.json()
        except ValueError:
            body = None
        if isinstance(body, dict) and response.is_success:
            return body
        is_problem = isinstance(body, dict) and {"code", "detail"} <= body.keys()
        wait = response.headers.get("Retry-After", "")
        retry_after = int(wait) if wait.isdecimal() else None
        answered = f"{self.url} answered {status} {response.reason_phrase}"
        if status >= 500 or status in (408, 429):
            detail = f"{answered}: {body['detail']}" if is_problem else answered
            raise UnavailableError(detail, retry_after=retry_after)
        if is_problem:
            raise error_from(body, status, retry_after)
        # The rest comes from whatever stands in front of the server.
        if status == 413:
            raise TooLargeError(answered)
        raise UnavailableError(f"{answered}, and not as spendcap does. Is the URL right?")


def pause(failures: int) -> float:
    """Seconds to wait before the next try, with jitter so that callers do not return together."""
    longest = min(FIRST_PAUSE_SECONDS * 2.0 ** min(failures, 10), LONGEST_PAUSE_SECONDS)
    return random.uniform(longest / 2, longest)
