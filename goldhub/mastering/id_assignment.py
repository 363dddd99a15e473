"""Assign entity ids to clusters. In a merge the oldest id survives; in a split the largest part keeps it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from goldhub.common.arrays import BoolArray
from goldhub.model.identifiers import Int64Array, find_key_indices, hash_uri


@dataclass(frozen=True)
class IdAssignment:
    """The assigned ids. Every field except `ended_entities` has one value per cluster."""

    ids: Int64Array
    creation_revisions: Int64Array  # a revision; 0 when the id is new
    split_from: pa.Array
    is_stored: np.ndarray  # the id has a stored version
    ended_entities: pa.Table  # id, born, merged_into: the entities that no cluster continues


def _find_group_minima(groups: Int64Array, *sort_keys: np.ndarray) -> Int64Array:
    """Return, for each group, the index that sorts first lexicographically by `sort_keys`."""
    order_by_group = np.lexsort((*sort_keys[::-1], groups))
    return order_by_group[
        np.flatnonzero(np.append(True, groups[order_by_group][1:] != groups[order_by_group][:-1]))[
            : len(order_by_group)
        ]
    ]


def find_successor_clusters(
    entity: Int64Array, cluster: Int64Array, key: Int64Array, is_edited: BoolArray | None = None
) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Return the distinct entities, the cluster with most records of each, and that record count.

    A tie goes to the cluster of a record that is not `is_edited`, then of the record whose key is the entity id.
    """
    entity_ids, entity_indices = np.unique(entity, return_inverse=True)
    _, pair_indices, overlap_counts = np.unique(
        entity_indices * (cluster.max(initial=0) + 1) + cluster, return_inverse=True, return_counts=True
    )
    tie_breakers = [key != entity, key] if is_edited is None else [is_edited, key != entity, key]
    best_rows = _find_group_minima(entity, -overlap_counts[pair_indices], *tie_breakers)
    return entity_ids, cluster[best_rows], overlap_counts[pair_indices][best_rows]


def assign_entity_ids(
    keys: Int64Array,
    stamps: Int64Array,
    cluster: Int64Array,
    min_keys: Int64Array,
    previous_members: pa.Table,
    id_hints: pa.Table | None,
    load_entities: Callable[[Int64Array], pa.Table],
) -> IdAssignment:
    """Assign an id to each cluster. `cluster` is each record's cluster index, and `min_keys` each cluster's smallest
    key.

    `previous_members` has the records' current entities, and `id_hints` the former ids to restore.
    """
    ids, creation_revisions = min_keys.copy(), np.zeros(len(min_keys), np.int64)
    is_assigned = np.zeros(len(min_keys), bool)
    old_ids, first_rows = np.unique(previous_members["entity"].to_numpy(), return_index=True)
    old_creation_revisions = previous_members["born"].to_numpy()[first_rows]

    def find_successors(table: pa.Table) -> tuple[Int64Array, Int64Array, Int64Array]:
        rows = find_key_indices(table["key"].to_numpy(), keys)
        table, rows = table.filter(rows >= 0), rows[rows >= 0]
        is_edited = table["stamp"].to_numpy() != stamps[rows] if "stamp" in table.column_names else None
        return find_successor_clusters(table["entity"].to_numpy(), cluster[rows], keys[rows], is_edited)

    def assign_to_successors(
        entity: Int64Array, successor_cluster: Int64Array, overlap_count: Int64Array, creation_revision: Int64Array
    ) -> None:
        unassigned = np.flatnonzero(~is_assigned[successor_cluster] & (find_key_indices(entity, ids[is_assigned]) < 0))
        winners = unassigned[
            _find_group_minima(
                successor_cluster[unassigned],
                creation_revision[unassigned],
                -overlap_count[unassigned],
                entity[unassigned],
            )
        ]
        (
            ids[successor_cluster[winners]],
            creation_revisions[successor_cluster[winners]],
            is_assigned[successor_cluster[winners]],
        ) = entity[winners], creation_revision[winners], True

    if id_hints is not None:
        entity, successor_cluster, overlap_count = find_successors(id_hints)
        stored = load_entities(entity)
        stored = stored.take(find_key_indices(entity, stored["id"].to_numpy()))
        is_reusable = ~stored["alive"].to_numpy() | np.isin(entity, old_ids)
        assign_to_successors(
            entity[is_reusable],
            successor_cluster[is_reusable],
            overlap_count[is_reusable],
            stored["born"].to_numpy()[is_reusable],
        )
    entity, successor_cluster, overlap_count = find_successors(previous_members)
    assign_to_successors(
        entity, successor_cluster, overlap_count, old_creation_revisions[np.searchsorted(old_ids, entity)]
    )

    # A new entity's id is its smallest key. An ended entity with that id is reactivated, since it had that record.
    pending_clusters = np.flatnonzero(~is_assigned)
    while len(pending_clusters):
        stored = load_entities(ids[pending_clusters])
        stored_indices = find_key_indices(ids[pending_clusters], stored["id"].to_numpy())
        is_taken = np.append(stored["alive"].to_numpy(), False)[stored_indices]
        is_taken |= find_key_indices(ids[pending_clusters], ids[is_assigned]) >= 0
        creation_revisions[pending_clusters] = np.append(stored["born"].to_numpy(), 0)[stored_indices]
        pending_clusters = pending_clusters[is_taken]
        ids[pending_clusters] = [hash_uri(str(entity_id)) for entity_id in ids[pending_clusters].tolist()]

    is_ended = find_key_indices(old_ids, ids) < 0
    successor_indices = find_key_indices(old_ids[is_ended], entity)
    merged_into = pa.array(ids[successor_cluster]).take(pa.array(successor_indices, mask=successor_indices < 0))
    ended_entities = pa.table(
        {"id": old_ids[is_ended], "born": old_creation_revisions[is_ended], "merged_into": merged_into}
    )
    return IdAssignment(
        ids,
        creation_revisions,
        _find_split_origins(keys, cluster, ids, old_ids, previous_members),
        creation_revisions > 0,
        ended_entities,
    )


def _find_split_origins(
    keys: Int64Array, cluster: Int64Array, ids: Int64Array, old_ids: Int64Array, previous_members: pa.Table
) -> pa.Array:
    """Return, for each cluster that continues no entity, the entity that most of its records came from."""
    rows = find_key_indices(previous_members["key"].to_numpy(), keys)
    has_moved = rows >= 0
    has_moved[has_moved] = (find_key_indices(ids, old_ids) < 0)[cluster[rows[has_moved]]]
    entity_ids, entity_indices = np.unique(previous_members["entity"].to_numpy()[has_moved], return_inverse=True)
    split_clusters, origin, _ = find_successor_clusters(cluster[rows[has_moved]], entity_indices, keys[rows[has_moved]])
    indices = find_key_indices(np.arange(len(ids)), split_clusters)
    return pa.array(entity_ids[origin]).take(pa.array(indices, mask=indices < 0))
