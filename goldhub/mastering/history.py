"""The change history of an entity and of its properties."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from goldhub.mastering.entity_type_session import get_merge_config
from goldhub.mastering.entity_view import InstanceFlattener
from goldhub.model.identifiers import format_public_id
from goldhub.store import document_reads
from goldhub.store import entity_versions as store_entity_versions
from goldhub.store.database import Transaction
from goldhub.store.entity_versions import EntityVersion


@dataclass(frozen=True)
class Event:
    time: datetime
    user: str
    job_id: str | None
    action: str | None  # a step's name, or a steward's action
    what: str  # created, merged, split, changed, absorbed or deleted
    joined: list[str]  # URIs
    left: list[str]
    edited: list[str]
    others: list[str]  # the entities that it absorbed, was absorbed by, or split from
    changes: dict[str, tuple[Any, Any]]  # by path: before, after


def get_entity_history(tx: Transaction, entity_id: int) -> list[Event]:
    """Return the events of `entity_id`, oldest first, starting at the pruning horizon."""
    entity_versions, absorbed = (
        store_entity_versions.list_versions(tx, [entity_id]),
        store_entity_versions.list_absorbed_versions(tx, entity_id),
    )
    uris = document_reads.get_uris(tx, np.array([key for version in entity_versions for key in version.keys], np.int64))
    pruning_horizon, events = store_entity_versions.get_prune_horizon(tx), []
    members: dict[int, int] = {}
    values: dict[str, Any] = {}
    for version in entity_versions:
        previous_members, previous_values = members, values
        members = dict(zip(version.keys, version.stamps, strict=True))
        values = (
            InstanceFlattener(tx, get_merge_config(tx, version.rules).entity)(version.golden) if version.rules else {}
        )
        is_pruned = (
            pruning_horizon
            and version.at <= pruning_horizon
            and not version.golden
            and version is not entity_versions[-1]
        )
        if is_pruned or not store_entity_versions.is_readable(tx, version):
            members, values = {}, {}
            continue
        added_keys, removed_keys = members.keys() - previous_members, previous_members.keys() - members
        edited_keys = {key for key in members.keys() & previous_members if members[key] != previous_members[key]}
        joined, left, edited = (
            sorted(uris[key] for key in keys if key in uris) for keys in (added_keys, removed_keys, edited_keys)
        )
        related_ids = [
            version.merged_into,
            version.split_from,
            *(absorbed_version.id for absorbed_version in absorbed if absorbed_version.retired_in == version.revision),
        ]
        changes = {path: (previous_values.get(path), values.get(path)) for path in previous_values | values}
        events.append(
            Event(
                version.at,
                version.user,
                version.job_id,
                version.step,
                _classify_event(version, bool(previous_members), bool(added_keys), bool(removed_keys)),
                joined,
                left,
                edited,
                [format_public_id("e", related_id) for related_id in related_ids if related_id is not None],
                {path: change for path, change in changes.items() if change[0] != change[1] and members},
            )
        )
    return events


def _classify_event(version: EntityVersion, existed: bool, has_added_records: bool, has_removed_records: bool) -> str:
    if not version.keys:
        return "deleted" if version.merged_into is None else "absorbed"
    if not existed:
        return "created" if version.split_from is None else "split"
    return "merged" if has_added_records else "split" if has_removed_records else "changed"
