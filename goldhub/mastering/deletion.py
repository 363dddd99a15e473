"""Delete records, which keeps their history, and erase records, which removes it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from goldhub.common import exact_json
from goldhub.common.errors import UsageError
from goldhub.mastering import pending_clusters, record_inputs, row_tombstones, training
from goldhub.mastering.datahub_documents import build_merged_uri
from goldhub.mastering.entity_type_session import EntityTypeSession, get_merge_config
from goldhub.mastering.erasure_scope import ErasureScope, resolve_scope
from goldhub.mastering.pin_assignment import read_pin_assignment
from goldhub.mastering.stewardship import remaster_records
from goldhub.model.database import Database
from goldhub.model.document import Chunk
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array, hash_uris
from goldhub.profiling.record_ids import list_possible_ids
from goldhub.store import (
    blocking_index,
    document_reads,
    documents,
    entity_versions,
    erasure,
    exports,
    large_documents,
    mastering,
    provenance,
    pruning,
    references,
    word_index,
)
from goldhub.store.database import Transaction
from goldhub.store.decisions import DecisionRecord
from goldhub.store.entity_versions import EntityVersion


def _find_related_documents(
    tx: Transaction, locations: set[erasure.DocumentRef]
) -> tuple[set[erasure.DocumentRef], set[erasure.DocumentRef]]:
    """Return `locations` with their sources and derived documents, and separately the shared sources.

    Other outputs of the same step from the same source, such as a customer's orders, are excluded.
    """
    related = set(locations)
    while True:
        related_count, edges = (
            len(related),
            erasure.get_parent_child_edges(tx, np.array([key for _, key in related], np.int64)),
        )
        related |= {edge.parent for edge in edges if edge.child in related and edge.parent}
        related_derivations = {(edge.parent, edge.step_id) for edge in edges if edge.child in related}
        outgoing_edges = [edge for edge in edges if edge.parent in related and edge.child not in related]
        related |= {edge.child for edge in outgoing_edges if (edge.parent, edge.step_id) not in related_derivations}
        if len(related) == related_count:
            return related, {edge.parent for edge in outgoing_edges if edge.parent}


def _lock_all_types(tx: Transaction) -> list[EntityTypeSession]:
    return [EntityTypeSession.open_for_update(tx, entity_type) for entity_type in mastering.list_mastered_types(tx)]


def _get_database_keys(locations: set[erasure.DocumentRef], database: int) -> Int64Array:
    return np.array([key for key_database, key in locations if key_database == database], np.int64)


def _retire_documents(tx: Transaction, sessions: list[EntityTypeSession], locations: set[erasure.DocumentRef]) -> int:
    deleted_count = sum(
        documents.delete_documents(tx, database, _get_database_keys(locations, database)) for database in Database
    )
    for session in sessions:
        session.state.version += 1  # invalidates records that a match step may have cached
        if session.state.merge_rules:
            remaster_records(session, _get_database_keys(locations, session.database))
    return deleted_count


def delete_records(tx: Transaction, names: Sequence[str]) -> int:
    """Retire the named records, or all records of a named entity, with their source documents.

    Return the document count.
    """
    sessions = _lock_all_types(tx)
    related, shared_sources = _find_related_documents(tx, resolve_scope(tx, names, include_history=False).documents)
    return _retire_documents(tx, sessions, related - shared_sources)


def erase_records(tx: Transaction, names: Sequence[str]) -> int:
    """Remove the named records' values from every table. Return the number of erased documents."""
    return _erase_documents(tx, lambda: resolve_scope(tx, names, include_history=True))


def reapply_erasures(tx: Transaction, tombstones: Int64Array) -> None:
    """After a restore, erase the records whose `tombstones` were added since the backup."""
    if len(missing_tombstones := np.setdiff1d(tombstones, erasure.get_tombstone_hashes(tx))):
        scope = ErasureScope(*erasure.find_tombstoned_documents(tx, missing_tombstones))
        if scope.documents or scope.versions:
            _erase_documents(tx, lambda: scope)
        erasure.add_tombstones(tx, missing_tombstones)


