"""Learns swapped and redundant columns, and placeholders and aliases, from the data."""

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.matching.auto import comparison_levels
from goldhub.matching.auto.blocking import FOUR_WORDS, get_first_value_hashes, get_part_hashes_and_idf
from goldhub.matching.auto.column_types import build_alias_entries
from goldhub.matching.auto.comparison_levels import MISSING
from goldhub.matching.auto.encoded_records import EncodedRecords
from goldhub.matching.auto.term_frequencies import convert_to_term_keys, sort_unique
from goldhub.matching.auto.value_encoding import ADDRESS, CODE, ByteArray


def find_swap_columns(values: IntArray, column_types: IntArray) -> IntArray:
    """Columns whose values turn up in each other, in other rows, may get swapped."""
    distinct_values = [sort_unique(column_values[column_values != 0]) for column_values in values]
    candidates = []
    for a, b in zip(*np.triu_indices(len(column_types), 1), strict=True):
        if column_types[a] == column_types[b] or max(column_types[a], column_types[b]) <= ADDRESS:
            shared_values = np.intersect1d(distinct_values[a], distinct_values[b], assume_unique=True)
            copied = values[a][(values[a] == values[b]) & (values[a] != 0)]
            if len(shared_values) > len(distinct_values[a]) / 100 and len(shared_values) > 3 * len(sort_unique(copied)):
                candidates.append((-len(shared_values), int(a), int(b)))
    swap_columns = np.full(len(column_types), -1)
    for _, one, other in sorted(candidates):
        if swap_columns[one] == swap_columns[other] == -1:
            swap_columns[one], swap_columns[other] = other, one
    return swap_columns


def find_redundant_columns(encoded: EncodedRecords) -> BoolArray:
    """[column, column]: whether the two mostly share a word within a record, as a name and a full name."""
    rows = encoded.rows[:500]
    words = np.stack(
        [get_part_hashes_and_idf(encoded, column, FOUR_WORDS, rows)[0] for column in range(encoded.column_count)]
    )
    filled = words[:, :, 0] != 0
    is_redundant = np.zeros((encoded.column_count, encoded.column_count), bool)
    for column in np.flatnonzero(filled.any(1)):
        column_words = words[column][None, :, :, None]
        shared = ((column_words == words[:, :, None, :]) & (column_words != 0)).any((2, 3)).sum(1)
        is_redundant[column] = shared > 0.7 * (filled & filled[column]).sum(1) + 1
    return is_redundant


def learn_placeholders_and_aliases(
    encoded: EncodedRecords, column_types: IntArray, matches: IntArray, levels: ByteArray, cluster: IntArray
) -> tuple[IntArray, IntArray]:
    """The keys of the placeholders, and the aliases, that these matches reveal."""
    placeholders, aliases = [], [np.empty(0, np.int64)]
    for column, (column_type, values) in enumerate(
        zip(column_types.tolist(), get_first_value_hashes(encoded), strict=True)
    ):
        compared = levels[:, column] != MISSING
        ends, pair_levels = values[matches[compared]], levels[compared, column]
        entity = cluster[matches[compared, 0]]
        value_hashes, value_indexes = np.unique(ends, return_inverse=True)
        value_indexes = value_indexes.reshape(-1, 2)
        is_dissimilar = pair_levels >= comparison_levels.OVERLAP + 2
        occurrence_counts = np.bincount(value_indexes.ravel())
        disagreement_counts = np.bincount(value_indexes.ravel(), np.repeat(is_dissimilar, 2), len(value_hashes))

        # Two values that keep meeting in one entity, far more than their numbers explain, are aliases.
        sides = np.sort(value_indexes[is_dissimilar], 1)
        cooccurrences = sort_unique((sides[:, 0] * len(value_hashes) + sides[:, 1]) << 24 | entity[is_dissimilar]) >> 24
        value_pairs, pair_counts = np.unique(cooccurrences, return_counts=True)
        a, b = np.divmod(value_pairs, max(len(value_hashes), 1))
        total_counts = np.bincount(np.append(a, b), np.append(pair_counts, pair_counts), len(value_hashes))
        alias = (
            (pair_counts >= 5)
            & (pair_counts >= 0.2 * np.maximum(total_counts[a], total_counts[b]))
            & (column_type <= CODE)
            & (len(value_hashes) > 3)
        )
        aliases.append(build_alias_entries(value_hashes[a[alias]], value_hashes[b[alias]]))

        # A placeholder stands in many entities, and their other records hold something else.
        partner_counts = np.bincount(np.append(a, b), minlength=len(value_hashes))
        is_placeholder = (
            (partner_counts >= 5)
            & (disagreement_counts > 0.75 * occurrence_counts)
            & (is_dissimilar.sum() < 0.55 * len(is_dissimilar))
        )
        placeholders.append(value_hashes[is_placeholder])
        convert_to_term_keys(placeholders[-1], 2 * column)
    return np.concatenate(placeholders), np.concatenate(aliases)
