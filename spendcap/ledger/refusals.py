"""Why a claim was refused. Each function records the refusal and returns its error."""

from functools import partial
from math import ceil

from spendcap.errors import BudgetExceededError, TenantFrozenError, UnknownPriceError
from spendcap.ledger.locked import LockedLedger
from spendcap.models.meters import decimals
from spendcap.rules.amounts import to_json, to_number
from spendcap.rules.caps import Line
from spendcap.rules.operations import Open


def over_cap(ledger: LockedLedger, request: Open, line: Line) -> BudgetExceededError:
    cap = line.cap
    number = partial(to_number, decimals=decimals(cap.meter))
    requested = request.ask.amounts.get(cap.meter, 0)
    described = line.describe(number)
    if cap.source == "platform":  # its figures are not for a tenant's eyes
        detail = f"the platform's cap {cap.name!r} has too little {cap.meter} left"
    else:
        whose = f" for {cap.per} {line.value!r}" if line.value else ""
        detail = (
            f"cap {cap.name!r}{whose} has {_plain(line.remaining, cap.meter)} of "
            f"{_plain(line.limit, cap.meter)} {cap.meter} left, "
            f"and the claim asks for {_plain(requested, cap.meter) if requested else 'some'}"
        )
    error = BudgetExceededError(
        detail,
        limit=cap.meter,
        cap=described["cap"],
        spent=described["spent"],
        requested=number(requested),
        line=described,
        retry_after=ceil((line.resets_at - ledger.now).total_seconds()) if line.resets_at else None,
    )
    ledger.events.refused(error, request.labels, line, requested)
    return error


def unknown_price(ledger: LockedLedger, request: Open, line: Line) -> UnknownPriceError:
    model = request.labels.get("model")
    cause = f"no price is known for {model!r}" if model else "the claim has tokens but no model"
    error = UnknownPriceError(
        f"model: {cause}, and cap {line.cap.name!r} limits usd. "
        "Give a listed `model` (and its `provider`), state amounts.usd, or add a price."
    )
    ledger.events.refused(error, request.labels, line)
    return error


def frozen(ledger: LockedLedger, request: Open) -> TenantFrozenError:
    state = "archived" if ledger.tenant.archived else "frozen"
    error = TenantFrozenError(f"tenant {ledger.tenant.slug!r} is {state}")
    ledger.events.refused(error, request.labels)
    return error


def _plain(units: int, meter: str) -> int | str:
    return to_json(units, decimals(meter))
