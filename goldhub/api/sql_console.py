"""Streaming SQL results, for output that must not be held in memory."""

from collections.abc import Iterable, Iterator
from typing import IO, Any

from goldhub.api.json_output import to_json_text
from goldhub.api.service import HubService
from goldhub.store import sql_console
from goldhub.store.sql_console import ResultChunk


class SqlConsole(HubService):
    def execute_statement(self, statement: str | None, *, write: bool = False) -> Iterator[ResultChunk]:
        """Yield the result of `statement` as (column names, rows). Without a statement, list the views."""
        return sql_console.execute_statement(self.session.store, statement or sql_console.LIST_VIEWS_QUERY, write=write)


def write_csv(stream: IO[bytes], chunks: Iterable[ResultChunk], *, raw: bool) -> None:
    """Write `chunks` to `stream`. With `raw`, text that a spreadsheet would run is not escaped."""
    import pyarrow as pa

    from goldhub.io.table_writer import write_stream

    tables = (
        pa.table(
            [
                pa.array([format_cell(row[column_index]) for row in rows], pa.string())
                for column_index in range(len(column_names))
            ],
            column_names,
        )
        for column_names, rows in chunks
    )
    write_stream(stream, "csv", tables, id_columns=("id", "entity_id"), raw=raw)


def format_cell(cell: Any) -> str | None:
    return None if cell is None else to_json_text(cell) if isinstance(cell, bool | list | dict) else str(cell)
