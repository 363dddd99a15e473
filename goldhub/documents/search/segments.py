"""Maintenance of an index's segments. Loads never wait for it: it runs in the background, or when a search needs it.

A segment indexes a set of versions. It is not updated when they are replaced, so a hit is a version, which the caller
checks in SQL. Versions newer than the last segment are indexed in memory by the search.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.model.identifiers import Int64Array
from goldhub.model.query import IndexPartition
from goldhub.store import word_index as stored
from goldhub.store.database import Store, Transaction

MAX_SEGMENT_ROWS = 1 << 16  # a posting's row is 16 bits
MAX_UNINDEXED_VERSIONS = 2_000
_MAX_SEGMENT_BYTES = 32 << 20
_SMALL_SEGMENT_ROWS = MAX_SEGMENT_ROWS // 8  # smaller segments are merged once there are `_MAX_SMALL_SEGMENTS` of them
_MAX_SMALL_SEGMENTS = 8
_STALENESS_SAMPLE_SIZE = 200

SegmentPacker = Callable[[pa.Table], tuple[Sequence[Any], pa.Array]]
"""Returns the fields and the binary buckets of one segment's rows."""


def update_segments(store: Store, partition: IndexPartition, pack_segment: SegmentPacker, compact: bool) -> None:
    """Store the segments that a search would otherwise have to build.

    `compact` also rebuilds outdated and small segments.
    """
    with store.open_snapshot() as tx:
        if (
            not _select_segments_to_rebuild(tx, partition, compact)
            and stored.count_unindexed_rows(tx, partition, MAX_UNINDEXED_VERSIONS) < MAX_UNINDEXED_VERSIONS
        ):
            return
    with store.begin_transaction() as write_tx:
        stored.lock_partition(write_tx, partition)
        with store.open_snapshot() as tx:  # opened after locking, to see the previous lock holder's writes
            rebuilt_ids = _select_segments_to_rebuild(tx, partition, compact)
            for rows in iter_unindexed_segments(tx, partition, rebuilt_ids):
                stored.add_segment(write_tx, partition, get_versions(rows), *pack_segment(rows))
            stored.delete_segments(write_tx, rebuilt_ids)
            stored.set_watermark(write_tx, partition, tx.get_latest_revision_time())


def get_versions(rows: pa.Table) -> Int64Array:
    """Return the key and version of each of `rows`, with shape [row, 2]."""
    return np.column_stack([rows["key"], rows["version"]])


def iter_unindexed_segments(
    tx: Transaction, partition: IndexPartition, segment_ids: Iterable[int]
) -> Iterator[pa.Table]:
    """Yield the live rows of `segment_ids` and the rows newer than the last segment, one table per new segment."""
    live_tables = (
        stored.iter_live_rows(tx, partition, stored.read_segment(tx, segment_id)[0]) for segment_id in segment_ids
    )
    buffered = None
    for table in chain(chain.from_iterable(live_tables), stored.iter_unindexed_rows(tx, partition)):
        buffered = table if buffered is None else pa.concat_tables([buffered, table])
        while len(buffered) >= MAX_SEGMENT_ROWS or (len(buffered) and buffered.nbytes > _MAX_SEGMENT_BYTES):
            yield buffered[:MAX_SEGMENT_ROWS]
            buffered = buffered[min(MAX_SEGMENT_ROWS, len(buffered)) :]
    if buffered:
        yield buffered


def _select_segments_to_rebuild(tx: Transaction, partition: IndexPartition, compact: bool) -> list[int]:
    def is_outdated(segment_id: int) -> bool:
        versions = stored.read_segment(tx, segment_id)[0]
        sample = versions[:: len(versions) // _STALENESS_SAMPLE_SIZE + 1]
        return sum(map(len, stored.iter_live_rows(tx, partition, sample))) < 0.8 * len(sample)

    segment_rows = stored.list_segments(tx, partition)
    small_ids = [
        row["id"]
        for row in segment_rows
        if row["size"] < _SMALL_SEGMENT_ROWS and row["buckets"] < _SMALL_SEGMENT_ROWS // 4
    ]
    stale_ids = {row["id"] for row in segment_rows if not row["buckets"] or (compact and is_outdated(row["id"]))}
    return sorted(stale_ids.union(small_ids) if compact and len(small_ids) >= _MAX_SMALL_SEGMENTS else stale_ids)
