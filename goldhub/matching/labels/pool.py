"""The scored pairs from which pairs to label are chosen and accuracy is estimated. A pool holds no record values."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.matching.correction import FloatArray, ScoredPairs
from goldhub.matching.interface import create_empty_pairs
from goldhub.model.identifiers import find_key_indices

MAX_PAIRS_PER_RECORD = 20  # within a cluster; the pairs of a larger one are sampled


@dataclass(frozen=True)
class PairPool:
    """The candidate pairs of some records, and the other pairs within their clusters."""

    ids: IntArray  # of each record
    cluster: IntArray  # a label for each record
    scored: ScoredPairs
    weights: FloatArray  # how many pairs of all records each pair represents
    context_offsets: FloatArray  # see `compute_context_offsets`
    is_sample: bool = False  # whether the records are a sample
    identifier_codes: dict[str, IntArray] = field(default_factory=dict)  # by column; see `encode_values`

    @cached_property
    def is_merged(self) -> BoolArray:
        return self.cluster[self.scored.pairs[:, 0]] == self.cluster[self.scored.pairs[:, 1]]

    @cached_property
    def random_values(self) -> FloatArray:
        """A number in (0, 1) for each pair. It depends only on the two ids, which are hashes."""
        low, high = np.sort(self.ids[self.scored.pairs], axis=1).T.astype(np.uint64)
        mixed = (low * np.uint64(0x9E3779B97F4A7C15) ^ high) * np.uint64(0xBF58476D1CE4E5B9)
        return ((mixed >> np.uint64(12)) + 0.5) / 2**52

    def with_cluster(self, cluster: IntArray) -> PairPool:
        pool = replace(self, cluster=cluster)
        vars(pool).update(_pair_index=self._pair_index, random_values=self.random_values)
        return pool

    def find_pairs(self, pairs: IntArray) -> IntArray:
        """Return the index in the pool of each of `pairs`, or -1."""
        sorted_codes, order = self._pair_index
        positions = np.searchsorted(sorted_codes[:-1], codes := encode_pairs(pairs))
        return np.where(sorted_codes[positions] == codes, order[positions], -1)

    @cached_property
    def _pair_index(self) -> tuple[IntArray, IntArray]:
        codes = encode_pairs(self.scored.pairs)
        order = np.argsort(codes)
        return np.append(codes[order], -1), np.append(order, -1)


def encode_pairs(pairs: IntArray) -> IntArray:
    """Return one integer for each pair of row indexes, whichever row comes first."""
    return np.minimum(pairs[:, 0], pairs[:, 1]) << 32 | np.maximum(pairs[:, 0], pairs[:, 1])


def list_cluster_pairs(ids: IntArray, cluster: IntArray) -> IntArray:
    """Return the pairs of rows within each cluster, at most MAX_PAIRS_PER_RECORD for each row.

    A row is paired with those that follow it in id order. Ids are hashes, so these pairs are a uniform sample.
    """
    order = np.lexsort((ids, cluster))
    pair_arrays = [create_empty_pairs()]
    for distance in range(1, MAX_PAIRS_PER_RECORD + 1):
        starts = np.flatnonzero(cluster[order[distance:]] == cluster[order[:-distance]])
        pair_arrays.append(np.stack([order[starts], order[starts + distance]], axis=1))
    return np.concatenate(pair_arrays)


def compute_pair_weights(pairs: IntArray, cluster: IntArray, cluster_pairs: IntArray) -> FloatArray:
    """Return how many pairs each of `pairs` represents: 1 between clusters, and within one its share of all its pairs.

    `cluster` labels are row indexes. Only `cluster_pairs` are a uniform sample, so other pairs in a cluster weigh 0.
    """
    sizes = np.bincount(cluster, minlength=len(cluster))
    sampled_counts = np.bincount(cluster[cluster_pairs[:, 0]], minlength=len(cluster))
    cluster_weights = sizes * (sizes - 1) / 2 / np.maximum(sampled_counts, 1)
    is_sampled = find_key_indices(encode_pairs(pairs), encode_pairs(cluster_pairs)) >= 0
    left, right = cluster[pairs].T
    return np.where(left == right, cluster_weights[left] * is_sampled, 1.0)
