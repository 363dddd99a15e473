"""Find match candidates among records that are not in the match index, for single matches between flows."""

import threading
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from goldhub.common.errors import Conflict
from goldhub.mastering import record_inputs
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.matching.interface import Records
from goldhub.model.document import Chunk
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array

MAX_SCANNED_RECORDS = 250_000


@dataclass
class _UnindexedKeys:
    """Blocking keys of the records written after the index was updated, up to `read_until`."""

    read_until: datetime
    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    keys: Int64Array = field(default_factory=lambda: EMPTY_KEYS)
    lock: threading.Lock = field(default_factory=threading.Lock)


def find_unindexed_candidates(session: EntityTypeSession, probe: Records) -> Int64Array:
    matcher, state, store = session.matcher, session.state, session.tx.store
    assert matcher
    cache_entry = store.cache.get_or_load(
        ("unindexed keys", state.type), (state.definition, state.indexed_at), lambda: _UnindexedKeys(state.indexed_at)
    )
    with cache_entry.lock:
        if session.tx.get_latest_revision_time() > cache_entry.read_until:
            with store.open_snapshot() as tx:  # unrestricted access, because all users share this cache
                unrestricted_session, hashes, keys = (
                    EntityTypeSession(tx, state),
                    [cache_entry.hashes],
                    [cache_entry.keys],
                )
                for rows in unrestricted_session.select_records(since=cache_entry.read_until).iter_chunks(tx):
                    blocking_keys = matcher.compute_stored_keys(
                        record_inputs.to_match_records(unrestricted_session, rows, matcher.columns)
                    )
                    hashes.append(blocking_keys.hashes)
                    keys.append(rows.keys[blocking_keys.rows])
                cache_entry.hashes, cache_entry.keys, cache_entry.read_until = (
                    np.concatenate(hashes),
                    np.concatenate(keys),
                    tx.get_latest_revision_time(),
                )
        return cache_entry.keys[np.isin(cache_entry.hashes, matcher.compute_probe_keys(probe).hashes)]


def read_all_records(session: EntityTypeSession) -> Chunk:
    """Read all records of the type, for rules without an index. Raise Conflict above MAX_SCANNED_RECORDS."""
    chunks, record_count = [], 0
    for rows in session.select_records().iter_chunks(session.tx):
        chunks.append(rows)
        if (record_count := record_count + len(rows)) > MAX_SCANNED_RECORDS:
            raise Conflict(
                f"These rules have no index, and there are over {MAX_SCANNED_RECORDS:,} records to compare. "
                "Run the match step as it now stands, and send no options."
            )
    return Chunk.from_chunks(chunks)
