"""Scores every pair that shares a blocking key, in batches, and keeps the links."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.kernels import njit_no_alloc, parallel_map, sort_in_place
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.common.union_find import find_root
from goldhub.matching.auto.agglomerative_clustering import Links, order_by_score
from goldhub.matching.auto.blocking import RowKeys
from goldhub.matching.auto.encoded_records import FloatArray
from goldhub.matching.auto.pair_scorer import PairScorer
from goldhub.matching.auto.term_frequencies import find_run_starts, sort_unique

ROW_MASK = 2**27 - 1  # an entry is a key, a bit that is set outside the focus, and a row
OUTSIDE_FOCUS_FLAG = 2**27
_BATCH_CELLS = 200_000
_MAX_LINKS_PER_RECORD = 24  # links kept for each record, besides those that connect its component
MAX_ROW_COUNT = ROW_MASK


@dataclass(frozen=True)
class Blocks:
    entries: IntArray  # those with one key lie together
    comparison_count: int  # at least as many as the pairs in them
    partner_starts: IntArray | None = None  # where each entry's partners begin, if not just after it

    @classmethod
    def from_keys(cls, keys: RowKeys, focus: BoolArray | None) -> Blocks:
        """The keys that rows share. Of a key's entries, those in the focus come first."""
        entries = np.empty(len(keys.keys), np.int64)
        _fill_block_entries(
            keys, np.ones(len(keys.starts) - 1, bool) if focus is None else np.array(focus, bool), entries
        )
        sort_in_place(entries)
        size, comparison_count = _compact_shared_entries(entries)
        return cls(entries[:size].copy(), comparison_count)


def list_block_pairs(blocks: Blocks) -> IntArray:
    """Return the distinct pairs of rows that share a key."""
    packed = np.empty(blocks.comparison_count + 1, np.int64)
    packed = sort_unique(packed[: _fill_pairs(blocks.entries, np.empty(0, np.int64), 0, 1, packed)])
    return np.stack([packed >> 27, packed & ROW_MASK], 1)


