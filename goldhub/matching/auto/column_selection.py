"""Chooses the columns to match on, and gives a reason for each column that is ignored.

Tables of events repeat a party's columns beside columns that differ in every row. Such columns are found from anchor
pairs, which agree in a name and in another identifying column. Cost is linear in the number of columns.
"""

import re
from itertools import combinations

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.matching.auto import sampling
from goldhub.matching.auto.column_roles import ColumnProfile
from goldhub.matching.auto.column_types import MOST, NEARLY_ALL, compute_match_rate
from goldhub.matching.auto.comparison_levels import CONTAINED, DISSIMILAR_LEVELS, MISSING, SAME, is_close_level
from goldhub.matching.auto.encoded_records import EncodedRecords, FloatArray
from goldhub.matching.auto.priors import CONTEXT_ROLES, Role
from goldhub.matching.auto.record_comparison import ComparisonConfig, compare_pairs
from goldhub.matching.auto.value_encoding import CODE, NUMBER, ByteArray, mix_hashes
from goldhub.profiling.consent_flags import find_flag_type

MAX_COLUMN_COUNT = 32  # dependencies are modelled between all pairs of the selected columns
_FLAG = re.compile(r"(?i)^(y|n|yes|no|true|false)$")
_DIGIT_FLAG = re.compile(r"^[01]$")
_SERIAL_NUMBER = re.compile(r"\D{0,8}(\d{1,15})")
_MAX_SERIAL_GAP = 20  # the mean difference between consecutive row numbers
_NAME_ROLES = Role.NAME, Role.GIVEN_NAME, Role.FAMILY_NAME
_SCREENED_ROLES = Role.CODE, Role.TEXT, *CONTEXT_ROLES
_MAX_KEY_COLUMN_COUNT = 6
_MAX_ANCHOR_COUNT = 3_000
_MIN_PAIR_COUNT = 20  # to draw a conclusion from
_MIN_AGREEMENT_GAIN, _MIN_CATEGORY_GAIN = 0.15, 0.6  # of anchor pairs over random pairs
_MIN_DEPENDENCY_RATE = 0.98
_MAX_STABLE_DISAGREEMENT = 0.6


def select_columns(
    columns: list[ColumnProfile],
    roles: IntArray,
    encoded: EncodedRecords,
    config: ComparisonConfig,
) -> tuple[IntArray, dict[str, str]]:
    """Return the corrected roles, and the reason for each ignored column."""
    roles, names = roles.copy(), np.array([column.name for column in columns])
    has_name = bool(np.isin(roles, _NAME_ROLES).any())
    reasons = np.array([_get_own_reason(*item, has_name) for item in zip(columns, roles, strict=True)], np.object_)
    key_columns = [index for index in np.argsort(roles, kind="stable") if roles[index] not in CONTEXT_ROLES]
    key_columns = [index for index in key_columns if not reasons[index]][:_MAX_KEY_COLUMN_COUNT]
    gains = np.zeros(len(columns))
    if has_name:
        anchor_levels = compare_pairs(encoded, config, _sample_anchor_pairs(columns, roles, key_columns))[0]
        random_pairs = sampling.sample_random_pairs(len(encoded.rows), 1)[:_MAX_ANCHOR_COUNT]
        gains = _compute_agreement_gains(anchor_levels, compare_pairs(encoded, config, random_pairs)[0])
        _demote_unstable_columns(columns, roles, anchor_levels)
        is_screened = np.isin(roles, _SCREENED_ROLES) & (reasons == "")
        min_gains = np.full(len(columns), _MIN_AGREEMENT_GAIN)
        if Role.NAME in roles:  # works of one title differ in their year; payments differ in their category
            min_gains[roles == Role.YEAR], min_gains[roles == Role.CATEGORY] = -np.inf, _MIN_CATEGORY_GAIN
        reasons[is_screened & (gains < min_gains)] = "it varies between the records of one entity"
        for key in key_columns:
            is_derived = (reasons == "") & _find_derived_columns(columns, roles, key)
            reasons[is_derived] = f'it is determined by "{names[key]}"'
    ranked = [index for index in np.lexsort((-gains, roles.clip(max=Role.CODE))) if not reasons[index]]
    reasons[ranked[MAX_COLUMN_COUNT:]] = f"only the {MAX_COLUMN_COUNT} most informative columns are compared"
    return roles, {str(name): reason for name, reason in zip(names, reasons, strict=True) if reason}


