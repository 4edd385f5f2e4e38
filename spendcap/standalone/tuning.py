"""How a web process is tuned, whether it speaks ASGI or WSGI."""

import gc
import sys

from django.core import signals
from django.core.cache import close_caches
from django.db import close_old_connections, reset_queries
from django.urls import get_resolver

from spendcap.db.connections import drop_dead_connection


def tune() -> None:
    """Call this last, when all that the process will need is imported."""
    get_resolver().check()  # loads every view now, not during the first request
    # No query log and no cache needs tidying, and a broken connection is closed after its request.
    signals.request_started.disconnect(reset_queries)
    signals.request_started.disconnect(close_old_connections)
    signals.request_started.connect(lambda **_: drop_dead_connection(), weak=False)
    signals.request_finished.disconnect(close_caches)
    gc.freeze()  # what start-up loaded stays for good
    # A thread that holds a tenant's lock should not wait 5 ms for the interpreter after each query.
    sys.setswitchinterval(0.0005)
