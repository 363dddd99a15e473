"""Normalizes records and encodes them as flat arrays for the Numba kernels."""

import unicodedata
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from threading import Semaphore
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import get_core_count, parallel_map
from goldhub.matching.auto.value_encoding import DROPPED, MAX_LETTERS, MAX_WORDS, ByteArray, encode_values

FloatArray = NDArray[np.float64]

_CHUNK_CELLS = 200_000
_LATIN = """a b v g d e zh z i k l m n o p r s t u f kh ts ch sh sch y e yu ya i ye g j
a v g d e z i th i k l m n x o p r s t y f ch ps o"""
_TRANSLITERATIONS = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th", "й": "y"}
# Cyrillic and Greek, so that a name meets its transliteration.
_TRANSLITERATIONS |= zip("абвгдежзиклмнопрстуфхцчшщыэюяієґјαβγδεζηθικλμνξοπρστυφχψω", _LATIN.split(), strict=True)
_IGNORED_CHARACTERS = frozenset("'’`ʼъьЪЬ\u00ad\u200c\u200d\u0640")
_fold_table = np.zeros(0x110000, np.int64)  # filled as characters are met
_folded_characters: set[str] = set()


class EncodedRecords(NamedTuple):
    stream: IntArray  # values, in the layout of `value_encoding`
    text: ByteArray  # the same memory
    starts: IntArray  # a cell's values begin at starts[row * column_count + column]
    column_count: int

    @property
    def rows(self) -> IntArray:
        return np.arange((len(self.starts) - 1) // max(self.column_count, 1))


def encode_records(
    table: pa.Table, names: Sequence[str], column_types: IntArray, core_semaphore: Semaphore | None = None
) -> EncodedRecords:
    """Encode the columns `names`; one that `table` lacks is missing in every row. `core_semaphore` limits threads."""
    present = set(table.column_names)
    columns = [table[name] if name in present else pa.chunked_array([pa.nulls(len(table))]) for name in names]
    chunk_row_count = _CHUNK_CELLS // max(len(names), 1) + 1
    starts = np.zeros(len(table) * len(names) + 1, np.int64)

    def encode_chunk(row: int) -> IntArray:
        cell_starts = starts[row * len(names) : (row + chunk_row_count) * len(names)]
        with core_semaphore or nullcontext():
            return _encode_chunk(
                [column.slice(row, chunk_row_count).combine_chunks() for column in columns], column_types, cell_starts
            )

    rows = range(0, len(table) if names else 0, chunk_row_count)
    chunks = list(parallel_map(encode_chunk, rows, len(rows) > 1))
    offsets = np.cumsum([0, *map(len, chunks)])
    stream = np.empty(offsets[-1], np.int64)
    starts[-1] = len(stream)

    def copy_chunk(chunk_index: int) -> None:
        stream[offsets[chunk_index] : offsets[chunk_index + 1]] = chunks[chunk_index]
        chunks[chunk_index] = stream[:0]  # frees it
        starts[:-1][rows[chunk_index] * len(names) : (rows[chunk_index] + chunk_row_count) * len(names)] += offsets[
            chunk_index
        ]

    list(parallel_map(copy_chunk, range(len(rows)), len(rows) > 1))
    return EncodedRecords(stream, stream.view(np.uint8), starts, len(names))


class InputSchema(NamedTuple):
    """The columns that a model reads from a table, and their types."""

    names: list[str]
    column_types: IntArray

    def encode_table(self, table: pa.Table, core_semaphore: Semaphore | None = None) -> EncodedRecords:
        return encode_records(table, self.names, self.column_types, core_semaphore)


class BackgroundEncoder:
    """Encodes the columns that a model reads.

    Training leaves one core idle, so a large table is encoded concurrently with it.
    """

    def __init__(self) -> None:
        self._pending: list[tuple[pa.Table, list[str], Future[EncodedRecords]]] = []
        self._core_semaphore = Semaphore(max(1, get_core_count() - 1))

    def start_encoding(self, table: pa.Table, input_schema: InputSchema) -> None:
        if len(table) * len(input_schema.names) > 5 * _CHUNK_CELLS:
            pool = ThreadPoolExecutor(1)
            self._pending = [
                (table, input_schema.names, pool.submit(input_schema.encode_table, table, self._core_semaphore))
            ]
            pool.shutdown(wait=False)

    def get_encoded_records(self, table: pa.Table, input_schema: InputSchema) -> EncodedRecords:
        pending, self._pending = self._pending, []
        if pending and pending[0][0] is table and pending[0][1] == input_schema.names:
            self._core_semaphore.release()  # training's core
            return pending[0][2].result()
        del pending
        return input_schema.encode_table(table)


def hash_values(texts: Sequence[str], column_type: int) -> IntArray:
    """Return the hash of each text as a value of `column_type`, or -1 where it has no letters."""
    encoded = encode_records(pa.table({"": pa.array(texts, pa.string())}), [""], np.array([column_type]))
    heads = np.append(encoded.stream, 0)[encoded.starts[:-1]]
    return np.where(np.diff(encoded.starts) > 0, heads >> 24 & (2**40 - 1), -1)


def _encode_chunk(columns: list[pa.Array], column_types: IntArray, cell_starts: IntArray) -> IntArray:
    texts, spans, first_indexes = [], [], []
    size = items = 0
    for column in columns:
        first = np.arange(len(column) + 1)
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            first[1:] = np.cumsum(column.value_lengths().fill_null(0).to_numpy())
            column = column.flatten()
        text, span = _get_byte_spans(column if pa.types.is_string(column.type) else column.cast(pa.string()))
        texts.append(text)
        spans.append(span + size)
        first_indexes.append(first + items)
        size, items = size + len(text), items + len(span)
    data = np.concatenate(texts)
    extend_fold_table(set(data[data >= 128].tobytes().decode()))
    stream = np.empty(3 * items + 3 * size, np.int64)  # ample, and only what is written takes memory
    scratch = np.empty(MAX_LETTERS + 8, np.uint8), np.empty(MAX_WORDS, np.int64)
    span_arrays = np.concatenate(spans), np.stack(first_indexes)
    return stream[
        : encode_values(
            data, *span_arrays, column_types, _fold_table, *scratch, stream, stream.view(np.uint8), cell_starts
        )
    ].copy()


def _get_byte_spans(column: pa.Array) -> tuple[ByteArray, IntArray]:
    """Return the bytes of a string array, and the start and stop of each value. A null is empty."""
    spans = np.zeros((len(column), 2), np.int64)
    if column.null_count == len(column):
        return np.empty(0, np.uint8), spans
    valid, offsets, data = column.buffers()
    ends = np.frombuffer(offsets, np.int32, len(column) + 1, column.offset * 4)
    spans[:, 0], spans[:, 1] = ends[:-1] - ends[0], ends[1:] - ends[0]
    if column.null_count:
        bits = np.unpackbits(np.frombuffer(valid, np.uint8, offset=column.offset // 8), bitorder="little")
        spans *= bits[column.offset % 8 :][: len(column), None]
    return np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]], spans


def extend_fold_table(characters: set[str]) -> None:
    for character in characters - _folded_characters:
        _fold_table[ord(character)] = _fold_character(character)
        _folded_characters.add(character)


def _fold_character(character: str) -> int:
    """Return up to three normalized letters for `character`, packed into 21 bits each."""
    category = unicodedata.category(character)
    # later scripts spell with marks
    if character in _IGNORED_CHARACTERS or (category == "Mn" and character < "\u0900"):
        return DROPPED
    if category[0] not in "LNM":
        return 0
    if category == "Nd":
        return ord("0") + unicodedata.digit(character)
    keep_composed = character >= "\u3000" or character.casefold() in _TRANSLITERATIONS
    normalized = unicodedata.normalize("NFKC" if keep_composed else "NFKD", character).casefold()
    letters = (
        "".join(_TRANSLITERATIONS.get(decomposed, decomposed) for decomposed in normalized if decomposed.isalnum())
        or character
    )
    return sum(ord(letter) << 21 * position for position, letter in enumerate(letters[:3]))


extend_fold_table(set(map(chr, range(128))))
