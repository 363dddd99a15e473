"""An in-memory cache of the rows that a step has just written, so that the next step need not read them back."""

from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa

from goldhub.common.host import get_memory_limit_bytes
from goldhub.model.document import Chunk
from goldhub.model.identifiers import Int64Array
from goldhub.store import stamps
from goldhub.store.database import Transaction

DEFAULT_CAPACITY_BYTES = 512 << 20

_ANY_RETIRED = """
with retired as materialized (
    select stamp from document where retired_in = any(array(
        select id from revision where at is null or at >= (
            select min(r.at) from revision r join stamp s on s.revision = r.id where s.id = any(%(ids)s)))))
select exists (select from retired where stamp = any(%(ids)s))
"""


class RowCache:
    def __init__(self) -> None:
        self._capacity_bytes = 0
        self._rows_by_stamp: dict[int, pa.Table] = {}  # keyed by stamp id
        self._size_bytes = 0

    def set_capacity_for_steps(self, step_types: Collection[str]) -> None:
        """Size the cache for the `step_types` that follow the current step.

        Matching gets more capacity, since it loads all its records into memory anyway.
        """
        if {"matching", "mastering"}.intersection(step_types):
            self._capacity_bytes = get_memory_limit_bytes() // 4
        else:
            self._capacity_bytes = DEFAULT_CAPACITY_BYTES if step_types else 0

    def add_rows(self, committed_tables: Iterable[pa.Table]) -> None:
        """Cache `committed_tables`, which have the document row schema and are sorted by stamp."""
        for rows in committed_tables if self._capacity_bytes else ():
            stamp_ids, starts, row_counts = np.unique(rows["stamp"].to_numpy(), return_index=True, return_counts=True)
            if self._size_bytes + rows.nbytes <= self._capacity_bytes and len(stamp_ids) * 100 <= len(rows):
                for stamp_id, start, row_count in zip(
                    stamp_ids.tolist(), starts.tolist(), row_counts.tolist(), strict=True
                ):
                    self._rows_by_stamp[stamp_id] = rows.slice(start, row_count)
                    self._size_bytes += self._rows_by_stamp[stamp_id].nbytes

    def pop_rows(self, tx: Transaction, stamp_ids: Int64Array) -> Chunk | None:
        """Remove and return all rows of `stamp_ids`, or None if any is not cached or has been retired."""
        tables = [
            self._rows_by_stamp.pop(stamp_id) for stamp_id in stamp_ids.tolist() if stamp_id in self._rows_by_stamp
        ]
        self._size_bytes -= sum(table.nbytes for table in tables)
        if len(tables) < len(stamp_ids) or tx.fetch_value(_ANY_RETIRED, ids=stamp_ids):
            return None
        return Chunk(pa.concat_tables(tables), stamps.read_stamps(tx, stamp_ids))
