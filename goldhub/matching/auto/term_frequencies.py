"""Frequencies of values and words, counted in entities.

Only hashes are stored, and only those of terms that at least `MIN_STORED_COUNT` entities share.
"""

from typing import NamedTuple

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import njit_inline, njit_internal, njit_no_alloc, parallel_map
from goldhub.matching.auto.encoded_records import EncodedRecords, FloatArray
from goldhub.matching.auto.value_encoding import (
    FREQUENT_WORD_FLAG,
    get_encoded_size,
    get_hash,
    get_length,
    get_word_count,
    mix_hash,
)

PLACEHOLDER_COUNT = 2**20 - 1  # as a count
MIN_STORED_COUNT = 3  # so that no stored hash identifies one person
_FREQUENT_WORD_MIN_ENTITIES = 4
_RARE_WORD_COUNT = 1.0  # assumed for a word that is not stored
_BITS_PER_LETTER = 1.6
_SMOOTHING_ENTITY_COUNT = 20  # so that what fills a tiny file does not look common


class TermFrequencies(NamedTuple):
    """Entity counts per term.

    A column has two vocabularies: `2 * column` for its values and `2 * column + 1` for their words.
    """

    table: IntArray  # see `build_hash_table`
    entity_counts: FloatArray  # [vocabulary]: the entities with a value
    rare_term_probability: FloatArray  # [vocabulary]: the probability that two entities share a given rare term


@njit_internal
def compute_term_key(number: int, vocabulary: int) -> int:
    return (number + mix_hash(vocabulary + 1)) & 0xFFFFFFFFFF


