"""Merge JSON objects property by property, recursing only into properties that have nested rules."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common import exact_json
from goldhub.common.arrays import BoolArray, IntArray
from goldhub.model.entity import Entity
from goldhub.model.merge_settings import MergeGroup, MergeStrategy
from goldhub.model.project import Project
from goldhub.model.rule_target import KeyPath
from goldhub.survivorship import json_columns
from goldhub.survivorship.json_columns import TEXT, concatenate_text, has_opening_bracket
from goldhub.survivorship.merge_functions import CustomSelection
from goldhub.survivorship.merge_groups import GroupSelection, select_group_members
from goldhub.survivorship.property_grading import PropertyGrading
from goldhub.survivorship.ranking import ALL_VALUES, ONLY_VALUE, Cells, Members, ValueSelection, WeightedRanking
from goldhub.survivorship.sorted_runs import Runs
from goldhub.survivorship.text_features import BLANK, TextFeatures
from goldhub.survivorship.value_validity import ValidityFilter

MergedSlots = tuple[IntArray, pa.Array]  # slots, and the JSON text of each
SlotKeysGetter = Callable[[int], KeyPath]  # returns the property keys of a slot


@dataclass(frozen=True)
class MergePlan:
    rules: dict[KeyPath, MergeStrategy]
    default: MergeStrategy
    entity: Entity | None
    project: Project
    groups: tuple[MergeGroup, ...] = ()
    gradings: dict[KeyPath, PropertyGrading] = field(default_factory=dict)

    def get_strategy(self, keys: KeyPath) -> MergeStrategy:
        """Return the strategy for `keys`. A property without a rule inherits that of its nearest ancestor."""
        prefixes = (keys[:length] for length in range(len(keys), 0, -1))
        return next((self.rules[prefix] for prefix in prefixes if prefix in self.rules), self.default)

    def get_nested_rule_keys(self, keys: KeyPath) -> list[KeyPath]:
        return sorted(
            rule_keys for rule_keys in self.rules if len(rule_keys) > len(keys) and rule_keys[: len(keys)] == keys
        )

    @cached_property
    def layout(self) -> dict[KeyPath, tuple[int, bool]]:
        """Each property's index in the model, and whether it is an array."""
        layout: dict[KeyPath, tuple[int, bool]] = {}
        for leaf in self.entity.get_leaves() if self.entity else []:
            keys: KeyPath = ()
            for step, next_step in zip(leaf.steps, (*leaf.steps[1:], ""), strict=True):
                if step != "*":
                    keys = (*keys, step)
                    layout.setdefault(keys, (len(layout), next_step == "*"))
        return layout

    def get_layout_entry(self, keys: KeyPath) -> tuple[int, bool]:
        return self.layout.get(keys, (len(self.layout), False))


@dataclass(frozen=True)
class SelectionTrace:
    get_slot_keys: SlotKeysGetter
    input_cells: Cells
    selection: ValueSelection
    item_filters: list[ValueSelection]  # earlier selections, by rules on properties nested in the values

    def get_reason(self, survivor: int) -> str:
        slot = self.selection.slot[survivor]
        reasons = [self.selection.get_reason(survivor)]
        reasons += [
            item_filter.get_reason(index)
            for item_filter in self.item_filters
            for index in np.flatnonzero(item_filter.slot == slot)[:1]
        ]
        return next((reason for reason in reasons if reason not in (ONLY_VALUE, ALL_VALUES)), reasons[0])


