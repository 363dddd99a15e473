"""Adjusts the score of a link for the other links of its two records.

Only links are read, so the result for a connected component does not depend on any record outside it.
"""

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.matching.auto.encoded_records import FloatArray
from goldhub.matching.auto.scoring import BITS_PER_NAT, to_probability
from goldhub.matching.auto.sources import RowSources

COMPETITION_FEATURES = {  # and the direction in which each may move the score; 0 is either
    "pair_log_odds": 1,
    "pair_confidence": 1,
    "min_score_margin": 1,
    "max_score_margin": 1,
    "min_similarity_margin": 1,
    "max_similarity_margin": 1,
    "min_other_matches": 0,
    "max_other_matches": 0,
}
MIN_TEXT_LOG_ODDS = -6.0  # of a link under the text model; a record without other links has a competitor this strong
_MIN_SIMILARITY = 0.2
_SCORE_SCALE, _SIMILARITY_SCALE = 4.0, 0.2
_PROPAGATION_ROUNDS = 6
_MAX_LOG_ODDS = 40.0


def _number_slots(pairs: IntArray, sources: RowSources) -> IntArray:
    """Return [pair, side] numbers that are equal for the links between one record and one source."""
    slots = pairs * (sources.code.max(initial=0) + 1) + sources.code[pairs[:, ::-1]]
    return np.unique(slots, return_inverse=True)[1].reshape(-1, 2)


def apply_one_to_one_constraint(
    pairs: IntArray, log_odds: FloatArray, sources: RowSources, unmatched_offsets: FloatArray
) -> FloatArray:
    """Return marginal log odds, given that a record has at most one match in a unique source.

    This is belief propagation for bipartite matching (Williams and Lau, 2014).
    """
    is_limited = sources.unique_code[pairs[:, ::-1]] >= 0
    if not is_limited.any():
        return log_odds
    slots, source_indexes = _number_slots(pairs, sources), sources.model_index[pairs]
    offsets = (unmatched_offsets[source_indexes, source_indexes[:, ::-1]] * is_limited).sum(1)
    odds, messages = np.exp2((log_odds + offsets).clip(max=_MAX_LOG_ODDS)), np.ones(pairs.shape)
    for _ in range(_PROPAGATION_ROUNDS):
        claims = odds[:, None] * messages[:, ::-1]
        competing_odds = np.bincount(slots.ravel(), claims.ravel())[slots] - claims
        messages = np.where(is_limited, np.sqrt(messages / (1 + competing_odds.clip(0))), 1)  # damped
    return np.log2(odds * messages.prod(1))


def _compute_margins(slots: IntArray, values: FloatArray, floor: float) -> FloatArray:
    """Return each link's value less the best other value in each of its two slots, sorted within the link."""
    slots, repeated = slots.ravel(), np.repeat(values, 2)
    best, second = np.full((2, slots.max(initial=0) + 1), floor)
    np.maximum.at(best, slots, repeated)
    is_best = repeated == best[slots]
    is_sole_best = is_best & (np.bincount(slots, is_best)[slots] == 1)
    np.maximum.at(second, slots[~is_sole_best], repeated[~is_sole_best])
    return np.sort((repeated - np.where(is_sole_best, second[slots], best[slots])).reshape(-1, 2), 1)


def compute_competition_features(
    pairs: IntArray, log_odds: FloatArray, similarities: FloatArray, sources: RowSources
) -> FloatArray:
    """Return the `COMPETITION_FEATURES` of each link."""
    slots, probabilities = _number_slots(pairs, sources), to_probability(log_odds)
    other_matches = np.bincount(slots.ravel(), np.repeat(probabilities, 2))[slots] - probabilities[:, None]
    return np.column_stack(
        [
            log_odds / BITS_PER_NAT / _SCORE_SCALE,
            2 * probabilities - 1,
            np.tanh(_compute_margins(slots, log_odds, MIN_TEXT_LOG_ODDS) / _SCORE_SCALE),
            np.tanh(_compute_margins(slots, similarities, _MIN_SIMILARITY) / _SIMILARITY_SCALE),
            np.log1p(np.sort(other_matches, 1).clip(0)) / 2,
        ]
    )
