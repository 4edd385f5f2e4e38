"""The front: claims answered on an event loop, ahead of Django."""

from spendcap.front.app import Front

__all__ = ["Front"]
