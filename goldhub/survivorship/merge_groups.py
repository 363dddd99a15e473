"""Merge groups: decide which members may contribute values to properties that are selected together."""

from dataclasses import dataclass

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.kernels import kernel, njit_inline
from goldhub.model.merge_settings import MergeGroup
from goldhub.survivorship.ranking import FIRST_OF_EQUALS, MOST_FREQUENT, NEWEST, SOURCE_PRIORITY, Cells, Members
from goldhub.survivorship.text_features import REAL, TextFeatures
from goldhub.survivorship.value_canonicalization import compute_canonical_hashes, get_given_name_hashes

_MAX_COMPARED_MEMBERS = 32  # per entity, best first, so that the cost is linear in the member count

Criteria = list[tuple[str, np.ndarray]]  # a value for each member; the greater wins


@dataclass(frozen=True)
class GroupSelection:
    """The members excluded from a merge group. `order` sorts members by entity, then best first."""

    group: MergeGroup
    members: Members
    criteria: Criteria
    order: IntArray
    is_excluded: BoolArray

    def get_reason(self, entity: int) -> str:
        """Return the criterion that ranked the best member of `entity` above its best excluded member."""
        ranked_members = self.order[self.members.entity == entity]
        best_member, best_excluded = ranked_members[0], ranked_members[self.is_excluded[ranked_members]][0]
        criterion = next(
            (name for name, column in self.criteria if column[best_member] != column[best_excluded]), FIRST_OF_EQUALS
        )
        return f"{self.group.name}: {'not swapped' if self.group.may_be_swapped else criterion}"


def select_group_members(group: MergeGroup, cells: Cells, path_indices: IntArray, members: Members) -> GroupSelection:
    """Rank the members for `group` and exclude conflicting ones.

    `path_indices` gives the property of each of `cells`.
    """
    strategy, entities = group.strategy, members.runs
    features = TextFeatures.from_texts(cells.text, strategy.placeholders)
    is_real, value = features.grade == REAL, features.folded_hash
    if strategy.full_values and not group.may_be_swapped:
        value = compute_canonical_hashes(cells.slot, cells.text, features, members.time[cells.member])
    value_hashes = np.zeros((len(members.entity), len(group.paths)), np.int64)  # 0: no value
    value_hashes[cells.member[is_real], path_indices[is_real]] = value[is_real]
    aligned_counts, swapped_counts = _count_value_support(entities.bounds, value_hashes)
    criteria: Criteria
    if group.may_be_swapped:
        has_given_name = np.zeros(len(value_hashes), bool)
        has_given_name[swapped_counts > 0] = np.isin(value_hashes[swapped_counts > 0, 0], get_given_name_hashes()[0])
        criteria = [("", swapped_counts > 0), ("", aligned_counts - swapped_counts), ("", has_given_name)]
    else:
        value_counts = np.count_nonzero(value_hashes, axis=1)
        criteria = [("most complete", 2 * value_counts > entities.expand_to_rows(entities.reduce_max(value_counts)))]
        criteria += [(SOURCE_PRIORITY, members.get_source_weights(strategy.source_weights))] * bool(
            strategy.source_weights
        )
        criteria += [(NEWEST, members.time)] * (strategy.time_weight >= strategy.frequency_weight)
        criteria.append((MOST_FREQUENT, aligned_counts))
    criteria.append((NEWEST, members.time))
    order = entities.sort_descending(*(column for _, column in criteria))
    is_excluded = np.empty(len(order), bool)
    is_excluded[order] = (_find_swapped_members if group.may_be_swapped else _find_conflicting_members)(
        entities.bounds, value_hashes[order]
    )
    return GroupSelection(group, members, criteria, order, is_excluded)


@kernel
def _find_swapped_members(bounds: IntArray, value_hashes: IntArray) -> BoolArray:
    """Mark the members that have more of the best member's values in a different property than in the same one."""
    is_excluded = np.zeros(len(value_hashes), np.bool_)
    for entity in range(len(bounds) - 1):
        for row in range(bounds[entity], bounds[entity + 1]):
            aligned_count, swapped_count = _count_shared_values(value_hashes, row, bounds[entity])
            is_excluded[row] = swapped_count > aligned_count
    return is_excluded


@kernel
def _count_value_support(bounds: IntArray, value_hashes: IntArray) -> IntArray:
    """Count how often each member's values occur in its entity in the same property and in another; shape [2,
    members].
    """
    counts = np.zeros((2, len(value_hashes)), np.int64)
    for entity in range(len(bounds) - 1):
        start, end = bounds[entity], bounds[entity + 1]
        for row in range(start, end):
            for other_row in range(start, end, 1 + (end - start) // (2 * _MAX_COMPARED_MEMBERS)):
                aligned_count, swapped_count = _count_shared_values(value_hashes, row, other_row)
                counts[0, row] += aligned_count
                counts[1, row] += swapped_count
    return counts


@kernel
def _find_conflicting_members(bounds: IntArray, value_hashes: IntArray) -> BoolArray:
    """Mark the members that conflict with better-ranked members, or are compatible with a member that does."""
    is_excluded = np.zeros(len(value_hashes), np.bool_)
    accepted_values = value_hashes.copy()  # the first row of each entity accumulates the values of its accepted members
    for entity in range(len(bounds) - 1):
        start, end = bounds[entity], bounds[entity + 1]
        for row in range(start + 1, end):
            is_excluded[row] = _has_conflict(value_hashes, row, accepted_values, start)
            for other_row in range(start + 1, min(end, start + _MAX_COMPARED_MEMBERS)):
                is_excluded[row] |= _has_conflict(
                    value_hashes, other_row, accepted_values, start
                ) and not _has_conflict(value_hashes, other_row, value_hashes, row)
            for path_index in range(0 if is_excluded[row] else value_hashes.shape[1]):
                accepted_values[start, path_index] = accepted_values[start, path_index] or value_hashes[row, path_index]
    return is_excluded


@njit_inline
def _count_shared_values(value_hashes: IntArray, row: int, other_row: int) -> tuple[int, int]:
    aligned_count = swapped_count = 0
    for path_index in range(value_hashes.shape[1]):
        if value_hashes[row, path_index] == value_hashes[other_row, path_index]:
            aligned_count += value_hashes[row, path_index] != 0
        elif value_hashes[row, path_index]:
            for other_path_index in range(value_hashes.shape[1]):
                swapped_count += value_hashes[row, path_index] == value_hashes[other_row, other_path_index]
    return aligned_count, swapped_count


@njit_inline
def _has_conflict(left_values: IntArray, left_row: int, right_values: IntArray, right_row: int) -> bool:
    for path_index in range(left_values.shape[1]):
        if (
            left_values[left_row, path_index]
            and right_values[right_row, path_index]
            and left_values[left_row, path_index] != right_values[right_row, path_index]
        ):
            return True
    return False
