"""Runs the statements of `sql.py` on Django's connection."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from types import GenericAlias
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.utils import timezone
from msgspec import Struct, json
from psycopg import Cursor

from spendcap.db import sql

Row = dict[str, Any]


class Database:
    """This thread's connection, for one short piece of work."""

    def __init__(self) -> None:
        self.connection: Any = connections[DEFAULT_DB_ALIAS]
        self.postgres: bool = self.connection.vendor == "postgresql"

    def one(self, statement: str, params: Mapping[str, Any] = {}) -> Any:
        """The first row of a query, or None."""
        rows = self.run(statement, params).fetchall()
        return rows[0] if rows else None

    def run(self, statement: str, params: Mapping[str, Any]) -> Any:
        if self.postgres:
            cursor = self._prepared(statement)
        else:
            cursor, adapt = self.connection.cursor(), self.connection.ops.adapt_datetimefield_value
            params = {k: adapt(v) if isinstance(v, datetime) else v for k, v in params.items()}
        cursor.execute(statement, params)
        return cursor

    def read(self, names: tuple[str, ...], **params: Any) -> tuple[Any, ...]:
        """The time, and then the rows of each of the named `sql.READS`."""
        if not self.postgres:
            params["now"] = timezone.now()
        [answer] = self.one(sql.read_statement(names, self.postgres), params)
        return _decoder(names).decode(answer)

    def write(
        self, tables: Mapping[sql.Table, Sequence[Row] | Sequence[Struct]], **shared: Any
    ) -> None:
        """A column that a dict leaves out is NULL. One that a struct lacks is in `shared`."""
        shapes, params = [], shared
        for table, rows in tables.items():
            if not rows:
                continue
            arrays: Sequence[Any] = rows
            if isinstance(rows[0], Struct):
                columns = rows[0].__struct_fields__
            else:
                columns = tuple(sql.written_fields(table))
                arrays = [list(map(row.get, columns)) for row in arrays]
            shapes.append((table, columns))
            params[table._meta.db_table] = as_json(arrays)
        for statement in sql.write_statements(tuple(shapes), self.postgres):
            self.run(statement, params)

    def _prepared(self, statement: str) -> Any:
        """Django's own cursors bind on the client and never prepare. One of psycopg's is kept
        for each statement, since it remembers how to convert that statement's values."""
        connection = self.connection
        connection.close_if_health_check_failed()
        if connection.connection is None:
            connection.ensure_connection()
        cursors = vars(connection).setdefault("spendcap_cursors", {})
        cursor = cursors.get(statement)
        if cursor is None or cursor.connection is not connection.connection:
            with connection.wrap_database_errors:
                cursor = cursors[statement] = Cursor(connection.connection)
        wrap = connection.make_debug_cursor if connection.queries_logged else connection.make_cursor
        return wrap(cursor)


def as_json(value: object) -> str:
    return json.encode(value).decode()


@cache
def _decoder(names: tuple[str, ...]) -> "json.Decoder[tuple[Any, ...]]":
    tables = (GenericAlias(list, sql.READS[name][1]) for name in names)
    # Not strict, since SQLite writes true as 1.
    return json.Decoder(GenericAlias(tuple, (datetime, *tables)), strict=False)
