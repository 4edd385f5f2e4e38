"""The client for code inside the Django project that hosts spendcap: no HTTP, and no key."""

from spendcap.client import AsyncClient, Client
from spendcap.client._session import Session
from spendcap.direct._connection import DirectConnection

__all__ = ["AsyncDirectClient", "DirectClient"]


class DirectClient(Client):
    """A `Client` with an admin's rights. Each call commits, on a connection of its own."""

    def __init__(self) -> None:
        self._session = Session(DirectConnection(), ceiling=None)


class AsyncDirectClient(AsyncClient):
    """A `DirectClient` for asyncio."""

    def __init__(self) -> None:
        self._session = Session(DirectConnection(), ceiling=None)
