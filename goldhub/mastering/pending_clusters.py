"""Cluster all records of an entity type, or only the components that a change affects."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from goldhub.common.map_function import MapFunction
from goldhub.common.progress import ProgressCallback
from goldhub.mastering import record_inputs
from goldhub.mastering.constraints import build_constraints, is_fully_constrained
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.parent_constraints import separate_parents
from goldhub.mastering.record_inputs import MatchInput
from goldhub.matching import partitions
from goldhub.matching.clustering import compute_transitive_closure, find_connected_components
from goldhub.matching.interface import PAIRS_SCHEMA, BlockingKeys, Constraints, Records, Resolution, create_empty_pairs
from goldhub.model.document import Chunk
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array, find_key_indices
from goldhub.profiling.data_quality import QualityCounts
from goldhub.store import blocking_index, decisions, document_reads, entities
from goldhub.store.decisions import DecisionRecord


@dataclass(frozen=True)
class PendingClusters:
    scope: MatchInput  # whole components
    resolution: Resolution
    previous_members: pa.Table  # entities.MEMBERS of the entities that it replaces
    active_decisions: list[DecisionRecord]
    state_version: int  # of the mastering state that the clusters were computed from
    is_full_run: bool = False
    processed_keys: Int64Array | None = None  # the keys that a flow step reports as processed
    watermark: datetime | None = None  # set by flows: all records written up to this time are included
    load_quality: QualityCounts | None = None  # set by flows, for the new and changed records


def _resolve_clusters(
    session: EntityTypeSession, scope: MatchInput, pair_constraints: Constraints, previous_members: pa.Table
) -> Resolution:
    keys, links = scope.rows.keys, create_empty_pairs()
    if session.has_outdated_model:  # nothing can be scored, so the records of an entity stay together
        links = _link_entity_members(keys, previous_members)
    elif session.matcher and len(keys) and not is_fully_constrained(pair_constraints, keys):
        table = record_inputs.to_match_records(session, scope.rows, session.matcher.columns, scope.selected)
        return _separate_parents(session, scope, pair_constraints, session.matcher.resolve(table, pair_constraints))
    left, right = links.T
    cluster = compute_transitive_closure(keys, left, right, np.zeros(len(links)), pair_constraints)
    return Resolution(
        cluster, find_connected_components(keys, left, right, pair_constraints), PAIRS_SCHEMA.empty_table()
    )


def _separate_parents(
    session: EntityTypeSession, scope: MatchInput, pair_constraints: Constraints, resolution: Resolution
) -> Resolution:
    def resolve_subset(rows: Int64Array, subset_constraints: Constraints) -> Resolution:
        assert session.matcher
        subset = scope.rows.take(rows)
        table = record_inputs.to_match_records(session, subset, session.matcher.columns, scope.selected[rows])
        return session.matcher.resolve(table, subset_constraints)

    return separate_parents(session.rules.entity, scope.rows, pair_constraints, resolution, resolve_subset)


def _link_entity_members(keys: Int64Array, members: pa.Table) -> Int64Array:
    """Return pairs of indices into `keys` that connect the records which share an entity in `members`."""
    members = members.filter(np.isin(members["key"].to_numpy(), keys))
    rows = find_key_indices(members["key"].to_numpy(), keys)
    entity_ids = members["entity"].to_numpy()
    return np.stack([rows, rows[find_key_indices(entity_ids, entity_ids)]], axis=1)


def cluster_all_records(
    session: EntityTypeSession,
    scope: MatchInput,
    table: Records,
    progress: ProgressCallback,
    map_partitions: MapFunction,
) -> PendingClusters:
    """Match all records and rebuild the match index."""
    tx, state, keys = session.tx, session.state, scope.rows.keys
    assert session.matcher
    active_decisions = decisions.find_decisions(tx, session.type, None)
    pair_constraints = build_constraints(active_decisions, keys, lasting_only=True)
    index_writes: list[Future[None]] = []

    def rebuild_index(get_stored_keys: Callable[[], BlockingKeys]) -> None:
        blocking_keys = get_stored_keys()
        blocking_index.rebuild_index(tx, state, blocking_keys.hashes, keys[blocking_keys.rows])

    with ThreadPoolExecutor(1, "index") as writer:  # the index is stored while records are compared

        def submit_index_write(get_stored_keys: Callable[[], BlockingKeys]) -> None:
            index_writes.append(writer.submit(rebuild_index, get_stored_keys))

        if (
            map_partitions is not map
            and session.matcher.supports_incremental
            and len(keys) > partitions.PARTITION_ROW_COUNT
        ):
            partitioned_matcher = partitions.PartitionedMatch(
                session.get_matcher_loader(), map_partitions, table, progress
            )
            resolution = partitioned_matcher.resolve(pair_constraints, submit_index_write)
        else:
            resolution = session.matcher.resolve(
                table, pair_constraints, store_keys=submit_index_write, progress=progress
            )
    index_writes[0].result()
    resolution = _separate_parents(session, scope, pair_constraints, resolution)
    previous_members = entities.read_members(tx, session.type)
    return PendingClusters(
        scope, resolution, previous_members, active_decisions, session.state.version, True, keys[scope.selected]
    )


def find_indexed_candidates(session: EntityTypeSession, probes: Records) -> Int64Array:
    """Return the keys of indexed records that share a blocking key with any of `probes`."""
    assert session.matcher
    return blocking_index.find_record_keys(session.tx, session.state, session.matcher.compute_probe_keys(probes).hashes)


def read_live_records(session: EntityTypeSession, keys: Int64Array) -> Chunk:
    rows = document_reads.read_live(session.tx, session.database, keys)
    other_type_stamps = [
        name for name, stamp in rows.stamps.items() if session.type and stamp.entity_type != session.type
    ]
    return rows.filter(~np.isin(rows.stamp_ids, other_type_stamps)) if other_type_stamps else rows


def _index_and_find_linked(session: EntityTypeSession, changed: Chunk) -> Int64Array:
    """Add the `changed` records to the index, and return the keys in their connected components."""
    if not len(changed) or not (matcher := session.matcher):
        return EMPTY_KEYS
    probes = record_inputs.to_match_records(session, changed, matcher.columns)
    candidate_rows = read_live_records(session, np.setdiff1d(find_indexed_candidates(session, probes), probes.ids))
    blocking_keys = matcher.compute_stored_keys(probes)
    blocking_index.add_entries(session.tx, session.state, blocking_keys.hashes, changed.keys[blocking_keys.rows])
    combined_rows = Chunk.from_chunks([changed, candidate_rows])
    is_changed = np.arange(len(combined_rows)) < len(changed)
    # Components, not pairs: thousands of records that share a key have millions of pairs.
    component = matcher.resolve(
        record_inputs.to_match_records(session, combined_rows, matcher.columns, is_changed)
    ).component
    return combined_rows.keys[np.isin(component, component[is_changed])]


def cluster_changed_records(
    session: EntityTypeSession, changed: Chunk, affected_keys: Int64Array = EMPTY_KEYS, *, in_flow: bool = False
) -> PendingClusters:
    """Rematch the components of the `changed` records and of every record that they now link to.

    The components of `affected_keys` are included too: deleted records, or records named by a decision.
    """
    tx, entity_type = session.tx, session.type
    changed_input = record_inputs.build_match_input(session, changed)
    seed_keys = np.unique(
        np.concatenate([changed.keys, affected_keys, _index_and_find_linked(session, changed_input.rows)])
    )
    while True:
        previous_members = entities.read_members(tx, entity_type, seed_keys)
        seed_keys = np.union1d(seed_keys, previous_members["key"].to_numpy())
        active_decisions = decisions.find_decisions(tx, entity_type, seed_keys)
        decision_keys = np.array([key for decision in active_decisions for key in decision.keys], np.int64)
        if np.isin(decision_keys, seed_keys).all():
            break
        seed_keys = np.union1d(seed_keys, decision_keys)
    scope = _build_scope(session, changed.keys, changed_input, seed_keys, previous_members, affected_keys)
    pair_constraints = build_constraints(active_decisions, scope.rows.keys, lasting_only=in_flow)
    return PendingClusters(
        scope,
        _resolve_clusters(session, scope, pair_constraints, previous_members),
        previous_members,
        active_decisions,
        session.state.version,
    )


def _build_scope(
    session: EntityTypeSession,
    changed_keys: Int64Array,
    changed_input: MatchInput,
    seed_keys: Int64Array,
    previous_members: pa.Table,
    affected_keys: Int64Array,
) -> MatchInput:
    # Other members keep the version that their entity references; a newer one is processed by a later run.
    member_keys = previous_members["key"].to_numpy()
    live_rows = read_live_records(
        session, np.setdiff1d(np.union1d(affected_keys, np.setdiff1d(seed_keys, member_keys)), changed_keys)
    )
    is_retained = ~np.isin(member_keys, np.union1d(changed_keys, np.setdiff1d(affected_keys, live_rows.keys)))
    members = document_reads.read_versions(
        session.tx, member_keys[is_retained], previous_members["stamp"].to_numpy()[is_retained]
    )
    unselected_keys = entities.get_member_keys(session.tx, session.type, members.keys, selected=False)
    non_members = live_rows.filter(~np.isin(live_rows.keys, member_keys))
    selected = [
        changed_input.selected,
        ~np.isin(members.keys, unselected_keys),
        record_inputs.evaluate_source_query(session, non_members),
    ]
    return MatchInput(Chunk.from_chunks([changed_input.rows, members, non_members]), np.concatenate(selected))
