"""Find what erasing an entity must reach: every record and version that was ever part of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.mastering import name_resolution, record_inputs, row_tombstones
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.matching.interface import SOURCE_COLUMN
from goldhub.model.document import Chunk
from goldhub.model.identifiers import Int64Array
from goldhub.store import decisions, document_reads, entity_versions, erasure, virtual_documents
from goldhub.store.database import Transaction
from goldhub.store.erasure import DocumentRef, VersionRef


@dataclass
class ErasureScope:
    documents: set[DocumentRef] = field(default_factory=set)  # erased in every version, and not loaded again
    versions: set[VersionRef] = field(default_factory=set)  # of records that have since become something else


def resolve_scope(tx: Transaction, names: Sequence[str], *, include_history: bool) -> ErasureScope:
    """Return the records that `names` identify. `include_history` adds what a named entity's members once were."""
    scope = ErasureScope()
    for name in names:
        entity_id = name_resolution.parse_entity_id(name)
        # A record id can look like an entity id, and must not then select the record's whole entity.
        if entity_id is not None and (version := entity_versions.resolve_redirects(tx, entity_id)):
            session = EntityTypeSession.open_for_read(tx, version.type)
            keys = np.array([*version.keys, *_find_deleted_members(tx, version.id)], np.int64)
            scope.documents |= {(int(session.database), key) for key in keys.tolist()}
            if include_history and len(keys):
                _add_history(scope, session, keys)
        else:
            record = name_resolution.resolve_record(tx, name)
            scope.documents.add((record.database, record.key))
    return scope


def _find_deleted_members(tx: Transaction, entity_id: int) -> list[int]:
    """Return the keys of records deleted while in `entity_id` or in an entity that it absorbed."""
    entity_ids = [entity_id]
    for current_id in entity_ids:
        entity_ids += {
            absorbed_version.id for absorbed_version in entity_versions.list_absorbed_versions(tx, current_id)
        } - set(entity_ids)
    historical_keys = np.unique(
        [key for version in entity_versions.list_versions(tx, entity_ids) for key in version.keys]
    ).astype(np.int64)
    deleted_keys = np.setdiff1d(
        historical_keys, [key for key, _ in virtual_documents.get_merge_states(tx, historical_keys)]
    ).astype(np.int64)
    last_entity_ids = {
        key: version.id
        for version in (entity_versions.find_versions_containing(tx, deleted_keys) if len(deleted_keys) else ())
        for key in version.keys
    }
    return [
        key
        for key in deleted_keys.tolist()
        if (current_version := entity_versions.resolve_redirects(tx, last_entity_ids[key]))
        and current_version.id == entity_id
    ]


def _add_history(scope: ErasureScope, session: EntityTypeSession, keys: Int64Array) -> None:
    """Add to `scope` the past versions of other records that described the entity whose records are `keys`."""
    tx, database = session.tx, int(session.database)
    versions = erasure.read_all_versions(tx, [(database, key) for key in keys.tolist()])
    latest = _select_latest_versions(versions)
    last_stamps = _find_edited_members(tx, keys)
    linked = _find_linked_versions(session, latest)
    # A record that still matches was judged to be another entity, or has yet to be mastered.
    newest = _select_latest_versions(erasure.read_all_versions(tx, [(database, key) for key, _ in linked]))
    matching_keys = set(newest.keys[_find_merge_links(session, latest, newest)[:, 1]].tolist())
    deleted_keys = matching_keys - set(document_reads.get_live_stamp_ids(tx, session.database, newest.keys))
    scope.documents |= {(database, key) for key in deleted_keys}
    for key, stamp in linked:
        if key not in matching_keys:
            last_stamps[key] = max(stamp, last_stamps.get(key, 0))
    scope.versions |= erasure.expand_versions(tx, set(last_stamps.items()))
    variants = row_tombstones.find_retired_variants(tx, document_reads.read_parents(tx, latest))
    scope.documents |= variants


def _select_latest_versions(versions: Chunk) -> Chunk:
    versions = versions.filter(versions.rows["content"].is_valid().to_numpy())
    newest_first = np.argsort(-versions.stamp_ids)
    return versions.take(newest_first[np.unique(versions.keys[newest_first], return_index=True)[1]])


def _find_edited_members(tx: Transaction, keys: Int64Array) -> dict[int, int]:
    """Return, by key, the last stamp with which another record shared an entity with `keys` before an edit parted them.

    A record that left unchanged, as in an unmerge, never belonged there.
    """
    own_keys = set(keys.tolist())
    last_stamps = {
        key: stamp
        for version in entity_versions.find_versions_containing(tx, keys)
        for key, stamp in zip(version.keys, version.stamps, strict=True)
        if key not in own_keys
    }
    if not last_stamps:
        return {}
    last_versions = {}  # by key: its latest stamp in any entity
    unchanged_keys: set[int] = set()
    for version in entity_versions.find_versions_containing(tx, np.array(list(last_stamps), np.int64)):
        for key, stamp in zip(version.keys, version.stamps, strict=True):
            if last_stamps.get(key) == stamp:
                (unchanged_keys.add if own_keys.isdisjoint(version.keys) else unchanged_keys.discard)(key)
            last_versions[key] = stamp
    return {
        key: stamp for key, stamp in last_stamps.items() if key not in unchanged_keys and last_versions[key] != stamp
    }


def _find_merge_links(session: EntityTypeSession, probes: Chunk, candidates: Chunk) -> Int64Array:
    """Return the (index in `probes`, index in `candidates`) of each pair that the matcher would merge."""
    if not len(probes) or not len(candidates) or session.has_outdated_model or not (matcher := session.matcher):
        return np.empty((0, 2), np.int64)
    rows = Chunk.from_chunks([probes, candidates])
    records = record_inputs.to_match_records(session, rows, matcher.columns)
    # Versions share keys, and a source without duplicates may still hold one entity twice over time.
    table = records.table.drop_columns(SOURCE_COLUMN).append_column(SOURCE_COLUMN, pa.nulls(len(rows), pa.string()))
    links = matcher.find_links(
        replace(records, table=table, ids=np.arange(len(rows))), np.arange(len(rows)) < len(probes)
    )
    links = links.filter((pc.field("action") == "merge") & (pc.field("right") >= len(probes)))
    return np.column_stack([links["left"].to_numpy(), links["right"].to_numpy() - len(probes)])


def _find_linked_versions(session: EntityTypeSession, latest: Chunk) -> set[VersionRef]:
    """Return the retired versions of other records that match `latest`, and that the hub never kept apart from it."""
    tx, linked = session.tx, set()
    separations = [
        decision
        for decision in decisions.find_decisions(tx, session.type, latest.keys)
        if decision.kind == "apart" and decision.is_active
    ]
    for candidates in erasure.iter_retired_versions(tx, session.database, session.type):
        candidates = candidates.filter(~np.isin(candidates.keys, latest.keys))
        keys, stamps = candidates.keys.tolist(), candidates.stamp_ids.tolist()
        for probe, candidate in _find_merge_links(session, latest, candidates).tolist():
            version = keys[candidate], stamps[candidate]
            is_separated = any(
                decision.constrains_pair(key, version[0]) for decision in separations for key in latest.keys.tolist()
            )
            if not is_separated and erasure.was_retired_before(tx, version, int(latest.stamp_ids[probe])):
                linked.add(version)
    return linked
