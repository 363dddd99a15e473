"""Selects blocking rules by a greedy set cover of the matches, with few keys per record and a bounded comparison
count.
"""

from itertools import combinations
from math import prod

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.matching.auto import blocking
from goldhub.matching.auto.blocking import (
    PART_WIDTHS,
    BlockingRules,
    build_blocking_rules,
    compute_row_keys,
    get_part_hashes_and_idf,
)
from goldhub.matching.auto.encoded_records import EncodedRecords, FloatArray
from goldhub.matching.auto.term_frequencies import find_run_starts
from goldhub.matching.auto.value_encoding import CODE, DATE, NUMBER, PHONE, mix_hashes

Part = tuple[int, int]
_MAX_MATCH_COUNT, _SYNTHETIC_MATCH_COUNT = 2_500, 500
_SAMPLE_ROW_COUNT = 5_000
_MAX_COLUMN_COUNT = 10
_MAX_ITERATIONS = 40


def select_blocking_rules(
    encoded: EncodedRecords,
    column_types: IntArray,
    column_utility: FloatArray,
    matches: IntArray,
    entities: IntArray,
    total_row_count: int,
) -> BlockingRules:
    """Return rules that cover `matches`. `column_utility` ranks the columns; `entities` has one row per entity."""
    row_count = len(encoded.rows)
    # The non-matches that one key may add per record.
    non_match_budget = float(np.clip(800_000 / total_row_count / max(encoded.column_count, 8), 0.5, 60))
    min_idf = float(np.log2(max(total_row_count / (6 * non_match_budget), 1)))
    matches = matches[np.argsort(mix_hashes(matches[:, 0] << 24 | matches[:, 1]))[:_MAX_MATCH_COUNT]]
    sampled_rows = np.union1d(encoded.rows[:_SAMPLE_ROW_COUNT], matches)
    matches = np.searchsorted(sampled_rows, matches)
    columns = [
        column
        for column in np.argsort(-column_utility, kind="stable")[:_MAX_COLUMN_COUNT].tolist()
        if column_utility[column] > 0
    ]
    shared: dict[Part, FloatArray] = {}
    second: dict[Part, FloatArray] = {}
    size: dict[Part, float] = {}
    for column in columns:
        is_multiword = (
            np.mean(get_part_hashes_and_idf(encoded, column, blocking.WORD + 1, sampled_rows)[0][:, 1] != 0) > 0.1
        )
        for part in _get_parts_for_type(column_types[column], bool(is_multiword)):
            hashes, idf = get_part_hashes_and_idf(encoded, column, part, sampled_rows)
            ranked = np.sort(_compute_shared_idf(hashes, idf, matches, column, part), 1)
            shared[column, part], size[column, part] = ranked[:, -1], float((hashes != 0).sum(1).mean())
            if part > blocking.WORD:
                second[column, part] = ranked[:, -2]

    narrow = [part for part in shared if PART_WIDTHS[part[1]] <= 2 and part[1] != blocking.SUFFIX]
    value_parts = [part for part in shared if part[1] == blocking.VALUE][:8]
    options: list[tuple[Part, ...]] = [(part,) for part in shared]
    options += [(a, b) for a, b in combinations(narrow, 2) if a[0] != b[0]]
    options += combinations(value_parts, 3)
    option_idf = [sum(shared[part] for part in option) for option in options]
    width = [prod(size[part] for part in option) for option in options]
    for words in second:
        options.append((words, words))
        option_idf.append(shared[words] + second[words])
        width.append(size[words] * (size[words] - 1) / 2)
    if not options:
        return build_blocking_rules([], [])
    covers = (np.array(option_idf) >= min_idf).astype(np.float32)
    widths = np.array(width)

    # Synthetic matches stand in for those of future records.
    pair_weight = np.append(
        np.ones(len(matches)), np.full(_SYNTHETIC_MATCH_COUNT, max(10, len(matches) / 50) / _SYNTHETIC_MATCH_COUNT)
    )
    pair_weight = pair_weight.astype(np.float32)
    key_budget, min_gain = (
        (9.0 if total_row_count > 30_000 else 14.0),
        pair_weight.sum() * (0.0015 if total_row_count > 30_000 else 0.0002),
    )
    selected_rules: list[tuple[Part, ...]] = []
    is_available = np.ones(len(options), bool)
    for _ in range(_MAX_ITERATIONS):
        gains = np.einsum("op,p->o", covers, pair_weight) * (is_available & (widths <= key_budget))
        best = int(np.argmax(gains / (1 + widths)))
        if gains[best] < min_gain:
            break
        is_available[best] = False
        keys = np.sort(
            compute_row_keys(encoded, build_blocking_rules([options[best]], [min_idf]), entities[:20_000], False).keys
        )
        sizes = np.diff(find_run_starts(keys), append=len(keys))
        comparisons_per_record = (
            (sizes * (sizes - 1)).sum() / min(len(entities), 20_000) ** 2 * total_row_count * len(entities) / row_count
        )
        if comparisons_per_record <= 2 * non_match_budget * max(1, widths[best]):
            selected_rules.append(options[best])
            key_budget -= widths[best]
            pair_weight *= 1 - covers[best]
    return build_blocking_rules(selected_rules, [min_idf] * len(selected_rules))


def _get_parts_for_type(column_type: int, is_multiword: bool) -> range:
    if column_type >= NUMBER or column_type == PHONE:
        return range(blocking.VALUE + 1)
    return range(blocking.SUFFIX + 1 if column_type in (CODE, DATE) or not is_multiword else blocking.FOUR_WORDS + 1)


def _compute_shared_idf(hashes: IntArray, idf: FloatArray, matches: IntArray, column: int, part: int) -> FloatArray:
    """For each match, real then synthetic, the IDF of each part that both records have; else -inf."""
    left, right = hashes[matches[:, 0]], hashes[matches[:, 1]]
    common = (left[:, :, None] == right[:, None, :]).any(2) & (left != 0)
    real = np.where(common, idf[matches[:, 0]], -np.inf)
    # A synthetic match is a record and a copy in which some columns are changed, a few of them only slightly.
    rows = np.arange(_SYNTHETIC_MATCH_COUNT) % len(hashes)
    random_bytes = mix_hashes(np.arange(1, _SYNTHETIC_MATCH_COUNT + 1) * 1024 + column) & 255
    is_unchanged = (random_bytes < 150) | (
        (random_bytes < 210) & (part != blocking.VALUE) & ((random_bytes + part) % 3 > 0)
    )
    return np.concatenate([real, np.where(is_unchanged[:, None] & (hashes[rows] != 0), idf[rows], -np.inf)])
