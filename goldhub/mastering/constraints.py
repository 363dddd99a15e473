"""Convert steward decisions to clustering constraints. Of two conflicting decisions, the newer wins."""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from goldhub.common.union_find import find_root
from goldhub.matching.clustering import find_connected_components
from goldhub.matching.interface import Constraints
from goldhub.model.identifiers import Int64Array, find_key_indices
from goldhub.store.decisions import DecisionRecord


def _find_decision_rows(decisions: Sequence[DecisionRecord], keys: Int64Array) -> list[Int64Array]:
    """Return each decision's records as indices into `keys`, with -1 for an absent record."""
    if not decisions:
        return []
    decision_keys = np.array([key for decision in decisions for key in decision.keys], np.int64)
    return np.split(find_key_indices(decision_keys, keys), np.cumsum([len(decision.keys) for decision in decisions]))[
        :-1
    ]


def build_constraints(
    decisions: Sequence[DecisionRecord], keys: Int64Array, *, lasting_only: bool = False
) -> Constraints:
    """Return the must-link and cannot-link pairs of indices into `keys`. `decisions` are sorted newest first."""
    parent = np.arange(len(keys))
    forbidden_rows: dict[int, set[int]] = {}  # by group root: the rows that the group must not be joined with
    must_link: list[tuple[int, int]] = []
    cannot_link: list[tuple[int, int]] = []

    def try_union(left: int, right: int) -> bool:
        left_root, right_root = find_root(parent, left), find_root(parent, right)
        if left_root != right_root:
            if any(
                find_root(parent, forbidden_row) == left_root for forbidden_row in forbidden_rows.get(right_root, ())
            ):
                return False
            parent[right_root] = left_root
            forbidden_rows.setdefault(left_root, set()).update(forbidden_rows.pop(right_root, ()))
            must_link.append((left, right))
        return True

    for decision, rows in zip(decisions, _find_decision_rows(decisions, keys), strict=True):
        if decision.kind == "together":
            groups: list[int] = []
            for row in rows[rows >= 0].tolist():
                if not any(try_union(group, row) for group in groups):
                    groups.append(row)
        elif decision.kind == "apart":
            # A lifted decision adds no constraint, but still overrides the older merges that it conflicted with.
            is_active = decision.lifted_in is None and (decision.lasting or not lasting_only)
            sides: dict[int, list[int]] = {}
            for row, side in zip(rows.tolist(), decision.parts, strict=True):
                sides.setdefault(side, []).extend([row] * (row >= 0))
            for left, right in (pair for side_pair in combinations(sides.values(), 2) for pair in product(*side_pair)):
                if find_root(parent, left) != find_root(parent, right):
                    forbidden_rows.setdefault(find_root(parent, left), set()).add(right)
                    forbidden_rows.setdefault(find_root(parent, right), set()).add(left)
                    cannot_link.extend([(left, right)] * is_active)
    return Constraints(*(np.array(pairs, np.int64).reshape(-1, 2) for pairs in (must_link, cannot_link)))


def is_fully_constrained(constraints: Constraints, keys: Int64Array) -> bool:
    """Return whether `constraints` decide every pair of `keys`, so that no link can change the clusters."""
    if len(constraints.must_link) + len(constraints.cannot_link) < len(keys) - 1:
        return False
    group = find_connected_components(keys, *constraints.must_link.T)
    group_count, group_pairs = len(np.unique(group)), np.sort(group[constraints.cannot_link], axis=1)
    return len(np.unique(group_pairs[:, 0] * len(keys) + group_pairs[:, 1])) == group_count * (group_count - 1) // 2
