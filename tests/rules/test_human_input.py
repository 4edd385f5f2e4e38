from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spendcap.errors import InvalidError
from spendcap.rules.amounts import to_json
from spendcap.rules.human_input import read_number, write_number

SPELLINGS = {
    "1250.5": [
        *("1250.50", "1250,5", "$1,250.50", "1.250,50", "1 250,50", "1'250.50", "1\u2019250.50"),
        *("1\u00a0250,50\u00a0$", "1\u202f250.50", " $ 1,250.50 ", "1.2505E+03", "1,2505E+03"),
    ],
    "5": ["5", "5.", "+5", "US$ 5", "5 USD", "usd5", "5,00 $US", "$5 USD", "005"],
    "0.125": ["0.125", "0,125", ".125", "$0.125"],
    "1.125": ["1.1250", "1,1250", "1.125e0"],
    "1250.125": ["1250.125", "1,250.125", "1.250,125", "1 250,125"],
    "1250": ["1 250", "1'250", "1,250.00", "1.250,00"],
    "1250000": ["1,250,000", "1.250.000", "12,50,000"],
    "0": ["0", "-0", "0.000", "$0"],
}


@pytest.mark.parametrize(
    ("text", "value"), [(text, value) for value, texts in SPELLINGS.items() for text in texts]
)
def test_a_number_is_read_however_it_is_written(text, value):
    assert read_number(text, field="amount") == Decimal(value)


@pytest.mark.parametrize(
    "text", ["-5", "-$5", "$-5.00", "\u22125", "($5.00)", "- 5 USD", "5-", "\uff0d\uff15"]
)
def test_a_negative_needs_asking_for(text):
    assert read_number(text, field="amount", signed=True) == -5
    with pytest.raises(InvalidError, match="amount: must not be negative"):
        read_number(text, field="amount")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,250", "ambiguous; write 1250 or 1.25$"),
        ("$1.250", "ambiguous; write 1250 or 1.25$"),
        ("1.125", "ambiguous; write 1125 or 1.1250$"),
        ("100,000", "ambiguous; write 100000 or 100$"),
        *((text, "another currency") for text in ("€5", "5 £", "R$ 5", "CA$5", "5 EUR", "50¢")),
        *((text, "not a number") for text in ("ten", "NaN", "Infinity", "1_000", "10²", "5%", ".")),
        *((text, "not a number") for text in ("1,25,0", "1.250.5", "1,250,50", "12 34", "--5")),
        *((text, "not a number") for text in ("1,250.000,5", "(-5)", "$", "1e999", "5\x00", "10k")),
        (" ", "is required"),
        ("9" * 101, "at most 100 characters"),
    ],
)
def test_anything_else_gets_its_cause(text, cause):
    with pytest.raises(InvalidError, match=cause) as error:
        read_number(text, field="amount", signed=True)
    assert error.value.field == "amount"


def test_dollars_are_no_amount_of_another_meter():
    with pytest.raises(InvalidError, match="in dollars"):
        read_number("$5", field="amount", money=False)


@settings(derandomize=True)
@given(st.integers(-(10**7), 10**7) | st.integers(-(2**63), 2**63), st.integers(0, 9))
def test_what_is_written_is_read_back(units, decimals):
    plain = to_json(units, decimals)
    assert read_number(write_number(plain), field="amount", signed=True) == Decimal(plain)
