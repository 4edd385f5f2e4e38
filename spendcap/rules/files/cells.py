"""Users' text in a spreadsheet's cell: never a formula, and the same when it is read back."""

import json
import re
from collections.abc import Mapping

# In the `plan` column, where an empty cell says nothing.
NO_PLAN = "(none)"

# Where decimals have commas, a spreadsheet also starts a cell after each semicolon.
_CELL_START = r"(^|[;\t\r\n])"
_FORMULA = r"""(?=['"\s]*[-=+@\uff0d\uff1d\uff0b\uff20])"""
_guard = re.compile(_CELL_START + _FORMULA).sub
_unguard = re.compile(_CELL_START + "'" + _FORMULA).sub
# Cells are trimmed when they are read, so spaces that belong to the text go inside quotes.
_is_padded = re.compile(r"^'*\s|\s'*$").search
_to_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


def to_cell(text: str) -> str:
    return _guard(r"\1'", f"'{text}'" if _is_padded(text) else text)


def from_cell(cell: str) -> str:
    text = _unguard(r"\1", cell)
    quoted = text.startswith("'") and text.endswith("'")
    return text[1:-1] if quoted and _is_padded(text[1:-1]) else text


def labels_to_cell(labels: Mapping[str, str]) -> str:
    """JSON, which starts with a brace and can spell a semicolon without one."""
    return _to_json(labels).replace(";", r"\u003b") if labels else ""
