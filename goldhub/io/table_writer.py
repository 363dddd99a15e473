"""Streaming table writers, with protection against spreadsheet formula injection."""

import gzip
import io
import secrets
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.errors import InputError, UsageError
from goldhub.common.urls import is_database_url
from goldhub.io.arrow_reader import cast_to_text
from goldhub.io.file_discovery import contains_path
from goldhub.io.object_storage import FilePath, RemotePath, parse_path
from goldhub.io.output_types import to_flat_text, unquote_literals
from goldhub.io.row_batches import BATCH_ROWS, get_string_buffer, iter_slices, to_json_objects
from goldhub.io.xlsx_writer import write_sheet

SEPARATORS = {"csv": ",", "tsv": "\t", "psv": "|"}
OUTPUT_FORMATS = (*SEPARATORS, "jsonl", "json", "parquet", "xlsx")

_FORMULA = r"^[\s\x{a0}]*[=+\-@＝＋－＠]"
_MAY_START_FORMULA = np.isin(np.arange(256), list(b"=+-@ \t\r\n\f\xc2\xef"))
# Signed numbers and phone numbers contain no identifier, so they cannot call a function.
_SIGNED_NUMBER = r"(?i)^ *[+-][0-9 ().,/-]*(e[+-]?[0-9]+|%|(x|ext\.?) ?[0-9]+)?$"


def get_output_format(path: FilePath) -> str:
    """Return the format that the extension of `path` names. Raise UsageError if `path` is not a valid output."""
    file_format = Path(path.name.lower().removesuffix(".gz")).suffix[1:].replace("ndjson", "jsonl")
    if file_format not in OUTPUT_FORMATS:
        raise UsageError(f"{path}: the extension must be one of .{', .'.join(OUTPUT_FORMATS)}; .gz may follow it.")
    check_writable(path)
    return file_format


def check_writable(path: FilePath) -> None:
    if isinstance(path, Path) and (path.is_dir() or not path.parent.is_dir()):
        raise UsageError(f"{path} cannot be written: it must be a file in a folder that exists.")


def check_output_paths(paths: Sequence[str | Path], inputs: Sequence[str]) -> None:
    """Raise UsageError if one of `paths` is invalid, is repeated, or would overwrite or become one of `inputs`."""
    output_paths = list(map(parse_path, paths))
    input_paths = [_resolve_path(parse_path(value)) for value in inputs if not is_database_url(value)]
    for index, path in enumerate(output_paths):
        get_output_format(path)
        if _resolve_path(path) in map(_resolve_path, output_paths[:index]):
            raise UsageError(f"{path} is named for two outputs.")
        if any(contains_path(input_path, path) for input_path in input_paths):
            raise UsageError(f"{path} is an input, or would be one next time. Write it somewhere else.")


def _resolve_path(path: FilePath) -> FilePath:
    return path.resolve() if isinstance(path, Path) else path


def write_file(
    path: FilePath, tables: Iterable[pa.Table], *, id_columns: Collection[str] = (), raw: bool = False
) -> int:
    """Atomically write `tables` to `path`, in the format of its extension, and return the row count."""
    file_format = get_output_format(path)
    with ExitStack() as stack:
        stream: Any = stack.enter_context(open_atomic(path))
        if path.suffix.lower() == ".gz":
            stream = stack.enter_context(UnseekableGzipFile(path.name, "wb", 4, stream, mtime=0))
        return write_stream(stream, file_format, tables, id_columns=id_columns, raw=raw)


class UnseekableGzipFile(gzip.GzipFile):
    """Rejects seeks. GzipFile seeks only forwards, which zipfile, and so the xlsx writer, detects too late."""

    def seek(self, offset: int, whence: int = 0) -> int:
        if whence != io.SEEK_CUR:  # tell() uses SEEK_CUR
            raise io.UnsupportedOperation("seek")
        return super().seek(offset, whence)


