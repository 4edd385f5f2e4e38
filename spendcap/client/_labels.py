"""Labels for a block of code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

from spendcap.client._wire import checked_labels

Labels = Mapping[str, str]

_block: ContextVar[Labels] = ContextVar("spendcap_labels", default=MappingProxyType({}))


@contextmanager
def labels(**values: str) -> Iterator[None]:
    """Add labels to every claim, spend and job that this thread or task makes inside the block."""
    token = _block.set(checked_labels({**_block.get(), **values}))
    try:
        yield
    finally:
        _block.reset(token)


def block_labels() -> Labels:
    return _block.get()
