"""Client writes of documents and their metadata, subject to document permissions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from goldhub.common.errors import Forbidden, NotFound
from goldhub.model.access import Access
from goldhub.model.database import Database
from goldhub.model.document import Chunk, Stamp
from goldhub.model.envelope import build_stamp_metadata, resolve_stamp_headers
from goldhub.model.identifiers import Int64Array, hash_uris
from goldhub.store import document_reads, documents, stamps
from goldhub.store.database import Transaction
from goldhub.store.documents import WriteCounts

MetadataFields = Mapping[str, Any]  # a subset of a document's metadata fields

REST_PERMISSIONS = {"rest-reader": ["read"], "rest-writer": ["update"]}


@dataclass(frozen=True)
class WriteResult:
    counts: WriteCounts
    rejected_uris: set[str]  # the URIs of erased documents, which are never written again


def write_with_metadata(
    tx: Transaction, access: Access, database: Database, chunk: Chunk, row_metadata: Sequence[MetadataFields]
) -> WriteResult:
    """Write `chunk` with one item of `row_metadata` per row. Omitted fields keep their stored values."""
    existing_stamps = get_updatable_stamps(tx, access, database, chunk.keys)
    stamp_variants: dict[tuple[int, int, int | None], tuple[int, Stamp]] = {}
    variant_indices = []
    for key, stamp_id, metadata_fields in zip(chunk.keys.tolist(), chunk.stamp_ids.tolist(), row_metadata, strict=True):
        existing_stamp = existing_stamps.get(key)
        if (
            variant_key := (stamp_id, id(metadata_fields), existing_stamp.id if existing_stamp else None)
        ) not in stamp_variants:
            stamp_variants[variant_key] = (
                len(stamp_variants),
                _apply_metadata(replace(chunk.stamps[stamp_id], database=database), existing_stamp, metadata_fields),
            )
        variant_indices.append(stamp_variants[variant_key][0])
    # Deduplicate equal stamps, however the client specified them.
    first_index_by_repr: dict[str, int] = {}
    canonical_indices = np.array(
        [
            first_index_by_repr.setdefault(repr(stamp), variant_index)
            for variant_index, stamp in stamp_variants.values()
        ],
        np.int64,
    )
    rows = chunk.rows.set_column(chunk.rows.column_names.index("stamp"), "stamp", [canonical_indices[variant_indices]])
    counts = documents.write_documents(tx, Chunk(rows, dict(stamp_variants.values())), likely_new=not existing_stamps)
    rejected_uris = rows["uri"].filter(documents.get_erased_mask(tx, chunk.keys)).to_pylist() if counts.erased else []
    return WriteResult(counts, set(rejected_uris))


def _apply_metadata(stamp: Stamp, existing_stamp: Stamp | None, metadata_fields: MetadataFields) -> Stamp:
    field_names = ("collections", "permissions", "metadata", "properties", "quality")
    inherited_fields = {name: getattr(existing_stamp, name) for name in field_names} if existing_stamp else {}
    merged_fields = inherited_fields | dict(metadata_fields)
    merged_fields["collections"] = list(dict.fromkeys([*merged_fields.get("collections", ()), *stamp.collections]))
    merged_fields["metadata"] = merged_fields.get("metadata", {}) | stamp.metadata
    merged_fields["permissions"] = (
        metadata_fields.get("permissions") or stamp.permissions or inherited_fields.get("permissions", REST_PERMISSIONS)
    )
    return replace(stamp, **merged_fields)


def set_metadata(
    tx: Transaction, access: Access, database: Database, metadata_by_uri: Mapping[str, MetadataFields]
) -> WriteCounts:
    """Update the metadata of the documents in `metadata_by_uri`, leaving their content unchanged."""
    chunk = document_reads.read_live(tx, database, hash_uris(list(metadata_by_uri)))
    uris = chunk.rows["uri"].to_pylist()
    if missing_uris := metadata_by_uri.keys() - uris:
        raise NotFound(f'There is no stored document "{min(missing_uris)}" in {database.label}.')
    reset_stamps = {
        stamp_id: replace(
            stamp,
            headers=resolve_stamp_headers(stamp),
            metadata={},
            collections=(),
            permissions={},
            steps=(),
            origin=None,
            restores=None,
            id=None,
            written=None,
        )
        for stamp_id, stamp in chunk.stamps.items()
    }
    current_metadata = {stamp_id: {"metadata": build_stamp_metadata(stamp)} for stamp_id, stamp in chunk.stamps.items()}
    row_metadata = [
        current_metadata[stamp_id] | dict(metadata_by_uri[uri])
        for uri, stamp_id in zip(uris, chunk.stamp_ids.tolist(), strict=True)
    ]
    return write_with_metadata(tx, access, database, Chunk(chunk.rows, reset_stamps), row_metadata).counts


def get_updatable_stamps(tx: Transaction, access: Access, database: Database, keys: Int64Array) -> dict[int, Stamp]:
    """Return the stamps of the existing documents among `keys`.

    Raises Forbidden unless the user may read and update all.
    """
    stamp_ids_by_key = document_reads.get_live_stamp_ids(tx, database, keys)
    stamps_by_id = stamps.read_stamps(tx, stamp_ids_by_key.values())
    if not all(
        access.has_capability(capability, stamp.permissions)
        for stamp in stamps_by_id.values()
        for capability in ("read", "update")
    ):
        raise Forbidden("Your roles lack the update permission on a document that this would change.")
    return {key: stamps_by_id[stamp_id] for key, stamp_id in stamp_ids_by_key.items()}
