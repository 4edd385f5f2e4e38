"""Looking after the connection of a thread that keeps it from one request to the next."""

from select import POLLIN, poll

from django.db import DEFAULT_DB_ALIAS, connections


def drop_dead_connection() -> None:
    """An idle PostgreSQL connection has something to read only when the server has hung up.

    Django's own health check would cost every request a query.
    """
    database = connections[DEFAULT_DB_ALIAS]
    if database.vendor != "postgresql" or database.connection is None:
        return
    if not database.connection.closed:
        socket = poll()
        socket.register(database.connection, POLLIN)
        if not socket.poll(0):
            return
    database.close()
