"""The value index of an entity type's records. It is built on the first lookup, and then follows changes."""

import threading
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.mastering import record_inputs
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.matching.auto.lookup import LookupMatcher
from goldhub.matching.value_index import ValueHashes, ValueIndex
from goldhub.model.identifiers import Int64Array


@dataclass
class _Segments:
    """Replaced versions stay indexed: a stale entry costs a comparison, never a wrong match."""

    indexes: list[tuple[Int64Array, ValueIndex]] = field(default_factory=list)  # with their record keys; largest first
    read_until: datetime | None = None
    state_version: int = -1
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add_changed_records(self, session: EntityTypeSession, matcher: LookupMatcher, columns: list[str]) -> None:
        with session.tx.store.open_snapshot() as tx:  # unrestricted access, because all users share the index
            unrestricted_session, keys, hashes = EntityTypeSession(tx, session.state), [], []
            for rows in unrestricted_session.select_records(since=self.read_until).iter_chunks(tx):
                keys.append(rows.keys)
                hashes.append(matcher.hash_values(record_inputs.to_match_records(unrestricted_session, rows, columns)))
            self.read_until, self.state_version = tx.get_latest_revision_time(), session.state.version
        indexes = list(self.indexes)
        # Merging segments of similar size keeps them few, and the amortized cost of a change low.
        while indexes and keys and len(indexes[-1][0]) <= 8 * sum(map(len, keys)):
            segment_keys, index = indexes.pop()
            keys, hashes = [segment_keys, *keys], [index.hashes, *hashes]
        if keys:
            self.indexes = [*indexes, (np.concatenate(keys), ValueIndex(np.concatenate(hashes, axis=1)))]


def find_value_candidates(
    session: EntityTypeSession, matcher: LookupMatcher, probes: ValueHashes, columns: list[str]
) -> tuple[IntArray, Int64Array]:
    """Return the probe index and the record key of each candidate pair, from an index of the properties `columns`."""
    cache_key = "value index", session.type, *columns
    segments = session.tx.store.cache.get_or_load(cache_key, session.state.definition, _Segments)
    with segments.lock:
        if segments.state_version < session.state.version:
            segments.add_changed_records(session, matcher, columns)
    pairs = [np.empty((0, 2), np.int64)]
    for keys, index in segments.indexes:
        probe_indices, rows = index.find_candidates(probes).T
        pairs.append(np.column_stack([probe_indices, keys[rows]]))
    probe_indices, record_keys = np.concatenate(pairs).T
    return probe_indices, record_keys
