"""Blocking keys.

A blocking rule combines up to three parts of a record, and yields a key if their total IDF is high enough.
"""

from typing import NamedTuple

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import njit_inline, njit_internal, njit_no_alloc, parallel_map
from goldhub.matching.auto.encoded_records import EncodedRecords, FloatArray
from goldhub.matching.auto.term_frequencies import sort_unique
from goldhub.matching.auto.value_encoding import (
    get_encoded_size,
    get_hash,
    get_idf,
    get_length,
    get_word_count,
    hash_letters,
    mix_hash,
)

VALUE, PREFIX, SUFFIX, WORD, _, FOUR_WORDS = range(6)
PART_DESCRIPTIONS = ("", "start of ", "end of ", "rarest word of ", "two rarest words of ", "four rarest words of ")
PART_WIDTHS = np.array([1, 1, 1, 1, 2, 4])
KEY_BITS = 35  # the rest of an int64 is for a row
_AFFIX_LENGTH = 4


class BlockingRules(NamedTuple):
    """The blocking rules of a model. Every record also has one key for all its values combined."""

    parts: IntArray  # [rule, slot, 2]: a column and a part. A rule ends where the column is -1
    min_idf: FloatArray  # [rule]: the least total IDF of the parts, in bits


class RowKeys(NamedTuple):
    keys: IntArray  # sorted and distinct within each row
    starts: IntArray

    @property
    def rows(self) -> IntArray:
        """The row of each key."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def union(self, other: RowKeys) -> RowKeys:
        """Return the keys that each row has in either."""
        entries = sort_unique(np.concatenate([part.rows << KEY_BITS | part.keys for part in (self, other)]))
        return RowKeys(entries & (1 << KEY_BITS) - 1, np.searchsorted(entries, np.arange(len(self.starts)) << KEY_BITS))


@njit_inline
def _extract_parts(encoded: EncodedRecords, cell: int, part: int, part_entries: IntArray) -> int:
    """Fill `part_entries` with the hash and IDF for that part of each value."""
    stream, index, count = encoded.stream, encoded.starts[cell], 0
    while index < encoded.starts[cell + 1]:
        head = stream[index]
        if not get_idf(head):
            pass
        elif part == VALUE:
            part_entries[count] = head
            count += 1
        elif part <= SUFFIX:
            size = min(_AFFIX_LENGTH, get_length(head))
            start = (index + 1 + get_word_count(head)) * 8 + (get_length(head) - size if part == SUFFIX else 0)
            idf = int(8 * min(get_idf(head), 2.5 * size))
            part_entries[count] = hash_letters(encoded.text, start, start + size) << 24 | idf << 16
            count += 1
        else:
            rank_limit = 1 << 62
            for _ in range(PART_WIDTHS[part]):
                max_rank = -1
                for word in range(index + 1, index + 1 + get_word_count(head)):
                    rank = (stream[word] >> 16 & 255) << 40 | get_hash(stream[word])
                    if max_rank < rank < rank_limit:
                        max_rank, part_entries[count] = rank, stream[word]
                if max_rank >= 0:
                    count, rank_limit = count + 1, max_rank
        index += get_encoded_size(head)
    return count


@njit_internal
def insert_key(keys: IntArray, start: int, stop: int, hash_value: int) -> int:
    key, index = mix_hash(hash_value) & (1 << KEY_BITS) - 1, stop
    while index > start and keys[index - 1] > key:
        index -= 1
    if index > start and keys[index - 1] == key:
        return stop
    for later in range(stop, index, -1):
        keys[later] = keys[later - 1]
    keys[index] = key
    return stop + 1


@njit_no_alloc
def _fill_keys(
    encoded: EncodedRecords,
    blocking_rules: BlockingRules,
    rows: IntArray,
    include_record_key: bool,
    part_entries: IntArray,
    keys: IntArray,
    ends: IntArray,
) -> int:
    """Gives the number of keys, or -1 if there is no room for them."""
    size = 0
    for index in range(len(rows)):
        start, cell = size, rows[index] * encoded.column_count
        for rule in range(len(blocking_rules.min_idf)):
            parts = blocking_rules.parts[rule]
            for slot in range(3):
                part_entries[slot, 0], part_entries[slot, -1] = 0, 1
                if parts[slot, 0] >= 0:
                    part_entries[slot, -1] = _extract_parts(
                        encoded, cell + parts[slot, 0], parts[slot, 1], part_entries[slot]
                    )
            if size + part_entries[0, -1] * part_entries[1, -1] * part_entries[2, -1] >= len(keys):
                return -1
            is_same_part = parts[0, 0] == parts[1, 0] and parts[0, 1] == parts[1, 1]
            for i in range(part_entries[0, -1]):
                for j in range(i + 1 if is_same_part else 0, part_entries[1, -1]):
                    for k in range(part_entries[2, -1]):
                        a, b, c = part_entries[0, i], part_entries[1, j], part_entries[2, k]
                        if get_idf(a) + get_idf(b) + get_idf(c) >= blocking_rules.min_idf[rule]:
                            # A sum, so that swapped values give the same key.
                            hash_value = mix_hash(get_hash(a)) + mix_hash(get_hash(b)) + mix_hash(get_hash(c)) + rule
                            size = insert_key(keys, start, size, hash_value)
        hash_value = 0
        for column in range(encoded.column_count if include_record_key else 0):
            for value in range(_extract_parts(encoded, cell + column, VALUE, part_entries[0])):
                hash_value += mix_hash(get_hash(part_entries[0, value]) + column)
        if hash_value:
            if size >= len(keys):
                return -1
            size = insert_key(keys, start, size, hash_value)
        ends[index] = size
    return size


def compute_row_keys(
    encoded: EncodedRecords, blocking_rules: BlockingRules, rows: IntArray, include_record_key: bool = True
) -> RowKeys:
    batch_size = 50_000

    def compute_batch(batch_start: int) -> tuple[IntArray, IntArray]:
        batch_rows = rows[batch_start : batch_start + batch_size]
        longest = (
            encoded.starts[(batch_rows + 1) * encoded.column_count] - encoded.starts[batch_rows * encoded.column_count]
        ).max(initial=0)
        part_entries, ends = np.empty((3, longest + 3), np.int64), np.empty(len(batch_rows), np.int64)
        keys = np.empty(len(batch_rows) * (4 * len(blocking_rules.min_idf) + 1) + 1, np.int64)
        while (
            size := _fill_keys(encoded, blocking_rules, batch_rows, include_record_key, part_entries, keys, ends)
        ) < 0:
            keys = np.empty(4 * len(keys), np.int64)
        return keys[:size].copy(), np.diff(ends, prepend=0)

    parts = list(parallel_map(compute_batch, range(0, max(len(rows), 1), batch_size), len(rows) > batch_size))
    counts = np.concatenate([[0], *(counts for _, counts in parts)])
    return RowKeys(np.concatenate([keys for keys, _ in parts]), np.cumsum(counts))


@njit_no_alloc
def _fill_first_parts(
    encoded: EncodedRecords, cell_indexes: IntArray, part: int, part_entries: IntArray, first_entries: IntArray
) -> None:
    for slot in range(len(cell_indexes)):
        count = _extract_parts(encoded, cell_indexes[slot], part, part_entries)
        for index in range(first_entries.shape[1]):
            first_entries[slot, index] = part_entries[index] if index < count else 0


def _get_first_entries(encoded: EncodedRecords, cell_indexes: IntArray, part: int) -> IntArray:
    first_entries = np.empty((len(cell_indexes), PART_WIDTHS[part]), np.int64)
    _fill_first_parts(encoded, cell_indexes, part, np.empty(len(encoded.stream) + 1, np.int64), first_entries)
    return first_entries


def get_part_hashes_and_idf(
    encoded: EncodedRecords, column: int, part: int, rows: IntArray
) -> tuple[IntArray, FloatArray]:
    """Hashes and rarities, [row, place], for that part of each row's first value. No part has hash 0."""
    first_entries = _get_first_entries(encoded, rows * encoded.column_count + column, part)
    return first_entries >> 24 & (2**40 - 1), (first_entries >> 16 & 255) / 8


def get_first_value_hashes(encoded: EncodedRecords) -> IntArray:
    """[column, row]: the hash of the first value, or 0."""
    first_entries = _get_first_entries(encoded, np.arange(len(encoded.starts) - 1), VALUE).reshape(
        -1, encoded.column_count
    )
    return np.ascontiguousarray(first_entries.T) >> 24 & (2**40 - 1)


def build_blocking_rules(parts: list[tuple[tuple[int, int], ...]], min_idf: list[float]) -> BlockingRules:
    padded = [[*rule, *[(-1, 0)] * (3 - len(rule))] for rule in parts]
    return BlockingRules(np.array(padded, np.int64).reshape(-1, 3, 2), np.array(min_idf, float))