def _erase_documents(tx: Transaction, find_scope: Callable[[], ErasureScope]) -> int:
    sessions = _lock_all_types(tx)
    erasure.acquire_erasure_lock(tx)
    scope = find_scope()
    related, _ = _find_related_documents(tx, scope.documents)
    document_rows = erasure.read_all_versions(tx, sorted(related))
    versions = scope.versions - set(zip(document_rows.keys.tolist(), document_rows.stamp_ids.tolist(), strict=True))
    version_rows = erasure.read_exact_versions(tx, versions)
    rows = Chunk.from_chunks([document_rows, version_rows])
    values = [
        sorted(set(_iter_scalar_strings(exact_json.decode(text))))
        for text in rows.rows["content"].drop_null().to_pylist()
    ]
    uris = sorted(set(document_rows.rows["uri"].to_pylist()))
    tombstones = [row_tombstones.compute_row_tombstones(tx, document_rows), erasure.hash_versions(tx, versions)]
    imported, copies = _find_merged_copies(tx, entity_versions.find_versions_containing(tx, rows.keys), uris)
    related |= imported
    texts, retirements = {text for row in values for text in row}, erasure.get_retirements(tx, versions)
    unpinned_keys_by_type = [
        _erase_pins(session, _get_database_keys(related, session.database), retirements, texts) for session in sessions
    ]
    _retire_documents(tx, sessions, related | copies | erasure.find_live_versions(tx, versions))
    for session, unpinned_keys in zip(sessions, unpinned_keys_by_type, strict=True):
        if len(unpinned_keys):  # after a split, an erased pin may apply to these records
            remaster_records(session, unpinned_keys, refresh=True)
        erased_keys = _get_database_keys(related | copies, session.database)
        _erase_from_history(session, erased_keys, versions, unpinned_keys)
        _erase_from_matcher(session, erased_keys, rows)
    keys = np.array([key for _, key in related | copies], np.int64)
    _redact_failures_with_ids(tx, document_rows)
    erasure.redact_jobs(tx, keys, uris, [[text for text in record_values if len(text) > 2] for record_values in values])
    large_documents.erase_content(tx, keys)
    word_index.erase_from_segments(tx, np.union1d(keys, version_rows.keys), EMPTY_KEYS)
    exports.erase_exports(tx)
    provenance.erase_declared_provenance(tx, keys)
    erasure.redact_documents(tx, sorted(related | copies), versions)
    tombstones.append(documents.compute_tombstone_hashes(tx, np.array([key for _, key in related], np.int64)))
    erasure.add_tombstones(tx, np.unique(np.concatenate(tombstones)))
    return len(related | copies)


def _redact_failures_with_ids(tx: Transaction, rows: Chunk) -> None:
    """Redact the rows that failed to parse in a step that loaded one of `rows`, and have its id in a cell."""
    ids_by_step: dict[tuple[str, str], set[str]] = {}
    for record_id, stamp_id in zip(rows.rows["record_id"].to_pylist(), rows.stamp_ids.tolist(), strict=True):
        stamp = rows.stamps[stamp_id]
        if record_id and not stamp.parent and stamp.written and stamp.written.flow and stamp.written.step:
            ids_by_step.setdefault((stamp.written.flow, stamp.written.step), set()).add(record_id)
    for step, record_ids in ids_by_step.items():
        failures = erasure.find_failures_containing(tx, *step, sorted(record_ids))
        erasure.redact_failures(
            tx, [failure_id for failure_id, text in failures if record_ids.intersection(list_possible_ids(text))]
        )


def _find_merged_copies(
    tx: Transaction, holding_versions: Sequence[EntityVersion], uris: Sequence[str]
) -> tuple[set[erasure.DocumentRef], set[erasure.DocumentRef]]:
    """Return the imported merged documents that reference `uris`, and the documents derived from this hub's merged
    documents.

    Derived documents get no tombstone, because their step regenerates them from the remaining records.
    """
    merged_keys = hash_uris(
        [
            build_merged_uri(version.id, document_format)
            for version in holding_versions
            for document_format in ("json", "xml")
        ]
    )
    copies = _find_related_documents(tx, {edge.child for edge in erasure.get_parent_child_edges(tx, merged_keys)})[0]
    return _find_related_documents(tx, erasure.find_referencing_merged_documents(tx, uris))[0] - copies, copies


def _iter_scalar_strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_scalar_strings(item)
    elif value is not None and "\0" not in str(value):
        yield str(value)


