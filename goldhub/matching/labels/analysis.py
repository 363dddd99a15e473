"""A pool of pairs together with the labels so far: the next pairs to label, and the estimated accuracy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.matching.correction import FloatArray
from goldhub.matching.labels import accuracy
from goldhub.matching.labels.fitting import Posterior, fit_posterior, to_probability
from goldhub.matching.labels.label_sets import NO_AUDIT, AuditLabels, Labels
from goldhub.matching.labels.pool import PairPool, encode_pairs
from goldhub.matching.labels.queue import select_label_queue
from goldhub.matching.labels.suspects import Suspect, list_suspects


@dataclass(frozen=True)
class LabelAnalysis:
    pool: PairPool
    labels: Labels  # those that teach
    audit: AuditLabels = NO_AUDIT  # held out, so that they measure the correction without bias

    @cached_property
    def posterior(self) -> Posterior:
        pool, centre = self.pool, None
        indexes = pool.find_pairs(self.labels.pairs)
        labels, indexes = self.labels.take(indexes >= 0), indexes[indexes >= 0]
        if not len(labels):  # the first labels will be of uncertain pairs
            probabilities = to_probability(pool.scored.log_odds + pool.context_offsets)
            uncertainty = (probabilities * (1 - probabilities)).astype(np.float32)
            centre = uncertainty @ pool.scored.features / (uncertainty.sum() or 1)
        return fit_posterior(pool.scored.take(indexes), pool.context_offsets[indexes], labels, centre)

    @cached_property
    def log_odds(self) -> FloatArray:
        """The corrected score of each pair of the pool."""
        return self.posterior.correction.apply(self.pool.scored.log_odds, self.pool.scored.features)

    @cached_property
    def _log_odds_in_context(self) -> FloatArray:
        return self.log_odds + self.pool.context_offsets

    @cached_property
    def _all_labels(self) -> Labels:
        fields = zip(vars(self.labels).values(), vars(self.audit.labels).values(), strict=True)
        return Labels(*map(np.concatenate, fields))

    @cached_property
    def _stratified(self) -> accuracy.StratifiedPairs:
        return accuracy.stratify_pairs(self.pool, self._log_odds_in_context, self._all_labels, self.audit)

    def estimate_accuracy(self) -> accuracy.AccuracyEstimate:
        return accuracy.estimate_accuracy(self._stratified)

    def list_suspects(self, limit: int = 10) -> list[Suspect]:
        return list_suspects(self.pool, self.log_odds, self._all_labels, limit)

    def select_queue(self, size: int, is_unavailable: BoolArray | None = None) -> IntArray:
        """Return the indexes in the pool of the `size` pairs that would teach most, except `is_unavailable` pairs."""
        is_excluded = (
            self._find_decided_pairs() if is_unavailable is None else self._find_decided_pairs() | is_unavailable
        )
        label_count = round(self.labels.weights.sum())
        return select_label_queue(self.pool, self.posterior, self._log_odds_in_context, is_excluded, size, label_count)

    def select_audit_sample(self, size: int, is_unavailable: BoolArray | None = None) -> IntArray:
        is_excluded = np.zeros(len(self.log_odds), bool) if is_unavailable is None else is_unavailable
        return accuracy.select_audit_sample(self._stratified, is_excluded, size)

    def _find_decided_pairs(self) -> BoolArray:
        """Return a mask of the labelled pairs, and of those between two clusters that a label has compared."""
        pool, pairs = self.pool, self._all_labels.pairs
        is_decided = np.isin(encode_pairs(pool.cluster[pool.scored.pairs]), encode_pairs(pool.cluster[pairs]))
        is_decided &= ~pool.is_merged
        indexes = pool.find_pairs(pairs)
        is_decided[indexes[indexes >= 0]] = True
        return is_decided
