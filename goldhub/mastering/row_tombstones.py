"""Tombstones for erased rows of a source without ids, whose next version would otherwise be a new record.

They are keyed hashes of nearly whole rows, never of single values, so that no value can be enumerated from them.
"""

import numpy as np
import pyarrow as pa

from goldhub.common.arrays import BoolArray
from goldhub.model.database import Database
from goldhub.model.document import Chunk
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array, hash_uri
from goldhub.profiling import row_similarity
from goldhub.profiling.record_ids import get_content_id_mask
from goldhub.profiling.row_similarity import CellFrequencies, HashedRows
from goldhub.store import documents, erasure
from goldhub.store.database import Transaction
from goldhub.store.selection import DocumentSelection


def _get_source_salt(source: str | None) -> Int64Array:
    """Return the number added to the signatures of `source`. Its own tombstone says that `source` has erased rows."""
    return np.array([hash_uri(f"\0erased rows\0{source or ''}")], np.int64)


def has_erased_rows(tx: Transaction, source: str | None) -> bool:
    """Return whether a row of `source`, or of any source if it is None, has row tombstones."""
    return bool(documents.get_erased_mask(tx, _get_source_salt(source))[0])


def get_erased_row_mask(tx: Transaction, source: str, contents: pa.ChunkedArray) -> BoolArray:
    """Return which of the JSON rows `contents` are versions of an erased row of `source`."""
    is_erased = np.zeros(len(contents), bool)
    if len(contents) and has_erased_rows(tx, source):
        for signatures in row_similarity.iter_probe_signatures(HashedRows.from_json(contents)):
            is_erased |= documents.get_erased_mask(tx, signatures + _get_source_salt(source))
    return is_erased


def _group_ingested_rows(rows: Chunk) -> dict[tuple[Database, str], Chunk]:
    """Return the ingested `rows` that have content ids, by database and source."""
    rows = rows.filter(get_content_id_mask(rows.rows["record_id"]) & rows.rows["content"].is_valid().to_numpy())
    stamp_ids: dict[tuple[Database, str], list[int]] = {}
    for stamp_id, stamp in rows.get_used_stamps().items():
        if stamp.shape == "ingested" and stamp.source:
            stamp_ids.setdefault((stamp.database, stamp.source), []).append(stamp_id)
    return {group: rows.filter(np.isin(rows.stamp_ids, ids)) for group, ids in stamp_ids.items()}


def _read_frequencies(tx: Transaction, database: Database, source: str) -> CellFrequencies:
    selection = DocumentSelection(database, source=source)
    keys = np.sort(selection.get_keys(tx))  # keys are hashes, so the first are a random sample
    sample = selection.read_by_keys(tx, keys[: row_similarity.FREQUENCY_SAMPLE_SIZE])
    return CellFrequencies.from_sample(sample.rows["content"], len(keys))


def compute_row_tombstones(tx: Transaction, rows: Chunk) -> Int64Array:
    """Return the tombstone hashes that reject later versions of the `rows` that have content ids."""
    signatures = [EMPTY_KEYS]
    for (database, source), source_rows in _group_ingested_rows(rows).items():
        hashed_rows, salt = HashedRows.from_json(source_rows.rows["content"]), _get_source_salt(source)
        row_signatures = row_similarity.compute_stored_signatures(hashed_rows, _read_frequencies(tx, database, source))
        signatures += [row_signatures + salt, salt, _get_source_salt(None)]
    return documents.compute_tombstone_hashes(tx, np.concatenate(signatures))


def find_retired_variants(tx: Transaction, rows: Chunk) -> set[erasure.DocumentRef]:
    """Return the deleted records that are earlier or later versions of the `rows` that have content ids.

    They exist where a load gave an edited row a new id, as every load of release 0.1.0 did.
    """
    variants: set[erasure.DocumentRef] = set()
    for (database, source), source_rows in _group_ingested_rows(rows).items():
        deleted = erasure.read_deleted_documents(tx, database, source)
        candidates, frequencies = HashedRows.from_json(deleted.rows["content"]), _read_frequencies(tx, database, source)
        is_found, new_rows = np.zeros(len(deleted), bool), HashedRows.from_json(source_rows.rows["content"])
        while len(new_rows.cells) and not is_found.all():  # each round follows one more edit
            signatures = row_similarity.compute_stored_signatures(new_rows, frequencies)
            is_new = np.zeros(len(deleted), bool)
            for probes in row_similarity.iter_probe_signatures(candidates):
                is_new |= np.isin(probes, signatures) & ~is_found
            is_found |= is_new
            new_rows = HashedRows(candidates.columns, candidates.cells[is_new])
        variants |= {(int(database), key) for key in deleted.keys[is_found].tolist()}
    return variants
