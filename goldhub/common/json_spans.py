"""JSON values as spans of their source text, split without copying or parsing.

A JSON library would convert numbers to doubles, and a thirty-digit decimal must be preserved exactly. DuckDB's
functions are also three times slower, and take milliseconds to plan. The text must be valid JSON.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numba import config, types
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic
from numpy.typing import NDArray

from goldhub.common.arrays import BoolArray, IntArray, get_text_buffers
from goldhub.common.kernels import njit_internal, njit_no_alloc

Bytes = NDArray[np.uint8]

QUOTE, BACKSLASH, COMMA, COLON, SPACE, LETTER_N, LETTER_U = b'"\\,: nu'
OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"
_LOW_BIT_OF_EACH_BYTE = 0x0101010101010101
_STRING = pa.string()
_UNESCAPE_TABLE = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)


@dataclass(frozen=True)
class JsonSpans:
    """JSON values as byte ranges of `data`. An empty span is an absent value."""

    data: Bytes
    starts: IntArray
    ends: IntArray

    @classmethod
    def from_texts(cls, texts: pa.Array) -> JsonSpans:
        data, offsets = get_text_buffers(texts.fill_null("") if texts.null_count else texts)
        return cls(data, offsets[:-1], offsets[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: IntArray | BoolArray | slice) -> JsonSpans:
        return JsonSpans(self.data, self.starts[rows], self.ends[rows])

    def starts_with(self, byte: int) -> BoolArray:
        if not len(self.data):
            return np.zeros(len(self), bool)
        return (self.data.take(self.starts, mode="clip") == byte) & (self.ends > self.starts)

    def has_value(self) -> BoolArray:
        """Return a mask of the values that are neither absent nor null."""
        return (self.ends > self.starts) & ~self.starts_with(LETTER_N)

    def get_properties(self, names: Sequence[str]) -> list[JsonSpans]:
        """Return each object's property for each of `names`, which must be distinct.

        Of duplicate properties, the last wins.
        """
        encoded_names = [name.encode() for name in names]
        offsets = np.cumsum([0, *map(len, encoded_names)])
        span_table = np.zeros((2, len(names), len(self)), np.int64)
        scratch_buffer = np.empty(6 * max(map(len, encoded_names), default=0), np.uint8)
        _find_properties(
            self.data,
            self.starts,
            self.ends,
            np.frombuffer(b"".join(encoded_names), np.uint8),
            offsets,
            scratch_buffer,
            span_table,
        )
        return [JsonSpans(self.data, starts, ends) for starts, ends in zip(*span_table, strict=True)]

    def get_children(self) -> tuple[IntArray, JsonSpans, JsonSpans]:
        """Return the row index, name (if any) and value of each object property and array item."""
        span_table = np.empty((5, 12 * len(self)), np.int64)
        while (count := _find_children(self.data, self.starts, self.ends, span_table)) > span_table.shape[1]:
            span_table = np.empty((5, count), np.int64)
        row, *span_offsets = span_table[:, :count]
        return row, JsonSpans(self.data, *span_offsets[:2]), JsonSpans(self.data, *span_offsets[2:])

    def flatten_arrays(self) -> tuple[IntArray, JsonSpans]:
        """Return the row indices and items of each array.

        Any other value counts as one item, since XML does not distinguish the two.
        """
        is_array = self.starts_with(OPEN_LIST)
        if not is_array.any():
            return np.arange(len(self)), self
        row, _, items = self.take(is_array).get_children()
        rows = np.concatenate([np.flatnonzero(~is_array), np.flatnonzero(is_array)[row]])
        starts, ends = (
            np.append(self.starts[~is_array], items.starts),
            np.append(self.ends[~is_array], items.ends),
        )
        order = np.argsort(rows, kind="stable")
        return rows[order], JsonSpans(self.data, starts[order], ends[order])

    def to_json(self, arrow_type: pa.DataType = _STRING) -> pa.Array:
        """Return the values as JSON text without whitespace; null where absent."""
        return self._copy_to_arrow(self.ends > self.starts, False).cast(arrow_type)

    def to_text(self) -> pa.Array:
        """Return strings unescaped and other values as JSON text; null where absent or null."""
        return self._copy_to_arrow(self.has_value(), True).cast(_STRING)

    def _copy_to_arrow(self, valid: BoolArray, unquote: bool) -> pa.Array:
        data, offsets = np.empty((self.ends - self.starts).sum(), np.uint8), np.zeros(len(self) + 1, np.int64)
        _copy_spans(self.data, self.starts, np.where(valid, self.ends, self.starts), unquote, data, offsets)
        validity_buffer = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
        buffers = [validity_buffer, pa.py_buffer(offsets), pa.py_buffer(data[: offsets[-1]])]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)


# Hot loops cast indexes to unsigned, which removes Numba's check for negative indexes. `| 32` maps a square bracket to
# the corresponding curly bracket.


@njit_internal
def _skip_separators(data: Bytes, offset: int, end: int) -> int:
    """Return the first offset from `offset` that is not whitespace, a comma or a colon."""
    while offset < end and (
        data[np.uint64(offset)] <= SPACE or data[np.uint64(offset)] == COMMA or data[np.uint64(offset)] == COLON
    ):
        offset += 1
    return offset


def _define_load_int64(_: Any, data: Any, offset: Any) -> Any:
    """Define a Numba intrinsic that loads the eight bytes at `offset` as an int64."""

    def generate_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        pointer_type = context.get_value_type(types.int64).as_pointer()
        return builder.load(builder.bitcast(builder.gep(array.data, [arguments[1]]), pointer_type), align=1)

    return types.int64(data, offset), generate_load


_load_int64: Any = intrinsic(_define_load_int64)
_trailing_zeros: Any = numbers.trailing_zeros
_HAS_INTRINSICS = not config.DISABLE_JIT  # type: ignore[attr-defined]


@njit_internal
def _find_quote_or_backslash(data: Bytes, offset: int, end: int) -> int:
    """Return the offset of the next quote or backslash, or `end`.

    Tests eight bytes at once with Mycroft's zero-byte test.
    """
    while _HAS_INTRINSICS and offset + 8 <= len(data) and offset < end:
        quotes, backslashes = (
            _load_int64(data, offset) ^ _LOW_BIT_OF_EACH_BYTE * QUOTE,
            _load_int64(data, offset) ^ _LOW_BIT_OF_EACH_BYTE * BACKSLASH,
        )
        match_bits = (
            (quotes - _LOW_BIT_OF_EACH_BYTE) & ~quotes | (backslashes - _LOW_BIT_OF_EACH_BYTE) & ~backslashes
        ) >> 7 & _LOW_BIT_OF_EACH_BYTE
        if match_bits:
            return min(offset + (_trailing_zeros(match_bits) >> 3), end)
        offset += 8
    while offset < end and data[offset] != QUOTE and data[offset] != BACKSLASH:
        offset += 1
    return min(offset, end)


@njit_internal
def _find_string_end(data: Bytes, offset: int, end: int) -> int:
    offset = _find_quote_or_backslash(data, offset + 1, end)
    while offset < end and data[np.uint64(offset)] == BACKSLASH:
        offset = _find_quote_or_backslash(data, offset + 2, end)
    return min(offset + 1, end)


@njit_internal
def _find_value_end(data: Bytes, offset: int, end: int) -> int:
    depth = 0
    while offset < end:
        byte = data[np.uint64(offset)]
        if byte == QUOTE:
            offset = _find_string_end(data, offset, end) - 1
            if not depth:
                return offset + 1
        elif byte | 32 == OPEN_OBJECT:
            depth += 1
        elif byte | 32 == CLOSE_OBJECT:
            if depth <= 1:
                return offset + depth
            depth -= 1
        elif not depth and (byte == COMMA or byte <= SPACE):
            return offset
        offset += 1
    return end


@njit_internal
def _parse_hex4(data: Bytes, offset: int) -> int:
    code_point = 0
    for index in range(offset, offset + 4):
        code_point = code_point * 16 + (data[index] & 15) + 9 * (data[index] >> 6)
    return code_point


@njit_internal
def _unescape_string(data: Bytes, offset: int, end: int, output: Bytes, output_offset: int) -> int:
    """Unescape `data[offset:end]` into `output` at `output_offset`, and return the end offset in `output`."""
    while offset < end:
        code_point = data[np.uint64(offset)] + 0
        offset += 1
        if code_point == BACKSLASH and data[offset] == LETTER_U:
            code_point, offset = _parse_hex4(data, offset + 1), offset + 5
            if (
                0xD800 <= code_point < 0xDC00
                and offset + 6 <= end
                and data[offset] == BACKSLASH
                and data[offset + 1] == LETTER_U
            ):
                code_point, offset = (
                    0x10000 + ((code_point & 0x3FF) << 10) + (_parse_hex4(data, offset + 2) & 0x3FF),
                    offset + 6,
                )
            code_point = 0xFFFD if 0xD800 <= code_point < 0xE000 else code_point
            continuation_count = (
                0 if code_point < 0x80 else 1 if code_point < 0x800 else 2 if code_point < 0x10000 else 3
            )
            for index in range(continuation_count, 0, -1):
                output[output_offset + index], code_point = 0x80 | code_point & 0x3F, code_point >> 6
            output[output_offset] = (
                code_point | (0xFF80 >> continuation_count) & 0xFF if continuation_count else code_point
            )
            output_offset += continuation_count
        elif code_point == BACKSLASH:
            output[output_offset] = _UNESCAPE_TABLE[data[offset]]
            offset += 1
        else:
            output[np.uint64(output_offset)] = code_point
        output_offset += 1
    return output_offset


@njit_internal
def _find_name_index(text: Bytes, offset: int, size: int, names: Bytes, offsets: IntArray, first_index: int) -> int:
    """Return the index of the name that equals the text, or -1. Properties tend to keep their order, so the search
    starts at `first_index`.
    """
    name_count = len(offsets) - 1
    for attempt in range(name_count):
        name_index = first_index + attempt - (name_count if first_index + attempt >= name_count else 0)
        if offsets[name_index + 1] - offsets[name_index] == size:
            matched_length = 0
            while (
                matched_length < size
                and text[np.uint64(offset + matched_length)] == names[np.uint64(offsets[name_index] + matched_length)]
            ):
                matched_length += 1
            if matched_length == size:
                return name_index
    return -1


@njit_no_alloc
def _find_properties(
    data: Bytes,
    starts: IntArray,
    ends: IntArray,
    names: Bytes,
    offsets: IntArray,
    scratch_buffer: Bytes,
    span_table: IntArray,
) -> None:
    for row in range(len(starts)):
        end = ends[row]
        offset, name_index = _skip_separators(data, starts[row], end), -1
        offset = _skip_separators(data, offset + 1, end) if offset < end and data[offset] == OPEN_OBJECT else end
        while offset < end and data[offset] == QUOTE:
            name_end = _find_quote_or_backslash(data, offset + 1, end)
            if escaped := name_end < end and data[np.uint64(name_end)] == BACKSLASH:
                name_end = _find_string_end(data, offset, end) - 1
            if escaped and name_end - offset - 1 <= len(scratch_buffer):
                name_index = _find_name_index(
                    scratch_buffer,
                    0,
                    _unescape_string(data, offset + 1, name_end, scratch_buffer, 0),
                    names,
                    offsets,
                    name_index + 1,
                )
            else:
                name_index = _find_name_index(data, offset + 1, name_end - offset - 1, names, offsets, name_index + 1)
            start = _skip_separators(data, name_end + 1, end)
            stop = _find_value_end(data, start, end)
            if name_index >= 0:
                span_table[0, name_index, row], span_table[1, name_index, row] = start, stop
            offset = _skip_separators(data, stop, end)


@njit_no_alloc
def _find_children(data: Bytes, starts: IntArray, ends: IntArray, span_table: IntArray) -> int:
    """Fill `span_table` and return the child count, which may exceed its capacity."""
    count = 0
    for row in range(len(starts)):
        end = ends[row]
        offset = _skip_separators(data, starts[row], end)
        is_object = offset < end and data[offset] == OPEN_OBJECT
        offset = (
            _skip_separators(data, offset + 1, end)
            if is_object or (offset < end and data[offset] == OPEN_LIST)
            else end
        )
        while offset < end and data[offset] | 32 != CLOSE_OBJECT:
            name_end = _find_value_end(data, offset, end) if is_object else offset
            start = _skip_separators(data, name_end, end)
            stop = _find_value_end(data, start, end)
            if count < span_table.shape[1]:
                span_table[0, count], span_table[1, count], span_table[2, count] = row, offset, name_end
                span_table[3, count], span_table[4, count] = start, stop
            count += 1
            offset = _skip_separators(data, stop, end)
    return count


@njit_no_alloc
def _copy_spans(data: Bytes, starts: IntArray, ends: IntArray, unquote: bool, output: Bytes, offsets: IntArray) -> None:
    output_offset = offsets[0]
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
        if unquote and start < end and data[start] == QUOTE:
            output_offset = _unescape_string(data, start + 1, end - 1, output, output_offset)
        elif start < end and data[start] | 32 == OPEN_OBJECT:
            while start < end:
                stop = _find_value_end(data, start, end) if data[start] == QUOTE else start + 1
                for index in range(start, stop if data[start] > SPACE else start):
                    output[output_offset], output_offset = data[index], output_offset + 1
                start = stop
        else:
            for index in range(end - start):
                output[np.uint64(output_offset + index)] = data[np.uint64(start + index)]
            output_offset += end - start
        offsets[row + 1] = output_offset
