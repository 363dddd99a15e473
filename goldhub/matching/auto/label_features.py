"""The features of a pair that a correction from labels may use. They depend only on the pair and the model."""

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.matching.auto.combiner import FeatureArray
from goldhub.matching.auto.comparison_levels import (
    CONFLICT,
    CONTAINED,
    DIFFERENT,
    LEVEL_COUNT,
    MISSING,
    OVERLAP,
    REPLACED,
    SAME,
    TYPO,
)
from goldhub.matching.auto.model import Model
from goldhub.matching.auto.pair_scorer import PairScorer
from goldhub.matching.auto.text_scoring import PAIR_FEATURES, compute_pair_features

_COLUMN_FEATURES = "equal", "agreement", "disagreement", "rarity"
_IDF_SCALE = 16  # bits
_SIMILARITY_BY_LEVEL = np.zeros(LEVEL_COUNT, np.float32)
_SIMILARITY_BY_LEVEL[SAME:TYPO], _SIMILARITY_BY_LEVEL[TYPO:CONTAINED] = 1, (0.85, 0.85, 0.85, 0.7, 0.75, 0.6, 0.5)
_SIMILARITY_BY_LEVEL[CONTAINED:REPLACED] = 0.85, 0.7, 0.5, 0.75, 0.6, 0.45, 0.3, 0.15
_SIMILARITY_BY_LEVEL[REPLACED:CONFLICT] = _SIMILARITY_BY_LEVEL[OVERLAP : OVERLAP + 3] - 0.15
_SIMILARITY_BY_LEVEL[CONFLICT:DIFFERENT] = _SIMILARITY_BY_LEVEL[OVERLAP:REPLACED] / 2


def list_feature_names(model: Model) -> list[str]:
    column_features = [f"{name}: {feature}" for feature in _COLUMN_FEATURES for name in model.names]
    return [*column_features, *(PAIR_FEATURES if model.text_model else ["same_source"])]


def compute_label_features(scorer: PairScorer, pairs: IntArray) -> FeatureArray:
    """Return the features of `pairs`, in the order of `list_feature_names`."""
    levels, idf = scorer.compare_pairs(pairs)
    similarity, is_equal = _SIMILARITY_BY_LEVEL[levels], levels == SAME
    column_features = [is_equal, similarity, (levels != MISSING) - similarity, is_equal * idf / _IDF_SCALE]
    if scorer.text:
        other_features = compute_pair_features(scorer.encoded, scorer.text, pairs, levels)
    else:
        other_features = np.equal(*scorer.sources.code[pairs.T])[:, None]
    return np.concatenate([*column_features, other_features], 1, dtype=np.float32)
