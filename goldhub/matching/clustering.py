"""Clustering of links, shared by both matchers. Link `i` is the pair of row indexes `left[i]`, `right[i]`."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import kernel, njit_no_alloc
from goldhub.common.union_find import find_root as find_root
from goldhub.common.union_find import union_links as union_links
from goldhub.matching.interface import Constraints


def find_connected_components(
    ids: IntArray, left: IntArray, right: IntArray, constraints: Constraints | None = None
) -> IntArray:
    """Return, for each row, the row with the smallest id among those connected to it by links or constraints."""
    effective_constraints = constraints or Constraints()
    parent = np.arange(len(ids))
    for left_rows, right_rows in (
        (left, right),
        effective_constraints.must_link.T,
        effective_constraints.cannot_link.T,
    ):
        union_links(parent, _to_int64_array(left_rows), _to_int64_array(right_rows))
    return get_canonical_labels(ids, parent)


def compute_transitive_closure(
    ids: IntArray, left: IntArray, right: IntArray, score: NDArray[np.float64], constraints: Constraints | None = None
) -> IntArray:
    """Return the transitive closure of the links, labelled as by `find_connected_components`.

    Must-link pairs are joined first. Links are then applied by descending `score`, ties broken by id, and a link that
    would put a cannot-link pair into one cluster is skipped.
    """
    effective_constraints = constraints or Constraints()
    left, right = _to_int64_array(left), _to_int64_array(right)
    parent = np.arange(len(ids))
    union_links(
        parent,
        _to_int64_array(effective_constraints.must_link[:, 0]),
        _to_int64_array(effective_constraints.must_link[:, 1]),
    )
    if len(effective_constraints.cannot_link):
        order = _order_by_score(ids[left], ids[right], score)
        _union_with_constraints(
            parent, left[order], right[order], _to_int64_array(effective_constraints.cannot_link).ravel()
        )
    else:
        union_links(parent, left, right)
    return get_canonical_labels(ids, parent)


def get_canonical_labels(ids: IntArray, parent: IntArray) -> IntArray:
    """Return, for each row, the row with the smallest id in its tree of the union-find forest `parent`."""
    labels = np.empty(len(ids), np.int64)
    _assign_min_id_labels(_to_int64_array(ids), _to_int64_array(parent), np.arange(len(ids)), labels)
    return labels


def select_best_pairs(
    pairs: pa.Table, ids: IntArray, cluster: IntArray, constraints: Constraints | None = None
) -> pa.Table:
    """Return the highest-scoring row of `pairs` for each pair of clusters and each action.

    Pairs within one cluster, or between clusters with a cannot-link constraint, are dropped. In the result `left` has
    the smaller id, and rows are sorted by descending score.
    """
    left, right = pairs["left"].to_numpy(), pairs["right"].to_numpy()
    cannot_link = (constraints or Constraints()).cannot_link

    def encode_cluster_pair(left_rows: IntArray, right_rows: IntArray) -> IntArray:
        return np.minimum(cluster[left_rows], cluster[right_rows]) * len(ids) + np.maximum(
            cluster[left_rows], cluster[right_rows]
        )

    is_forbidden = np.isin(encode_cluster_pair(left, right), encode_cluster_pair(cannot_link[:, 0], cannot_link[:, 1]))
    rows = np.flatnonzero((cluster[left] != cluster[right]) & ~is_forbidden)
    rows = rows[_order_by_score(ids[left[rows]], ids[right[rows]], pairs["score"].to_numpy()[rows])]
    action = pairs["action"].combine_chunks().dictionary_encode()
    deduplication_key = (
        encode_cluster_pair(left[rows], right[rows]) * len(action.dictionary) + action.indices.to_numpy()[rows]
    )
    rows = rows[np.sort(np.unique(deduplication_key, return_index=True)[1])]
    left, right = left[rows], right[rows]
    should_swap = ids[left] > ids[right]
    best_pairs = pairs.take(rows).set_column(0, "left", pa.array(np.where(should_swap, right, left)))
    return best_pairs.set_column(1, "right", pa.array(np.where(should_swap, left, right)))


def _to_int64_array(values: IntArray) -> IntArray:
    # One array type, so that each kernel is compiled once.
    return np.require(values, np.int64, ["C", "W"])


def _order_by_score(left_ids: IntArray, right_ids: IntArray, score: NDArray[np.float64]) -> IntArray:
    return np.lexsort((np.maximum(left_ids, right_ids), np.minimum(left_ids, right_ids), -score))


@kernel
def _union_with_constraints(parent: IntArray, left: IntArray, right: IntArray, cannot_link: IntArray) -> None:
    # Each root has a linked list of the `cannot_link` endpoints in its tree. The other endpoint of the same pair is
    # `endpoint ^ 1`.
    first_endpoint, endpoint_count = np.full(len(parent), -1), np.zeros(len(parent), np.int64)
    next_endpoint = np.full(len(cannot_link), -1)
    for endpoint in range(len(cannot_link)):
        root = find_root(parent, cannot_link[endpoint])
        next_endpoint[endpoint], first_endpoint[root] = first_endpoint[root], endpoint
        endpoint_count[root] += 1
    for i in range(len(left)):
        small_root, large_root = find_root(parent, left[i]), find_root(parent, right[i])
        if small_root == large_root:
            continue
        if endpoint_count[small_root] > endpoint_count[large_root]:
            small_root, large_root = large_root, small_root
        endpoint, last_endpoint = first_endpoint[small_root], -1
        while endpoint >= 0 and find_root(parent, cannot_link[endpoint ^ 1]) != large_root:
            endpoint, last_endpoint = next_endpoint[endpoint], endpoint
        if endpoint >= 0:
            continue
        if last_endpoint >= 0:
            next_endpoint[last_endpoint], first_endpoint[large_root] = (
                first_endpoint[large_root],
                first_endpoint[small_root],
            )
        endpoint_count[large_root] += endpoint_count[small_root]
        parent[small_root] = large_root


@njit_no_alloc
def _assign_min_id_labels(ids: IntArray, parent: IntArray, min_id_rows: IntArray, labels: IntArray) -> None:
    for row in range(len(ids)):
        root = find_root(parent, row)
        if ids[row] < ids[min_id_rows[root]]:
            min_id_rows[root] = row
    for row in range(len(ids)):
        labels[row] = min_id_rows[find_root(parent, row)]
