"""Reading from and writing to an external PostgreSQL database."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
import pyarrow as pa
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from goldhub.common.errors import InputError
from goldhub.store.binary_copy import copy_out


def connect_external_database(url: str) -> psycopg.Connection:
    try:
        parameters = conninfo_to_dict(url)
        # An unescaped @ or / puts a part of the password in the host or port, which an error message would quote.
        is_valid = "@" not in str(parameters.get("host", ""))[1:] and not str(parameters.get("port", "")).strip(
            "0123456789,"
        )
    except psycopg.ProgrammingError:  # the message can contain the password
        is_valid = False
    if not is_valid:
        raise InputError("A database's URL must look like postgresql://user:password@host/database")
    return psycopg.connect(url, connect_timeout=10, client_encoding="utf8")


def copy_rows(
    connection: psycopg.Connection,
    schema: str | None,
    table: str,
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
) -> None:
    statement = sql.SQL("copy {} ({}) from stdin").format(
        sql.Identifier(*filter(None, (schema, table))), sql.SQL(", ").join(map(sql.Identifier, columns))
    )
    with connection.cursor().copy(statement) as copy:
        for row in rows:
            copy.write_row(row)


def read_external_database(
    url: str, table: str | None, query: str | None, lower_bound: tuple[str, Any] | None = None
) -> Iterator[pa.Table]:
    """Yield the rows of `table` or `query` as text, from one read-only snapshot.

    The first table yielded is empty and provides the schema. `lower_bound` is a column and a value: rows with a lesser
    value in that column are left out.
    """
    try:
        with connect_external_database(url) as connection:
            connection.read_only = True
            connection.execute(
                "set local datestyle = iso; set local timezone = 'UTC'; set local extra_float_digits = 1"
            )
            source_query = (
                sql.SQL((query or "").strip().rstrip(";")) if query else _build_table_query(connection, table or "")
            )
            if lower_bound:
                source_query = sql.SQL("select * from ({0}\n) q where q.{1} >= {2} or q.{1} is null").format(
                    source_query, sql.Identifier(lower_bound[0]), lower_bound[1]
                )
            # Prepared, so that the server takes one statement only.
            probe = connection.execute(sql.SQL("select * from ({}\n) q limit 0").format(source_query), prepare=True)
            schema = pa.schema([(column.name, pa.string()) for column in probe.description or ()])
            column_aliases = [sql.Identifier(f"c{column}") for column in range(len(schema))]
            text_query = sql.SQL("select {} from ({}\n) q({})").format(
                sql.SQL(", ").join(sql.SQL("{}::text").format(column) for column in column_aliases),
                source_query,
                sql.SQL(", ").join(column_aliases),
            )
            yield pa.Table.from_batches([], schema)
            yield from copy_out(connection, text_query.as_string(connection), {}, schema)
    except psycopg.Error as error:
        cause = error.diag.message_primary or str(error).strip()
        raise InputError(f"The {'query' if query else f'table {table}'} cannot be read: {cause}") from None


def _build_table_query(connection: psycopg.Connection, table: str) -> sql.Composed:
    cursor = connection.execute(
        "select coalesce(to_regclass(quote_ident(%(name)s))::text, %(name)s)::regclass::text", {"name": table}
    )
    return sql.SQL("table {}").format(sql.SQL(cursor.fetchall()[0][0]))
