"""What a `per` cap says about some of its values: their own amounts, and claims with none."""

from collections.abc import Callable, Mapping

from spendcap.errors import InvalidError
from spendcap.rules.amounts import Labels, to_units


def check_needs_per(per: str, overrides: Mapping[str, object], unlabelled: str) -> None:
    if not per and (overrides or unlabelled != "share"):
        reason = "needs a cap that is kept per label; set `per`, such as to user"
        raise InvalidError(reason, field="overrides" if overrides else "unlabelled")


def read_overrides(
    per: str, stated: Mapping[str, object], decimals: int, as_stored: Callable[[Labels], Labels]
) -> dict[str, int]:
    """Units for each value. `as_stored` spells labels as claims have them, as it must a model."""
    overrides: dict[str, int] = {}
    for given, amount in stated.items():
        value, field = as_stored({per: given})[per], f"overrides.{given}"
        if value in overrides:
            raise InvalidError(f"is another name for {value!r}, which is given too", field=field)
        overrides[value] = to_units(amount, decimals, field=field)
    return overrides
