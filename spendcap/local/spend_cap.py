"""A limit on the attempts and input tokens of paid calls."""

import threading

from spendcap.errors import BudgetExceededError
from spendcap.local._checks import whole


class SpendCap:
    """Counters that never reset, shared by any number of threads.

    The attempt limit is hard. Tokens are known only afterwards, so calls in flight may settle
    past the token limit; the next claim is then refused.
    """

    def __init__(
        self, max_attempts: int | None = None, max_input_tokens: int | None = None
    ) -> None:
        self.max_attempts = _limit("max_attempts", max_attempts)
        self.max_input_tokens = _limit("max_input_tokens", max_input_tokens)
        self._attempts = 0
        self._input_tokens = 0
        self._lock = threading.Lock()

    @property
    def attempts(self) -> int:
        return self._attempts

    @property
    def input_tokens(self) -> int:
        return self._input_tokens

    def claim(self) -> None:
        """Take one attempt, or raise `BudgetExceededError` once either limit is reached."""
        with self._lock:
            _refuse_at("attempts", self.max_attempts, self._attempts)
            _refuse_at("input_tokens", self.max_input_tokens, self._input_tokens)
            self._attempts += 1

    def settle(self, input_tokens: int | None) -> None:
        """Add the tokens that an attempt used. `None`, for unknown, adds 0."""
        if input_tokens is not None:
            with self._lock:
                self._input_tokens += whole("input_tokens", input_tokens)

    def __repr__(self) -> str:
        return f"<SpendCap: {self._attempts} attempts and {self._input_tokens} input tokens spent>"


def _limit(field: str, value: int | None) -> int | None:
    return None if value is None else whole(field, value, least=1)


def _refuse_at(limit: str, cap: int | None, spent: int) -> None:
    if cap is not None and spent >= cap:
        detail = f"The limit of {cap} {limit} is reached: {spent} spent."
        raise BudgetExceededError(detail, limit=limit, cap=cap, spent=spent)
