"""Blocking keys, packed into buckets by their leading bits.

An entry is 32 bits of a key's hash and a record's key. Entries are only added: a stale or
colliding one costs a comparison, never a wrong link.
"""

from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldhub.model.identifiers import Int64Array, find_key_indices
from goldhub.store.database import Transaction
from goldhub.store.tables.mastering import Mastering

Hashes = NDArray[np.uint64]

_ENTRY_DTYPE = np.dtype([("hash", "<u4"), ("key", "<i8")])
_ENTRIES_PER_BUCKET = 128
_ENTRIES_PER_WRITE = 500_000
_ENTRIES_COLUMNS = {"entries": pa.binary()}


def _truncate_hashes(hashes: Hashes) -> NDArray[np.uint32]:
    return (hashes >> np.uint64(32)).astype(np.uint32)


def _get_bucket_numbers(state: Mastering, short_hashes: NDArray[np.uint32]) -> Int64Array:
    return short_hashes.astype(np.int64) >> (32 - state.bucket_bits)


def _write_entries(tx: Transaction, state: Mastering, short_hashes: NDArray[np.uint32], keys: Int64Array) -> None:
    # Sorting (hash, index) pairs packed into one integer is several times faster than argsort.
    sorted_pairs = np.arange(len(short_hashes), dtype="<u8")
    indices, hashes = sorted_pairs.view("<u4").reshape(-1, 2).T
    hashes[:] = short_hashes
    sorted_pairs.sort()
    for start, stop in pairwise(_find_batch_boundaries(state, sorted_pairs)):
        entries = np.empty(stop - start, _ENTRY_DTYPE)
        entries["hash"], entries["key"] = hashes[start:stop], keys.take(indices[start:stop])
        buckets = _get_bucket_numbers(state, hashes[start:stop])
        starts = np.flatnonzero(np.diff(buckets, prepend=-1))
        offsets = np.append(starts, len(entries)) * _ENTRY_DTYPE.itemsize
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(entries.view(np.uint8))]
        packed = pa.Array.from_buffers(pa.large_binary(), len(starts), buffers)
        entity_types = pa.repeat(state.type, len(starts))
        tx.copy_rows("match_bucket", pa.table({"type": entity_types, "bucket": buckets[starts], "entries": packed}))


def _find_batch_boundaries(state: Mastering, sorted_pairs: Hashes) -> list[int]:
    """Return write batch boundaries in `sorted_pairs`, aligned to buckets, to bound memory use."""
    boundary_values = sorted_pairs[_ENTRIES_PER_WRITE::_ENTRIES_PER_WRITE] & np.uint64(
        2**64 - 2 ** (64 - state.bucket_bits)
    )
    return [0, *np.searchsorted(sorted_pairs, boundary_values).tolist(), len(sorted_pairs)]


def _read_entries(tx: Transaction, where: str, use_prepared: bool = False, **parameters: object) -> np.ndarray:
    query = f"select entries from match_bucket where type = %(type)s {where}"
    if use_prepared:
        rows = tx.fetch_prepared(query, **parameters)
        return np.frombuffer(b"".join(entries for (entries,) in rows), _ENTRY_DTYPE)
    packed = (
        b"".join(table["entries"].to_pylist()) for table in tx.stream_tables(query, _ENTRIES_COLUMNS, **parameters)
    )
    return np.frombuffer(b"".join(packed), _ENTRY_DTYPE)


def _replace_entries(tx: Transaction, state: Mastering, short_hashes: NDArray[np.uint32], keys: Int64Array) -> None:
    tx.execute("delete from match_bucket where type = %(type)s", type=state.type)
    state.bucket_bits = (len(keys) // _ENTRIES_PER_BUCKET).bit_length()
    state.indexed, state.appended = len(keys), 0
    _write_entries(tx, state, short_hashes, keys)


def rebuild_index(tx: Transaction, state: Mastering, hashes: Hashes, keys: Int64Array) -> None:
    _replace_entries(tx, state, _truncate_hashes(hashes), keys)


def add_entries(tx: Transaction, state: Mastering, hashes: Hashes, keys: Int64Array) -> None:
    _write_entries(tx, state, _truncate_hashes(hashes), keys)
    state.appended += len(keys)
    if state.appended > state.indexed // 8 + 10_000:  # many small rows make every lookup slower
        entries = _read_entries(tx, "", type=state.type)
        unique_indices = np.unique(entries["key"] ^ entries["hash"], return_index=True)[1]
        _replace_entries(tx, state, entries["hash"][unique_indices], entries["key"][unique_indices])


def find_record_keys(tx: Transaction, state: Mastering, hashes: Hashes) -> Int64Array:
    """Return the keys of the records indexed under any of `hashes`."""
    short_hashes = np.unique(_truncate_hashes(hashes))
    buckets = np.unique(_get_bucket_numbers(state, short_hashes))
    entries = _read_entries(tx, "and bucket = any(%(buckets)s)", len(buckets) < 200, type=state.type, buckets=buckets)
    return np.unique(
        entries["key"][find_key_indices(entries["hash"].astype(np.int64), short_hashes.astype(np.int64)) >= 0]
    )


def remove_records(tx: Transaction, state: Mastering, keys: Int64Array) -> None:
    """Remove every entry of the records `keys`, including stale entries."""
    entries = _read_entries(tx, "", type=state.type)
    buckets = _get_bucket_numbers(state, entries["hash"])
    is_removed = find_key_indices(entries["key"], keys) >= 0
    affected_buckets = np.unique(buckets[is_removed])
    statement = "delete from match_bucket where type = %(type)s and bucket = any(%(buckets)s)"
    tx.execute(statement, type=state.type, buckets=affected_buckets)
    remaining_entries = entries[~is_removed & np.isin(buckets, affected_buckets)]
    _write_entries(tx, state, remaining_entries["hash"], remaining_entries["key"])
