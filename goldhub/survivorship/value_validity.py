"""Find the values that lose because they violate a validation rule while another member's value does not."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.arrays import BoolArray
from goldhub.common.json_spans import JsonSpans
from goldhub.model import instance_columns
from goldhub.model.entity import Entity, LeafProperty
from goldhub.model.rule_target import KeyPath
from goldhub.model.validation import ValidationRule
from goldhub.profiling.data_quality import flatten_values
from goldhub.survivorship.ranking import Cells
from goldhub.survivorship.sorted_runs import Runs
from goldhub.survivorship.text_features import REAL, TextFeatures


@dataclass(frozen=True)
class ValidityFilter:
    rules: list[tuple[LeafProperty, ValidationRule]]
    countries: dict[str, pa.Array]  # by `country_property`, with an entry per member

    @classmethod
    def from_members(cls, entity: Entity | None, contents: pa.Array) -> ValidityFilter:
        leaf_properties = entity.get_leaf_properties() if entity else []
        rules = [(leaf, rule) for leaf, prop in leaf_properties for rule in prop.validation]
        paths = {rule.country_property for _, rule in rules}
        columns = instance_columns.extract_columns(
            contents, [leaf for leaf, _ in leaf_properties if leaf.path in paths]
        )
        return cls(rules, {path: columns[path].combine_chunks() for path in columns.column_names})

    def applies_to(self, keys: KeyPath) -> bool:
        return any(leaf.keys[: len(keys)] == keys for leaf, _ in self.rules)

    def find_losers(self, cells: Cells, keys: KeyPath) -> BoolArray:
        """Return the mask of invalid `cells` whose slot has a valid one. `cells` are values of the property `keys`.

        A structure is invalid if any value inside it is.
        """
        is_loser, slots = np.zeros(len(cells.slot), bool), Runs(cells.slot)
        differs_from_previous = pc.not_equal(cells.text[1:], cells.text[:-1]).to_numpy(zero_copy_only=False)
        value_numbers = np.cumsum(np.append(False, differs_from_previous))
        rows = np.flatnonzero(slots.expand_to_rows(slots.has_distinct_values(value_numbers)))
        if not len(rows):
            return is_loser
        contested, is_invalid = cells.take(rows), np.zeros(len(rows), bool)
        for leaf, rule in self.rules:
            if leaf.keys[: len(keys)] == keys:
                value_rows, values = flatten_values(_extract_values(contested.text, leaf, len(keys)))
                countries = self.countries.get(rule.country_property)
                countries = None if countries is None else countries.take(contested.member[value_rows])
                for is_violated in rule.find_violations(values, countries).values():
                    is_invalid[value_rows[is_violated]] = True
        slots = Runs(contested.slot)
        has_invalid = slots.expand_to_rows(slots.reduce_sum(is_invalid) > 0)
        rows, is_invalid, contested = rows[has_invalid], is_invalid[has_invalid], contested.filter(has_invalid)
        slots = Runs(contested.slot)
        valid_counts = slots.reduce_sum(~is_invalid & (TextFeatures.from_texts(contested.text, ()).grade == REAL))
        is_loser[rows] = is_invalid & slots.expand_to_rows(valid_counts > 0)
        return is_loser


def _extract_values(texts: pa.Array, leaf: LeafProperty, depth: int) -> pa.Array:
    """Return the values of `leaf` in `texts`, which are JSON values at the first `depth` keys of its path."""
    if depth == len(leaf.keys):
        return JsonSpans.from_texts(texts).to_text()
    relative_leaf = replace(leaf, steps=leaf.keys[depth:], many=True)
    return instance_columns.extract_columns(texts, [relative_leaf]).column(0).combine_chunks()
