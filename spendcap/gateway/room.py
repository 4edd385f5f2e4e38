"""How much the calls of one tenant, and of all, may take up in a process."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spendcap.errors import TooLargeError, UnavailableError
from spendcap.gateway.errors import TooManyCallsError

MAX_BODY_BYTES = 32 * 2**20
MAX_BODY_VALUES = 1_000_000
SMALL_BODY_BYTES = 64 * 1024  # there is always room for these, so large ones keep no call out
BYTES_OF_ONE, BYTES_OF_ALL = 256 * 2**20, 768 * 2**20
_BYTES_PER_VALUE = 64  # once it is parsed


class Room:
    def __init__(self, calls_per_tenant: int) -> None:
        self._calls_per_tenant = calls_per_tenant
        self._calls: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._all_bytes = 0

    @property
    def is_empty(self) -> bool:
        return not self._calls

    @contextmanager
    def call(self, tenant: str) -> Iterator[Callable[[int], None]]:
        """A place for one call, and the function by which it takes more memory."""
        if self._calls[tenant] >= self._calls_per_tenant:
            reason = f"this tenant already has {self._calls_per_tenant} calls under way"
            raise TooManyCallsError(reason, retry_after=1)
        taken = 0

        def take(size: int) -> None:
            nonlocal taken
            taken += size
            self._bytes[tenant] += size
            self._all_bytes += size
            if taken > SMALL_BODY_BYTES and self._bytes[tenant] > BYTES_OF_ONE:
                raise TooManyCallsError("this tenant has too many large calls", retry_after=5)
            if taken > SMALL_BODY_BYTES and self._all_bytes > BYTES_OF_ALL:
                raise UnavailableError("too many large calls are under way", retry_after=5)

        self._calls[tenant] += 1
        try:
            yield take
        finally:
            self._calls[tenant] -= 1
            self._bytes[tenant] -= taken
            self._all_bytes -= taken
            if not self._calls[tenant]:
                del self._calls[tenant], self._bytes[tenant]


def check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise TooLargeError(f"body: must be at most {MAX_BODY_BYTES} bytes")


def parsed_size(body: bytes) -> int:
    """What parsing may add. Tiny values cost far more than their bytes, in memory and in time."""
    values = body.count(b",") + body.count(b"[") + body.count(b"{")
    if values > MAX_BODY_VALUES:
        raise TooLargeError(f"body: must have at most {MAX_BODY_VALUES} commas and brackets")
    return values * _BYTES_PER_VALUE
