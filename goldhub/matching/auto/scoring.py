"""Converts comparison levels to log odds with Fellegi-Sunter weights (1969), corrected for dependent columns.

The weight of an agreeing column is capped by what it adds to each stronger agreeing column: given the postcode, the
city adds nothing. The weight of a differing column is limited likewise, given a column that it changes with.

A pair is a match, two unrelated entities, or two related ones such as members of a household. Its odds of being a match
are 1 / (1 / odds against unrelated + 1 / odds against related), so no amount of shared context outweighs the second.
"""

from typing import NamedTuple

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import njit_inline, njit_no_alloc
from goldhub.matching.auto.comparison_levels import (
    CONFLICT,
    CONTAINED,
    DIFFERENT,
    LEVEL_COUNT,
    MISSING,
    OVERLAP,
    REPLACED,
    SAME,
)
from goldhub.matching.auto.encoded_records import FloatArray
from goldhub.matching.auto.value_encoding import ByteArray

NEVER_LOG_ODDS, ALWAYS_LOG_ODDS = -500.0, 500.0  # the scores of pairs that a rule decides
BITS_PER_NAT = float(np.log2(np.exp(1)))
_MAX_IDF_ADJUSTMENT = 4.0
_UNCORROBORATED_LOG_ODDS = -0.2
_NEGLIGIBLE_BITS = 12.0  # the larger of two odds adds nothing if it is this much larger

# The degree of agreement of each level: equal, nearly equal, mostly equal, partly equal.
DEGREE_COUNT = 4
DEGREE_BY_LEVEL = np.full(LEVEL_COUNT, 3)
DEGREE_BY_LEVEL[: CONTAINED + 1], DEGREE_BY_LEVEL[SAME] = 1, 0
DEGREE_BY_LEVEL[[CONTAINED + 1, OVERLAP, OVERLAP + 1, REPLACED, REPLACED + 1, CONFLICT, CONFLICT + 1]] = 2


class ColumnModel(NamedTuple):
    """The parameters of the Fellegi-Sunter model. Weights and log odds are in bits."""

    prior: float  # the log odds that two records are a match rather than unrelated
    related_prior: float  # the log odds that they are a match rather than related
    log2_m: FloatArray  # [column, level]
    neg_log2_u: FloatArray  # [column, level]
    mean_idf: FloatArray  # [column, level]: of the shared part, among non-matches
    disagreement_weight: FloatArray  # [column]: the weight of DIFFERENT; 0 disables the column
    conditional_weight_cap: FloatArray  # [column, degree, other column, level]: the most that the other column adds
    joint_disagreement_floor: FloatArray  # [column, other column]: the other's least weight if this column differs
    related_weights: FloatArray  # [column, level]: log2 of m over the level's probability among related entities
    is_corroborating: IntArray  # [column]: 1 or 0; a pair with none of these compared is at most sent to review
    source_offsets: FloatArray  # [source, source]: added to the log odds
    unmatched_offsets: FloatArray  # [source, source]: added to the prior of records that have no other match

    def get_typical_weights(self) -> FloatArray:
        """Return the weight of each [column, level] for values of average frequency."""
        weights = np.maximum(self.log2_m + self.neg_log2_u, self.disagreement_weight[:, None])
        weights[:, DIFFERENT], weights[:, MISSING] = self.disagreement_weight, 0
        return weights * (self.disagreement_weight != 0)[:, None]


@njit_inline
def compute_column_weight(model: ColumnModel, column: int, level: int, idf: float) -> float:
    """Return the weight of `column` if it were independent of the others."""
    if level == MISSING or model.disagreement_weight[column] == 0:
        return 0.0
    if level == DIFFERENT:
        return model.disagreement_weight[column]
    if level != SAME:
        idf_adjustment = (idf - model.mean_idf[column, level]) / 2
        idf_adjustment = max(-_MAX_IDF_ADJUSTMENT, min(_MAX_IDF_ADJUSTMENT, idf_adjustment))
        idf = min(idf, model.neg_log2_u[column, level] + idf_adjustment)
    return max(model.log2_m[column, level] + idf, 0.0 if level == SAME else model.disagreement_weight[column])


@njit_inline
def combine_weights(
    model: ColumnModel,
    levels: ByteArray,
    independent_weights: FloatArray,
    contributions: FloatArray,
    prior: float,
    columns_by_sign: IntArray,
) -> float:
    """Return the log odds, and write each column's weight after the caps to `contributions`.

    `columns_by_sign` is scratch memory of shape [2, column].
    """
    total, against_related, agreeing, differing, corroborating = prior, model.related_prior, 0, 0, 0
    for column in range(len(levels)):  # branches in these loops would be mispredicted
        columns_by_sign[0, agreeing] = columns_by_sign[1, differing] = column
        agreeing += independent_weights[column] > 0
        differing += independent_weights[column] < 0
        contributions[column] = independent_weights[column]
        against_related += model.related_weights[column, levels[column]]
        corroborating += model.is_corroborating[column] * levels[column]
    if not corroborating:
        against_related = min(against_related, _UNCORROBORATED_LOG_ODDS)
    for i in range(1, agreeing):
        for j in range(i):
            a, b = columns_by_sign[0, j], columns_by_sign[0, i]
            weak = a + (b - a) * (independent_weights[a] >= independent_weights[b])
            strong = a + b - weak
            weight_cap = model.conditional_weight_cap[strong, DEGREE_BY_LEVEL[levels[strong]], weak, levels[weak]]
            contributions[weak] = min(contributions[weak], weight_cap)
    for i in range(1, differing):
        for j in range(i):
            a, b = columns_by_sign[1, j], columns_by_sign[1, i]
            weak = a + (b - a) * (independent_weights[a] <= independent_weights[b])
            contributions[weak] = max(contributions[weak], model.joint_disagreement_floor[a + b - weak, weak])
    for column in range(len(levels)):
        total += contributions[column]
    difference = abs(total - against_related)
    return min(total, against_related) - (np.log2(1 + np.exp2(-difference)) if difference < _NEGLIGIBLE_BITS else 0.0)


@njit_no_alloc
def _score_levels(
    model: ColumnModel,
    levels: ByteArray,
    idf: FloatArray,
    scratch: FloatArray,
    columns_by_sign: IntArray,
    log_odds: FloatArray,
) -> None:
    weights, contributions = scratch[0], scratch[1]
    for pair in range(len(levels)):
        for column in range(len(weights)):
            weights[column] = compute_column_weight(model, column, levels[pair, column], idf[pair, column])
        total = combine_weights(model, levels[pair], weights, contributions, model.prior, columns_by_sign)
        log_odds[pair] = max(NEVER_LOG_ODDS + 1, min(ALWAYS_LOG_ODDS - 1, total))


def score_levels(model: ColumnModel, levels: ByteArray, idf: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the log odds of each pair, and the weight of each column in the last pair."""
    scratch, log_odds = np.empty((2, levels.shape[1])), np.empty(len(levels))
    _score_levels(model, levels, idf, scratch, np.empty(scratch.shape, np.int64), log_odds)
    return log_odds, scratch[1]


def to_probability(log_odds: FloatArray) -> FloatArray:
    return 1 / (1 + np.exp2(-log_odds))


def to_log_odds(probability: float) -> float:
    return float(np.log2(probability / (1 - probability)))
