"""`with labels(...)` wherever a web framework may run it."""

import asyncio
import contextvars
from contextlib import contextmanager

import anyio.to_thread
import pytest

from spendcap import InvalidError
from spendcap.client import labels
from tests.client.conftest import booked


def step_in_pool(step, *args):
    """As Starlette runs a sync dependency's `__enter__`, and each `next` of a streamed body."""
    return anyio.run(anyio.to_thread.run_sync, step, *args)


@contextmanager
def as_user(user):
    with labels(user=user):
        yield


@pytest.mark.parametrize("block", [lambda: labels(user="42"), lambda: as_user("42")])
def test_a_block_that_a_thread_pool_would_lose_is_refused_before_any_call(acme, block):
    def body():
        with block():
            try:
                yield acme.spend(usd=1)
            finally:
                acme.spend(usd=1)

    with pytest.raises(InvalidError, match=r"`yield` of body\(\).*async def"):
        step_in_pool(next, body())
    with pytest.raises(InvalidError, match="async def"):
        step_in_pool(contextmanager(body)().__enter__)
    assert booked(acme) == {}


def test_a_block_between_two_yields_applies_on_a_thread_pool(acme):
    def body():
        with as_user("1"):
            spent = acme.spend(usd=1)
        yield spent
        yield labels(user="2")(acme.spend)(usd=1)

    steps = body()
    assert [step_in_pool(next, steps).labels["user"] for _ in "12"] == ["1", "2"]


def test_a_block_around_a_yield_applies_in_an_ordinary_loop(acme):
    def body():
        with labels(user="42"):
            yield acme.spend(usd=1)
            yield acme.spend(usd=1)

    assert [spent.labels for spent in body()] == [{"user": "42"}] * 2


def test_a_block_that_another_task_ends_no_longer_applies(acme):
    async def body():
        with labels(user="42"):
            yield

    async def main():
        steps = body()
        await anext(steps)
        await asyncio.create_task(steps.aclose(), context=contextvars.Context())
        return acme.spend(usd=1)

    assert asyncio.run(main()).labels == {}
