"""The front, for a host project that runs on ASGI."""

from typing import Any

__all__ = ["with_front"]


def with_front(django_application: Any, prefix: str = "") -> Any:
    """An ASGI application that answers claims itself, and passes all else on to Django.

    `prefix` is the path at which `spendcap.urls` is included, such as "spend/".
    """
    from spendcap.front import Front  # not sooner, since it needs Django to be set up

    return Front(django_application, prefix)