def _erase_pins(
    session: EntityTypeSession, keys: Int64Array, retirements: Mapping[int, int], values: set[str]
) -> Int64Array:
    """Erase the pins that contain one of `values` or follow only erased records. Return their other record keys.

    `retirements` maps the key of each record that loses only past versions to the revision that retired the last.
    """
    folded_values, erased_keys = {text.casefold() for text in values}, set(keys.tolist())

    def should_erase(pin: DecisionRecord) -> bool:
        pin_erased_keys = {key for key in pin.keys if key in erased_keys or pin.revision < retirements.get(key, 0)}
        if not pin_erased_keys:
            return False
        other_keys = np.array([key for key in pin.followed_keys if key not in pin_erased_keys], np.int64)
        remaining_count = len(document_reads.get_uris(session.tx, other_keys))
        # A pin that is no longer active may have missed a split, and is needed only to explain the past.
        has_no_owner = not remaining_count if pin.is_active else 2 * remaining_count <= len(pin.followed_keys)
        return has_no_owner or any(
            text.casefold() in folded_values for text in _iter_scalar_strings(orjson.loads(pin.value or "null"))
        )

    assignment = read_pin_assignment(session.tx, session.type, [*erased_keys, *retirements], include_undone=True)
    erased_pins = list(filter(should_erase, assignment.pins))
    erasure.redact_pins(session.tx, [pin.id for pin in erased_pins])
    return np.setdiff1d(np.array([key for pin in erased_pins for key in pin.keys], np.int64), keys)


def _erase_from_history(
    session: EntityTypeSession, keys: Int64Array, versions: set[erasure.VersionRef], unpinned_keys: Int64Array
) -> None:
    """Remove the records `keys` and the `versions` from past entities. `unpinned_keys` shared an erased pin."""
    tx, erased_keys = session.tx, set(keys.tolist())
    searched_keys = np.array([*erased_keys, *unpinned_keys, *{key for key, _ in versions}], np.int64)
    holding_versions = entity_versions.find_versions_containing(tx, searched_keys)
    word_index.erase_from_segments(tx, EMPTY_KEYS, np.array([version.id for version in holding_versions], np.int64))
    for version in holding_versions:
        members = zip(version.keys, version.stamps, strict=True)
        retained = [member for member in members if member[0] not in erased_keys and member not in versions]
        is_affected = len(retained) < len(version.keys) or np.isin(version.keys, unpinned_keys).any()
        if version.type == session.type and is_affected:
            _rewrite_version(session, version, retained)


def _erase_from_matcher(session: EntityTypeSession, keys: Int64Array, rows: Chunk) -> None:
    """Remove the erased versions `rows` from the type's index and model. `keys` are the wholly erased records."""
    type_stamps = [name for name, stamp in rows.stamps.items() if (stamp.entity_type or "") == session.type]
    rows = rows.filter(np.isin(rows.stamp_ids, type_stamps))
    if not len(rows):
        return
    # The index retains the entries of a record's earlier versions.
    remaining_rows = pending_clusters.read_live_records(session, np.setdiff1d(rows.keys, keys))
    blocking_index.remove_records(session.tx, session.state, np.union1d(keys, rows.keys))
    if len(remaining_rows) and not session.has_outdated_model and (matcher := session.matcher):
        stored_keys = matcher.compute_stored_keys(
            record_inputs.to_match_records(session, remaining_rows, matcher.columns)
        )
        blocking_index.add_entries(session.tx, session.state, stored_keys.hashes, remaining_rows.keys[stored_keys.rows])
    training.remove_records_from_model(session, rows.filter(rows.rows["content"].is_valid().to_numpy()))


def _rewrite_version(session: EntityTypeSession, version: EntityVersion, retained: list[erasure.VersionRef]) -> None:
    """Rewrite a past `version` as if it had contained only the `retained` members."""
    tx = session.tx
    keys, stamps = np.array(retained, np.int64).reshape(-1, 2).T
    computed = pa.table({})
    if len(keys) and version.golden and version.rules:
        merge_config, rows = get_merge_config(tx, version.rules), document_reads.read_versions(tx, keys, stamps)
        computed = record_inputs.compute_golden_record(
            tx, merge_config, version.id, rows, record_inputs.get_applied_pins(tx, version)
        )
    golden = computed["golden"][0].as_py() if len(computed) else None
    erasure.rewrite_entity_version(tx, version.id, version.revision, keys.tolist(), stamps.tolist(), golden)
    references.rewrite_references(tx, version.id, version.revision, computed)


def prune_history(tx: Transaction, before: datetime) -> dict[str, int]:
    if before > datetime.now(UTC):
        raise UsageError("The time to prune before lies in the future. Give a past one.")
    _lock_all_types(tx)  # for their locks
    counts = pruning.prune_history(tx, before)
    large_documents.prune_content(tx)
    word_index.clear_index(tx)
    return counts