@dataclass
class ObjectMerger:
    members: Members
    plan: MergePlan
    traces: list[SelectionTrace] = field(default_factory=list)
    # cells excluded by a merge group
    group_exclusions: list[tuple[GroupSelection, Cells, SlotKeysGetter]] = field(default_factory=list)
    # cells that lost to a valid value
    invalid_exclusions: list[tuple[Cells, SlotKeysGetter]] = field(default_factory=list)
    validity: ValidityFilter = field(init=False)

    def merge(self, contents: pa.Array) -> pa.Array:
        """Return one merged JSON object per entity, given `contents` with one object per member."""
        cells = Cells(self.members.entity, np.arange(len(contents)), contents.cast(TEXT))
        self.validity = ValidityFilter.from_members(self.plan.entity, contents)
        entities, texts = self._merge_objects(cells, ())
        text_indices = np.full(self.members.entity_count, len(texts))
        text_indices[entities] = np.arange(len(texts))
        return pa.concat_arrays([texts, pa.array(["{}"], TEXT)]).take(text_indices)

    def _merge_objects(self, cells: Cells, keys: KeyPath) -> MergedSlots:
        """Merge the objects in `cells`, whose slots are entity numbers."""
        parts, entity_count = json_columns.split_children(cells.text), self.members.entity_count
        if not len(parts.parent):
            return cells.slot[:0], cells.text[:0]
        names, rank = self._rank_names(parts.names, keys)
        order = np.argsort(rank, kind="stable")
        rank, parent = rank[order].astype(np.int64), parts.parent[order]
        property_cells = Cells(rank * entity_count + cells.slot[parent], cells.member[parent], parts.values, order)

        def get_slot_keys(slot: int) -> KeyPath:
            return (*keys, names[slot // entity_count])

        bounds, is_allowed = np.searchsorted(rank, np.arange(len(names) + 1)), np.ones(len(rank), bool)

        def get_rows(name_indices: list[int]) -> IntArray:
            return np.concatenate([np.arange(*bounds[name_index : name_index + 2]) for name_index in name_indices])

        for name_index, name in enumerate(names):
            # A structure with nested rules is merged by property, and an array by item.
            if self.validity.applies_to((*keys, name)) and not self.plan.get_nested_rule_keys((*keys, name)):
                rows = get_rows([name_index])
                rows = rows[~has_opening_bracket(property_cells.take(rows).text, "[")]
                is_allowed[rows] = ~self._find_invalid_cells(property_cells.take(rows), get_slot_keys)

        for group in () if keys else self.plan.groups:
            if name_indices := [name_index for name_index, name in enumerate(names) if name in group.paths]:
                path_indices = np.repeat(
                    [group.paths.index(names[index]) for index in name_indices], np.diff(bounds)[name_indices]
                )
                rows = get_rows(name_indices)
                rows, path_indices = rows[is_allowed[rows]], path_indices[is_allowed[rows]]
                group_cells = property_cells.take(rows)
                group_selection = select_group_members(group, group_cells, path_indices, self.members)
                is_allowed[rows] = ~group_selection.is_excluded[group_cells.member]
                self.group_exclusions.append((group_selection, group_cells.filter(~is_allowed[rows]), get_slot_keys))

        merged, names_by_strategy = [], dict[tuple[str, PropertyGrading | None], list[int]]()
        for name_index, name in enumerate(names):
            if self.plan.get_nested_rule_keys((*keys, name)):
                merged += self._merge_structures(
                    property_cells.filter(is_allowed & (rank == name_index)), name_index * entity_count, get_slot_keys
                )
            else:
                strategy, grading = self.plan.get_strategy((*keys, name)), self.plan.gradings.get((*keys, name))
                names_by_strategy.setdefault((strategy.equivalence_key, grading), []).append(name_index)
        for name_indices in names_by_strategy.values():
            rows, strategy = get_rows(name_indices), self.plan.get_strategy((*keys, names[name_indices[0]]))
            merged.append(self._merge_values(property_cells.take(rows[is_allowed[rows]]), strategy, get_slot_keys))

        property_indices, entity = np.divmod(np.concatenate([slots for slots, _ in merged]), entity_count)
        order = np.argsort(entity * len(names) + property_indices)
        labels = pa.array([json_columns.encode_json(name) + ":" for name in names], TEXT).take(property_indices[order])
        properties = concatenate_text(labels, pa.concat_arrays([texts for _, texts in merged]).take(order))
        starts = Runs(entity[order]).starts
        return entity[order[starts]], concatenate_text("{", json_columns.join_runs(properties, starts), "}")

    def _find_invalid_cells(self, cells: Cells, get_slot_keys: SlotKeysGetter) -> BoolArray:
        """Return the mask of `cells` that lose to a valid value of their slot."""
        is_invalid, property_runs = np.zeros(len(cells.slot), bool), Runs(cells.slot // self.members.entity_count)
        for start, end in pairwise(property_runs.bounds.tolist()):
            grading = self.plan.gradings.get(keys := get_slot_keys(cells.slot[start]))
            # An opt-out survives however it is spelled.
            if self.validity.applies_to(keys) and not (grading and grading.flag_type):
                is_invalid[start:end] = self.validity.find_losers(cells.take(np.arange(start, end)), keys)
        if is_invalid.any():
            self.invalid_exclusions.append((cells.filter(is_invalid), get_slot_keys))
        return is_invalid

    def _rank_names(self, texts: pa.Array, keys: KeyPath) -> tuple[list[str], np.ndarray]:
        """Return the distinct property names in model order, and the index of each of `texts` among them."""
        encoded = texts.dictionary_encode()
        decoded_names = [exact_json.decode(text or '""') for text in encoded.dictionary.to_pylist()]
        names = sorted(set(decoded_names), key=lambda name: (self.plan.get_layout_entry((*keys, name)), name))
        name_indices = {name: index for index, name in enumerate(names)}
        index_dtype = np.min_scalar_type(len(names))  # NumPy sorts small integers in linear time
        return names, np.array([name_indices[name] for name in decoded_names], index_dtype)[encoded.indices.to_numpy()]

    def _merge_structures(self, cells: Cells, first_slot: int, get_slot_keys: SlotKeysGetter) -> list[MergedSlots]:
        """Merge single structures by property. Array items are not split, because they may be different objects."""
        keys, slots = get_slot_keys(first_slot), Runs(cells.slot)
        grade, is_object = TextFeatures.from_texts(cells.text).grade, has_opening_bracket(cells.text, "{")
        merge_by_property = (slots.reduce_sum(~is_object & (grade > BLANK)) == 0) & (
            slots.reduce_sum(grade > BLANK) > 0
        )
        merge_by_property = slots.expand_to_rows(merge_by_property) & (not self.plan.get_layout_entry(keys)[1])
        object_cells = cells.filter(merge_by_property & is_object)
        entities, texts = self._merge_objects(
            Cells(object_cells.slot - first_slot, object_cells.member, object_cells.text), keys
        )
        merged_values = self._merge_values(
            cells.filter(~merge_by_property), self.plan.get_strategy(keys), get_slot_keys, keys
        )
        return [(entities + first_slot, texts), merged_values]

    def _merge_values(
        self, cells: Cells, strategy: MergeStrategy, get_slot_keys: SlotKeysGetter, structure: KeyPath = ()
    ) -> MergedSlots:
        if not len(cells.slot):
            return cells.slot, cells.text
        input_cells, array_slots = _expand_arrays(cells)
        if len(array_slots) and self.validity.rules:
            input_cells = input_cells.filter(~self._find_invalid_cells(input_cells, get_slot_keys))
        cells, item_filters = input_cells, []
        for keys in self.plan.get_nested_rule_keys(structure) if structure else []:
            cells, rule_filters = self._filter_items(cells, keys, keys[len(structure) :])
            item_filters += rule_filters
        selection = self._select_values(cells, strategy, get_slot_keys)
        self.traces.append(SelectionTrace(get_slot_keys, input_cells, selection, item_filters))

        slots = Runs(selection.slot)
        slot = selection.slot[slots.starts]
        if len(slot) == len(selection.slot) and not len(array_slots):
            return slot, selection.text
        texts = json_columns.join_runs(selection.text, slots.starts)
        is_array = (slots.sizes > 1) | (np.isin(slot, array_slots) & ~has_opening_bracket(texts, "["))
        return slot, pc.if_else(is_array, concatenate_text("[", texts, "]"), texts)

    def _filter_items(self, cells: Cells, keys: KeyPath, relative_keys: KeyPath) -> tuple[Cells, list[ValueSelection]]:
        """Apply the rule at `keys` to array items, removing each item whose value at `relative_keys` is not
        selected.
        """
        rows, texts = json_columns.find_values(cells.text, relative_keys)
        if not len(rows):
            return cells, []
        nested_cells = Cells(cells.slot[rows], cells.member[rows], texts)
        selection = self._select_values(nested_cells, self.plan.rules[keys], lambda _: keys)
        selected_hashes = selection.slot + TextFeatures.from_texts(selection.text).exact_hash
        is_selected, slots = (
            np.isin(nested_cells.slot + TextFeatures.from_texts(texts).exact_hash, selected_hashes),
            Runs(nested_cells.slot),
        )
        is_retained = np.ones(len(cells.slot), bool)
        is_retained[rows] = is_selected | slots.expand_to_rows(slots.reduce_sum(is_selected) == 0)
        return cells.filter(is_retained), [selection]

    def _select_values(self, cells: Cells, strategy: MergeStrategy, get_slot_keys: SlotKeysGetter) -> ValueSelection:
        if strategy.code is None:
            grading = self.plan.gradings.get(get_slot_keys(cells.slot[0])) if len(cells.slot) else None
            return WeightedRanking(cells, self.members, strategy, grading)
        function = self.plan.project.load_function(strategy.code.module, strategy.code.name)
        return CustomSelection(cells, self.members, strategy, function, lambda slot: get_slot_keys(slot)[-1])


def _expand_arrays(cells: Cells) -> tuple[Cells, IntArray]:
    """Return `cells` with each array replaced by its items, and the slots that had array items."""
    array_rows = np.flatnonzero(has_opening_bracket(cells.text, "["))
    if not len(array_rows):
        return cells, array_rows
    items = json_columns.split_children(cells.text.take(array_rows))
    parent = array_rows[items.parent]
    other_rows = np.delete(np.arange(len(cells.slot)), parent)
    rows = np.concatenate([other_rows, parent])
    order = np.argsort(rows, kind="stable")
    text = pa.concat_arrays([cells.text.take(other_rows), items.values]).take(order)
    return Cells(cells.slot[rows[order]], cells.member[rows[order]], text), cells.slot[parent]
