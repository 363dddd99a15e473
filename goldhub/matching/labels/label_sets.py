"""Sets of labelled pairs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.errors import InputError
from goldhub.matching.clustering import find_connected_components
from goldhub.matching.correction import FloatArray
from goldhub.matching.interface import Constraints, create_empty_pairs
from goldhub.model.identifiers import find_key_indices

SIDES = ("left", "right")


@dataclass(frozen=True)
class Labels:
    pairs: IntArray  # row indexes, shape [label, 2]
    is_match: BoolArray
    weights: FloatArray  # below 1 for the several pairs of one decision

    def __len__(self) -> int:
        return len(self.pairs)

    def take(self, indexes: IntArray | BoolArray) -> Labels:
        return Labels(self.pairs[indexes], self.is_match[indexes], self.weights[indexes])

    def to_constraints(self, ids: IntArray) -> Constraints:
        """Return the labels of the records `ids` as constraints, without the non-matches that matches contradict."""
        must_link, cannot_link = self.pairs[self.is_match], self.pairs[~self.is_match]
        left_groups, right_groups = find_connected_components(ids, *must_link.T)[cannot_link].T
        return Constraints(must_link, cannot_link[left_groups != right_groups])


NO_LABELS = Labels(create_empty_pairs(), np.empty(0, bool), np.empty(0))


@dataclass(frozen=True)
class AuditLabels:
    labels: Labels
    was_merged: BoolArray  # when the pair was drawn, since its label may have changed that


NO_AUDIT = AuditLabels(NO_LABELS, np.empty(0, bool))


@dataclass(frozen=True)
class KeyedLabels:
    """Labels that name records by key, so that they hold no record values."""

    keys: IntArray  # shape [label, 2]
    is_match: BoolArray
    row_numbers: IntArray  # in the label file, counting from 1 after the header

    def to_dict(self) -> dict[str, Any]:
        return {"keys": self.keys.tolist(), "isMatch": self.is_match.tolist(), "rows": self.row_numbers.tolist()}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        keys = np.array(fields["keys"], np.int64).reshape(-1, 2)
        return cls(keys, np.array(fields["isMatch"], bool), np.array(fields["rows"], np.int64))

    def to_rows(self, record_keys: IntArray) -> Labels:
        """Return the labels as indexes into `record_keys`. Raises InputError if one names no such record."""
        rows = find_key_indices(self.keys.ravel(), record_keys).reshape(-1, 2)
        if len(unknown := np.argwhere(rows < 0)):
            label, side = unknown[0]
            raise InputError(
                f"Row {self.row_numbers[label]} of the labels: no record has this {SIDES[side]}_source and "
                f"{SIDES[side]}_id ({len(np.unique(unknown[:, 0])):,} rows name an unknown record). "
                "Use the sources and ids of the crosswalk."
            )
        return Labels(rows, self.is_match, np.ones(len(rows)))
