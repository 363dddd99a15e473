"""Builds clusters and review pairs from a stream of links, in memory linear in the number of records."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.union_find import union_links
from goldhub.matching.clustering import compute_transitive_closure, get_canonical_labels, select_best_pairs
from goldhub.matching.interface import PAIRS_SCHEMA, Constraints

# The pairs kept per cluster, by descending score. When some are decided, the next ones replace them.
MAX_REVIEW_PAIRS, MAX_CUSTOM_PAIRS = 10, 500
MAX_BUFFERED_LINKS = 1 << 19  # links in memory at once


@dataclass(frozen=True)
class Links:
    left: IntArray
    right: IntArray
    score: NDArray[np.float64]
    threshold_index: IntArray  # of the highest threshold reached

    def take(self, index: IntArray | BoolArray) -> Links:
        return Links(self.left[index], self.right[index], self.score[index], self.threshold_index[index])


# yields the links of the masked rows, except within a tree of the forest
LinkScanner = Callable[[IntArray, BoolArray], Iterator[Links]]
LinkTableBuilder = Callable[[Links], pa.Table]


def cluster_links(
    scan_links: LinkScanner, build_table: LinkTableBuilder, ids: IntArray, constraints: Constraints
) -> IntArray:
    """Return the same labels as `compute_transitive_closure`, without keeping all links in memory."""
    no_rows = np.empty(0, np.int64)
    must_link_cluster = compute_transitive_closure(ids, no_rows, no_rows, np.empty(0), constraints)
    forest = must_link_cluster.copy()
    for links in scan_links(forest, np.ones(len(ids), bool)):
        union_links(forest, links.left, links.right)
    cluster = get_canonical_labels(ids, forest)

    # Link order matters only in clusters that would violate a cannot-link constraint. Process those in rounds.
    left_cluster, right_cluster = cluster[constraints.cannot_link.T]
    has_conflict = np.isin(cluster, left_cluster[left_cluster == right_cluster])
    cluster = np.where(has_conflict, must_link_cluster, cluster)
    has_more_links = bool(has_conflict.any())
    while has_more_links:
        top_pairs = PAIRS_SCHEMA.empty_table()
        for links in scan_links(cluster.copy(), has_conflict):
            if len(top_pairs) == MAX_BUFFERED_LINKS:
                links = links.take(
                    _is_within_cutoff(links, ids, top_pairs["score"][-1].as_py(), ids[top_pairs["left"][-1].as_py()])
                )
            if len(links.left):
                combined_pairs = pa.concat_tables([top_pairs, build_table(links)])
                top_pairs = select_best_pairs(combined_pairs, ids, cluster, constraints)[:MAX_BUFFERED_LINKS]
        current_constraints = Constraints(np.column_stack([np.arange(len(ids)), cluster]), constraints.cannot_link)
        left, right, score = (top_pairs[name].to_numpy() for name in ("left", "right", "score"))
        cluster, has_more_links = (
            compute_transitive_closure(ids, left, right, score, current_constraints),
            len(top_pairs) == MAX_BUFFERED_LINKS,
        )
    return cluster


class TopPairCollector:
    """Collects the result of `select_best_pairs`, limited to the highest-scoring pairs of either cluster."""

    def __init__(
        self,
        build_table: LinkTableBuilder,
        is_custom: BoolArray,
        ids: IntArray,
        cluster: IntArray,
        constraints: Constraints,
    ) -> None:
        self._build_table, self._is_custom = build_table, is_custom
        self._ids, self._cluster, self._constraints = ids, cluster, constraints
        self._tables = [PAIRS_SCHEMA.empty_table()]
        # For each cluster and action at its limit: the score and the smaller id of its last pair.
        self._cutoff_score, self._cutoff_id = np.full(2 * len(ids), -np.inf), np.zeros(2 * len(ids), np.int64)

    def add_links(self, links: Links) -> None:
        slots = (2 * self._cluster[rows] + self._is_custom[links.threshold_index] for rows in (links.left, links.right))
        keep_for_left, keep_for_right = (
            _is_within_cutoff(links, self._ids, self._cutoff_score[slot], self._cutoff_id[slot]) for slot in slots
        )
        self._tables.append(self._build_table(links.take(keep_for_left | keep_for_right)))
        if sum(map(len, self._tables)) > 2 * len(self._tables[0]) + MAX_BUFFERED_LINKS:
            self.select_pairs()

    def select_pairs(self) -> pa.Table:
        pairs = select_best_pairs(pa.concat_tables(self._tables), self._ids, self._cluster, self._constraints)
        left, right = pairs["left"].to_numpy(), pairs["right"].to_numpy()
        is_custom = pc.equal(pairs["action"], "custom").to_numpy()
        slots = (2 * self._cluster[np.column_stack([left, right])] + is_custom[:, None]).ravel()
        order = np.argsort(slots, kind="stable")
        slots, pair_indexes = slots[order], order // 2
        remaining_capacity = (
            np.where(slots % 2, MAX_CUSTOM_PAIRS, MAX_REVIEW_PAIRS)
            - np.arange(len(slots))
            + np.searchsorted(slots, slots)
        )
        is_last = remaining_capacity == 1
        self._cutoff_score[slots[is_last]] = pairs["score"].to_numpy()[pair_indexes[is_last]]
        self._cutoff_id[slots[is_last]] = self._ids[left[pair_indexes[is_last]]]
        self._tables = [pairs.take(np.unique(pair_indexes[remaining_capacity > 0]))]
        return self._tables[0]

    def iter_truncation_notes(self) -> Iterable[str]:
        for is_custom, limit, purpose in (
            (0, MAX_REVIEW_PAIRS, "to review"),
            (1, MAX_CUSTOM_PAIRS, "for a custom action"),
        ):
            if truncated_count := np.isfinite(self._cutoff_score[is_custom::2]).sum():
                yield (
                    f"{truncated_count:,} entities have {limit} or more possible matches {purpose}. Only their "
                    f"strongest {limit} are taken. Raise that threshold, or exclude common values."
                )


def _is_within_cutoff(links: Links, ids: IntArray, cutoff_score: NDArray[np.float64], cutoff_id: IntArray) -> BoolArray:
    """Return whether each link may rank at least as high as one with `cutoff_score` and smaller id `cutoff_id`."""
    smaller_ids = np.minimum(ids[links.left], ids[links.right])
    return (links.score > cutoff_score) | ((links.score == cutoff_score) & (smaller_ids <= cutoff_id))
