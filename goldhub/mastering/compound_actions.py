"""Steward actions that make several decisions in one revision, so that one undo reverts them all."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from goldhub.common.errors import Conflict, UsageError
from goldhub.mastering import name_resolution
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.stewardship import ActionResult, Steward, remaster_records
from goldhub.model.identifiers import format_public_id
from goldhub.store import decisions, entity_versions, notifications
from goldhub.store.database import Transaction
from goldhub.store.decisions import DecisionRecord


@dataclass(frozen=True)
class BulkResult:
    decision: int | None  # for `undo`; None if no pair was decided
    decided_count: int


def resolve_notifications(
    tx: Transaction, entity_type: str, expected_revisions: Mapping[int, tuple[int, int]], *, is_match: bool
) -> BulkResult:
    """Give one verdict on several review pairs.

    `expected_revisions` has the revisions of both entities by notification id. A pair is skipped if it has changed, or
    if merging it would join records that an earlier decision keeps apart.
    """
    session = EntityTypeSession.open_for_update(tx, entity_type)
    session.require_current_model()
    pairs = [pair for pair in notifications.get_notifications(tx, list(expected_revisions)) if pair.type == entity_type]
    versions = entity_versions.get_versions_as_of(
        tx, [entity_id for pair in pairs for entity_id in (pair.left_entity, pair.right_entity)]
    )
    all_keys = [key for version in versions.values() for key in version.keys]
    separations = [
        decision
        for decision in decisions.find_decisions(tx, entity_type, np.array(all_keys, np.int64))
        if decision.kind == "apart" and decision.lifted_in is None
    ]
    merged_keys = {key: set(version.keys) for version in versions.values() for key in version.keys[:1]}
    decision_ids = []
    for pair in pairs:  # highest score first
        left, right = versions[pair.left_entity], versions[pair.right_entity]
        if (left.revision, right.revision) != expected_revisions[pair.id]:
            continue
        keys = [*left.keys, *right.keys]
        if not is_match:
            parts = [0] * len(left.keys) + [1] * len(right.keys)
            decision_ids.append(decisions.add_decision(tx, entity_type, "apart", keys, parts=parts))
            continue
        left_keys, right_keys = merged_keys[left.keys[0]], merged_keys[right.keys[0]]
        if not any(_separates_groups(decision, left_keys, right_keys) for decision in separations):
            joined_keys = left_keys | right_keys
            merged_keys |= dict.fromkeys(joined_keys, joined_keys)
            decision_ids.append(decisions.add_decision(tx, entity_type, "together", sorted(keys)))
    if decision_ids:
        remaster_records(session, all_keys)
    return BulkResult(next(iter(decision_ids), None), len(decision_ids))


def _separates_groups(decision: DecisionRecord, left_keys: set[int], right_keys: set[int]) -> bool:
    left_parts, right_parts = (
        {part for key, part in zip(decision.keys, decision.parts, strict=True) if key in keys}
        for keys in (left_keys, right_keys)
    )
    return bool(left_parts and right_parts) and len(left_parts | right_parts) > 1


def move_record(tx: Transaction, name: str, record_name: str, target_name: str) -> ActionResult:
    """Take the record `record_name` out of the entity `name` and merge it into the entity `target_name`."""
    steward = Steward(tx, [name, target_name])
    origin, target = (name_resolution.resolve_entity(tx, entity_name) for entity_name in (name, target_name))
    if origin.id == target.id:
        raise UsageError("The record is already in that entity. Choose another.")
    if not target.keys:
        raise Conflict(f"All records of the entity {target_name} were deleted.")
    record_key = name_resolution.resolve_record(tx, record_name).key
    decision_id = decisions.add_decision(tx, target.type, "together", sorted([record_key, *target.keys]))
    records = steward.unmerge([record_name]).records  # its rematch also applies the decision above
    return ActionResult(
        [format_public_id("e", name_resolution.resolve_entity(tx, record_name).id)], decision_id, records
    )
