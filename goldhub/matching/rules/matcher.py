"""The Matcher for weighted rules: the transitive closure of every pair that reaches a merge threshold."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.errors import ProjectError
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.common.union_find import union_links
from goldhub.matching.clustering import get_canonical_labels
from goldhub.matching.interface import (
    FILTER_COLUMN,
    PAIRS_SCHEMA,
    BlockingKeys,
    Constraints,
    Evidence,
    Explanation,
    Matcher,
    Records,
    Resolution,
    StoreKeysCallback,
)
from goldhub.matching.rules.blocking import BlockingRule, concatenate_keys, plan_blocking_rules
from goldhub.matching.rules.compilation import CompiledRules, CompiledRuleset
from goldhub.matching.rules.interceptors import (
    DOCUMENT_COLUMN,
    QUERY_COLUMN,
    SELECTED_BY_COLUMN,
    ScoreInterceptor,
    build_query_predicate,
)
from goldhub.matching.rules.lexicons import DocumentReader
from goldhub.matching.rules.scoring import RuleScorer
from goldhub.matching.rules.streaming_clustering import Links, TopPairCollector, cluster_links
from goldhub.model.entity import Entity
from goldhub.model.interceptor_chain import InterceptorChain
from goldhub.model.match_settings import MatchSettings
from goldhub.model.module_loader import describe_user_error
from goldhub.model.options.matching import ACTIONS
from goldhub.model.project import Project

_REVIEW_ACTIONS = ("notify", "custom")


class RuleMatcher(Matcher):
    def __init__(
        self, settings: MatchSettings, entity: Entity | None, project: Project, read_document: DocumentReader
    ) -> None:
        if errors := settings.find_errors(entity):
            raise ProjectError("\n".join(errors))
        self.settings = settings
        self._compiled_rules = CompiledRules(settings, entity, project, read_document)
        self._thresholds = thresholds = settings.thresholds
        self._custom_actions = {
            custom_threshold.name: project.load_function(custom_threshold.code.module, custom_threshold.code.name)
            for custom_threshold in thresholds
            if custom_threshold.code
        }
        self._score_chain = InterceptorChain(project, "scoreDocumentInterceptors", settings.score_interceptors)
        self._min_score = min((threshold.score for threshold in thresholds if threshold.action), default=np.inf)
        self._blocking_rules: dict[Sequence[str], list[BlockingRule]] = {}
        for actions in (ACTIONS, ("merge",), _REVIEW_ACTIONS):
            scores = [threshold.score for threshold in thresholds if threshold.action in actions]
            if scores and settings.score_interceptors:  # an interceptor can move a pair to any threshold
                scores = [self._min_score]
            self._blocking_rules[actions] = plan_blocking_rules(self._compiled_rules, min(scores)) if scores else []

    @property
    def columns(self) -> list[str]:
        settings = self.settings
        return (
            self._compiled_rules.columns
            + [FILTER_COLUMN] * bool(settings.filter_query)
            + [QUERY_COLUMN, SELECTED_BY_COLUMN] * settings.has_query_interceptors
            + [DOCUMENT_COLUMN] * bool(settings.score_interceptors)
        )

    @property
    def thresholds(self) -> dict[str, float]:
        return {threshold.name: threshold.score for threshold in self._thresholds}

    @property
    def supports_incremental(self) -> bool:
        """False if a link depends on more than its two records, so that every run must match all records."""
        return self._compiled_rules.is_pairwise

    def compute_stored_keys(self, records: Records) -> BlockingKeys:
        return self._compute_keys(self._create_scorer(records), is_probe=False)

    def compute_probe_keys(self, records: Records) -> BlockingKeys:
        return self._compute_keys(self._create_scorer(records), is_probe=True)

    def find_links(self, records: Records, probe: BoolArray) -> pa.Table:
        row_count = len(probe)
        tables = [PAIRS_SCHEMA.empty_table()]
        for links in self._scan_links(
            self._create_scorer(records), ACTIONS, discard_progress, np.arange(row_count), probe
        ):
            mirrored = Links(links.right, links.left, links.score, links.threshold_index).take(probe[links.right])
            tables += [self._build_pairs_table(links), self._build_pairs_table(mirrored)]
        pairs = pa.concat_tables(tables)
        pair_keys = pairs["left"].to_numpy() * row_count + pairs["right"].to_numpy()
        return pairs.take(np.unique(pair_keys, return_index=True)[1])

    def resolve(
        self,
        records: Records,
        constraints: Constraints | None = None,
        *,
        store_keys: StoreKeysCallback | None = None,
        progress: ProgressCallback = discard_progress,
    ) -> Resolution:
        ids, effective_constraints, scorer = records.ids, constraints or Constraints(), self._create_scorer(records)
        cluster = cluster_links(
            partial(self._scan_links, scorer, ("merge",), progress), self._build_pairs_table, ids, effective_constraints
        )

        component = cluster.copy()
        union_links(component, *np.array(effective_constraints.cannot_link.T, np.int64, order="C"))
        is_custom = np.array([threshold.action == "custom" for threshold in self._thresholds], bool)
        pair_collector = TopPairCollector(self._build_pairs_table, is_custom, ids, cluster, effective_constraints)
        for links in self._scan_links(scorer, _REVIEW_ACTIONS, progress, cluster.copy(), np.ones(len(ids), bool)):
            union_links(component, links.left, links.right)
            pair_collector.add_links(links)
        if store_keys:
            store_keys(partial(self._compute_keys, scorer, is_probe=False))
        return Resolution(
            cluster,
            get_canonical_labels(ids, component),
            pair_collector.select_pairs(),
            tuple(pair_collector.iter_truncation_notes()),
        )

    def explain(self, records: Records, left: int, right: int) -> Explanation:
        rows = np.array([left, right])
        pair_records = Records(records.table.take(rows), records.ids[rows])
        scorer, first_row, second_row = self._create_scorer(pair_records), np.array([0]), np.array([1])
        forward_score, backward_score = (float(score[0]) for score in scorer.score_pairs(first_row, second_row))
        direction = (first_row, second_row) if forward_score >= backward_score else (second_row, first_row)
        evidence = [
            _build_evidence(ruleset, pair_records.table, bool(scorer.evaluate_ruleset(ruleset, *direction)[0]))
            for ruleset in self._compiled_rules.rulesets
        ]
        adjustment = round(max(forward_score, backward_score) - sum(item.weight for item in evidence), 9)
        if self.settings.score_interceptors and adjustment and np.isfinite(adjustment):
            evidence.append(Evidence("scoreDocumentInterceptors", None, None, "adjusted", adjustment))
        reached_thresholds = [
            threshold for threshold in self._thresholds if threshold.score <= max(forward_score, backward_score)
        ]
        label, action = (
            (reached_thresholds[-1].name, reached_thresholds[-1].action) if reached_thresholds else (None, None)
        )
        return Explanation(evidence, round(sum(item.weight for item in evidence), 9), label, action)

    def run_custom_actions(self, pairs: pa.Table, uris: pa.Array | pa.ChunkedArray) -> None:
        """Call `function(uri, matches, options)` for each `left` record of the custom-action rows of `pairs`."""
        calls: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for pair in pairs.filter(pc.field("action") == "custom").to_pylist():
            match = {"uri": uris[pair["right"]].as_py(), "score": pair["score"], "threshold": pair["label"]}
            calls.setdefault((uris[pair["left"]].as_py(), pair["label"]), []).append(match | {"action": "custom"})
        for (uri, label), matches in sorted(calls.items()):
            try:
                self._custom_actions[label](uri, matches, self.settings.options)
            except Exception as error:
                raise ProjectError(f'The action of "{label}" failed on {uri}: {describe_user_error(error)}') from None

    def _create_scorer(self, records: Records) -> RuleScorer:
        settings, table = self.settings, records.table
        predicates = [build_query_predicate(table)] if settings.has_query_interceptors else []
        if settings.filter_query:
            passes_filter = table[FILTER_COLUMN].is_valid().to_numpy()
            predicates.append(lambda left, right: passes_filter[right])

        def is_candidate(left: IntArray, right: IntArray) -> BoolArray:
            return np.logical_and.reduce([predicate(left, right) for predicate in predicates])

        interceptor = ScoreInterceptor(self._score_chain, table) if settings.score_interceptors else None
        return RuleScorer(
            self._compiled_rules, records, is_candidate if predicates else None, interceptor, self._min_score
        )

    def _compute_keys(self, scorer: RuleScorer, is_probe: bool) -> BlockingKeys:
        rows = np.arange(len(scorer.records.ids))
        return concatenate_keys(
            [
                blocking_rule.compute_keys(scorer.evaluators, rows, is_probe)
                for blocking_rule in self._blocking_rules[ACTIONS]
            ]
        )

    def _scan_links(
        self, scorer: RuleScorer, actions: Sequence[str], progress: ProgressCallback, forest: IntArray, rows: BoolArray
    ) -> Iterator[Links]:
        """Yield the links of `rows` whose action is in `actions`. A link may be yielded more than once."""
        min_scores = np.array([threshold_index.score for threshold_index in self._thresholds])
        is_selected = np.array([*(threshold_index.action in actions for threshold_index in self._thresholds), False])
        focus = scorer.records.focus
        for left, right in scorer.iter_candidates(self._blocking_rules[actions], rows, forest, progress):
            if focus is not None:
                left, right = (side[focus[left] | focus[right]] for side in (left, right))
            score = np.maximum(*scorer.score_pairs(left, right))
            threshold_index = np.searchsorted(min_scores, score, side="right") - 1
            yield Links(left, right, score, threshold_index).take(is_selected[threshold_index])

    def _build_pairs_table(self, links: Links) -> pa.Table:
        labels = pa.array([threshold.name for threshold in self._thresholds], pa.string()).take(links.threshold_index)
        actions = pa.array([threshold.action for threshold in self._thresholds], pa.string()).take(
            links.threshold_index
        )
        return pa.table([links.left, links.right, links.score, labels, actions], schema=PAIRS_SCHEMA)


def _build_evidence(ruleset: CompiledRuleset, pair_table: pa.Table, is_satisfied: bool) -> Evidence:
    field_values = [
        field.read_values(pair_table) for condition in ruleset.alternatives[0] for field in condition.fields
    ]
    sides = [[values.value_lists[0][values.value_lists[1][row]] for values in field_values] for row in (0, 1)]
    left, right = ("; ".join(", ".join(texts) for texts in side if texts) or None for side in sides)
    comparison_level = "match" if is_satisfied else "no match" if all(map(all, sides)) else "missing"
    return Evidence(ruleset.name, left, right, comparison_level, ruleset.weight if is_satisfied else 0.0)
