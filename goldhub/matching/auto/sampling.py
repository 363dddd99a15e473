"""Samples the rows and pairs used for training.

Rows are ordered by a hash of their values, so sampling is deterministic.
"""

from dataclasses import dataclass

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import parallel_map
from goldhub.matching.auto.blocking import FOUR_WORDS, PREFIX, SUFFIX, get_first_value_hashes, get_part_hashes_and_idf
from goldhub.matching.auto.encoded_records import EncodedRecords
from goldhub.matching.auto.term_frequencies import find_run_starts, sort_unique
from goldhub.matching.auto.value_encoding import CODE, EMAIL, NUMBER, mix_hashes

_MAX_SMALL_BLOCK_SIZE = 40
_RANDOM_CELLS = 200_000
MAX_UNSAMPLED_ROW_COUNT = 100_000
_SAMPLE_SIZE_FACTOR = 64


@dataclass(frozen=True)
class CandidatePairs:
    rows: IntArray  # [pair, 2], each once
    indexes_by_column: list[IntArray]  # for each column, pairs that were chosen without a look at any other column


def sample_rows(row_hashes: IntArray) -> IntArray:
    """Return the training rows, in an order that depends only on `row_hashes`.

    A pair survives sampling with the square of the sampling rate, so the sample grows as the root of the row count.
    """
    order = np.argsort(row_hashes)
    starts = find_run_starts(row_hashes[order])
    # Numbering identical rows lets them be sampled independently.
    occurrences = np.arange(len(order)) - np.repeat(starts, np.diff(starts, append=len(order)))
    ranks = mix_hashes(row_hashes[order] + occurrences)
    if len(order) > MAX_UNSAMPLED_ROW_COUNT:
        size = int(_SAMPLE_SIZE_FACTOR * np.sqrt(len(order)))
        sample = np.argpartition(ranks, size)[:size]
        order, ranks = order[sample], ranks[sample]
    return order[np.argsort(ranks)]


def sample_random_pairs(row_count: int, column_count: int) -> IntArray:
    count = min(row_count * (row_count - 1) // 2, _RANDOM_CELLS // max(column_count, 8), 4 * row_count + 4_000)
    steps = np.arange(count)
    left = steps % max(row_count, 1)
    return np.stack([left, (left + 1 + steps // max(row_count, 1)) % max(row_count, 1)], 1)


def sample_multi_column_pairs(values: IntArray) -> IntArray:
    """Neighbours among the records that agree on two columns, or on all."""
    sorted_columns = sorted(values, key=lambda hashes: -len(sort_unique(hashes)))
    keys = [np.sum([mix_hashes(hashes + column_index) for column_index, hashes in enumerate(sorted_columns)], 0)]
    keys += [
        mix_hashes(a + mix_hashes(b)) * (a != 0) * (b != 0)
        for i, a in enumerate(sorted_columns[:7])
        for b in sorted_columns[i + 1 : 7]
    ]
    return _unpack_pairs(
        sort_unique(np.concatenate([_sample_neighbour_pairs(key[:, None], 1, len(key)) for key in keys]))
    )


def sample_equal_key_pairs(keys: IntArray, max_count: int) -> IntArray:
    """Return at most `max_count` pairs of adjacent rows with equal nonzero `keys`."""
    packed_pairs = _sample_neighbour_pairs(keys[:, None], 1, len(keys))
    return _unpack_pairs(packed_pairs[:: len(packed_pairs) // max_count + 1])


def sample_candidate_pairs(encoded: EncodedRecords, column_types: IntArray, required_pairs: IntArray) -> CandidatePairs:
    """Pairs that share a value, a rare word, a beginning or an end in some column, and `required_pairs`."""
    row_count, first_hashes = len(encoded.rows), get_first_value_hashes(encoded)
    filled = np.count_nonzero(np.diff(encoded.starts)) // row_count  # sparse columns need few pairs
    budget = (40_000 + 4 * row_count) // max(int(filled), 3)

    def sample_column_pairs(column: int) -> IntArray:
        values, column_type = first_hashes[column, :, None], column_types[column]
        packed_pairs = _sample_neighbour_pairs(values, 12, budget // 2, budget // 20)
        if column_type < CODE:
            words = get_part_hashes_and_idf(encoded, column, FOUR_WORDS, encoded.rows)[0]
            words *= (words != values) & (column_type != EMAIL or np.arange(4) == 0)
            packed_pairs = np.append(packed_pairs, _sample_neighbour_pairs(words, 12, budget, budget // 20))
        return sort_unique(packed_pairs)

    packed_pairs = list(parallel_map(sample_column_pairs, range(encoded.column_count), row_count >= 10_000))
    others = [required_pairs.min(1) << 24 | required_pairs.max(1)]
    for column in np.flatnonzero((column_types < NUMBER) & (row_count < 10_000)).tolist():
        ends = (get_part_hashes_and_idf(encoded, column, part, encoded.rows)[0] for part in (PREFIX, SUFFIX))
        others += [_sample_neighbour_pairs(array, 4, budget // 6) for array in ends]
    packed = sort_unique(np.concatenate(packed_pairs + others))
    return CandidatePairs(_unpack_pairs(packed), [np.searchsorted(packed, array) for array in packed_pairs])


def _sample_neighbour_pairs(
    keys: IntArray, window: int, budget: int, large_block_budget: int | None = None
) -> IntArray:
    """Packed pairs of rows that are near each other among those with one key.

    Small blocks come first. With `large_block_budget`, the large ones give only that many pairs.
    """
    rows, column_indexes = np.nonzero(keys)
    entries = np.sort(keys[rows, column_indexes] << 24 | rows)
    keys, rows = entries >> 24, entries & (2**24 - 1)
    sizes = np.diff(find_run_starts(keys), append=len(keys))
    sizes = np.repeat(sizes, sizes)
    keys, rows, sizes = keys[sizes > 1], rows[sizes > 1], sizes[sizes > 1]
    packed_pairs, ranks = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for gap in range(1, window + 1):
        indexes = np.flatnonzero((keys[gap:] == keys[:-gap]) & (rows[gap:] != rows[:-gap]))
        if large_block_budget is not None:
            large = indexes[sizes[indexes] > _MAX_SMALL_BLOCK_SIZE] if gap == 1 else indexes[:0]
            indexes = np.append(
                indexes[sizes[indexes] <= _MAX_SMALL_BLOCK_SIZE], large[:: len(large) // max(large_block_budget, 1) + 1]
            )
        packed_pairs.append(rows[indexes] << 24 | rows[indexes + gap])
        ranks.append(np.where(sizes[indexes] > _MAX_SMALL_BLOCK_SIZE, 0, sizes[indexes] * gap))
    pairs = np.concatenate(packed_pairs)
    if len(pairs) > budget:
        pairs = pairs[np.argsort(np.concatenate(ranks) << 48 | mix_hashes(pairs) & (2**48 - 1))[:budget]]
    return pairs


def _unpack_pairs(pairs: IntArray) -> IntArray:
    return np.stack([pairs >> 24, pairs & (2**24 - 1)], 1)
