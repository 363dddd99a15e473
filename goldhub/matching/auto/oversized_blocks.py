"""Finds links in blocks of hundreds of records without scoring all their pairs.

Each record is compared with a few others. Pairs that merge links then connect are skipped and all other pairs are
scored, so no component changes. Which links are found depends only on the component.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.common.progress import ProgressCallback
from goldhub.common.union_find import union_links
from goldhub.matching.auto.agglomerative_clustering import Links
from goldhub.matching.auto.candidate_pairs import OUTSIDE_FOCUS_FLAG, ROW_MASK, Blocks, Linker
from goldhub.matching.auto.term_frequencies import find_run_starts
from goldhub.matching.auto.value_encoding import mix_hashes
from goldhub.matching.clustering import get_canonical_labels

MAX_BLOCK_SIZE = 200  # more records than these under one key
_NEIGHBOUR_COUNT = 3  # on each side


def iter_links(
    linker: Linker, blocks: Blocks, tie_keys: IntArray, merge_log_odds: float, progress: ProgressCallback
) -> Iterator[Links]:
    """Yield the links of `blocks`; one may come twice. Records merge at `merge_log_odds`."""
    entries, sampled_keys = blocks.entries, blocks.entries[:: MAX_BLOCK_SIZE // 2] >> 27
    if not ((sampled_keys[1:] == sampled_keys[:-1]) & (sampled_keys[1:] & 1 == 0)).any():
        yield from linker.iter_block_links(blocks, progress)
        return
    ends, sizes = _get_run_ends_and_sizes(entries >> 27)
    is_oversized, parent = (sizes > MAX_BLOCK_SIZE) & (entries & OUTSIDE_FOCUS_FLAG == 0), np.arange(len(tie_keys))
    partner_starts = np.where(is_oversized, ends, np.arange(1, len(entries) + 1))
    yield from _union_and_yield(parent, linker.iter_block_links(_build_blocks(entries, partner_starts), progress))
    oversized = _OversizedBlocks(linker, tie_keys, entries[is_oversized] >> 28, entries[is_oversized] & ROW_MASK)
    # Other components share these keys too, and must not sway the choice. So first find the components.
    deque(_union_and_yield(parent, oversized.iter_group_links(np.zeros_like(oversized.rows), parent, -np.inf)), 0)
    yield from oversized.iter_group_links(
        get_canonical_labels(tie_keys, parent)[oversized.rows], np.arange(len(tie_keys)), merge_log_odds
    )


class _OversizedBlocks(NamedTuple):
    linker: Linker
    tie_keys: IntArray
    keys: IntArray  # for each entry
    rows: IntArray

    def iter_group_links(self, groups: IntArray, parent: IntArray, min_log_odds: float) -> Iterator[Links]:
        """Yield links within each key and group. Those of at least `min_log_odds` join the forest `parent`."""
        linker, tie_keys, keys, rows = self
        order = np.lexsort((mix_hashes(mix_hashes(tie_keys[rows]) + keys), groups, keys))
        block = np.cumsum((np.diff(keys[order], prepend=-1) | np.diff(groups[order], prepend=-1)) != 0)
        rows, is_oversized = rows[order], _get_run_ends_and_sizes(block)[1] > MAX_BLOCK_SIZE
        for step in range(1, _NEIGHBOUR_COUNT + 1):
            indexes = np.flatnonzero(is_oversized[step:] & (block[step:] == block[:-step]))
            yield from _union_and_yield(
                parent, linker.iter_pair_links(rows[indexes], rows[indexes + step]), min_log_odds
            )
        parts = block << 28 | np.where(is_oversized, get_canonical_labels(tie_keys, parent)[rows], rows)
        order = np.argsort(parts, kind="stable")
        yield from linker.iter_block_links(
            _build_blocks(block << 28 | rows[order], _get_run_ends_and_sizes(parts[order])[0])
        )


def _union_and_yield(parent: IntArray, link_batches: Iterable[Links], min_log_odds: float = -np.inf) -> Iterator[Links]:
    for batch in link_batches:
        union_links(parent, *batch.pairs[batch.log_odds >= min_log_odds].T.copy())
        yield batch


def _build_blocks(entries: IntArray, partner_starts: IntArray) -> Blocks:
    partner_counts = (_get_run_ends_and_sizes(entries >> 28)[0] - partner_starts)[entries & OUTSIDE_FOCUS_FLAG == 0]
    return Blocks(entries, int(partner_counts.sum()), partner_starts)


def _get_run_ends_and_sizes(numbers: IntArray) -> tuple[IntArray, IntArray]:
    """For each number, where its run of equal ones ends, and how long that is."""
    starts = find_run_starts(numbers)
    sizes = np.diff(starts, append=len(numbers))
    return np.repeat(starts + sizes, sizes), np.repeat(sizes, sizes)
