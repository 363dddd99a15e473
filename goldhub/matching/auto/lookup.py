"""Scores records that are looked up among known entities, rather than deduplicated."""

from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa

from goldhub.common.arrays import IntArray
from goldhub.matching.auto import blocking
from goldhub.matching.auto.candidate_pairs import Blocks
from goldhub.matching.auto.matcher import AutoMatcher, to_blocking_keys
from goldhub.matching.auto.pair_scorer import PairScorer
from goldhub.matching.interface import BlockingKeys, Explanation, Records
from goldhub.matching.value_index import ValueHashes

# Relatives in the hub compete as candidates, so this weighs an entity only against relatives that the hub lacks.
_RELATED_PRIOR_BITS = 2.0


class LookupMatcher(AutoMatcher):
    """The trained weights with the prior of a lookup, for probes that may lack the columns of every blocking rule."""

    @classmethod
    def from_matcher(cls, matcher: AutoMatcher, entity_count: int) -> Self:
        """Assume that a probe is as likely as not one of `entity_count` entities, however few duplicates they had."""
        model = matcher.model
        if column_model := model.column_model:
            column_model = column_model._replace(
                prior=max(column_model.prior, -float(np.log2(max(entity_count, 1)))),
                related_prior=max(column_model.related_prior, _RELATED_PRIOR_BITS),
                source_offsets=np.zeros_like(column_model.source_offsets),
            )
        return cls(replace(model, column_model=column_model))

    def hash_values(self, records: Records) -> ValueHashes:
        """Return the hash of each record's first standardized value in each of `columns`."""
        return _hash_values(self._create_scorer(records.table))

    def index_probes(self, probes: Records) -> tuple[ValueHashes, BlockingKeys]:
        """Return `hash_values` and `compute_probe_keys` of `probes`, from one encoding."""
        scorer = self._create_scorer(probes.table)
        return _hash_values(scorer), to_blocking_keys(self._compute_row_keys(scorer, len(probes.ids)))

    def find_probe_links(self, records: Records, probe_count: int, extra_pairs: IntArray) -> pa.Table:
        """Like `find_links` for the first `probe_count` rows, with `extra_pairs` as further candidates.

        The added column `is_exact` says whether the record has every value of the probe.
        """
        scorer, row_count = self._create_scorer(records.table), len(records.ids)
        blocks = Blocks.from_keys(self._compute_row_keys(scorer, row_count), np.arange(row_count) < probe_count)
        batches = self._create_linker(scorer, self._review_log_odds).iter_block_links(blocks)
        pairs, log_odds = map(
            np.concatenate, zip(*batches, (extra_pairs, scorer.score_pairs(extra_pairs)), strict=True)
        )
        log_odds = self._correct_scores(scorer, pairs, log_odds)
        is_link = log_odds >= self._review_log_odds
        probe_hashes, record_hashes = np.moveaxis(_hash_values(scorer)[:, pairs[is_link]], 2, 0)
        is_exact = ((probe_hashes == record_hashes) | (probe_hashes == 0)).all(axis=0)
        return self._build_pairs_table(pairs[is_link], log_odds[is_link]).append_column("is_exact", pa.array(is_exact))

    def explain(self, records: Records, left: int, right: int) -> Explanation:
        explanation = super().explain(records, left, right)
        return replace(explanation, evidence=[item for item in explanation.evidence if item.name != "(candidates)"])


def _hash_values(scorer: PairScorer) -> ValueHashes:
    return blocking.get_first_value_hashes(scorer.encoded).astype(np.uint32)
