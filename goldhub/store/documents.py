"""Document writes. A write retires the previous version; writing an identical document is a no-op."""

from dataclasses import astuple, dataclass

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.duckdb_engine import build_md5_sql, connect_duckdb
from goldhub.common.errors import Conflict, TransientError
from goldhub.model.database import Database
from goldhub.model.document import Chunk
from goldhub.model.identifiers import Int64Array
from goldhub.store import stamps
from goldhub.store.database import ERASURE_LOCK, Transaction

_COMPARED_COLUMNS = {"uri": pa.string(), "record_id": pa.string(), "content": pa.string(), "body": pa.binary()}
_LIVE_CONDITION = "key = any(%(keys)s) and database = %(database)s and retired_in is null"


@dataclass(frozen=True)
class WriteCounts:
    new: int = 0
    changed: int = 0
    unchanged: int = 0
    erased: int = 0  # rejected because they have a tombstone
    deleted: int = 0

    def __add__(self, other: WriteCounts) -> WriteCounts:
        return WriteCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))


def write_documents(tx: Transaction, chunk: Chunk, *, likely_new: bool = False) -> WriteCounts:
    """Write `chunk`; of rows with the same URI, the last wins.

    With `likely_new`, first try a plain insert without looking up previous versions.
    """
    counts = WriteCounts()
    databases = chunk.expand_stamp_values(
        {stamp_id: int(stamp.database) for stamp_id, stamp in chunk.stamps.items()}, pa.int16()
    )
    for database in pc.unique(databases).to_pylist():
        row_indices = np.flatnonzero(databases.to_numpy() == database)[::-1]
        # Sort by key, so that the index is traversed once and concurrent writers lock rows in the same order.
        keys, last_indices = np.unique(chunk.keys[row_indices], return_index=True)
        is_allowed = ~get_erased_mask(tx, keys)
        counts += WriteCounts(erased=int((~is_allowed).sum()))
        order = row_indices[last_indices[is_allowed]]
        sorted_chunk = chunk if np.array_equal(order, np.arange(len(chunk))) else chunk.take(order)
        counts += _write_to_database(tx, sorted_chunk, Database(database), likely_new)
    return counts


