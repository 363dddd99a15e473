"""Compares two records: returns a comparison level for each column and the IDF of the shared part."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import njit_inline, njit_internal, njit_no_alloc, parallel_map
from goldhub.matching.auto.comparison_levels import (
    MISSING,
    SAME,
    SIMILAR,
    SWAPPED,
    compare_values,
    is_within_one_edit,
)
from goldhub.matching.auto.encoded_records import EncodedRecords, FloatArray
from goldhub.matching.auto.value_encoding import PHONE, ByteArray, get_encoded_size, get_idf, get_length, get_word_count

SCRATCH_SIZE, PREFETCH_PAIR_COUNT = 256, 128


class ComparisonConfig(NamedTuple):
    column_types: IntArray
    swap_columns: IntArray  # for each column, the column whose value it may hold by mistake, or -1
    aliases: IntArray  # hash table of the pairs of equivalent values


@njit_inline
def _get_cross_column_idf(encoded: EncodedRecords, cell_index: int, other_cell_index: int) -> float:
    """Return the IDF of the first values of the two cells if they are within one edit, else 0."""
    a, b = encoded.starts[cell_index], encoded.starts[other_cell_index]
    if a == encoded.starts[cell_index + 1] or b == encoded.starts[other_cell_index + 1]:
        return 0.0
    head, other_head = encoded.stream[a], encoded.stream[b]
    m, n = get_length(head), get_length(other_head)
    offset, other_offset = (a + 1 + get_word_count(head)) * 8, (b + 1 + get_word_count(other_head)) * 8
    if head >> 24 == other_head >> 24 or (
        min(m, n) >= 4 and is_within_one_edit(encoded.text, offset, m, other_offset, n)
    ):
        return min(get_idf(head), get_idf(other_head))
    return 0.0


@njit_inline
def _has_other_prefix(encoded: EncodedRecords, a: int, b: int) -> bool:
    """Return whether two phones of equal hash and length differ in the leading digit, which is not hashed."""
    return encoded.stream[a] == encoded.stream[b] and encoded.text[(a + 1) * 8] != encoded.text[(b + 1) * 8]


@njit_inline
def compare_column(
    encoded: EncodedRecords, config: ComparisonConfig, left: int, right: int, column: int, masks: IntArray
) -> tuple[int, float]:
    """Return the most similar level, and its IDF, over all pairs of values of rows `left` and `right`."""
    stream, starts = encoded.stream, encoded.starts
    cell_index, other_cell_index = left * encoded.column_count + column, right * encoded.column_count + column
    best_level, best_idf, column_type = MISSING, 0.0, config.column_types[column]
    a = starts[cell_index]
    while a < starts[cell_index + 1]:
        b = starts[other_cell_index]
        while b < starts[other_cell_index + 1]:
            if get_idf(stream[a]) and get_idf(stream[b]):
                level, idf = SAME, get_idf(stream[a])
                if stream[a] >> 24 != stream[b] >> 24 or (column_type == PHONE and _has_other_prefix(encoded, a, b)):
                    level, idf = compare_values(stream, encoded.text, a, b, column_type, config.aliases, masks)
                if best_level == MISSING or level < best_level or (level == best_level and idf > best_idf):
                    best_level, best_idf = level, idf
            b += get_encoded_size(stream[b])
        a += get_encoded_size(stream[a])
    if best_level >= SIMILAR and config.swap_columns[column] >= 0:
        shift = config.swap_columns[column] - column
        left_idf, right_idf = (
            _get_cross_column_idf(encoded, cell_index, other_cell_index + shift),
            _get_cross_column_idf(encoded, other_cell_index, cell_index + shift),
        )
        # One crossed value is enough only when the other has nothing to be compared with.
        has_missing_value = (
            starts[cell_index + shift] == starts[cell_index + shift + 1]
            or starts[other_cell_index + shift] == starts[other_cell_index + shift + 1]
        )
        if (left_idf and right_idf) or (has_missing_value and left_idf + right_idf):
            return SWAPPED, max(left_idf, right_idf) + 2
    return best_level, best_idf


@njit_internal
def prefetch_records(encoded: EncodedRecords, pairs: IntArray) -> int:
    """Load the records of `pairs` into the CPU cache. The caller must use the result, or the loads are elided."""
    total = 0
    for pair in range(len(pairs)):
        total += (
            encoded.starts[pairs[pair, 0] * encoded.column_count]
            + encoded.starts[pairs[pair, 1] * encoded.column_count]
        )
    for pair in range(len(pairs)):
        for side in range(2):
            cell = pairs[pair, side] * encoded.column_count
            first, last = encoded.starts[cell], encoded.starts[cell + encoded.column_count] - 1
            for line in range(5 if first <= last else 0):
                total += encoded.stream[min(first + 8 * line, last)]
    return total


@njit_no_alloc
def _compare_pairs(
    encoded: EncodedRecords,
    config: ComparisonConfig,
    pairs: IntArray,
    masks: IntArray,
    levels: NDArray[np.uint8],
    idf: FloatArray,
) -> int:
    prefetch_checksum = 0
    for pair in range(len(pairs)):
        if pair % PREFETCH_PAIR_COUNT == 0:
            prefetch_checksum += prefetch_records(encoded, pairs[pair : pair + PREFETCH_PAIR_COUNT])
        for column in range(encoded.column_count):
            comparison = compare_column(encoded, config, pairs[pair, 0], pairs[pair, 1], column, masks)
            levels[pair, column], idf[pair, column] = comparison
    return prefetch_checksum


def compare_pairs(
    encoded: EncodedRecords, config: ComparisonConfig, pairs: IntArray, batch_size: int = 20_000
) -> tuple[ByteArray, FloatArray]:
    """Return levels and IDF, each [pair, column]. More than `batch_size` pairs are compared in parallel."""
    levels, idf = np.empty((len(pairs), encoded.column_count), np.uint8), np.empty((len(pairs), encoded.column_count))

    def compare_batch(batch_start: int) -> None:
        rows = slice(batch_start, batch_start + batch_size)
        _compare_pairs(encoded, config, pairs[rows], np.zeros(SCRATCH_SIZE, np.int64), levels[rows], idf[rows])

    list(parallel_map(compare_batch, range(0, len(pairs), batch_size), len(pairs) > batch_size))
    return levels, idf