def build_hash_table(entries: IntArray) -> IntArray:
    """A hash table of entries, each a 40-bit key and a 20-bit count. They stay in order, with gaps of 0."""
    entries = sort_unique(entries[entries != 0])
    table, steps = np.zeros(4 * len(entries) + 64, np.int64), np.arange(len(entries))
    home_slots = (entries >> 30) * (len(table) // 4 * 3) >> 30
    table[np.maximum.accumulate(home_slots - steps) + steps] = entries
    return table


@njit_inline
def lookup_count(table: IntArray, key: int) -> int:
    """Return the count of `key`, or 0."""
    index = (key >> 10) * (len(table) // 4 * 3) >> 30
    while 0 < table[index] < key << 20:
        index += 1
    return table[index] & PLACEHOLDER_COUNT if table[index] >> 20 == key else 0


@njit_no_alloc
def _fill_terms(encoded: EncodedRecords, terms: IntArray) -> int:
    """Fill `terms` with the key, vocabulary, row and length of every value and word."""
    size = 0
    for cell in range(len(encoded.starts) - 1):
        index = encoded.starts[cell]
        while index < encoded.starts[cell + 1]:
            for entry_offset in range(1 + get_word_count(encoded.stream[index])):
                vocabulary = cell % encoded.column_count * 2 + (entry_offset > 0)
                terms[0, size] = compute_term_key(get_hash(encoded.stream[index + entry_offset]), vocabulary)
                terms[1, size], terms[2, size] = vocabulary, cell // encoded.column_count
                terms[3, size] = get_length(encoded.stream[index + entry_offset])
                size += 1
            index += get_encoded_size(encoded.stream[index])
    return size


def extract_terms(encoded: EncodedRecords) -> IntArray:
    terms = np.empty((4, len(encoded.stream)), np.int64)
    return terms[:, : _fill_terms(encoded, terms)]


def sort_unique(numbers: IntArray) -> IntArray:
    numbers = np.sort(numbers)
    return numbers[find_run_starts(numbers)]


def find_run_starts(numbers: IntArray) -> IntArray:
    return np.flatnonzero(np.concatenate([np.ones(min(1, len(numbers)), bool), numbers[1:] != numbers[:-1]]))


@njit_no_alloc
def _count_entities(entry: IntArray, rows: IntArray, cluster: IntArray, last: IntArray, counts: IntArray) -> None:
    for index in range(len(entry)):
        counts[entry[index]] += last[cluster[rows[index]]] != entry[index]
        last[cluster[rows[index]]] = entry[index]


class TermCounter:
    """The terms of a sample, recounted whenever its clustering changes."""

    def __init__(self, encoded: EncodedRecords) -> None:
        keys, vocabulary, rows, lengths = extract_terms(encoded)
        by_row, by_vocabulary = np.sort(keys << 23 | rows), np.sort(keys << 23 | vocabulary)
        starts = find_run_starts(by_row >> 23)
        self.keys, self.vocabulary = np.divmod(by_vocabulary[starts], 2**23)
        record_counts = np.diff(starts, append=len(keys))
        self.rows, self.term_indexes = by_row & (2**23 - 1), np.repeat(np.arange(len(starts)), record_counts)
        self.vocabulary_count = 2 * encoded.column_count
        letters = np.bincount(vocabulary, lengths, self.vocabulary_count) / np.bincount(
            vocabulary, None, self.vocabulary_count
        ).clip(1)
        # Longer values seldom agree by chance, but the records of a small file are often related.
        self.prior_collision_probability = np.maximum(
            2.0 ** -np.clip(_BITS_PER_LETTER * letters, 4, 22), 1 / (50 * len(encoded.rows) + 100)
        )
        self.is_filled = np.diff(encoded.starts).reshape(-1, encoded.column_count).T.copy() > 0

    def count_terms(self, cluster: IntArray, placeholders: IntArray) -> TermFrequencies:
        counts = np.zeros(len(self.keys), np.int64)
        _count_entities(self.term_indexes, self.rows, cluster, np.full(len(cluster), -1), counts)
        entity_counts = np.repeat([float(np.count_nonzero(np.bincount(cluster[rows]))) for rows in self.is_filled], 2)
        # Good-Turing: entries that two entities share, among all the chances for rare ones to be shared.
        shared = np.bincount(self.vocabulary, counts == 2, self.vocabulary_count)
        pair_counts = np.bincount(self.vocabulary, counts * (counts <= 2), self.vocabulary_count) * entity_counts / 2
        rare_term_probability = (shared + 0.5) / (pair_counts + 0.5 / self.prior_collision_probability)
        is_retained = (counts >= MIN_STORED_COUNT) & ~np.isin(self.keys, placeholders)
        table = self.keys[is_retained] << 20 | counts[is_retained].clip(max=PLACEHOLDER_COUNT - 1)
        return TermFrequencies(
            build_hash_table(np.append(table, placeholders << 20 | PLACEHOLDER_COUNT)),
            entity_counts,
            rare_term_probability,
        )


def remove_exclusive_keys(table: IntArray, keys: IntArray) -> IntArray:
    """Return the hash table without the entries whose whole count the occurrences in `keys` could account for."""
    keys, occurrence_counts = np.unique(keys, return_counts=True)
    entries = table[table != 0]
    _, entry_indexes, key_indexes = np.intersect1d(entries >> 20, keys, assume_unique=True, return_indices=True)
    removed = entry_indexes[entries[entry_indexes] & PLACEHOLDER_COUNT <= occurrence_counts[key_indexes]]
    return build_hash_table(np.delete(entries, removed)) if len(removed) else table


@njit_inline
def _compute_quantized_idf(counts: TermFrequencies, vocabulary: int, count: int) -> int:
    if count == PLACEHOLDER_COUNT:
        return 0
    entity_counts = counts.entity_counts[vocabulary] + _SMOOTHING_ENTITY_COUNT
    probability = max(count - 2, 0) / entity_counts + counts.rare_term_probability[vocabulary]
    if vocabulary % 2:  # a word found nowhere else is often a typo, and must not outweigh the rest
        probability = max(probability, _RARE_WORD_COUNT / entity_counts)
    return max(1, min(255, int(-8 * np.log2(probability))))


@njit_no_alloc
def _write_idf_batch(
    encoded: EncodedRecords, counts: TermFrequencies, start: int, stop: int, idf_cache: IntArray
) -> None:
    for row in range(start, stop):
        for column in range(encoded.column_count):
            index, end = (
                encoded.starts[row * encoded.column_count + column],
                encoded.starts[row * encoded.column_count + column + 1],
            )
            while index < end:
                for entry_offset in range(1 + get_word_count(encoded.stream[index])):
                    entry, vocabulary = encoded.stream[index + entry_offset], 2 * column + (entry_offset > 0)
                    count = lookup_count(counts.table, compute_term_key(get_hash(entry), vocabulary))
                    slot = min(count, idf_cache.shape[1] - 1)
                    if slot < count or not idf_cache[vocabulary, slot]:
                        idf = _compute_quantized_idf(counts, vocabulary, count)
                        idf_cache[vocabulary, slot] = idf if slot == count else 0
                    else:
                        idf = idf_cache[vocabulary, slot]
                    if entry_offset:
                        entry = entry & ~FREQUENT_WORD_FLAG | FREQUENT_WORD_FLAG * (
                            count >= _FREQUENT_WORD_MIN_ENTITIES
                        )
                    encoded.stream[index + entry_offset] = entry & ~0xFF0000 | idf << 16
                index += get_encoded_size(encoded.stream[index])


def write_idf(encoded: EncodedRecords, counts: TermFrequencies) -> None:
    """Write the IDF of each value and word into `encoded`."""
    row_count, batch_size = len(encoded.rows), 10_000

    def write_batch(batch_start: int) -> None:
        _write_idf_batch(
            encoded,
            counts,
            batch_start,
            min(row_count, batch_start + batch_size),
            np.zeros((2 * encoded.column_count, 256), np.int64),
        )

    list(parallel_map(write_batch, range(0, row_count, batch_size), row_count > batch_size))


@njit_no_alloc
def convert_to_term_keys(numbers: IntArray, vocabulary: int) -> None:
    """Convert hashes to term keys of `vocabulary`, in place."""
    for index in range(len(numbers)):
        numbers[index] = compute_term_key(numbers[index], vocabulary)