@contextmanager
def open_atomic(path: FilePath, *, private: bool = False) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path`, keeping its mode, only if the block succeeds."""
    if isinstance(path, RemotePath):
        with path.open_atomic() as remote_stream:
            yield remote_stream
        return
    path = path.resolve()
    if path.exists() and not path.is_file():  # a pipe or device must not be replaced
        with path.open("wb") as stream:
            yield stream
        return
    temp_path = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        temp_path.touch(0o600 if private else 0o666, exist_ok=False)
        with temp_path.open("wb") as stream:
            if path.exists():
                temp_path.chmod(path.stat().st_mode)
            yield stream
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


def write_stream(
    stream: IO[bytes],
    file_format: str,
    tables: Iterable[pa.Table],
    *,
    id_columns: Collection[str] = (),
    raw: bool = False,
) -> int:
    """Write one or more `tables` with the same schema, and return the row count.

    In delimited text, a formula gets a leading apostrophe unless `raw` is set. A formula in `id_columns` raises
    InputError instead, because ids are never altered. Lists and structs become JSON in delimited text and xlsx.
    """
    row_count = 0

    def iter_counted_slices() -> Iterator[pa.Table]:
        nonlocal row_count
        for table in chain([first_table], remaining_tables):
            row_count += table.num_rows
            yield from iter_slices(table, 2 * BATCH_ROWS)

    remaining_tables = iter(tables)
    first_table = next(remaining_tables)
    if file_format in SEPARATORS:
        header = pa.table([[name] for name in first_table.column_names], first_table.column_names)
        stream.write(_encode_delimited(header, SEPARATORS[file_format], (), raw))
        encode_slice = partial(_encode_delimited, separator=SEPARATORS[file_format], id_columns=id_columns, raw=raw)
        with ThreadPoolExecutor(2) as pool:
            for table_slice in iter_counted_slices():
                halves = table_slice.slice(0, len(table_slice) // 2), table_slice.slice(len(table_slice) // 2)
                for text in pool.map(encode_slice, filter(len, halves)):
                    stream.write(text)
    elif file_format == "parquet":
        from pyarrow.parquet import ParquetWriter

        with ParquetWriter(stream, first_table.schema) as parquet:
            for table_slice in iter_counted_slices():
                parquet.write_table(table_slice)
    elif file_format == "xlsx":
        write_sheet(stream, first_table.schema, iter_counted_slices())
    else:
        _write_json(stream, iter_counted_slices(), as_array=file_format == "json")
    return row_count


def _encode_delimited(table: pa.Table, separator: str, id_columns: Collection[str], raw: bool) -> memoryview:
    cells = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        text = to_flat_text(column)
        view, starts = get_string_buffer(text)
        data = bytes(view) + b"\0"
        if not raw and _MAY_START_FORMULA[np.frombuffer(data, np.uint8)[starts]].any():
            text = _escape_formulas(text, name if name in id_columns else None)
        special_characters = f'"\r\n{separator}'
        if any(byte in data for byte in special_characters.encode()):
            quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
            text = pc.if_else(pc.match_substring_regex(text, f"[{special_characters}]"), quoted, text)
        cells.append(text.fill_null(""))
    cells[-1] = pc.binary_join_element_wise(cells[-1], "", "\n")
    return get_string_buffer(pc.binary_join_element_wise(*cells, separator))[0]


def _escape_formulas(text: pa.Array, id_column: str | None) -> pa.Array:
    is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER))
    if id_column and pc.any(is_formula).as_py():
        raise InputError(
            f'A spreadsheet would run the {id_column} "{text.filter(is_formula)[0]}" as a formula, and an id is '
            "never altered. Write Parquet or xlsx instead, or add `raw=True` to write all text as it is."
        )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def _write_json(stream: IO[bytes], tables: Iterator[pa.Table], as_array: bool) -> None:
    started = False
    for table_slice in tables:
        typed_columns = map(unquote_literals, table_slice.schema, table_slice.columns, strict=False)
        columns = [cast_to_text(column) if pa.types.is_timestamp(column.type) else column for column in typed_columns]
        objects = to_json_objects(pa.table(columns, table_slice.column_names))
        if as_array:
            stream.write(b"," if started else b"[")
            stream.write(get_string_buffer(pc.binary_join_element_wise(",\n", objects, ""))[0][1:])
        else:
            stream.write(get_string_buffer(pc.binary_join_element_wise(objects, "\n", ""))[0])
        started = True
    if as_array:
        stream.write(b"\n]\n" if started else b"[]\n")
