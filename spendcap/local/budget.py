"""The deadline and the count of bytes that one call or crawl shares."""

import threading
import time

from spendcap.errors import InvalidError
from spendcap.local._checks import whole

DEFAULT_SECONDS = 30
DEFAULT_BYTES = 2 * 1024 * 1024
DEFAULT_REDIRECTS = 5


class Budget:
    """Time and bytes, shared by any number of threads. The clock starts at construction.

    It only keeps count: whoever reads from a socket asks it how long to wait and how much to keep.
    """

    def __init__(
        self,
        total_seconds: float = DEFAULT_SECONDS,
        total_bytes: int = DEFAULT_BYTES,
        max_redirects: int = DEFAULT_REDIRECTS,
    ) -> None:
        is_number = isinstance(total_seconds, int | float) and not isinstance(total_seconds, bool)
        if not (is_number and total_seconds >= 0):  # written this way round to refuse NaN
            reason = f"must be a number of at least 0, not {total_seconds!r}"
            raise InvalidError(reason, field="total_seconds")
        self.total_seconds = total_seconds
        self.total_bytes = whole("total_bytes", total_bytes)
        self.max_redirects = whole("max_redirects", max_redirects)
        self._started = time.monotonic()
        self._spent_bytes = 0
        self._truncated = False
        self._lock = threading.Lock()

    @property
    def remaining_seconds(self) -> float:
        return max(0.0, self.total_seconds - (time.monotonic() - self._started))

    @property
    def expired(self) -> bool:
        return self.remaining_seconds == 0

    @property
    def spent_bytes(self) -> int:
        return self._spent_bytes

    @property
    def remaining_bytes(self) -> int:
        return self.total_bytes - self._spent_bytes

    @property
    def truncated(self) -> bool:
        """Whether `take` has ever given less than was asked."""
        return self._truncated

    def take(self, n: int) -> int:
        """Spend as many of `n` bytes as remain, and return how many that is."""
        whole("n", n)
        with self._lock:
            given = min(n, self.remaining_bytes)
            self._spent_bytes += given
            self._truncated |= given < n
        return given

    def __repr__(self) -> str:
        return f"<Budget: {self.remaining_seconds:.1f} s and {self.remaining_bytes} bytes remain>"
