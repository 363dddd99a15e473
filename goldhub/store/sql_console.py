"""User-supplied SQL, run on a dedicated connection so that its session settings do not leak into the pool."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import psycopg
from psycopg.types.json import set_json_loads

from goldhub.common import exact_json
from goldhub.common.errors import UsageError
from goldhub.store.database import Store, translate_errors

LIST_VIEWS_QUERY = """
select c.oid::regclass::text as view, string_agg(a.attname, ', ' order by a.attnum) as columns
from pg_class c
join pg_namespace n on n.oid = c.relnamespace
join pg_attribute a on a.attrelid = c.oid and a.attnum > 0
where c.relkind = 'v' and n.nspname not in ('pg_catalog', 'information_schema')
group by c.oid order by 1
"""
_CHUNK_ROWS = 5000

ResultChunk = tuple[list[str], list[tuple[Any, ...]]]


def execute_statement(store: Store, statement: str, *, write: bool = False) -> Iterator[ResultChunk]:
    """Execute `statement` and yield at least one (column names, rows) chunk.

    Without `write`, the result is streamed.
    """
    with translate_errors(), store.connect() as connection:
        # With autocommit, several statements are still one transaction, and VACUUM or ALTER SYSTEM can run.
        connection.read_only, connection.autocommit = not write, write
        set_json_loads(exact_json.loads, connection)  # type: ignore[arg-type]  # psycopg passes bytes
        cursor = connection.cursor()
        try:
            if write:
                cursor.execute(statement)
                yield (
                    (_get_column_names(cursor), cursor.fetchall())
                    if cursor.description
                    else _build_status_chunk(cursor)
                )
                return
            # Only one statement can be streamed, so none can end the read-only transaction first.
            # A stream holds the connection's lock until it is closed, which also cancels the query.
            with closing(cursor.stream(statement, size=_CHUNK_ROWS)) as rows:  # type: ignore[type-var]
                chunk = list(islice(rows, _CHUNK_ROWS))
                column_names = _get_column_names(cursor) or _describe_columns(connection)
                yield column_names, chunk
                while chunk := list(islice(rows, _CHUNK_ROWS)):
                    yield column_names, chunk
        except psycopg.errors.ReadOnlySqlTransaction as error:
            raise UsageError(f"{error.diag.message_primary}. Add `write=True` to allow changes.") from None
        except (psycopg.ProgrammingError, psycopg.DataError, psycopg.IntegrityError) as error:
            raise UsageError(f"{error}\n`goldhub sql` alone lists the views.") from None


def _get_column_names(cursor: psycopg.Cursor[Any]) -> list[str]:
    return [column.name for column in cursor.description or ()]


def _build_status_chunk(cursor: psycopg.Cursor[Any]) -> ResultChunk:
    return ["status"], [(cursor.statusmessage,)]


def _describe_columns(connection: psycopg.Connection[Any]) -> list[str]:
    """Return the column names of the last statement, which a stream with no rows does not report."""
    description = connection.pgconn.describe_prepared(b"")
    return [(description.fname(column_index) or b"").decode() for column_index in range(description.nfields)]