@dataclass(frozen=True)
class Linker:
    scorer: PairScorer
    min_log_odds: float  # of a link
    correct_scores: Callable[[IntArray, FloatArray], FloatArray] | None = None  # may raise a pair to a link

    def iter_block_links(self, blocks: Blocks, progress: ProgressCallback = discard_progress) -> Iterator[Links]:
        """Each link once. Its first row is in the focus."""
        # A share of the rows at a time, so that the pairs take no more memory than the records.
        partition_count = blocks.comparison_count // max(len(self.scorer.encoded.stream) // 3, 10 * _BATCH_CELLS) + 1
        partner_starts = np.empty(0, np.int64) if blocks.partner_starts is None else blocks.partner_starts
        for partition in range(partition_count):
            packed_pairs = np.empty(2 * blocks.comparison_count // partition_count + 1, np.int64)
            while (count := _fill_pairs(blocks.entries, partner_starts, partition, partition_count, packed_pairs)) < 0:
                packed_pairs = np.empty(2 * len(packed_pairs), np.int64)
            batches = self._split_into_batches(packed_pairs[:count])
            del packed_pairs
            for completed_count, links in enumerate(parallel_map(self._score_batch, batches, len(batches) > 1), 1):
                yield links
                progress("Comparing", 100 * partition + 100 * completed_count // len(batches), 100 * partition_count)

    def iter_pair_links(self, left: IntArray, right: IntArray) -> Iterator[Links]:
        batches = self._split_into_batches(np.minimum(left, right) << 27 | np.maximum(left, right))
        return parallel_map(self._score_batch, batches, len(batches) > 1)

    def _split_into_batches(self, packed: IntArray) -> list[IntArray]:
        sort_in_place(packed)
        packed = packed[find_run_starts(packed)]
        return np.array_split(packed, len(packed) * self.scorer.encoded.column_count // _BATCH_CELLS + 1)

    def _score_batch(self, packed: IntArray) -> Links:
        pairs = np.stack([packed >> 27, packed & ROW_MASK], 1)
        if self._has_unique_sources:
            pairs = pairs[self.scorer.sources.is_allowed(pairs)]
        log_odds = self.scorer.score_pairs(pairs)
        is_link = log_odds >= self.min_log_odds
        if self.correct_scores:
            is_link |= self.correct_scores(pairs, log_odds) >= self.min_log_odds
        return Links(pairs[is_link], log_odds[is_link])

    @cached_property
    def _has_unique_sources(self) -> bool:
        return bool((self.scorer.sources.unique_code >= 0).any())


def select_top_links(link_batches: Iterator[Links], tie_keys: IntArray) -> Links:
    """Each record's best links, and a maximum spanning forest of them all.

    Both are the same however the links arrive, even twice, and their number is linear in the records.
    """
    buffered_links = [Links(np.empty((0, 2), np.int64), np.empty(0))]
    size = 0
    for links in link_batches:
        buffered_links.append(links)
        size += len(links.log_odds)
        if size > 2 * _MAX_LINKS_PER_RECORD * len(tie_keys) + 100_000:
            buffered_links = [_prune_links(buffered_links, tie_keys)]
            size = len(buffered_links[0].log_odds)
    return _prune_links(buffered_links, tie_keys)


def _prune_links(buffered_links: list[Links], tie_keys: IntArray) -> Links:
    pairs, log_odds = (
        np.concatenate([batch.pairs for batch in buffered_links]),
        np.concatenate([batch.log_odds for batch in buffered_links]),
    )
    if np.count_nonzero(np.bincount(pairs.ravel()) > _MAX_LINKS_PER_RECORD) < 2:
        packed = np.minimum(*pairs.T) << 27 | np.maximum(*pairs.T)
        if len(sort_unique(packed)) == len(packed):
            return Links(pairs, log_odds)
    order = order_by_score(Links(pairs, log_odds), tie_keys)
    pairs, keep = pairs.take(order, 0), np.empty(len(order), bool)
    _mark_links_to_keep(pairs, np.arange(len(tie_keys)), np.zeros(len(tie_keys), np.int64), keep)
    return Links(pairs[keep], log_odds[order[keep]])


@njit_no_alloc
def _mark_links_to_keep(pairs: IntArray, parent: IntArray, link_counts: IntArray, keep: BoolArray) -> None:
    last = -1
    for link in range(len(pairs)):
        left, right = pairs[link, 0], pairs[link, 1]
        a, b = find_root(parent, left), find_root(parent, right)
        pair = min(left, right) << 27 | max(left, right)
        new, last = pair != last, pair
        keep[link] = new and (a != b or min(link_counts[left], link_counts[right]) < _MAX_LINKS_PER_RECORD)
        parent[max(a, b)] = min(a, b)
        link_counts[left] += new
        link_counts[right] += new


@njit_no_alloc
def _fill_block_entries(keys: RowKeys, focus: BoolArray, entries: IntArray) -> None:
    for row in range(len(focus)):
        for index in range(keys.starts[row], keys.starts[row + 1]):
            entries[index] = keys.keys[index] << 28 | (0 if focus[row] else OUTSIDE_FOCUS_FLAG) | row


@njit_no_alloc
def _compact_shared_entries(entries: IntArray) -> tuple[int, int]:
    """Move the entries that share a key to the front. Gives their number, and that of their pairs."""
    size = comparison_count = earlier = 0
    last = -1
    for index in range(len(entries)):
        entry, next_entry = entries[index], entries[index + 1] if index + 1 < len(entries) else -1
        same = entry >> 28 == last >> 28
        earlier = (earlier + (last & OUTSIDE_FOCUS_FLAG == 0)) * same
        entries[size], last = entry, entry
        size, comparison_count = size + (same | (entry >> 28 == next_entry >> 28)), comparison_count + earlier
    return size, comparison_count


@njit_no_alloc
def _fill_pairs(
    entries: IntArray, partner_starts: IntArray, partition: int, partition_count: int, pairs: IntArray
) -> int:
    """Two rows, packed, for each key that they share. Gives their number, or -1 if there is no room."""
    count = 0
    for index in range(len(entries)):
        key, left, other = (
            entries[index] >> 28,
            entries[index] & ROW_MASK,
            partner_starts[index] if len(partner_starts) else index + 1,
        )
        if (left * 0x9E3779B1 & 0xFFFFFFFF) * partition_count >> 32 == partition and not entries[
            index
        ] & OUTSIDE_FOCUS_FLAG:
            while other < len(entries) and entries[other] >> 28 == key:
                if count == len(pairs):
                    return -1
                pairs[count] = left << 27 | entries[other] & ROW_MASK
                count, other = count + 1, other + 1
    return count
