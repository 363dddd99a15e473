"""Hashes of row contents, which order rows independently of their position, id and source name."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.arrays import IntArray, get_text_buffers
from goldhub.common.kernels import njit_no_alloc, parallel_map
from goldhub.matching.auto.encoded_records import EncodedRecords
from goldhub.matching.auto.value_encoding import ByteArray, get_encoded_size, hash_letters, mix_hash, mix_hashes
from goldhub.matching.interface import SOURCE_COLUMN

ID_BITS = 24  # the low bits of a tie key, which come from the record id
_BATCH_ROW_COUNT = 50_000


@njit_no_alloc
def _add_text_hashes(data: ByteArray, bounds: IntArray, hashes: IntArray) -> None:
    for row in range(len(hashes)):
        hashes[row] = mix_hash(hashes[row] + hash_letters(data, bounds[row], bounds[row + 1]))


def hash_table_rows(table: pa.Table) -> IntArray:
    """Return a hash of each row's raw values. A source contributes through its rows, not its name."""
    hashes, names = np.zeros(len(table), np.int64), sorted({*table.column_names} - {SOURCE_COLUMN})

    def hash_batch(start: int) -> None:
        for name in names:
            column = table[name].slice(start, _BATCH_ROW_COUNT).combine_chunks()
            if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
                column = pc.binary_join(column.cast(pa.list_(pa.string())), "\n")
            texts = column.cast(pa.string()).fill_null("")
            _add_text_hashes(*get_text_buffers(texts), hashes[start : start + _BATCH_ROW_COUNT])

    list(parallel_map(hash_batch, range(0, len(table), _BATCH_ROW_COUNT), len(table) > _BATCH_ROW_COUNT))
    if SOURCE_COLUMN not in table.column_names or not len(table):
        return hashes
    sources = table[SOURCE_COLUMN].combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
    source_hashes = np.zeros(sources.max() + 1, np.int64)
    np.add.at(source_hashes, sources, hashes)
    return mix_hashes(hashes + source_hashes[sources])


@njit_no_alloc
def _fill_tie_keys(encoded: EncodedRecords, ids: IntArray, keys: IntArray) -> None:
    for row in range(len(ids)):
        index, content = encoded.starts[row * encoded.column_count], 0
        while index < encoded.starts[(row + 1) * encoded.column_count]:
            content = mix_hash(content + (encoded.stream[index] >> 24))
            index += get_encoded_size(encoded.stream[index])
        keys[row] = content << ID_BITS | mix_hash(ids[row]) & (1 << ID_BITS) - 1


def compute_tie_keys(encoded: EncodedRecords, ids: IntArray) -> IntArray:
    """Return keys that order records by their values, and by `ids` only where the values are equal."""
    keys = np.empty(len(ids), np.int64)
    _fill_tie_keys(encoded, ids, keys)
    return keys
