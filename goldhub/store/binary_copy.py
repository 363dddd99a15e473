"""Arrow in and out of PostgreSQL's binary COPY format, a column at a time.

The format: https://www.postgresql.org/docs/current/sql-copy.html, "Binary Format".
"""

import select
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import pq, sql
from psycopg.adapt import Dumper
from psycopg.pq.abc import PGconn, PGresult

from goldhub.model.identifiers import Int64Array

_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_TRAILER = b"\xff\xff"
_INT8_OID = 20
_POSTGRES_EPOCH_US = 946_684_800_000_000  # PostgreSQL's epoch is 2000-01-01
_ROWS_PER_SEND = 8192
_BYTES_PER_READ = 32 << 20

_WIRE_DTYPES = {
    pa.bool_(): "?",
    pa.int16(): ">i2",
    pa.int32(): ">i4",
    pa.int64(): ">i8",
    pa.float64(): ">f8",
    pa.timestamp("us", "UTC"): ">i8",
}
_ARRAY_ELEMENT_DTYPE = np.dtype([("size", ">i4"), ("value", ">i8")])


def _to_row_bytes(values: np.ndarray) -> pa.Array:
    """Return the bytes of each row of `values` as an Arrow binary array."""
    width = values.nbytes // max(len(values), 1)
    offsets = np.arange(len(values) + 1, dtype=np.int64) * width
    return _build_binary_array(offsets, np.ascontiguousarray(values).view(np.uint8).reshape(-1))


def _build_binary_array(offsets: Int64Array, data: Any) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _join_binary(*parts: Any) -> pa.Array:
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary()), null_handling="replace")


def _encode_int8_arrays(values: Int64Array, offsets: Int64Array) -> pa.Array:
    array_headers = np.tile(np.array([1, 0, _INT8_OID, 0, 1], ">i4"), (len(offsets) - 1, 1))
    array_headers[:, 3] = np.diff(offsets)
    elements = np.empty(len(values), _ARRAY_ELEMENT_DTYPE)
    elements["size"], elements["value"] = 8, values
    return _join_binary(
        _to_row_bytes(array_headers),
        _build_binary_array(offsets * _ARRAY_ELEMENT_DTYPE.itemsize, elements.view(np.uint8)),
    )


def _encode_batch(batch: pa.RecordBatch) -> pa.Array:
    """Return each row of `batch` in COPY format, where a field is its size followed by its bytes.

    Concatenation is slow, so adjacent fixed-width fields are packed together.
    """
    parts, fixed_width_parts = [], [np.full(len(batch), batch.num_columns, ">i2")]
    for column in batch:
        if column.type in _WIRE_DTYPES and not column.null_count:
            numbers = _to_wire_values(column)
            fixed_width_parts += [np.full(len(batch), numbers.itemsize, ">i4"), numbers]
        else:
            data = _encode_column(column)
            fixed_width_parts.append(pc.binary_length(data).fill_null(-1).to_numpy().astype(">i4"))
            parts += [_to_row_bytes(np.rec.fromarrays(fixed_width_parts)), data]
            fixed_width_parts = []
    return _join_binary(*parts, *([_to_row_bytes(np.rec.fromarrays(fixed_width_parts))] if fixed_width_parts else []))


def _to_wire_values(column: pa.Array) -> np.ndarray:
    rebased = pc.subtract(column.cast(pa.int64()), _POSTGRES_EPOCH_US) if pa.types.is_timestamp(column.type) else column
    filled = rebased.fill_null(pa.scalar(0).cast(rebased.type)) if rebased.null_count else rebased
    return filled.to_numpy(zero_copy_only=False).astype(_WIRE_DTYPES[column.type])


def _encode_column(column: pa.Array) -> pa.Array:
    if column.type in _WIRE_DTYPES:
        return pc.if_else(column.is_valid(), _to_row_bytes(_to_wire_values(column)), None)
    if pa.types.is_list(column.type):
        offsets = column.offsets.to_numpy().astype(np.int64)
        return _encode_int8_arrays(column.flatten().to_numpy(), offsets - offsets[0])
    return column.cast(pa.large_binary())


def copy_in(connection: psycopg.Connection, table: str, rows: pa.Table) -> None:
    """Copy `rows` into `table`.

    Each column's Arrow type must match its SQL type; a list is a bigint[] without nulls.
    """
    if not rows.num_rows:
        return
    rows = rows.select(sorted(rows.column_names, key=lambda name: rows[name].type not in _WIRE_DTYPES))
    column_list = sql.SQL(", ").join(map(sql.Identifier, rows.column_names))
    with connection.cursor().copy(t"copy {table:i} ({column_list:q}) from stdin (format binary)") as copy:
        copy.write(_HEADER)
        for batch in rows.to_batches(_ROWS_PER_SEND):
            if batch.num_rows:
                encoded_rows = _encode_batch(batch)
                _, offsets, data = encoded_rows.buffers()
                copy.write(memoryview(data)[: np.frombuffer(offsets, np.int64)[len(encoded_rows)]])
                _flush_output(connection.pgconn)  # otherwise libpq moves its whole output buffer on each send
        copy.write(_TRAILER)


