"""Amounts as people read them."""

from decimal import ROUND_HALF_UP, Context, Decimal

from spendcap.models.meters import decimals
from spendcap.rules.amounts import BYTES, USD, Units, to_json

PERIOD_WORDS = {
    "minute": "a minute",
    "hour": "an hour",
    "day": "a day",
    "week": "a week",
    "month": "a month",
    "lifetime": "in all",
}
_EXACT = Context(prec=60, rounding=ROUND_HALF_UP)
_BYTE_UNITS = ("B", "kB", "MB", "GB", "TB", "PB", "EB")
_SHORT_UNITS = ("", "k", "M", "B", "T")


def natural(units: int, meter: str) -> str:
    """`$0.000042`, `$0.025`, `$10.00`, `$12,400`, `1.5 MB`, `12,345`. Only 0 reads as 0."""
    if meter == USD:
        return _signed(units, f"${_dollars(abs(units))}")
    if meter == BYTES:
        return _signed(units, _scaled(Decimal(abs(units)), _BYTE_UNITS, " "))
    return _signed(units, f"{_number(abs(units), meter):,f}")


def exact(units: int, meter: str) -> str:
    return f"{_number(units, meter):,f} {meter}"


def short(units: int, meter: str) -> str:
    """For the round numbers on an axis: `$2.5k`, `40M`."""
    number = _number(abs(units), meter)
    if meter == BYTES or (meter == USD and number < 1000 and number % 1):
        return natural(units, meter)
    text = _scaled(number, _SHORT_UNITS, "") if number >= 1000 else f"{number:f}"
    return _signed(units, f"${text}" if meter == USD else text)


def dollars_first(units: Units | None) -> list[tuple[str, int]]:
    return sorted((units or {}).items(), key=lambda item: (item[0] != USD, item[0]))


def _dollars(units: int) -> str:
    dollars = _number(units, USD)
    cents = _rounded(dollars, 2)
    if cents >= 1000 and not cents % 1:
        return f"{cents:,.0f}"
    if dollars >= 1 or dollars == cents:
        return f"{cents:,f}"
    # Below a dollar, three digits say more than cents can.
    fine = _rounded(dollars, 2 - dollars.adjusted()).normalize(_EXACT)
    return f"{cents:f}" if fine == cents else f"{fine:f}"


def _scaled(number: Decimal, names: tuple[str, ...], gap: str) -> str:
    step = 0
    while _rounded(number, 1) >= 1000 and step < len(names) - 1:
        number, step = number.scaleb(-3, _EXACT), step + 1
    return f"{_rounded(number, 2 if number < 10 else 1).normalize(_EXACT):,f}{gap}{names[step]}"


def _number(units: int, meter: str) -> Decimal:
    return Decimal(to_json(units, decimals(meter)))


def _rounded(number: Decimal, places: int) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-places), context=_EXACT)


def _signed(units: int, text: str) -> str:
    return f"\N{MINUS SIGN}{text}" if units < 0 else text
