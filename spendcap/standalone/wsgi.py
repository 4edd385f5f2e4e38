"""The WSGI application, for `serve` or any other server."""

import gc
import os
import sys
from collections.abc import Iterable
from select import POLLIN, poll
from typing import Any

from django.core import signals
from django.core.cache import close_caches
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections, connections, reset_queries
from django.http import HttpResponse
from django.urls import get_resolver

from spendcap.rules.limits import MAX_BODY_BYTES
from spendcap.standalone.cli import SETTINGS

os.environ.setdefault("DJANGO_SETTINGS_MODULE", SETTINGS)
_django = get_wsgi_application()
get_resolver().check()  # loads every view now, not during the first claim
# No query log and no cache needs tidying, and a broken connection is closed after its request.
signals.request_started.disconnect(reset_queries)
signals.request_started.disconnect(close_old_connections)
signals.request_finished.disconnect(close_caches)
# What start-up loaded stays for good, and a batch's many small objects form no cycles.
gc.freeze()
gc.set_threshold(20_000)
# A thread that holds a tenant's lock should not wait 5 ms for the interpreter after each query.
sys.setswitchinterval(0.0005)


def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    _drop_dead_connection()
    response = _django(environ, start_response)
    if environ.get("wsgi.input_terminated"):
        # Granian closes a connection whose body is left unread, as it is after a 401 or a 503.
        environ["wsgi.input"].read(MAX_BODY_BYTES)
    if not isinstance(response, HttpResponse):  # a stream or a file
        return response
    # Granian sends a list in one piece, and anything else chunk by chunk.
    body = list(response)
    response.close()
    return body


def _drop_dead_connection() -> None:
    """An idle PostgreSQL connection has something to read only when the server has hung up.

    Django's own health check would cost every request a query.
    """
    database = connections["default"]
    if database.vendor == "postgresql" and database.connection and not database.connection.closed:
        socket = poll()
        socket.register(database.connection, POLLIN)
        if socket.poll(0):
            database.close()