def _read_numbers(data: bytes, offsets: Int64Array, wire_dtype: str) -> np.ndarray:
    dtype = np.dtype(wire_dtype)
    unaligned_view = np.ndarray(len(data) - dtype.itemsize + 1, dtype, data, strides=(1,))
    return unaligned_view[offsets].astype(dtype.newbyteorder("="))


def _decode_rows(messages: list[Any], schema: pa.Schema) -> pa.Table:
    sizes = np.fromiter(map(len, messages), np.int64, len(messages))
    data = b"".join([*messages, bytes(8)])  # padding, so that a number can be read when the last field is null
    offsets = np.cumsum(sizes) - sizes + 2
    columns = []
    for arrow_type in schema.types:
        sizes = _read_numbers(data, offsets, ">i4")
        starts, null_mask = offsets + 4, sizes < 0
        offsets = starts + np.maximum(sizes, 0)
        if arrow_type in _WIRE_DTYPES:
            numbers = _read_numbers(data, starts, _WIRE_DTYPES[arrow_type])
            numbers = numbers + _POSTGRES_EPOCH_US if pa.types.is_timestamp(arrow_type) else numbers
            columns.append(pa.array(numbers, arrow_type, mask=null_mask))
        else:
            values_and_gaps = _build_binary_array(np.column_stack([starts, offsets]).reshape(-1), data)
            values = values_and_gaps.take(pa.array(np.arange(len(starts)) * 2, mask=null_mask))
            columns.append(values.cast(pa.binary()).view(arrow_type))
    return pa.table(columns, schema=schema)


def _wait_for_socket(pgconn: PGconn, sending: bool = False) -> None:
    poller = select.poll()
    poller.register(pgconn.socket, select.POLLIN | select.POLLOUT * sending)
    poller.poll()
    pgconn.consume_input()


def _flush_output(pgconn: PGconn) -> None:
    while pgconn.flush():
        _wait_for_socket(pgconn, sending=True)


def _read_next_result(pgconn: PGconn) -> PGresult | None:
    while pgconn.is_busy():
        _wait_for_socket(pgconn)
    return pgconn.get_result()


def _iter_message_batches(pgconn: PGconn) -> Iterator[list[bytes]]:
    """Yield batches of COPY messages, one message per row.

    The first message begins with the header; the last is the trailer.
    """
    messages, buffered_bytes = [], 0
    while True:
        size, message = pgconn.get_copy_data(1)
        if size > 0:
            messages.append(bytes(message))
            buffered_bytes += size
            if buffered_bytes > _BYTES_PER_READ:
                yield messages
                messages, buffered_bytes = [], 0
        elif size == 0:
            _wait_for_socket(pgconn)
        else:
            yield messages
            return


def _drain_results(pgconn: PGconn) -> None:
    while result := _read_next_result(pgconn):
        if result.status == pq.ExecStatus.COPY_OUT:
            deque(_iter_message_batches(pgconn), 0)


def copy_out(
    connection: psycopg.Connection, query: str, parameters: Mapping[str, Any], schema: pa.Schema
) -> Iterator[pa.Table]:
    """Yield the rows of `query`, about 32 MiB at a time. `connection` is busy until the iterator is exhausted.

    Uses libpq directly: psycopg's `Copy.read` is five times slower, and holds a lock that deadlocks the garbage
    collector when a caller drops the iterator.
    """
    pgconn, header = connection.pgconn, _HEADER
    statement = psycopg.ClientCursor(connection).mogrify(
        f"copy ({query}) to stdout (format binary)", parameters or None
    )
    pgconn.send_query(statement.encode())
    try:
        _flush_output(pgconn)
        if (result := _read_next_result(pgconn)) and result.status == pq.ExecStatus.COPY_OUT:
            for messages in filter(None, _iter_message_batches(pgconn)):
                messages[0], header = messages[0][len(header) :], b""
                if rows := messages[:-1] if messages[-1] == _TRAILER else messages:
                    yield _decode_rows(rows, schema)
            result = _read_next_result(pgconn)
    except BaseException:
        with suppress(psycopg.Error):
            connection.cancel_safe()
            _drain_results(pgconn)
        raise
    _drain_results(pgconn)
    if result and result.status != pq.ExecStatus.COMMAND_OK:
        raise psycopg.errors.error_from_result(result)


class IntsDumper(Dumper):
    """Adapts a NumPy integer array to a bigint[] query parameter."""

    oid = psycopg.postgres.types["int8"].array_oid

    def dump(self, obj: Int64Array) -> bytes:
        return b"{" + ",".join(map(str, obj.tolist())).encode() + b"}"

    def quote(self, obj: Int64Array) -> bytes:
        return b"'" + self.dump(obj) + b"'"
