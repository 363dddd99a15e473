"""Reader for Parquet files, Arrow IPC files and data frames. Typed values are converted to text."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.errors import InputError
from goldhub.io import header_detection, limits
from goldhub.io.row_batches import (
    BATCH_ROWS,
    STRING_LIST,
    RowBatch,
    evaluate_sql,
    get_string_buffer,
    iter_slices,
    make_constant_array,
)

if TYPE_CHECKING:
    import pandas as pd


def read_parquet(file: str, stream: IO[bytes]) -> Iterator[RowBatch]:
    import pyarrow.parquet

    try:
        seekable_stream = stream if stream.seekable() else io.BytesIO(stream.read())
        # Spark's times are by default read as nanoseconds, which wrap around outside 1677 to 2262.
        parquet = pyarrow.parquet.ParquetFile(seekable_stream, coerce_int96_timestamp_unit="us")
        row_groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        columns = [
            row_group.column(column_index) for row_group in row_groups for column_index in range(row_group.num_columns)
        ]
        limits.check_expansion(
            file,
            sum(column.total_compressed_size for column in columns),
            sum(column.total_uncompressed_size for column in columns),
        )
        if not parquet.metadata.num_rows:
            yield from iter_text_batches(file, [parquet.schema_arrow.empty_table()])
        yield from iter_text_batches(file, map(pa.table, parquet.iter_batches(BATCH_ROWS)))
    except pa.ArrowException as error:
        raise InputError(f"{file} cannot be read as Parquet: {error}") from error


def read_ipc(file: str, stream: IO[bytes]) -> Iterator[RowBatch]:
    """Read Arrow's IPC file format (Feather) or its stream format."""
    try:
        if cast(io.BufferedReader, stream).peek(6).startswith(b"ARROW1"):
            reader = pa.ipc.open_file(stream if stream.seekable() else io.BytesIO(stream.read()))
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(stream)
        yield from iter_text_batches(file, _combine_batches(reader.schema, batches))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} cannot be read as Arrow IPC: {error}") from error


def _combine_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield one or more tables, all but the last of at least BATCH_ROWS rows."""
    pending_batches: list[pa.RecordBatch] = []
    row_count = 0
    for batch in batches:
        if row_count >= BATCH_ROWS:
            yield pa.Table.from_batches(pending_batches, schema)
            pending_batches, row_count = [], 0
        pending_batches.append(batch)
        row_count += len(batch)
    yield pa.Table.from_batches(pending_batches, schema)


def convert_arrow_stream(name: str, frame: Any) -> pa.Table:
    """Return the rows of any object with the Arrow stream interface. A stream may be readable only once."""
    try:
        return pa.RecordBatchReader.from_stream(frame).read_all()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} cannot be read as a table: {error}") from error


def convert_frame(frame: pd.DataFrame) -> pa.Table:
    """Return `frame` as an Arrow table. A named index becomes a column, and a column of mixed types becomes text."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    columns = [_convert_series(values) for _, values in frame.items()]
    return pa.table(columns, header_detection.make_unique_column_names(map(str, frame.columns)))


def _convert_series(values: pd.Series) -> pa.Array:
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(values, from_pandas=True)
        if "extension<pandas." not in str(array.type):  # a period would be read as its ordinal
            return array
    return pa.array(values.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)


def iter_text_batches(name: str, tables: Iterable[pa.Table]) -> Iterator[RowBatch]:
    """Yield `tables` as text batches with consecutive row numbers. An empty table yields one batch with its columns."""
    row_number = 1
    for table in tables:
        while any(pa.types.is_struct(column.type) for column in table.schema):
            table = table.flatten()
        if not table.num_columns:
            raise InputError(f"{name} has no columns.")
        limits.check_column_count(name, table.num_columns)
        names = header_detection.make_unique_column_names(table.column_names)
        for table_slice in iter_slices(table, 4 * BATCH_ROWS) if len(table) else [table]:
            texts = list(map(partial(_to_sanitized_text, name), names, table_slice.columns, strict=False))
            yield RowBatch(
                pa.table(texts, names),
                make_constant_array(name, len(table_slice)),
                pa.arange(row_number, row_number + len(table_slice)),
            )
            row_number += len(table_slice)


def _to_sanitized_text(file: str, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    import duckdb

    try:
        column.validate(full=True)  # the Parquet reader does not check that text is UTF-8
        texts = cast_to_text(column)
    except (duckdb.Error, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f'{file}: the column "{name}" ({column.type}) cannot be read: {error}') from error
    # PostgreSQL cannot hold NUL.
    if pa.types.is_list(texts.type):
        if pc.any(pc.match_substring(pc.list_flatten(texts), "\0")).as_py():
            cleaned = evaluate_sql(pa.table([texts], ["c"]), "[replace(item, chr(0), '') for item in c0]")
            return cleaned.column(0).cast(STRING_LIST)
    elif not all(np.frombuffer(get_string_buffer(chunk)[0], np.uint8).all() for chunk in texts.chunks if len(chunk)):
        return pc.replace_substring(texts, "\0", "")
    return texts


def cast_to_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` as strings or lists of strings."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        if data_type.value_type == pa.string_view():  # Arrow cannot decode a dictionary of views
            column = column.cast(pa.dictionary(data_type.index_type, pa.string()))
        return cast_to_text(column.cast(column.type.value_type))
    if data_type in (pa.string(), pa.large_string(), pa.string_view(), pa.null()) or pa.types.is_integer(data_type):
        return column.cast(pa.string())
    if pa.types.is_decimal256(data_type):  # DuckDB has no such type, and Arrow would write 0 as 0E-9
        texts = [None if number is None else f"{number:f}" for number in column.to_pylist()]
        return pa.chunked_array([texts], pa.string())
    table = pa.table([column], ["c"])
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        return (
            evaluate_sql(table, f"[{_build_text_cast_sql('item', data_type.value_type)} for item in c0]")
            .column(0)
            .cast(STRING_LIST)
        )
    return evaluate_sql(table, _build_text_cast_sql("c0", data_type)).column(0)


def _build_text_cast_sql(value: str, data_type: pa.DataType) -> str:
    if pa.types.is_floating(data_type):
        # pandas turns whole numbers into floats as soon as one is missing.
        is_integral_sql = f"{value} = trunc({value}) and abs({value}) < 1e30"
        return f"if(isnan({value}), null, if({is_integral_sql}, {value}::hugeint::varchar, {value}::varchar))"
    if pa.types.is_timestamp(data_type):
        iso_sql = f"replace({value}::timestamp::varchar, ' ', 'T')"
        return f"{iso_sql} || 'Z'" if data_type.tz else f"regexp_replace({iso_sql}, 'T00:00:00$', '')"
    if pa.types.is_decimal(data_type) and data_type.precision == data_type.scale:  # DuckDB leaves out the leading zero
        return rf"regexp_replace({value}::varchar, '^(-?)\.', '\10.')"
    if pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type):  # some writers do not mark text as such
        decoded_sql = f"try(decode({value}))"
        return f"if(not contains({decoded_sql}, chr(0)), {decoded_sql}, {value}::varchar)"
    return f"to_json({value})::varchar" if pa.types.is_nested(data_type) else f"{value}::varchar"