def _write_to_database(tx: Transaction, chunk: Chunk, database: Database, likely_new: bool) -> WriteCounts:
    sample_keys = chunk.keys[:: len(chunk) // 50 + 1]
    if likely_new and len(chunk) and not _has_live_document(tx, database, sample_keys) and tx.revision:
        try:
            with tx.driver_connection.transaction():
                _insert_rows(tx, chunk, database)
            return WriteCounts(new=len(chunk))
        except psycopg.errors.UniqueViolation:
            pass
    stored_rows = tx.fetch_table(
        f"select key, stamp, {', '.join(_COMPARED_COLUMNS)} from document where {_LIVE_CONDITION}",
        {"key": pa.int64(), "stamp": pa.int64(), **_COMPARED_COLUMNS},
        keys=chunk.keys,
        database=int(database),
    )
    indices = np.searchsorted(chunk.keys, stored_rows["key"].to_numpy())
    is_unchanged = _get_unchanged_mask(tx, chunk.take(indices), stored_rows)
    needs_insert = np.ones(len(chunk), bool)
    needs_insert[indices[is_unchanged]] = False
    changed_count = delete_documents(tx, database, chunk.keys[indices[~is_unchanged]])
    _insert_rows(tx, chunk.filter(needs_insert), database)
    return WriteCounts(new=len(chunk) - len(stored_rows), changed=changed_count, unchanged=int(is_unchanged.sum()))


def _get_unchanged_mask(tx: Transaction, new_chunk: Chunk, stored_rows: pa.Table) -> np.ndarray:
    if not len(new_chunk):
        return np.empty(0, bool)
    if not pc.all(pc.equal(new_chunk.rows["uri"], stored_rows["uri"])).as_py():
        raise Conflict("Two URIs have the same 64-bit key, which is a rare accident. Rename the new one.")
    stored_signatures = Chunk(stored_rows, {}).expand_stamp_values(
        stamps.get_signatures(tx, stored_rows["stamp"].to_numpy()), pa.string()
    )
    new_signatures = new_chunk.expand_stamp_values(
        {name: stamp.compute_signature() for name, stamp in new_chunk.get_used_stamps().items()}, pa.string()
    )
    is_unchanged = pc.equal(stored_signatures, new_signatures)
    for name in ("record_id", "content", "body"):
        new_column, stored_column = new_chunk.rows[name], stored_rows[name]
        is_unchanged = pc.and_(
            is_unchanged,
            pc.coalesce(pc.equal(new_column, stored_column), pc.and_(new_column.is_null(), stored_column.is_null())),
        )
    return is_unchanged.to_numpy()


def _insert_rows(tx: Transaction, chunk: Chunk, database: Database) -> None:
    if not len(chunk):
        return
    rows = chunk.rows
    local_stamp_ids, stamp_indices, row_counts = np.unique(
        rows["stamp"].to_numpy(), return_inverse=True, return_counts=True
    )
    row_bytes = sum(pc.binary_length(rows[name]).fill_null(0).to_numpy().astype(float) for name in _COMPARED_COLUMNS)
    byte_counts = np.bincount(stamp_indices, row_bytes).astype(np.int64)
    stamp_ids = stamps.add_stamps(
        tx, [chunk.stamps[name] for name in local_stamp_ids.tolist()], row_counts, byte_counts
    )
    rows = rows.set_column(rows.column_names.index("stamp"), "stamp", pa.array(stamp_ids[stamp_indices]))
    if (np.diff(stamp_indices) < 0).any():
        rows = rows.take(np.argsort(stamp_indices, kind="stable"))  # a stamp's rows are read together
    populated_rows = rows.select([name for name in rows.column_names if rows[name].null_count < len(rows)])
    tx.copy_rows("document", populated_rows.append_column("database", pa.array(np.full(len(rows), database, np.int16))))
    tx.inserted_rows.append(rows)


def _has_live_document(tx: Transaction, database: Database, keys: Int64Array) -> bool:
    query = f"select true from document where {_LIVE_CONDITION} limit 1"
    return bool(len(keys) and tx.fetch_value(query, keys=keys, database=int(database)))


def delete_documents(tx: Transaction, database: Database, keys: Int64Array) -> int:
    """Retire the documents with `keys` and return how many were live."""
    if not _has_live_document(tx, database, keys):
        return 0
    retire_statement = f"update document set retired_in = %(revision)s where {_LIVE_CONDITION}"
    keys = np.unique(keys)
    retired_count = tx.execute(retire_statement, revision=tx.revision, keys=keys, database=int(database)).rowcount
    # An update that has waited for another writer does not see the version that the writer added.
    if retired_count < len(keys) and _has_live_document(tx, database, keys):
        raise TransientError("Another writer changed a document meanwhile. Try again.")
    return retired_count


def compute_tombstone_hashes(tx: Transaction, keys: Int64Array) -> Int64Array:
    secret = tx.fetch_value("select value from setting where name = 'secret'")
    with connect_duckdb() as duckdb_connection:
        duckdb_connection.register("documents", pa.table({"key": keys}))
        hashes = duckdb_connection.sql(f"select {build_md5_sql('sha256(? || key)')} from documents", params=[secret])
        return hashes.to_arrow_table().column(0).to_numpy().view(np.int64)


def get_erased_mask(tx: Transaction, keys: Int64Array) -> np.ndarray:
    """Return a boolean mask of the `keys` that have a tombstone."""
    # Shared, and held to the commit: an erasure waits for writes that did not see its tombstones.
    tx.acquire_lock(ERASURE_LOCK, shared=True)
    if not len(keys) or not tx.fetch_value("select true from tombstone limit 1"):
        return np.zeros(len(keys), bool)
    hashes = compute_tombstone_hashes(tx, keys)
    return np.isin(hashes, tx.fetch_ints("select hash from tombstone where hash = any(%(hashes)s)", hashes=hashes))


def refresh_statistics(tx: Transaction, *tables: str) -> None:
    """Analyze `tables` after a large write, so that the next step's queries are planned for the new sizes."""
    tx.execute("set local default_statistics_target = 10")
    tx.execute(f"analyze (skip_locked) {', '.join(tables)}")
