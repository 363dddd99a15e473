"""Select the surviving values of properties by Data Hub's ranking, vectorized over entities and properties.

A *slot* is one property of one entity. A *cell* is one member's value for a slot. Equal cells of a slot are grouped
into a *candidate*, and the best candidates of each slot survive.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.model.merge_settings import MergeStrategy
from goldhub.survivorship.property_grading import PropertyGrading
from goldhub.survivorship.sorted_runs import Runs
from goldhub.survivorship.text_features import BLANK, MALFORMED, PLACEHOLDER, REAL, RESTRICTIVE, TextFeatures
from goldhub.survivorship.value_canonicalization import compute_canonical_hashes

NEWEST, LONGEST, SOURCE_PRIORITY, MOST_FREQUENT = "newest", "longest", "source priority", "most frequent"
ONLY_VALUE, ALL_VALUES, FIRST_OF_EQUALS = "only value", "all values kept", "first of equals"


@dataclass(frozen=True)
class Members:
    """Member records, sorted by entity, then URI."""

    entity: IntArray  # numbered from 0
    uri: pa.Array
    source: pa.Array
    time: IntArray  # microseconds

    @property
    def entity_count(self) -> int:
        return int(self.entity[-1]) + 1

    @cached_property
    def runs(self) -> Runs:
        return Runs(self.entity)

    @cached_property
    def recency(self) -> NDArray[np.float64]:
        """The rank of each member's time among its entity's distinct times, divided by their count."""
        entities = self.runs
        order = entities.sort_descending(-self.time)
        ranks = Runs(self.entity, self.time[order]).run_index
        ranks = ranks - entities.expand_to_rows(ranks[entities.starts]) + 1
        recency = np.empty(len(order))
        recency[order] = ranks / entities.expand_to_rows(entities.reduce_max(ranks))
        return recency

    def get_source_weights(self, weights: dict[str, float]) -> NDArray[np.float64]:
        source_indices = pc.index_in(self.source, pa.array(list(weights), pa.string()))
        return np.array([*weights.values(), 0.0])[source_indices.fill_null(-1).to_numpy()]


@dataclass(frozen=True)
class Cells:
    """Member values, sorted by slot, then member."""

    slot: IntArray
    member: IntArray
    texts: pa.Array
    row: IntArray | None = None  # of each cell in `texts`, so that text is copied only when it is read

    @cached_property
    def text(self) -> pa.Array:
        return self.texts if self.row is None else self.texts.take(self.row)

    def take(self, index: IntArray) -> Cells:
        return Cells(self.slot[index], self.member[index], self.texts, index if self.row is None else self.row[index])

    def filter(self, mask: BoolArray) -> Cells:
        return self if mask.all() else self.take(np.flatnonzero(mask))


class ValueSelection(Protocol):
    """The surviving values, in order of slot and best first."""

    slot: IntArray
    text: pa.Array

    def get_reason(self, survivor: int) -> str: ...


class WeightedRanking:
    """The ValueSelection that results from a strategy's weights."""

    def __init__(
        self, cells: Cells, members: Members, strategy: MergeStrategy, grading: PropertyGrading | None = None
    ) -> None:
        self.members, self.strategy = members, strategy
        self.source_weights = members.get_source_weights(strategy.source_weights)
        features = TextFeatures.from_texts(cells.text, strategy.placeholders)
        if grading:
            grading.adjust_grades(cells.text, features.grade, strategy.clean_values)
        self._group_candidates(cells, features)
        self._score_candidates()
        self.order = self.slots.sort_descending(*(column for _, column in self.criteria), -self.first_cell)
        self.survivors = self.order[self.slots.position < (strategy.max_values or len(self.order))]
        self.slot = cells.slot[self.first_cell[self.survivors]]
        self.text = cells.text.take(self.representative_cell[self.survivors])

    def get_reason(self, survivor: int) -> str:
        """Return the criterion that ranked `survivor` above the best rejected candidate."""
        candidate = self.survivors[survivor]
        slot = self.slots.run_index[candidate]
        slot_candidates = self.order[self.slots.bounds[slot] : self.slots.bounds[slot + 1]]
        rejected = slot_candidates[self.strategy.max_values or len(slot_candidates) :]
        if self.slot[survivor] in self.restricted_slots:
            return "most restrictive"
        if not len(rejected):
            if self.slot[survivor] in self.source_limited_slots:
                return SOURCE_PRIORITY if self.scores[SOURCE_PRIORITY][candidate] else NEWEST
            if len(slot_candidates) > 1:
                return ALL_VALUES
            if self.slot[survivor] in self.placeholder_slots:
                return "only real value"
            if not self.has_variants[candidate]:
                return ONLY_VALUE
            cell_lengths = self.cell_lengths[
                self.candidate_runs.bounds[candidate] : self.candidate_runs.bounds[candidate + 1]
            ]
            is_fuller = self.strategy.full_values and cell_lengths.min() < self.length[candidate] - 1
            return "fullest form" if is_fuller else "best spelling"
        for name, column in self.criteria:
            if column[candidate] != column[rejected[0]]:
                return name or max(self.scores, key=lambda score: self.scores[score][candidate])
        return FIRST_OF_EQUALS

    def _group_candidates(self, cells: Cells, features: TextFeatures) -> None:
        slots, grade = Runs(cells.slot), features.grade
        value = features.folded_hash if self.strategy.clean_values else features.exact_hash
        if self.strategy.full_values:
            value = compute_canonical_hashes(cells.slot, cells.text, features, self.members.time[cells.member])
        if self.strategy.retain_duplicates:
            value = np.arange(len(value))
        value = np.where(grade > BLANK, value, 0)  # blanks are all one value

        retained_cells = slots.sort_descending(value)
        best_grade = slots.expand_to_rows(slots.reduce_max(grade))
        is_eligible = grade == best_grade
        # the slots in which a placeholder or a malformed value lost, and those in which a permissive flag did
        self.placeholder_slots = cells.slot[~is_eligible & ((grade == PLACEHOLDER) | (grade == MALFORMED))]
        self.restricted_slots = cells.slot[(grade == REAL) & (best_grade == RESTRICTIVE)]
        self.source_limited_slots: IntArray = retained_cells[:0]  # slots that lost a member to maxSources
        if self.strategy.max_sources:
            is_within_limit = self._apply_source_limit(
                cells.slot[is_eligible], cells.member[is_eligible], self.strategy.max_sources
            )
            self.source_limited_slots = cells.slot[is_eligible][~is_within_limit]
            is_eligible[is_eligible.copy()] = is_within_limit
        retained_cells = retained_cells[is_eligible[retained_cells]]

        self.candidate_runs = Runs(cells.slot[retained_cells], value[retained_cells])
        self.cell_members = cells.member[retained_cells]
        self.first_cell = retained_cells[self.candidate_runs.starts]
        self.slots = Runs(cells.slot[self.first_cell])
        self.representative_cell = self._select_representative_cells(
            retained_cells, features, value == features.folded_hash
        )
        self.length, self.cell_lengths = features.length[self.representative_cell], features.length[retained_cells]

    def _apply_source_limit(self, slot: IntArray, member: IntArray, limit: int) -> BoolArray:
        member_runs = Runs(slot, member)
        slots, member = Runs(slot[member_runs.starts]), member[member_runs.starts]
        time_score, source_score = self.members.recency[member] * self.strategy.time_weight, self.source_weights[member]
        order = slots.sort_descending(
            np.maximum(time_score, source_score), np.minimum(time_score, source_score), self.members.time[member]
        )
        is_within_limit = np.empty(len(member), bool)
        is_within_limit[order] = slots.position < limit
        return member_runs.expand_to_rows(is_within_limit)

    def _select_representative_cells(
        self, retained_cells: IntArray, features: TextFeatures, is_full_form: BoolArray
    ) -> IntArray:
        """Return each candidate's best cell: by full form, then format score, then frequency, then length."""
        best_cells, exact_hash = self.first_cell.copy(), features.exact_hash
        self.has_variants = has_variants = self.candidate_runs.has_distinct_values(exact_hash[retained_cells])
        if has_variants.any():
            rows = self.candidate_runs.expand_to_rows(has_variants)
            candidate_runs, cell = Runs(self.candidate_runs.run_index[rows]), retained_cells[rows]
            cell = cell[candidate_runs.sort_descending(exact_hash[cell])]
            variant_runs = Runs(candidate_runs.run_index, exact_hash[cell])
            sort_keys = (
                is_full_form[cell],
                features.format_score[cell],
                variant_runs.expand_to_rows(variant_runs.sizes),
                features.length[cell],
            )
            order = candidate_runs.sort_descending(*sort_keys)
            best_cells[has_variants] = cell[order[candidate_runs.starts]]
        return best_cells

    def _score_candidates(self) -> None:
        strategy, slots, candidate_runs = self.strategy, self.slots, self.candidate_runs
        # an array may hold a value twice
        is_first_occurrence = Runs(candidate_runs.run_index, self.cell_members).is_run_start
        member_count = candidate_runs.reduce_sum(is_first_occurrence)
        self.scores: dict[str, np.ndarray] = {
            SOURCE_PRIORITY: candidate_runs.reduce_sum(self.source_weights[self.cell_members] * is_first_occurrence)
        }
        if strategy.frequency_weight:
            self.scores[MOST_FREQUENT] = strategy.frequency_weight * (
                member_count / slots.expand_to_rows(slots.reduce_max(member_count))
            )
        if strategy.time_weight:
            self.scores[NEWEST] = strategy.time_weight * candidate_runs.reduce_max(
                self.members.recency[self.cell_members]
            )
        if strategy.length_weight:
            is_longest = self.length == slots.expand_to_rows(slots.reduce_max(self.length))
            self.scores[LONGEST] = strategy.length_weight * is_longest

        # Criteria in order of precedence; the greater value wins. The first is reported by the name of its highest
        # score.
        self.criteria: list[tuple[str, np.ndarray]] = [("", np.maximum.reduce([*self.scores.values()]))]
        if strategy.source_weights:
            self.criteria.append((SOURCE_PRIORITY, self.scores[SOURCE_PRIORITY]))
        if strategy.frequency_weight:
            self.criteria.append((MOST_FREQUENT, member_count))
        self.criteria.append((NEWEST, candidate_runs.reduce_max(self.members.time[self.cell_members])))
        if strategy.frequency_weight and strategy.max_values:
            self.criteria.append((LONGEST, self.length))
