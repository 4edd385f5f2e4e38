"""Meters every provider call of a process, whichever library makes it."""

import threading
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Self

from spendcap.client._instrument import on_litellm
from spendcap.client._instrument.meter import Meter, meters

# Each library, and the module here whose `hooks()` give its (owner, function's name, wrapper).
_LIBRARIES = {
    "httpx2": "on_httpx2",
    "httpx": "on_httpx",
    "aiohttp": "on_aiohttp",
    "botocore": "on_botocore",
    "requests": "on_requests",
    "http": "on_stdlib",
    "websockets": "on_websockets",
    "grpc": "on_grpc",
}

_lock = threading.Lock()
_patched: list[tuple[object, str, Callable[..., Any], Callable[..., Any]]] = []


class Instrumentation:
    """What `instrument()` returns. Call `undo()`, or use it in a `with` block."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        on_litellm.watch()
        with _lock:
            if not meters:
                _patch()
            meters.append(meter)

    def undo(self) -> None:
        """Stop metering, or go back to an earlier `instrument()`. Calls in flight still settle."""
        with _lock:
            if self._meter in meters:
                meters.remove(self._meter)
            if not meters:
                _unpatch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def _patch() -> None:
    """Classes are patched, so that objects which exist already are covered too."""
    # A library that goes by another's name, as after `httpx2.alias_httpx()`, is hooked once.
    installed = [
        import_module(f"{__name__}.{module}")
        for library, module in _LIBRARIES.items()
        if find_spec(library) and import_module(library).__name__ == library
    ]
    hooks = [hook for module in installed for hook in module.hooks()]
    for owner, name, wrap in hooks:
        original = getattr(owner, name)
        setattr(owner, name, wrapper := wrap(original))
        _patched.append((owner, name, original, wrapper))


def _unpatch() -> None:
    while _patched:
        owner, name, original, wrapper = _patched.pop()
        # If a tracer has wrapped ours since, ours stays, and lets everything pass.
        if vars(owner)[name] is wrapper:
            setattr(owner, name, original)
