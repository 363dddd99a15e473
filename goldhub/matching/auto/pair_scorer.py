"""Scores pairs of encoded records with either model."""

from typing import NamedTuple

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import parallel_map
from goldhub.matching.auto.combiner import FeatureArray, score_features
from goldhub.matching.auto.competition import apply_one_to_one_constraint, compute_competition_features
from goldhub.matching.auto.encoded_records import EncodedRecords, FloatArray
from goldhub.matching.auto.merge_rules import MergeRules
from goldhub.matching.auto.record_comparison import ComparisonConfig, compare_pairs
from goldhub.matching.auto.scoring import ALWAYS_LOG_ODDS, ColumnModel, score_levels
from goldhub.matching.auto.sources import RowSources
from goldhub.matching.auto.text_features import COSINE_COUNT
from goldhub.matching.auto.text_scoring import FIRST_SOURCE_FEATURE, TextInput, compute_pair_features
from goldhub.matching.auto.value_encoding import ByteArray

_BATCH_PAIR_COUNT = 20_000


class PairScorer(NamedTuple):
    """Exactly one of `column_model` and `text` is set."""

    encoded: EncodedRecords
    config: ComparisonConfig
    merge_rules: MergeRules
    sources: RowSources
    column_model: ColumnModel | None
    text: TextInput | None

    def compare_pairs(self, pairs: IntArray) -> tuple[ByteArray, FloatArray]:
        return compare_pairs(self.encoded, self.config, pairs, len(pairs) + 1)

    def score_pairs(self, pairs: IntArray) -> FloatArray:
        """Return the log odds of `pairs`, each from its two records alone."""
        levels, idf = self.compare_pairs(pairs)
        if self.text:
            features = compute_pair_features(self.encoded, self.text, pairs, levels)
            log_odds = score_features(self.text.model.pair_network, features)
        else:
            assert self.column_model
            log_odds = score_levels(self.column_model, levels, idf)[0]
            log_odds += self.get_source_offsets(pairs)
        return self.merge_rules.override_scores(levels, log_odds)

    def get_source_offsets(self, pairs: IntArray) -> FloatArray | float:
        """Return the bits that the column model adds for the sources of `pairs`."""
        if not self.column_model or len(self.column_model.source_offsets) == 1:
            return 0.0
        return self.column_model.source_offsets[*self.sources.model_index[pairs.T]]

    def apply_competition(self, pairs: IntArray, log_odds: FloatArray) -> FloatArray:
        """Return the log odds of the distinct links `pairs`, given the other links of their records."""
        is_ruled = np.abs(log_odds) >= ALWAYS_LOG_ODDS
        if self.text:
            features = build_competition_input(pairs, log_odds, self._compute_link_features(pairs), self.sources)
            adjusted = score_features(self.text.model.competition_network, features)
        else:
            assert self.column_model
            adjusted = apply_one_to_one_constraint(pairs, log_odds, self.sources, self.column_model.unmatched_offsets)
        return np.where(is_ruled, log_odds, adjusted)

    def _compute_link_features(self, pairs: IntArray) -> FeatureArray:
        def compute_batch(batch: IntArray) -> FeatureArray:
            assert self.text
            levels = np.zeros((len(batch), self.encoded.column_count), np.uint8)  # column features are not needed
            features = compute_pair_features(self.encoded, self.text, batch, levels)
            return np.column_stack([features[:, :COSINE_COUNT], features[:, FIRST_SOURCE_FEATURE:]])

        batches = np.array_split(pairs, len(pairs) // _BATCH_PAIR_COUNT + 1)
        return np.concatenate(list(parallel_map(compute_batch, batches, len(batches) > 1)))


def build_competition_input(
    pairs: IntArray, log_odds: FloatArray, features: FeatureArray, sources: RowSources
) -> FloatArray:
    """Return the input of the competition network. `features` are the links' cosines, then their source features."""
    similarities = features[:, :COSINE_COUNT].mean(1, dtype=float).round(6)
    competition = compute_competition_features(
        pairs, log_odds.clip(max=ALWAYS_LOG_ODDS / 20).round(6), similarities, sources
    )
    return np.column_stack([competition, features[:, COSINE_COUNT:]])
