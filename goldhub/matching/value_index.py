"""An in-memory index of rows by their values, which finds candidates for a record with any subset of the columns."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from goldhub.common.arrays import IntArray

type ValueHashes = NDArray[np.uint32]  # shape [column, row]; 0 for a missing value

_MAX_POSTING_SIZES = (20_000, 100)  # rows that have a probe's rarest value, and its second rarest
_RARE_POSTING_SIZE = 5  # a value this rare makes a candidate on its own
_MAX_CANDIDATES_PER_PROBE = 20
_BATCH_PAIR_COUNT = 2_000_000


@dataclass(frozen=True)
class ValueIndex:
    hashes: ValueHashes
    _sorted_columns: dict[int, tuple[NDArray[np.uint32], NDArray[np.uint32]]] = field(default_factory=dict)

    def _get_sorted_column(self, column: int) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """Return the hashes of `column` in ascending order, and the row of each."""
        if column not in self._sorted_columns:
            rows = np.argsort(self.hashes[column]).astype(np.uint32)
            self._sorted_columns[column] = self.hashes[column][rows], rows
        return self._sorted_columns[column]

    def find_candidates(self, probes: ValueHashes) -> IntArray:
        """Return pairs of a probe and a row, with shape [pair, 2].

        The row has one of the probe's two rarest values, so that one wrong value hides nothing, and the most others.
        """
        columns = np.flatnonzero(probes.any(axis=1)).tolist()
        starts, sizes = np.zeros((2, *probes.shape), np.int64)
        for column in columns:
            sorted_hashes = self._get_sorted_column(column)[0]
            starts[column] = np.searchsorted(sorted_hashes, probes[column])
            sizes[column] = (np.searchsorted(sorted_hashes, probes[column], "right") - starts[column]) * (
                probes[column] > 0
            )
        ranks = np.argsort(np.argsort(np.where(sizes > 0, sizes, np.inf), axis=0, kind="stable"), axis=0)
        sizes *= sizes <= np.append(_MAX_POSTING_SIZES, 0)[ranks.clip(max=len(_MAX_POSTING_SIZES))]
        batch_starts = np.flatnonzero(np.diff(np.cumsum(sizes.sum(axis=0)) // _BATCH_PAIR_COUNT)) + 1
        batches = np.split(np.arange(probes.shape[1]), batch_starts)
        return np.concatenate([self._select_pairs(probes, columns, starts, sizes, batch) for batch in batches])

    def _select_pairs(
        self, probes: ValueHashes, columns: list[int], starts: IntArray, sizes: IntArray, batch: IntArray
    ) -> IntArray:
        """Return the best pairs of the probes `batch`, whose postings are given by `starts` and `sizes`."""
        postings = [np.empty((3, 0), np.int64)]
        for column in columns:
            if (size := sizes[column, batch]).any():
                positions = np.repeat(starts[column, batch] - (np.cumsum(size) - size), size) + np.arange(size.sum())
                rows = self._get_sorted_column(column)[1][positions]
                postings.append(np.stack([np.repeat(batch, size), rows, np.repeat(size, size)]))
        probe_indices, rows, posting_sizes = np.concatenate(postings, axis=1)
        equal_counts = np.zeros(len(rows), np.int64)
        for column in columns:
            values = probes[column][probe_indices]
            equal_counts += (values == self.hashes[column][rows]) & (values > 0)
        has_one_value = np.count_nonzero(probes[:, batch], axis=0)[probe_indices - batch[:1].sum()] == 1
        is_candidate = (equal_counts > 1) | has_one_value | (posting_sizes <= _RARE_POSTING_SIZE)
        ranked = np.unique(np.column_stack([probe_indices, -equal_counts, rows])[is_candidate], axis=0)
        ranks = np.arange(len(ranked)) - np.searchsorted(ranked[:, 0], ranked[:, 0])
        return ranked[ranks < _MAX_CANDIDATES_PER_PROBE][:, [0, 2]]
