"""Arrange pending clusters as entities: their ids, their records, and what differs from the stored entities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from goldhub.common.arrays import BoolArray
from goldhub.mastering.id_assignment import IdAssignment, assign_entity_ids
from goldhub.mastering.pending_clusters import PendingClusters
from goldhub.model.identifiers import Int64Array, find_key_indices


@dataclass(frozen=True)
class EntityLayout:
    """Arrays with a value per entity are sorted by entity id; those with a value per record, by entity id and key."""

    previous_members: pa.Table
    id_assignment: IdAssignment
    entity_of_row: Int64Array  # per row of the pending scope
    # Per record:
    rows: Int64Array  # its row in the pending scope
    keys: Int64Array
    stamps: Int64Array
    entity_of_record: Int64Array
    # Per entity:
    entity_ids: Int64Array
    cluster_order: Int64Array  # its index in `id_assignment`
    cluster_sizes: Int64Array
    components: pa.Array  # null when it is linked to no other entity

    @cached_property
    def cluster_starts(self) -> Int64Array:
        return np.cumsum(self.cluster_sizes) - self.cluster_sizes

    @cached_property
    def _previous_indices(self) -> Int64Array:
        return find_key_indices(self.keys, self.previous_members["key"].to_numpy())

    def get_previous_values(self, column: str) -> Int64Array:
        """Return each record's value of `column` in `previous_members`, or 0 for a new record."""
        return np.append(self.previous_members[column].fill_null(0).to_numpy(), 0)[self._previous_indices]

    def reduce_all_by_cluster(self, mask: BoolArray) -> BoolArray:
        """Return, for each cluster, whether `mask` is true for all its records."""
        return np.logical_and.reduceat(mask, self.cluster_starts) if len(mask) else mask

    def expand_to_records(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.cluster_sizes)

    def get_record_indices(self, clusters: Int64Array) -> Int64Array:
        sizes = self.cluster_sizes[clusters]
        return np.repeat(self.cluster_starts[clusters] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())

    @cached_property
    def has_same_members(self) -> BoolArray:
        old_ids, old_sizes = np.unique(self.previous_members["entity"].to_numpy(), return_counts=True)
        has_same_size = np.append(old_sizes, 0)[find_key_indices(self.entity_ids, old_ids)] == self.cluster_sizes
        return has_same_size & self.reduce_all_by_cluster(self.get_previous_values("entity") == self.entity_of_record)

    @cached_property
    def is_changed(self) -> BoolArray:
        return ~(self.has_same_members & self.reduce_all_by_cluster(self.get_previous_values("stamp") == self.stamps))

    @cached_property
    def is_merged(self) -> BoolArray:
        """For each cluster, whether it joins records that were not in one entity before."""
        previous_entity = self.get_previous_values("entity")
        return (self.cluster_sizes > 1) & ~self.reduce_all_by_cluster(
            (self._previous_indices >= 0)
            & (previous_entity == self.expand_to_records(previous_entity[self.cluster_starts]))
        )


def build_entity_layout(
    pending: PendingClusters, id_hints: pa.Table | None, load_entities: Callable[[Int64Array], pa.Table]
) -> EntityLayout:
    """Assign entity ids to the clusters of `pending`. See `assign_entity_ids` for the other parameters."""
    scope, resolution = pending.scope, pending.resolution
    keys = scope.rows.keys
    is_linked = np.bincount(resolution.component, minlength=len(keys))[resolution.component] > 1
    included_rows = np.flatnonzero(scope.selected | is_linked)
    root_rows = np.flatnonzero(np.bincount(resolution.cluster[included_rows], minlength=len(keys)))
    root_rows = root_rows[np.argsort(keys[root_rows])]
    cluster_numbers = np.zeros(len(keys), np.int64)
    cluster_numbers[root_rows] = np.arange(len(root_rows))
    cluster = cluster_numbers[resolution.cluster[included_rows]]
    id_assignment = assign_entity_ids(
        keys[included_rows],
        scope.rows.stamp_ids[included_rows],
        cluster,
        keys[root_rows],
        pending.previous_members,
        id_hints,
        load_entities,
    )
    entity_of_row = id_assignment.ids[cluster_numbers[resolution.cluster]] if len(root_rows) else cluster_numbers
    rows_by_key = included_rows[np.argsort(keys[included_rows])]
    rows = rows_by_key[np.argsort(entity_of_row[rows_by_key], kind="stable")]
    cluster_order = np.argsort(id_assignment.ids)
    component = resolution.component[root_rows[cluster_order]]
    has_linked_clusters = np.bincount(component, minlength=len(keys))[component] > 1
    return EntityLayout(
        previous_members=pending.previous_members,
        id_assignment=id_assignment,
        entity_of_row=entity_of_row,
        rows=rows,
        keys=keys[rows],
        stamps=scope.rows.stamp_ids[rows],
        entity_of_record=entity_of_row[rows],
        entity_ids=id_assignment.ids[cluster_order],
        cluster_order=cluster_order,
        cluster_sizes=np.bincount(cluster, minlength=len(root_rows))[cluster_order],
        components=pa.array(keys[component], mask=~has_linked_clusters),
    )
