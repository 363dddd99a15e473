"""How a merge changed the entities: counts by change type, and a few examples of each."""

from dataclasses import dataclass

import numpy as np

from goldhub.mastering.entity_layout import EntityLayout
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array, find_key_indices
from goldhub.store import entities
from goldhub.store.database import Transaction

_EXAMPLE_COUNT = 3  # for each change type

RecordVersion = tuple[int, int]  # key and stamp


@dataclass(frozen=True)
class ChangeExample:
    change: str
    before: list[list[RecordVersion]]  # the records of each entity involved
    after: list[list[RecordVersion]]


@dataclass(frozen=True)
class EntityChanges:
    """The count of each change type. No entity is counted twice.

    created: a new entity, of new records only. merged: an entity whose records all went to another. split: an entity
    whose records are now in several. changed: any other entity with different records or values. deleted: an entity
    whose last record was retired.
    """

    counts: dict[str, int]
    examples: list[ChangeExample]


def compute_entity_changes(tx: Transaction, layout: EntityLayout) -> EntityChanges:
    """Return the changes that `tx` made by writing `layout`."""
    old_keys, old_stamps, old_ids = (layout.previous_members[name].to_numpy() for name in ("key", "stamp", "entity"))
    new_ids = layout.entity_of_record
    old_indices = find_key_indices(layout.keys, old_keys)
    moved_from, moved_to = old_ids[old_indices[old_indices >= 0]], new_ids[old_indices >= 0]
    has_moved = moved_from != moved_to
    split_ids = _find_ids_with_several_successors(moved_from, moved_to, np.unique(moved_from[has_moved]))
    merged_ids = np.setdiff1d(moved_from[has_moved], split_ids)
    written_ids = entities.get_written_ids(tx) if len(old_ids) and tx.has_written else EMPTY_KEYS
    ended_ids = layout.id_assignment.ended_entities["id"].to_numpy()
    ids_by_type = {
        "created": layout.entity_ids[find_key_indices(layout.entity_ids, np.unique(moved_to)) < 0],
        "merged": merged_ids,
        "split": split_ids,
        "changed": np.setdiff1d(np.intersect1d(written_ids, old_ids), np.concatenate([split_ids, ended_ids])),
        "deleted": np.setdiff1d(ended_ids, moved_from),
    }

    def build_example(change_type: str, entity_id: int) -> ChangeExample:
        successor_ids = np.unique(np.append(moved_to[moved_from == entity_id], entity_id))
        predecessor_ids = np.unique(np.append(moved_from[np.isin(moved_to, successor_ids)], entity_id))
        return ChangeExample(
            change_type,
            _group_versions(old_keys, old_stamps, old_ids, predecessor_ids),
            _group_versions(layout.keys, layout.stamps, new_ids, successor_ids),
        )

    # Created entities with several records say more about the matching than single records do.
    created_sizes = layout.cluster_sizes[np.searchsorted(layout.entity_ids, ids_by_type["created"])]
    ids_by_type["created"] = ids_by_type["created"][np.argsort(created_sizes == 1, kind="stable")]
    return EntityChanges(
        {change_type: len(ids) for change_type, ids in ids_by_type.items()},
        [
            build_example(change_type, entity_id)
            for change_type, ids in ids_by_type.items()
            for entity_id in ids[:_EXAMPLE_COUNT].tolist()
        ],
    )


def _find_ids_with_several_successors(old_ids: Int64Array, new_ids: Int64Array, candidates: Int64Array) -> Int64Array:
    is_candidate = np.isin(old_ids, candidates)
    transitions = np.unique(np.stack([old_ids[is_candidate], new_ids[is_candidate]], axis=1), axis=0)
    ids, successor_counts = np.unique(transitions[:, 0], return_counts=True)
    return ids[successor_counts > 1]


def _group_versions(
    keys: Int64Array, stamps: Int64Array, entity_ids: Int64Array, selected_ids: Int64Array
) -> list[list[RecordVersion]]:
    masks = (entity_ids == entity_id for entity_id in selected_ids)
    return [sorted(zip(keys[mask].tolist(), stamps[mask].tolist(), strict=True)) for mask in masks if mask.any()]
