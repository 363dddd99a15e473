"""Grouping and sorting for columns that are already in order of their groups."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import kernel

_MAX_INSERTION_SORT_SIZE = 64  # insertion sort is fastest up to this run length


class Runs:
    """The runs of consecutive rows that are equal in all of `columns`."""

    def __init__(self, *columns: np.ndarray) -> None:
        self.is_run_start = np.ones(len(columns[0]), bool)
        np.not_equal(columns[0][1:], columns[0][:-1], out=self.is_run_start[1:])
        for column in columns[1:]:
            self.is_run_start[1:] |= column[1:] != column[:-1]
        self.bounds = np.append(np.flatnonzero(self.is_run_start), len(self.is_run_start))
        self.starts = self.bounds[:-1]

    @cached_property
    def run_index(self) -> IntArray:
        """For each row, the index of its run."""
        return _compute_run_indices(self.is_run_start)

    @property
    def sizes(self) -> IntArray:
        return self.bounds[1:] - self.starts

    @property
    def position(self) -> IntArray:
        return np.arange(len(self.is_run_start)) - self.expand_to_rows(self.starts)

    def expand_to_rows(self, values: np.ndarray) -> np.ndarray:
        return values[self.run_index]

    def reduce_max(self, values: np.ndarray) -> np.ndarray:
        maxima = values[self.starts]
        np.maximum.at(maxima, self.run_index, values)
        return maxima

    def has_distinct_values(self, values: np.ndarray) -> np.ndarray:
        """Return, for each run, whether its `values` differ."""
        has_distinct = np.zeros(len(self.starts), bool)
        has_distinct[self.run_index[1:][(values[1:] != values[:-1]) & ~self.is_run_start[1:]]] = True
        return has_distinct

    def reduce_sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.run_index, values, len(self.starts))

    def sort_descending(self, *columns: np.ndarray) -> IntArray:
        """Return the row indices that stably sort each run in descending lexicographic order of `columns`."""
        keys = np.array(columns, np.float64)
        order = _sort_short_runs(self.bounds, keys)
        for run in np.flatnonzero(self.sizes > _MAX_INSERTION_SORT_SIZE):
            start, end = self.bounds[run : run + 2]
            order[start:end] = start + np.lexsort(-keys[::-1, start:end])
        return order


@kernel
def _compute_run_indices(is_run_start: NDArray[np.bool_]) -> IntArray:
    run_indices, run_index = np.empty(len(is_run_start), np.int64), -1
    for row in range(len(is_run_start)):
        run_index += is_run_start[row]
        run_indices[row] = run_index
    return run_indices


@kernel
def _sort_short_runs(bounds: IntArray, keys: NDArray[np.float64]) -> IntArray:
    order = np.arange(bounds[-1])
    for run in range(len(bounds) - 1):
        start, end = bounds[run], bounds[run + 1]
        for row in range(start + 1, end if end - start <= _MAX_INSERTION_SORT_SIZE else start):
            insert_index = row
            while insert_index > start:
                other_row, key_index = order[insert_index - 1], 0
                while key_index < len(keys) - 1 and keys[key_index, row] == keys[key_index, other_row]:
                    key_index += 1
                if keys[key_index, row] <= keys[key_index, other_row]:
                    break
                order[insert_index] = other_row
                insert_index -= 1
            order[insert_index] = row
    return order
