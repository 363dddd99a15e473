"""Keep the identity of edited rows in a source without ids.

Such a row's id is a hash of its content when it was first loaded. A row that is clearly a stored record's successor
takes that record's id, so that its entity, pins and history continue as after any other edit.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.jobs.step_run import StepRun
from goldhub.mastering import row_tombstones
from goldhub.model.document import Chunk
from goldhub.model.identifiers import Int64Array, find_key_indices, hash_uris
from goldhub.model.query import Collections
from goldhub.profiling import row_similarity
from goldhub.profiling.record_ids import IdentifiedBatch, get_content_id_mask
from goldhub.profiling.row_similarity import CellFrequencies
from goldhub.store import documents, erasure
from goldhub.store.database import Author, Transaction
from goldhub.store.selection import DocumentSelection
from goldhub.tasks.ingest.document_uris import build_row_uris
from goldhub.tasks.ingest.settings import IngestSettings

_CARRIED_NOTE = "hasCarriedIds"  # some stored ids are not the hash of their record's current content
_ROWS_SCHEMA = pa.schema({"key": pa.int64(), "source": pa.string(), "id": pa.string(), "content": pa.string()})


@dataclass(frozen=True)
class CarriedIds:
    """The ids that replace content ids."""

    row_hashes: Int64Array  # of each row's source and content id
    ids: pa.Array

    def apply_to_batch(self, batch: IdentifiedBatch) -> IdentifiedBatch:
        indices = find_key_indices(_hash_identities(batch.sources, batch.ids), self.row_hashes)
        return replace(batch, ids=pc.coalesce(self.ids.take(pa.array(indices, mask=indices < 0)), batch.ids))


def _hash_identities(sources: pa.Array | pa.ChunkedArray, ids: pa.Array | pa.ChunkedArray) -> Int64Array:
    return hash_uris(pc.binary_join_element_wise(sources, ids, "\x1f"))


def plan_carried_ids(
    context: StepRun, settings: IngestSettings, batches: Iterable[IdentifiedBatch]
) -> CarriedIds | None:
    """Compare the rows of `batches` with the stored records, and return the ids to replace, if any.

    A new row that is a version of an erased row gets a tombstone. `batches` is read only if it can matter.
    """
    step, id_scheme, notes = context.step, settings.id_scheme, context.checkpoint.notes
    # Stored documents are comparable with rows only if they hold them unchanged.
    if id_scheme.id_column or not settings.has_source or step.runs_user_code or step.target_format != "json":
        return None
    selection = DocumentSelection(step.target_database, Collections(step.collections))
    with context.store.begin_transaction() as tx:
        needs_all_records = (settings.mode == "snapshot" or _CARRIED_NOTE in notes) and selection.has_documents(tx)
        has_erasures = row_tombstones.has_erased_rows(tx, None if id_scheme.source_column else id_scheme.source)
    if not (needs_all_records or has_erasures):
        return None
    tables = [_ROWS_SCHEMA.empty_table()]
    for batch in batches:
        if len(batch.ids):
            columns = [hash_uris(build_row_uris(step, settings, batch)), batch.sources, batch.ids, batch.rows.to_json()]
            tables.append(pa.table(columns, schema=_ROWS_SCHEMA))
            context.report_progress(f"{step.name}: pairing rows", sum(map(len, tables)), None)
    rows, replacements = pa.concat_tables(tables), []
    author = Author(context.job.user, context.job.id, step.flow_name, step.name, step.step_id)
    for source in pc.unique(rows["source"]).to_pylist():
        source_rows = rows.filter(pc.field("source") == source)
        source_selection = replace(selection, source=source)
        with context.store.begin_transaction(author) as tx:
            stored = (
                Chunk.from_chunks(list(source_selection.iter_chunks(tx)))
                if needs_all_records
                else source_selection.read_by_keys(tx, source_rows["key"].to_numpy())
            )
            stored_rows = stored.rows.filter(get_content_id_mask(stored.rows["record_id"])).sort_by("line")
            ids = _assign_source_ids(tx, source, source_rows, stored_rows, settings.mode == "snapshot")
        replacements.append(source_rows.select(["source", "id"]).append_column("new_id", ids).drop_null())
    if not sum(map(len, replacements)):
        return None
    notes[_CARRIED_NOTE] = True
    replaced = pa.concat_tables(replacements)
    return CarriedIds(_hash_identities(replaced["source"], replaced["id"]), replaced["new_id"].combine_chunks())


def _assign_source_ids(
    tx: Transaction, source: str, rows: pa.Table, stored: pa.Table, is_snapshot: bool
) -> pa.ChunkedArray:
    """Return the id of each of `rows`, or null where its content id stays."""
    keys = rows["key"].to_numpy()
    own_records = find_key_indices(keys, stored["key"].to_numpy())
    is_erased = documents.get_erased_mask(tx, keys)
    records = _pair_rows(rows, stored, own_records, is_erased, is_snapshot)
    new_rows = np.flatnonzero((records < 0) & (own_records < 0) & ~is_erased)
    is_erased_version = row_tombstones.get_erased_row_mask(tx, source, rows["content"].take(new_rows))
    if is_erased_version.any():  # the write then rejects and counts them, like any erased record
        erasure.add_tombstones(tx, documents.compute_tombstone_hashes(tx, keys[new_rows[is_erased_version]]))
    ids = stored["record_id"].take(pa.array(records, mask=(records < 0) | (records == own_records)))
    # A row whose content id belongs to a record that another row continues needs an unused id.
    is_displaced = (records < 0) & (own_records >= 0) & np.isin(own_records, records)
    if not is_displaced.any():
        return ids
    used_ids = set(stored["record_id"].to_pylist())
    unused_ids = [
        next(candidate for number in count(1) if (candidate := f"{content_id}-r{number}") not in used_ids)
        for content_id in rows["id"].filter(is_displaced).to_pylist()
    ]
    return pc.replace_with_mask(ids, pa.array(is_displaced), pa.array(unused_ids))


def _pair_rows(
    rows: pa.Table, stored: pa.Table, own_records: Int64Array, is_erased: np.ndarray, is_snapshot: bool
) -> Int64Array:
    """Return the index in `stored` of the record that each of `rows` continues, or -1.

    `own_records` is the index of the record that has each row's content id, or -1.
    """
    row_hashes, stored_hashes = hash_uris(rows["content"]), hash_uris(stored["content"])
    records = np.where(np.append(stored_hashes, 0)[own_records] == row_hashes, own_records, -1)

    def find_unpaired() -> tuple[Int64Array, Int64Array]:
        return np.delete(np.arange(len(stored)), records[records >= 0]), np.flatnonzero(records < 0)

    retired, added = find_unpaired()
    left, right = row_similarity.pair_equal_values(stored_hashes[retired], row_hashes[added])
    records[added[right]] = retired[left]
    retired, added = find_unpaired()
    added = added[~is_erased[added]]
    if is_snapshot and len(retired) and len(added):  # otherwise an absent record is not retired
        sample_indices = np.argsort(stored["key"].to_numpy())[: row_similarity.FREQUENCY_SAMPLE_SIZE]
        frequencies = CellFrequencies.from_sample(stored["content"].take(sample_indices), len(stored))
        left, right = row_similarity.pair_versions(
            stored["content"].take(retired), rows["content"].take(added), frequencies
        )
        records[added[right]] = retired[left]
    return records