def _get_own_reason(column: ColumnProfile, role: int, has_name: bool) -> str:
    """Return why the column's values alone rule it out, or an empty string."""
    if not column.filled_count:
        return "it is empty"
    if column.header in ("created", "updated"):
        return "it is the time at which the record was written"
    if find_flag_type(column.name):
        return "it is a yes/no flag"
    flag_patterns = (_FLAG, _DIGIT_FLAG) if has_name and column.header != "gender" else ()
    if any(compute_match_rate(pattern, column.values) > NEARLY_ALL for pattern in flag_patterns):
        return "it is a yes/no flag"
    is_distinct = column.cardinality == column.filled_count > _MIN_PAIR_COUNT
    if is_distinct and column.column_type in (CODE, NUMBER) and role in _SCREENED_ROLES:
        numbers = [int(match[1]) for value in column.values if (match := _SERIAL_NUMBER.fullmatch(value))]
        if len(numbers) == len(column.values) and np.ptp(numbers) < _MAX_SERIAL_GAP * column.cardinality:
            return "it numbers the rows"
    return ""


def _sample_anchor_pairs(columns: list[ColumnProfile], roles: IntArray, key_columns: list[int]) -> IntArray:
    """Return pairs that agree in a name column and in another key column, where chance would explain few of them."""
    row_count, pairs = len(columns[0].hashes), [np.empty((0, 2), np.int64)]
    groups = [*combinations(key_columns, 2), *combinations(key_columns[:3], 3)]
    groups = groups or [tuple(key_columns)] * len(key_columns)
    for group in groups:
        if roles[group[0]] not in _NAME_ROLES:
            continue
        keys, chance_count = np.zeros(row_count, np.int64), row_count**2 / 2
        for index in group:
            keys = mix_hashes(keys + columns[index].hashes)
            chance_count *= columns[index].collision_rate * (columns[index].filled_count / row_count) ** 2
        keys *= np.all([columns[index].hashes != 0 for index in group], 0)
        sizes = np.unique(keys[keys != 0], return_counts=True)[1]
        if len(group) == 1 or sizes @ (sizes - 1) / 2 > 2 * chance_count:
            pairs.append(sampling.sample_equal_key_pairs(keys, row_count))
    anchors = np.unique(np.concatenate(pairs) @ [row_count, 1])
    return np.stack(np.divmod(anchors[:: len(anchors) // _MAX_ANCHOR_COUNT + 1], row_count), 1)


def _compute_agreement_gains(anchor_levels: ByteArray, random_levels: ByteArray) -> FloatArray:
    """Return how much more often each column agrees in anchor pairs than in random pairs, or 1 if too few tell.

    The gain is the largest over several cut-offs of similarity, relative to the share of random pairs that disagree.
    """

    def compute_rates(levels: ByteArray) -> FloatArray:
        is_compared = levels != MISSING
        cutoffs = levels == SAME, is_compared & (levels <= CONTAINED), is_compared & ~np.isin(levels, DISSIMILAR_LEVELS)
        return np.sum(cutoffs, 1) / is_compared.sum(0).clip(1)

    anchor_rates, random_rates = compute_rates(anchor_levels), compute_rates(random_levels)
    gains = ((anchor_rates - random_rates) / (1 - random_rates).clip(1 - MOST)).max(0)
    return np.where((anchor_levels != MISSING).sum(0) >= _MIN_PAIR_COUNT, gains, 1.0)


def _demote_unstable_columns(columns: list[ColumnProfile], roles: IntArray, anchor_levels: ByteArray) -> None:
    """Make context of a date or name that only looks like the entity's own, such as an order date."""
    is_close = is_close_level(anchor_levels)
    for index in np.flatnonzero(np.isin(roles, (Role.GIVEN_NAME, Role.BIRTH_DATE))):
        is_other_name = np.isin(roles, (Role.GIVEN_NAME, Role.BIRTH_DATE)) & (np.arange(len(roles)) != index)
        levels = anchor_levels[is_close[:, is_other_name].any(1) & (anchor_levels[:, index] != MISSING), index]
        is_unstable = np.isin(levels, DISSIMILAR_LEVELS).sum() > max(
            _MAX_STABLE_DISAGREEMENT * len(levels), _MIN_PAIR_COUNT
        )
        if is_unstable and columns[index].header not in ("given", "name", "birth date"):
            roles[index] = Role.TEXT if roles[index] == Role.GIVEN_NAME else Role.DATE


def _find_derived_columns(columns: list[ColumnProfile], roles: IntArray, key: int) -> BoolArray:
    """Return the context columns that are functions of column `key`, if different names share a value of `key`."""
    left, right = sampling.sample_equal_key_pairs(columns[key].hashes, _MAX_ANCHOR_COUNT).T
    rates, counts = np.zeros(len(columns)), np.zeros(len(columns))
    for index, column in enumerate(columns):
        is_compared = (column.hashes[left] != 0) & (column.hashes[right] != 0)
        counts[index] = is_compared.sum()
        rates[index] = (is_compared & (column.hashes[left] == column.hashes[right])).sum() / max(counts[index], 1)
    if roles[key] <= Role.PHONE or rates[np.isin(roles, _NAME_ROLES)].min() > MOST:
        return np.zeros(len(columns), bool)
    return np.isin(roles, CONTEXT_ROLES) & (rates > _MIN_DEPENDENCY_RATE) & (counts >= _MIN_PAIR_COUNT)
