"""Streaming reader for a table or query of an external database. Values are converted to text."""

import datetime as dt
import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from goldhub.common.urls import get_scheme
from goldhub.io.database_connection import LIBPQ_SCHEMES, open_connection
from goldhub.io.row_batches import BATCH_ROWS, ReadOptions


def read_database(url: str, options: ReadOptions, cursor_start: Any = None) -> Iterator[pa.Table]:
    """Yield the rows that `options` selects, after an empty table with their columns.

    With `cursor_start`, rows whose cursor column is below it are left out. A row with no cursor value is always read.
    """
    if get_scheme(url) in LIBPQ_SCHEMES:  # COPY is several times faster
        from goldhub.store.external_database import read_external_database

        lower_bound = None if cursor_start is None else (options.cursor_column or "", cursor_start)
        yield from read_external_database(url, options.table, options.query, lower_bound)
        return
    with open_connection(url, _describe_selection(options), read_only=True) as connection:
        source = _build_from_clause(connection, options)
        statement: Any = sa.select(sa.text("*")).select_from(source)
        if cursor_start is not None:
            cursor_column = source.c[options.cursor_column or ""]
            statement = statement.where((cursor_column >= cursor_start) | cursor_column.is_(None))
        with connection.execute(statement, execution_options={"yield_per": BATCH_ROWS}) as result:
            names = list(result.keys())
            yield pa.table([pa.array([], pa.string())] * len(names), names)
            for rows in result.partitions():
                yield pa.table(list(map(_convert_column, zip(*rows, strict=True))), names)


def read_cursor_maximum(url: str, options: ReadOptions) -> Any:
    """Return the greatest value of the cursor column, or None if it has none."""
    with open_connection(url, _describe_selection(options), read_only=True) as connection:
        source = _build_from_clause(connection, options)
        return connection.scalar(sa.select(sa.func.max(source.c[options.cursor_column or ""])))


def split_table_name(connection: sa.Connection, name: str) -> tuple[str | None, str]:
    """Return the schema, or None for the default one, and the table. A dot separates them unless a table has `name`."""
    schema, _, table = name.rpartition(".")
    return (schema, table) if schema and not sa.inspect(connection).has_table(name) else (None, name)


def _describe_selection(options: ReadOptions) -> str:
    return "The query" if options.query else f"The table {options.table}"


def _build_from_clause(connection: sa.Connection, options: ReadOptions) -> sa.FromClause:
    columns: list[Any] = [sa.column(options.cursor_column)] if options.cursor_column else []
    if options.query:
        query = options.query.strip().rstrip(";").replace(":", r"\:")  # a colon would start a parameter
        return sa.text(f"{query}\n").columns(*columns).subquery("q")
    schema, table = split_table_name(connection, options.table or "")
    return sa.table(table, *columns, schema=schema)


def _convert_column(values: Sequence[Any]) -> pa.Array:
    if set(map(type, values)) <= {str, type(None)}:
        return pa.array(values, pa.string())
    return pa.array(map(_format_value, values), pa.string(), size=len(values))


def _format_value(value: Any) -> str | None:
    """Return `value` as text. SQLite may hold values of any type in one column."""
    match value:
        case None | str():
            return value
        case bool():
            return str(value).lower()
        case int():
            return str(value)
        case float() if value.is_integer():
            return f"{Decimal(repr(value)).to_integral_value():f}"
        case Decimal():
            return f"{value:f}"
        case dt.datetime() if value.tzinfo:
            return str(value.astimezone(dt.UTC))
        case dt.timedelta() if dt.timedelta() <= value < dt.timedelta(days=1):  # MySQL's TIME
            return (dt.datetime.min + value).time().isoformat()
        case bytes() | memoryview() | bytearray():
            return _format_binary(bytes(value))
        case dict() | list():
            return json.dumps(value, default=str, ensure_ascii=False)
        case _:
            return str(value)


def _format_binary(data: bytes) -> str:
    """Return `data` as text if it is printable UTF-8, and otherwise in hexadecimal, as for a BIT or a binary UUID."""
    text = data.decode(errors="surrogateescape")
    return text if " ".join(text.splitlines()).replace("\t", " ").isprintable() else data.hex()
