"""The options and row batches that all readers share, and Arrow helpers."""

import codecs
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import webencodings
from pydantic.alias_generators import to_camel

from goldhub.common.duckdb_engine import connect_duckdb
from goldhub.common.errors import UsageError

BATCH_ROWS = 50_000
STRING_LIST = pa.list_(pa.string())
_MAX_SLICE_BYTES = 256 << 20  # an Arrow array holds 2 GiB of text, and escaping makes text longer


@dataclass(frozen=True)
class ReadOptions:
    """Options that override or supplement format detection. None selects the default."""

    encoding: str | None = None  # default: UTF-8, or the declared encoding for XML
    separator: str | None = None  # default: detected from the first rows
    sheet: str | None = None  # default: the largest visible sheet
    table: str | None = None  # in a database
    query: str | None = None
    cursor_column: str | None = None  # a later run reads only the rows whose value in it is not below the last maximum
    header_row: int | None = None  # the header's line number, or 0 if there is no header
    totals_row: bool | None = None  # whether the last row holds totals and is not a record
    record_path: str | None = None  # the dotted path of the records in JSON or XML; "." for the top level
    raw_numbers: bool | None = None  # ignore a spreadsheet's number formats

    def __post_init__(self) -> None:
        if self.header_row is not None and self.header_row < 0:
            raise UsageError(f"The header row must be a line number, or 0 for no header, not {self.header_row}.")

    def get_specified(self) -> dict[str, Any]:
        """Return the options that are not None, by field name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def to_step_options(self) -> dict[str, Any]:
        """Return every option under its key in a step file, with "" for one that is not specified."""
        return {to_camel(name): "" if value is None else value for name, value in vars(self).items()}

    def apply_byte_order_mark(self, first_bytes: bytes) -> ReadOptions:
        """Return these options with the encoding that a byte order mark in `first_bytes` names, if there is one."""
        try:
            codec = codecs.lookup(self.encoding or "utf-8")
            "".encode(codec.name)  # rejects non-text codecs such as hex
        except LookupError:
            raise UsageError(f'`encoding=`: there is no encoding "{self.encoding}".') from None
        if codec.name.startswith("utf-32"):  # its mark starts like that of UTF-16
            return self
        _, encoding = webencodings.decode(first_bytes[:3], webencodings.Encoding(codec.name, codec), "ignore")
        return self if encoding.name == codec.name else replace(self, encoding=encoding.name)

    def to_utf8_stream(self, stream: IO[bytes]) -> IO[bytes]:
        """Return `stream` transcoded to UTF-8, or unchanged if `encoding` is not set."""
        if not self.encoding:
            return stream
        return pa.transcoding_input_stream(pa.PythonFile(stream, "r"), self.encoding, "utf-8")


@dataclass(frozen=True)
class FailedRow:
    file: str
    line: int  # 0 when the whole file fails
    cause: str
    text: str = ""
    record: tuple[str, str] | None = None  # for a duplicate id, the source and the id

    @property
    def location(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else self.file

    def __str__(self) -> str:
        return f"{self.location}: {self.cause}" if self.line else self.cause


@dataclass(frozen=True)
class RowBatch:
    """A batch of input rows with their file names and line numbers."""

    table: pa.Table  # strings; lists of strings where a nested record repeats a value
    files: pa.Array  # for each row, the name of its input
    lines: pa.Array  # for each row, its first line; its row number where a format has no lines
    failed: Sequence[FailedRow] = ()
    notes: Sequence[str] = ()  # the reader's decisions, for the user
    nested: pa.Array | None = None  # for JSON and XML, each record as JSON text; `table` is its leaves
    paths: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the key path of each nested column
    has_repeated_header: bool = False  # a row equal to the header was dropped

    def filter_rows(self, keep_mask: pa.Array) -> RowBatch:
        return replace(
            self,
            table=self.table.filter(keep_mask),
            files=self.files.filter(keep_mask),
            lines=self.lines.filter(keep_mask),
            nested=None if self.nested is None else self.nested.filter(keep_mask),
        )

    def take_first(self, row_count: int) -> RowBatch:
        return self.filter_rows(pa.array(np.arange(len(self.lines)) < row_count))

    def to_json(self) -> pa.Array:
        """Return each row as the text of a JSON object."""
        return to_json_objects(self.table) if self.nested is None else self.nested


def to_json_objects(table: pa.Table) -> pa.Array:
    parts: list[Any] = ["{"]
    for column_index, name in enumerate(table.column_names):
        values, quote = table.column(column_index).combine_chunks(), '"'
        if values.type != pa.string() or values.null_count or _needs_escapes(values):
            # JSON has no number for NaN or infinity, so those are text.
            float_sql = "if(isfinite(c0), to_json(c0), to_json(to_json(c0)::varchar))"
            json_sql = float_sql if pa.types.is_floating(values.type) else "to_json(c0)"
            encoded = evaluate_sql(pa.table([values], ["c"]), f"coalesce({json_sql}::varchar, 'null')")
            values, quote = encoded.column(0).combine_chunks(), ""
        parts[-1] += f"{',' if column_index else ''}{orjson.dumps(name).decode()}:{quote}"
        parts += [values, quote]
    parts[-1] += "}"
    return pc.binary_join_element_wise(*parts, "")


def _needs_escapes(text: pa.Array) -> bool:
    data = np.frombuffer(get_string_buffer(text)[0], np.uint8)
    return bool(((data < 32) | (data == ord('"')) | (data == ord("\\"))).any())


def get_string_buffer(text: pa.Array) -> tuple[memoryview, np.ndarray]:
    """Return the data buffer of the string array `text`, and the start offset of each value."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int32)[text.offset : text.offset + len(text) + 1]
    return memoryview(data or b"")[bounds[0] : bounds[-1]], bounds[:-1] - bounds[0]


def quote_literal(text: str) -> str:
    """Return `text` as a DuckDB string literal."""
    return "'" + text.replace("'", "''") + "'"


def evaluate_sql(table: pa.Table, *expressions: str) -> pa.Table:
    """Evaluate DuckDB `expressions` over `table`, whose columns are renamed to c0, c1, and so on."""
    renamed_table = table.rename_columns([f"c{i}" for i in range(table.num_columns)])
    with connect_duckdb() as connection:
        return connection.from_arrow(renamed_table).project(", ".join(expressions)).to_arrow_table()


def iter_slices(table: pa.Table, max_rows: int) -> Iterator[pa.Table]:
    """Yield slices of at most `max_rows` rows, each small enough to convert to one string array."""
    slice_rows = max(min(max_rows, len(table) * _MAX_SLICE_BYTES // (table.nbytes or 1)), 1)
    return (table.slice(start, slice_rows) for start in range(0, len(table), slice_rows))


def make_constant_array(text: str, row_count: int) -> pa.Array:
    """Return a dictionary array that repeats `text` `row_count` times."""
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), row_count), pa.array([text]))


def to_list_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_list(column.type):
        return column
    return evaluate_sql(pa.table([column], ["c"]), "if(c0 is null, null, [c0])").column(0).cast(STRING_LIST)


def concatenate_tables(tables: Iterable[pa.Table]) -> pa.Table:
    """Concatenate `tables` by column name. A column that is a list in any table becomes a list in all."""
    tables = list(tables)
    list_columns = {column.name for table in tables for column in table.schema if pa.types.is_list(column.type)}
    aligned_tables = [
        pa.table(
            {
                name: to_list_column(source_table[name]) if name in list_columns else source_table[name]
                for name in source_table.column_names
            }
        )
        for source_table in tables
    ]
    return pa.concat_tables(aligned_tables, promote_options="default")
