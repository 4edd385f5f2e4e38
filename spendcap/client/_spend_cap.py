"""A tenant's caps behind the two methods of `SpendCap`."""

from spendcap.client._claimant import Claimant
from spendcap.client._keeper import log
from spendcap.client._wire import Json
from spendcap.errors import SpendcapError


class TenantSpendCap:
    """For libraries, such as `judgevet`, that take any object with `claim()` and `settle(n)`.

    It opens no hold, since such a caller never settles a failed attempt. So the attempt cap is
    exact, but calls in flight may settle past a cap on tokens or money.
    """

    def __init__(self, claimant: Claimant, pricing: Json) -> None:
        self._claimant = claimant
        self._pricing = pricing

    def claim(self) -> None:
        """Spend one attempt, or raise `BudgetExceededError` if a cap has nothing left."""
        self._claimant.spend({"amounts": {"attempts": 1, "input_tokens": 0}, **self._pricing})

    def settle(self, input_tokens: int | None) -> None:
        """Book an answer's tokens. It never raises, as that would cost the caller the answer."""
        if not input_tokens:
            return
        amounts = {"attempts": 0, "input_tokens": input_tokens}
        try:
            self._claimant.spend({"amounts": amounts, "force": True, **self._pricing})
        except SpendcapError as error:
            log.error(
                "Rejected: %r input tokens for %s: %s", input_tokens, self._claimant.path, error
            )
