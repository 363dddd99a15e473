"""The `auto` matcher: blocking, pair scores, competition between links, and clustering."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.errors import InputError
from goldhub.common.kernels import parallel_map
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.matching import clustering, interface
from goldhub.matching.auto import blocking, description, oversized_blocks, term_frequencies
from goldhub.matching.auto.agglomerative_clustering import Links, cluster_links
from goldhub.matching.auto.blocking import RowKeys
from goldhub.matching.auto.candidate_pairs import MAX_ROW_COUNT, Blocks, Linker, select_top_links
from goldhub.matching.auto.combiner import Combiners, FeatureArray
from goldhub.matching.auto.competition import MIN_TEXT_LOG_ODDS
from goldhub.matching.auto.description import ColumnSummary
from goldhub.matching.auto.encoded_records import BackgroundEncoder, FloatArray
from goldhub.matching.auto.explanation import create_note, list_evidence
from goldhub.matching.auto.label_features import compute_label_features, list_feature_names
from goldhub.matching.auto.merge_rules import build_merge_rules
from goldhub.matching.auto.model import Model
from goldhub.matching.auto.pair_scorer import PairScorer
from goldhub.matching.auto.row_hashes import compute_tie_keys
from goldhub.matching.auto.scoring import ALWAYS_LOG_ODDS, BITS_PER_NAT, NEVER_LOG_ODDS, to_log_odds, to_probability
from goldhub.matching.auto.sources import encode_sources
from goldhub.matching.auto.text_blocking import compute_text_keys
from goldhub.matching.auto.text_scoring import TextInput
from goldhub.matching.auto.tokens import tokenize_records
from goldhub.matching.auto.training import train_model
from goldhub.matching.correction import Correction, ScoredPairs
from goldhub.matching.interface import (
    BlockingKeys,
    Constraints,
    Evidence,
    Explanation,
    Records,
    Resolution,
    StoreKeysCallback,
)
from goldhub.model.auto_settings import AutoSettings

_LABELS, _ACTIONS = ("Review", "Match"), ("notify", "merge")
_MIN_COMPETING_LOG_ODDS = -6.0  # of a link between unique sources, where competition can raise a score
_MIN_CANDIDATE_LOG_ODDS = -12.0  # of a pair that may be offered for labelling
_MIN_PROPOSING_LOG_ODDS = -2.0  # relative to the merge threshold: a weaker link proposes no merge of clusters
_BATCH_PAIR_COUNT = 20_000


class _Scores(NamedTuple):
    """The log odds of links after each stage."""

    pairs: IntArray
    pairwise: FloatArray
    final: FloatArray  # after competition and the correction


class AutoMatcher(interface.Matcher):
    def __init__(self, model: Model, encoder: BackgroundEncoder | None = None) -> None:
        self._encoder = encoder or BackgroundEncoder()
        self.model, self.settings, self.training_row_count = model, model.settings, model.training_row_count
        self._merge_log_odds = to_log_odds(self.settings.merge_threshold)
        self._review_log_odds = to_log_odds(self.settings.review_threshold)
        self._min_link_log_odds = self._review_log_odds
        if model.text_model or self.settings.unique_sources:
            floor = MIN_TEXT_LOG_ODDS if model.text_model else _MIN_COMPETING_LOG_ODDS
            self._min_link_log_odds = min(floor, self._review_log_odds)
        self._merge_rules = build_merge_rules(model.names, model.config.column_types, self.settings)
        # The pairs of an `alwaysMergeWhenSame` rule are candidates however common their values.
        parts = [
            tuple((column, blocking.VALUE) for column in np.flatnonzero(rule)[:3])
            for rule in self._merge_rules.equal_columns
        ]
        forced_rules = blocking.build_blocking_rules(parts, [0.0] * len(parts))
        self._blocking_rules = blocking.BlockingRules(
            np.concatenate([model.blocking_rules.parts, forced_rules.parts]),
            np.append(model.blocking_rules.min_idf, forced_rules.min_idf),
        )

    @property
    def columns(self) -> list[str]:
        return self.model.names

    @property
    def thresholds(self) -> dict[str, float]:
        return dict(zip(_LABELS, (self.settings.review_threshold, self.settings.merge_threshold), strict=True))

    @property
    def feature_names(self) -> list[str]:
        """The features of `score_candidates`, which a correction weighs."""
        return list_feature_names(self.model)

    @property
    def correction(self) -> Correction | None:
        return self.model.correction

    def to_bytes(self) -> bytes:
        return self.model.to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(Model.from_bytes(data))

    def describe(self) -> dict[str, Any]:
        return description.describe_model(self.model)

    def summarize_columns(self) -> list[ColumnSummary]:
        return description.summarize_columns(self.model)

    def with_correction(self, correction: Correction | None) -> Self:
        return type(self)(replace(self.model, correction=correction), self._encoder)

    def remove_term_counts(self, records: Records) -> Self:
        """Return the matcher without the hashes that only `records` account for, or itself if it has none."""
        model, scorer = self.model, self._create_scorer(records.table)
        keys = term_frequencies.extract_terms(scorer.encoded)[0]
        table = term_frequencies.remove_exclusive_keys(model.frequencies.table, keys)
        if table is not model.frequencies.table:
            model = replace(model, frequencies=model.frequencies._replace(table=table))
        if scorer.text:
            vocabulary = scorer.text.model.vocabulary
            table = term_frequencies.remove_exclusive_keys(vocabulary.token_counts, scorer.text.vectors.tokens["hash"])
            if table is not vocabulary.token_counts:
                text_model = scorer.text.model._replace(vocabulary=vocabulary._replace(token_counts=table))
                model = replace(model, text_model=text_model)
        return self if model is self.model else type(self)(model)

    def compute_stored_keys(self, records: Records) -> BlockingKeys:
        return to_blocking_keys(self._compute_row_keys(self._create_scorer(records.table), len(records.ids)))

    def find_links(self, records: Records, probe: BoolArray) -> pa.Table:
        scorer = self._create_scorer(records.table)
        blocks = Blocks.from_keys(self._compute_row_keys(scorer, len(records.ids)), probe)
        batches = self._create_linker(scorer, self._review_log_odds).iter_block_links(blocks)
        pairs, log_odds = map(np.concatenate, zip(*batches, strict=True))
        log_odds = self._correct_scores(scorer, pairs, log_odds)
        is_link = log_odds >= self._review_log_odds
        return self._build_pairs_table(pairs[is_link], log_odds[is_link])

    def resolve(
        self,
        records: Records,
        constraints: Constraints | None = None,
        *,
        store_keys: StoreKeysCallback | None = None,
        progress: ProgressCallback = discard_progress,
    ) -> Resolution:
        constraints, ids = constraints or Constraints(), np.array(records.ids, np.int64)
        scorer = self._create_scorer(records.table)
        tie_keys = compute_tie_keys(scorer.encoded, ids)
        linker = self._create_linker(scorer, self._min_link_log_odds)
        links = self._find_top_links(linker, tie_keys, records.focus, store_keys, progress)
        progress("Clustering", 0, 1)
        scores = self._finalize_scores(scorer, links)
        cluster, component, pairs, log_odds = self._cluster_scores(scorer, scores, ids, tie_keys, constraints)
        if len(pairs) < len(scores.pairs):  # weak links compete with others, so they connect components too
            component = clustering.find_connected_components(ids, scores.pairs[:, 0], scores.pairs[:, 1], constraints)
        progress("Clustering", 1, 1)
        needs_review = (log_odds >= self._review_log_odds) & (log_odds < self._merge_log_odds)
        review = self._build_pairs_table(pairs[needs_review], log_odds[needs_review])
        review = clustering.select_best_pairs(review, ids, cluster, constraints)
        return Resolution(cluster, component, review, links=(scores.pairs, scores.final / BITS_PER_NAT))

    def score_candidates(self, records: Records, extra_pairs: IntArray | None = None) -> ScoredPairs:
        """Return the candidate pairs down to a low score, and `extra_pairs`, with uncorrected scores and features."""
        scorer = self._create_scorer(records.table)
        tie_keys = compute_tie_keys(scorer.encoded, np.array(records.ids, np.int64))
        pairs = np.sort(self._find_top_links(Linker(scorer, _MIN_CANDIDATE_LOG_ODDS), tie_keys, records.focus).pairs, 1)
        if extra_pairs is not None:
            pairs = np.concatenate([pairs, np.sort(extra_pairs, 1)])
        pairs = np.stack(np.divmod(np.unique(pairs @ [len(tie_keys), 1]), len(tie_keys)), 1)
        log_odds = np.concatenate(list(parallel_map(scorer.score_pairs, _split_pairs(pairs))))
        is_link = (log_odds >= self._min_link_log_odds) & scorer.sources.is_allowed(pairs)
        log_odds[is_link] = scorer.apply_competition(pairs[is_link], log_odds[is_link])
        return ScoredPairs(pairs, log_odds / BITS_PER_NAT, _compute_features(scorer, pairs))

    def cluster_pairs(
        self, records: Records, scored: ScoredPairs, log_odds: FloatArray, constraints: Constraints | None = None
    ) -> IntArray:
        """Return each row's cluster if the pairs of `scored` had the natural `log_odds`."""
        scorer, ids = self._create_scorer(records.table), np.array(records.ids, np.int64)
        is_link = log_odds * BITS_PER_NAT >= self._review_log_odds
        pairs = scored.pairs[is_link]
        scores = _Scores(pairs, scorer.score_pairs(pairs), log_odds[is_link] * BITS_PER_NAT)
        tie_keys = compute_tie_keys(scorer.encoded, ids)
        return self._cluster_scores(scorer, scores, ids, tie_keys, constraints or Constraints())[0]

    def explain(self, records: Records, left: int, right: int) -> Explanation:
        table, pair = records.table.take([left, right]), np.array([0, 1])
        scorer = self._create_scorer(table)
        pairwise = scorer.score_pairs(pair[None])
        log_odds = self._correct_scores(scorer, pair[None], pairwise)[0]
        evidence = list_evidence(self.model, scorer, table, pair)
        if log_odds != pairwise[0]:
            evidence.append(create_note("(labels)", "learned from labelled pairs", log_odds - pairwise[0]))
        if not scorer.sources.is_allowed(pair[None])[0]:
            log_odds = NEVER_LOG_ODDS
            evidence.append(create_note("(source)", "the same, and it holds nothing twice"))
        elif log_odds == ALWAYS_LOG_ODDS:
            evidence.append(create_note("(rule)", "these values always merge"))
        keys = self._compute_row_keys(scorer, 2).keys
        if log_odds >= self._review_log_odds and len(set(keys)) == len(keys):
            evidence.append(create_note("(candidates)", "no key in common, so never compared"))
            return Explanation(evidence, float(to_probability(log_odds)), None, None)
        return self._build_explanation(evidence, log_odds)

    def explain_in_component(self, records: Records, left: int, right: int) -> Explanation:
        """Like `explain`, with the effect of the other `records`, which must be the whole components of the pair."""
        explanation, resolution = self.explain(records, left, right), self.resolve(records)
        assert resolution.links
        evidence, (pairs, link_log_odds) = list(explanation.evidence), resolution.links
        log_odds = to_log_odds(np.clip(explanation.score, 2**NEVER_LOG_ODDS, np.nextafter(1, 0)))
        for final in link_log_odds[(np.sort(pairs, 1) == sorted((left, right))).all(1)][:1] * BITS_PER_NAT:
            if abs(to_probability(final) - explanation.score) > 1e-3:
                finding = "the records' other candidates are " + ("weaker" if final > log_odds else "as strong")
                evidence.append(create_note("(competition)", finding, final - log_odds))
                log_odds = final
        is_merged = resolution.cluster[left] == resolution.cluster[right]
        if is_merged != (log_odds >= self._merge_log_odds):
            outcome = "merge, because their other records agree" if is_merged else "stay apart, because others disagree"
            evidence.append(create_note("(entities)", f"the two records' clusters {outcome}"))
        return self._build_explanation(evidence, log_odds) if evidence != explanation.evidence else explanation

    def _build_explanation(self, evidence: list[Evidence], log_odds: float) -> Explanation:
        score, is_merge = float(to_probability(np.array(log_odds))), int(log_odds >= self._merge_log_odds)
        if log_odds < self._review_log_odds:
            return Explanation(evidence, score, None, None)
        return Explanation(evidence, score, _LABELS[is_merge], _ACTIONS[is_merge])

    def _create_scorer(self, table: pa.Table) -> PairScorer:
        if len(table) > MAX_ROW_COUNT:
            raise InputError(f"At most {MAX_ROW_COUNT:,} records can be matched at once.")
        model, text = self.model, None
        encoded = self._encoder.get_encoded_records(table, model.input_schema)
        term_frequencies.write_idf(encoded, model.frequencies)
        sources = encode_sources(table, model.source_names, self.settings)
        if model.text_model:
            text = TextInput(
                model.text_model, tokenize_records(encoded, model.text_model.vocabulary), sources.model_index
            )
        return PairScorer(encoded, model.config, self._merge_rules, sources, model.column_model, text)

    def _compute_row_keys(self, scorer: PairScorer, row_count: int) -> RowKeys:
        keys = blocking.compute_row_keys(scorer.encoded, self._blocking_rules, np.arange(row_count))
        if not scorer.text:
            return keys
        vocabulary, vectors = scorer.text.model.vocabulary, scorer.text.vectors
        return keys.union(compute_text_keys(scorer.encoded, vocabulary, vectors, self.training_row_count))

    def _create_linker(self, scorer: PairScorer, min_log_odds: float) -> Linker:
        return Linker(scorer, min_log_odds, partial(self._correct_scores, scorer) if self.model.correction else None)

    def _find_top_links(
        self,
        linker: Linker,
        tie_keys: IntArray,
        focus: BoolArray | None,
        store_keys: StoreKeysCallback | None = None,
        progress: ProgressCallback = discard_progress,
    ) -> Links:
        keys = self._compute_row_keys(linker.scorer, len(tie_keys))
        if store_keys:
            store_keys(partial(to_blocking_keys, keys))
        blocks = Blocks.from_keys(keys, focus)
        del keys
        batches = oversized_blocks.iter_links(linker, blocks, tie_keys, self._merge_log_odds, progress)
        return select_top_links(batches, tie_keys)

    def _finalize_scores(self, scorer: PairScorer, links: Links) -> _Scores:
        pairs, pairwise, log_odds = links.pairs, links.log_odds, links.log_odds
        if scorer.text or self.settings.unique_sources:
            log_odds = pairwise.copy()
            is_competing = pairwise >= self._min_link_log_odds
            log_odds[is_competing] = scorer.apply_competition(pairs[is_competing], pairwise[is_competing])
        return _Scores(pairs, pairwise, self._correct_scores(scorer, pairs, log_odds))

    def _correct_scores(self, scorer: PairScorer, pairs: IntArray, log_odds: FloatArray) -> FloatArray:
        """Return `log_odds` after the correction from labels. It does not overrule a merge rule."""
        if not (correction := self.model.correction):
            return log_odds
        corrected = correction.apply(log_odds / BITS_PER_NAT, _compute_features(scorer, pairs)) * BITS_PER_NAT
        corrected = corrected.clip(NEVER_LOG_ODDS + 1, ALWAYS_LOG_ODDS - 1)
        return np.where(np.abs(log_odds) >= ALWAYS_LOG_ODDS, log_odds, corrected)

    def _cluster_scores(
        self, scorer: PairScorer, scores: _Scores, ids: IntArray, tie_keys: IntArray, constraints: Constraints
    ) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
        """Return each row's cluster and component, the links that proposed merges, and their clusters' log odds."""
        is_proposing = scores.final >= min(self._review_log_odds, self._merge_log_odds + _MIN_PROPOSING_LOG_ODDS)
        pairs, pairwise, final = scores.pairs[is_proposing], scores.pairwise[is_proposing], scores.final[is_proposing]
        offsets = final - pairwise + scorer.get_source_offsets(pairs)
        cluster, component, log_odds = cluster_links(
            scorer, Links(pairs, final), offsets, ids, tie_keys, constraints, self._merge_log_odds
        )
        return cluster, component, pairs, log_odds

    def _build_pairs_table(self, pairs: IntArray, log_odds: FloatArray) -> pa.Table:
        is_merge = pa.array((log_odds >= self._merge_log_odds).astype(np.int8))
        words = (pa.array(names).take(is_merge) for names in (_LABELS, _ACTIONS))
        return pa.table([*pairs.T, to_probability(log_odds), *words], schema=interface.PAIRS_SCHEMA)


def train_matcher(
    records: Records,
    settings: AutoSettings | None = None,
    progress: ProgressCallback = discard_progress,
    combiners: Combiners | None = None,
) -> AutoMatcher:
    """Return a matcher trained on `records` without labels. `combiners` replace the shipped weights."""
    encoder = BackgroundEncoder()
    on_input_schema = partial(encoder.start_encoding, records.table)
    return AutoMatcher(
        train_model(records.table, settings or AutoSettings(), progress, on_input_schema, combiners), encoder
    )


def _split_pairs(pairs: IntArray) -> list[IntArray]:
    return np.array_split(pairs, len(pairs) // _BATCH_PAIR_COUNT + 1)


def _compute_features(scorer: PairScorer, pairs: IntArray) -> FeatureArray:
    return np.concatenate([compute_label_features(scorer, batch) for batch in _split_pairs(pairs)])


def to_blocking_keys(keys: RowKeys) -> BlockingKeys:
    return BlockingKeys(keys.rows, keys.keys.view(np.uint64) << np.uint64(64 - blocking.KEY_BITS))
