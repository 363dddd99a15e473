"""Scores pairs of rows of one table."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.matching.interface import Records
from goldhub.matching.rules.blocking import PAIR_BATCH_SIZE, BlockingRule, iter_candidate_pairs
from goldhub.matching.rules.compilation import CompiledRules, CompiledRuleset
from goldhub.matching.rules.conditions import PairPredicate
from goldhub.matching.rules.interceptors import ScoreInterceptor


class RuleScorer:
    """Scores row pairs. A rule may be satisfied in one direction only, so a pair gets the higher of its two scores."""

    def __init__(
        self,
        compiled_rules: CompiledRules,
        records: Records,
        is_candidate: PairPredicate | None = None,
        score_interceptor: ScoreInterceptor | None = None,
        min_score: float = 0,
    ) -> None:
        """`is_candidate(left, right)` applies the filter queries. `score_interceptor` sees scores from `min_score`."""
        self._score_interceptor, self._min_score = score_interceptor, min_score
        self.compiled_rules, self.records, self._is_candidate = compiled_rules, records, is_candidate
        self.evaluators = {
            condition: condition.build_evaluator(records.table) for condition in compiled_rules.conditions
        }

    def iter_candidates(
        self,
        blocking_rules: list[BlockingRule],
        active: BoolArray,
        forest: IntArray,
        progress: ProgressCallback = discard_progress,
    ) -> Iterator[tuple[IntArray, IntArray]]:
        if self.compiled_rules.indexers:
            pairs = np.where(active[self._indexer_pairs[0]], self._indexer_pairs, self._indexer_pairs[::-1])
            left, right = np.ascontiguousarray(pairs[:, active[pairs[0]] & (pairs[0] != pairs[1])])
            yield from (
                (left[start : start + PAIR_BATCH_SIZE], right[start : start + PAIR_BATCH_SIZE])
                for start in range(0, len(left), PAIR_BATCH_SIZE)
            )
            return
        for completed_count, blocking_rule in enumerate(blocking_rules):
            progress("matching", completed_count, len(blocking_rules))
            yield from iter_candidate_pairs(blocking_rule, self.evaluators, active, forest)

    def score_pairs(self, left: IntArray, right: IntArray) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the left-to-right and right-to-left scores.

        A score towards a row that `filterQuery` excludes is -inf.
        """
        forward_scores, backward_scores = np.zeros(len(left)), np.zeros(len(left))
        for ruleset in self.compiled_rules.rulesets:
            weights = ruleset.weight * self.evaluate_ruleset(ruleset, left, right)
            forward_scores += weights
            backward_scores += (
                weights if ruleset.is_symmetric else ruleset.weight * self.evaluate_ruleset(ruleset, right, left)
            )
        if self._is_candidate:
            forward_scores[~self._is_candidate(left, right)] = -np.inf
            backward_scores[~self._is_candidate(right, left)] = -np.inf
        return self._intercept_scores(forward_scores.round(9), left, right), self._intercept_scores(
            backward_scores.round(9), right, left
        )

    def _intercept_scores(self, scores: NDArray[np.float64], left: IntArray, right: IntArray) -> NDArray[np.float64]:
        """Intercept only the scores that reach a threshold, so that blocking cannot change the result."""
        if not self._score_interceptor:
            return scores
        indices, rulesets = np.flatnonzero(scores >= self._min_score), self.compiled_rules.rulesets
        is_satisfied = [self.evaluate_ruleset(ruleset, left[indices], right[indices]) for ruleset in rulesets]
        for number, index in enumerate(indices.tolist()):
            results = [
                {"name": ruleset.name, "weight": ruleset.weight, "score": ruleset.weight if mask[number] else 0.0}
                for ruleset, mask in zip(rulesets, is_satisfied, strict=True)
            ]
            scores[index] = self._score_interceptor.adjust_score(
                float(scores[index]), int(left[index]), int(right[index]), results
            )
        return scores

    def evaluate_ruleset(self, ruleset: CompiledRuleset, left: IntArray, right: IntArray) -> BoolArray:
        is_satisfied = np.zeros(len(left), bool)
        for alternative in ruleset.alternatives:
            first_evaluator, *other_evaluators = sorted(
                (self.evaluators[condition] for condition in alternative),
                key=lambda evaluator: bool(evaluator.predicate),
            )
            pair_indexes = np.flatnonzero(first_evaluator.evaluate_pairs(left, right))
            for evaluator in other_evaluators:
                pair_indexes = pair_indexes[evaluator.evaluate_pairs(left[pair_indexes], right[pair_indexes])]
            is_satisfied[pair_indexes] = True
        return is_satisfied

    @cached_property
    def _indexer_pairs(self) -> IntArray:
        return np.hstack(
            [
                indexer.find_candidate_pairs(self.records.table, self.records.ids)
                for indexer in self.compiled_rules.indexers
            ]
        )
