"""What providers' formats say of cost: a request gives an estimate, and a reply gives usage.

Start at `call.py`. No Django and no I/O. Private.
"""

from typing import Any

Json = dict[str, Any]


# Requests and replies may hold anything. These read a value of the wrong type as an empty one.


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    """The objects in a list. Some APIs take one object in place of a list of one."""
    if isinstance(value, list):
        return [each for each in value if isinstance(each, dict)]
    return [value] if isinstance(value, dict) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int:
    return value if type(value) is int and value > 0 else 0
