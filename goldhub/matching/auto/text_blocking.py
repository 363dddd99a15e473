"""Blocking keys of the text model: a prefix filter on the rarest tokens, and MinHash bands of the name's trigrams.

A record's keys depend only on the record and the stored vocabulary.
"""

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import njit_internal, njit_no_alloc, parallel_map
from goldhub.matching.auto.blocking import RowKeys, insert_key
from goldhub.matching.auto.encoded_records import EncodedRecords
from goldhub.matching.auto.term_frequencies import PLACEHOLDER_COUNT
from goldhub.matching.auto.tokens import (
    IN_NAME,
    IN_OTHER,
    IS_WHOLE_NAME,
    IS_WHOLE_VALUE,
    TokenArray,
    TokenVectors,
    Vocabulary,
    create_trigram_scratch,
    mark_trigrams,
)
from goldhub.matching.auto.value_encoding import ByteArray, mix_hash

_RAREST_TOKEN_COUNT, _WHOLE_VALUE_COUNT, _NAME_TOKEN_COUNT, _UNSEEN_TOKEN_COUNT, _QUALIFIER_COUNT = 6, 6, 5, 2, 3
_BAND_COUNT, _BAND_SIZE = 4, 3
_MAX_KEYS_PER_ROW = 40
_MAX_BLOCK_SIZE, _MIN_BLOCK_SIZE = 40, 8  # expected records per key: in a small input and in a large one
_COMPARISON_BUDGET = 4_000_000  # the block size times the record count
_MAX_NAME_COUNT = 200  # a more frequent name is a key only together with another token
_TOKEN_DEPENDENCE = 8  # two tokens of a name co-occur this many times more often than by chance
_BATCH_ROW_COUNT = 20_000


def compute_text_keys(
    encoded: EncodedRecords, vocabulary: Vocabulary, vectors: TokenVectors, total_row_count: int
) -> RowKeys:
    """Return each row's keys under a model that was trained for `total_row_count` records."""
    row_count = len(vectors.starts) - 1
    block_size = np.clip(_COMPARISON_BUDGET / max(total_row_count, 1), _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE)
    max_count = max(2, int(block_size * vocabulary.record_count / max(total_row_count, 1)))

    def compute_batch(first_row: int) -> tuple[IntArray, IntArray]:
        key_counts = np.empty(min(_BATCH_ROW_COUNT, row_count - first_row), np.int64)
        keys, selected = np.empty(len(key_counts) * _MAX_KEYS_PER_ROW, np.int64), np.empty(_MAX_KEYS_PER_ROW, np.int64)
        _fill_keys(
            encoded, vocabulary, vectors, first_row, max_count, *create_trigram_scratch(), selected, keys, key_counts
        )
        return keys[: key_counts.sum()].copy(), key_counts

    starts = range(0, max(row_count, 1), _BATCH_ROW_COUNT)
    keys, key_counts = zip(*parallel_map(compute_batch, starts, len(starts) > 1), strict=True)
    return RowKeys(np.concatenate(keys), np.cumsum(np.concatenate([[0], *key_counts])))


@njit_internal
def _select_rarest(
    tokens: TokenArray, flags: int, min_count: int, max_count: int, limit: int, selected: IntArray
) -> int:
    """Fill `selected` with the indexes of the `limit` rarest `tokens` with any of `flags`. Return their number."""
    size = 0
    for index in range(len(tokens)):
        token = tokens[index]
        if token.flags & flags and min_count <= token.count <= max_count:
            position = size
            while position:
                previous = tokens[selected[position - 1]]
                if previous.count / previous.weight**2 <= token.count / token.weight**2:
                    break
                selected[position] = selected[position - 1]
                position -= 1
            selected[position], size = index, min(size + 1, limit)
    return size


@njit_internal
def _compute_band(vocabulary: Vocabulary, marks: ByteArray, marked: IntArray, bucket_count: int, band: int) -> int:
    """Return an IDF-weighted MinHash signature of the name's trigrams, or 0 if it has none."""
    signature = 0
    for seed in range(band * _BAND_SIZE, (band + 1) * _BAND_SIZE):
        min_rank, min_bucket = np.inf, 0
        for bucket in marked[:bucket_count]:
            if marks[bucket] & IN_NAME:
                rank = (mix_hash(bucket << 8 | seed) & 0xFFFFFF) / vocabulary.trigram_idf[bucket] ** 2
                if rank < min_rank:
                    min_rank, min_bucket = rank, bucket
        signature = signature << 16 | min_bucket
    return signature << 4 | band if signature else 0


@njit_no_alloc
def _fill_keys(
    encoded: EncodedRecords,
    vocabulary: Vocabulary,
    vectors: TokenVectors,
    first_row: int,
    max_count: int,
    marks: ByteArray,
    marked: IntArray,
    selected: IntArray,
    keys: IntArray,
    key_counts: IntArray,
) -> None:
    stop = zero = first_row * 0  # a literal would compile each callee again
    any_count, in_name = zero + PLACEHOLDER_COUNT, zero + IN_NAME
    for row in range(first_row, first_row + len(key_counts)):
        start, tokens = stop, vectors.tokens[vectors.starts[row] : vectors.starts[row + 1]]
        for flags, min_count, greatest_count, limit in (
            (in_name | IN_OTHER, zero + 2, max_count, zero + _RAREST_TOKEN_COUNT),
            (zero + IS_WHOLE_VALUE, zero, max_count, zero + _WHOLE_VALUE_COUNT),
            (in_name, zero, zero, zero + _UNSEEN_TOKEN_COUNT),
        ):
            for i in range(_select_rarest(tokens, flags, min_count, greatest_count, limit, selected)):
                stop = insert_key(keys, start, stop, tokens[selected[i]].hash)
        size = _select_rarest(tokens, in_name, zero + 2, any_count, zero + _NAME_TOKEN_COUNT, selected)
        for i in range(size):
            a = tokens[selected[i]]
            if a.count <= max_count:
                stop = insert_key(keys, start, stop, a.hash)
            for j in range(i + 1, size if a.count > max_count else 0):
                b = tokens[selected[j]]
                if _TOKEN_DEPENDENCE * np.int64(a.count) * b.count <= max_count * vocabulary.record_count:
                    stop = insert_key(keys, start, stop, mix_hash(a.hash) + mix_hash(b.hash))
        for name_index in range(len(tokens)):
            name = tokens[name_index]
            if not name.flags & IS_WHOLE_NAME:
                continue
            size = _select_rarest(tokens, zero + IN_OTHER, zero + 2, any_count, zero + _QUALIFIER_COUNT, selected)
            if name.count > _MAX_NAME_COUNT and size > 0:
                for i in range(size):
                    stop = insert_key(keys, start, stop, name.hash + tokens[selected[i]].hash)
                continue
            stop = insert_key(keys, start, stop, name.hash)
            bucket_count = mark_trigrams(encoded, vocabulary, row, zero, marks, marked, zero)
            for band in range(_BAND_COUNT):
                signature = _compute_band(vocabulary, marks, marked, bucket_count, band)
                if signature != 0:
                    stop = insert_key(keys, start, stop, signature)
            for i in range(bucket_count):
                marks[marked[i]] = 0
        key_counts[row - first_row] = stop - start
