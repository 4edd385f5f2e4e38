"""Ending another thread's query, and telling a frozen PostgreSQL from a slow query."""

import asyncio
import os
import socket
import sqlite3
import time
from contextlib import suppress
from typing import Any

import psycopg
from django.db import connection

FROZEN_SECONDS = 3


def cancel(database: Any) -> None:
    """Ask the database to end the query of `database`, which is one of Django's connections."""
    if raw := database.connection:
        with suppress(psycopg.Error, sqlite3.Error):  # it was closed meanwhile, or does not answer
            if database.vendor == "postgresql":
                raw.cancel_safe(timeout=1)
            else:
                raw.interrupt()


def cut(database: Any) -> None:
    """Shut its socket, which wakes a thread that waits for a PostgreSQL that is frozen."""
    if database.vendor == "postgresql" and (raw := database.connection):
        with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(raw.fileno())) as copy:
            if not raw.closed:  # else the number may be another socket's by now
                copy.shutdown(socket.SHUT_RDWR)


class Pulse:
    """Asks on a new connection, for all slow requests at once, and at most once a second."""

    def __init__(self) -> None:
        self._silence: asyncio.Task[bool] | None = None
        self._asked_at = 0.0

    def is_silent(self) -> "asyncio.Task[bool]":
        if not self._silence or (self._silence.done() and time.monotonic() > self._asked_at + 1):
            self._silence, self._asked_at = asyncio.create_task(_is_silent()), time.monotonic()
        return self._silence


async def _is_silent() -> bool:
    if connection.vendor != "postgresql":
        return False
    asking = asyncio.create_task(_ask())
    await asyncio.wait([asking], timeout=FROZEN_SECONDS)
    return asking.cancel()  # true if it was still waiting; psycopg takes its time to give up


async def _ask() -> None:
    params = connection.get_connection_params()
    params |= {"cursor_factory": None, "autocommit": True, "connect_timeout": 2 * FROZEN_SECONDS}
    with suppress(psycopg.Error):  # a refusal is an answer too
        async with await psycopg.AsyncConnection.connect(**params) as probe:
            await probe.execute("SELECT 1")
