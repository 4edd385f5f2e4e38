"""The requests that a tenant's handle can make, in one module for each topic.

A request is written once, as a blocking method under `@request`. On `Tenant` it is that method.
On `AsyncTenant` it is awaited on the client's own threads, so the two cannot drift apart, and a
cancelled task never leaves a request half sent. A new topic is a subclass of `Calls`, listed among
the bases of `TenantBase`.
"""

from collections.abc import Callable, Coroutine
from functools import partial, update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from spendcap.client._claimant import Claimant
from spendcap.client._session import Session

P = ParamSpec("P")
T = TypeVar("T")


class Calls:
    """What the requests of every topic have to work with."""

    def __init__(self, claimant: Claimant) -> None:
        self._claimant = claimant
        self._path = claimant.path
        self._connection = claimant.session.connection


class Awaits:
    """Marks a class whose requests are awaited. Each is made by `_sync`, its blocking twin."""

    _session: Session
    _sync: Any


def awaited(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """The async form of a blocking method, for a class that has `_sync` and `_session`."""

    async def call(self: Awaits, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._session.in_thread(partial(method, self._sync, *args, **kwargs))

    return update_wrapper(call, method)


class request(Generic[P, T]):
    """A method that blocks, except on a class that `Awaits`."""

    def __init__(self, method: Callable[Concatenate[Any, P], T]) -> None:
        self._blocking = method
        self._awaited = awaited(method)

    @overload
    def __get__(self, instance: None, owner: type) -> Callable[..., Any]: ...
    @overload
    def __get__(self, instance: Awaits, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Callable[P, T]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        method = self._awaited if issubclass(owner, Awaits) else self._blocking
        return method.__get__(instance, owner)
