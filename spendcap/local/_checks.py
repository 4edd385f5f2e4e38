from spendcap.errors import InvalidError


def whole(field: str, value: object, *, least: int = 0) -> int:
    """Return `value` if it is an int of at least `least`. A bool is not one."""
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InvalidError(f"must be an int of at least {least}, not {value!r}", field=field)
    return value
