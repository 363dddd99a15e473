"""Steward actions. Each records a decision and then rematches the affected components."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.common.errors import Conflict, NotFound, UsageError
from goldhub.mastering import name_resolution, pending_clusters, pinning
from goldhub.mastering.entity_type_session import EntityTypeSession, get_module_project
from goldhub.mastering.labels import add_label
from goldhub.mastering.merge_operation import MergeResult, apply_clusters, set_merge_config
from goldhub.mastering.pending_clusters import PendingClusters
from goldhub.mastering.stored_rules import MergeConfig
from goldhub.model.database import Database
from goldhub.model.document import Chunk
from goldhub.model.identifiers import Int64Array, find_key_indices, format_public_id
from goldhub.model.project import Project
from goldhub.model.step import Step
from goldhub.store import decisions, document_reads, entities, entity_versions, mastering, notifications
from goldhub.store.database import Transaction
from goldhub.store.decisions import DecisionRecord
from goldhub.store.entity_versions import EntityVersion

MAX_BLOCKED_PAIRS = 2_000_000


@dataclass(frozen=True)
class ActionResult:
    """The result of a steward action."""

    entities: list[str]  # ids of the entities that now contain the named records
    decision: int | None = None  # for `undo`; None when there was nothing to decide
    records: list[str] = field(default_factory=list)  # URIs of the records that were merged or separated
    notes: list[str] = field(default_factory=list)  # side effects, or why an undo changed nothing


def _recluster_records(session: EntityTypeSession, keys: Sequence[int] | Int64Array) -> PendingClusters:
    return pending_clusters.cluster_changed_records(session, Chunk.from_chunks([]), np.array(keys, np.int64))


def remaster_records(
    session: EntityTypeSession,
    keys: Sequence[int] | Int64Array,
    id_hints: pa.Table | None = None,
    *,
    refresh: bool = False,
) -> MergeResult:
    """Rematch and merge the components of `keys`.

    Set `refresh` after removing a pin, which changes only a golden record.
    """
    return apply_clusters(session, _recluster_records(session, keys), id_hints=id_hints, refresh=refresh)


def find_merge_step(project: Project | None, entity_type: str) -> Step | None:
    """Return the project's first merge step for `entity_type`, or None."""
    steps = (loaded.step for flow in project.flow_names for loaded in project.inspect_steps(flow)) if project else ()
    return next(
        (step for step in steps if step.type in ("merging", "mastering") and step.entity_type in (entity_type, None)),
        None,
    )


class Steward:
    """Runs one action on the records that `names` identify. The constructor locks their entity type."""

    def __init__(self, tx: Transaction, names: Sequence[str], step: Step | None = None) -> None:
        """`step` supplies the merge rules if no flow has merged this entity type yet."""
        self.tx, self.names = tx, list(names)
        entity_types = {self._resolve_type(name) for name in names}
        if len(entity_types) != 1:
            raise UsageError(
                f"These are of different types: {', '.join(sorted(entity_type for entity_type, _ in entity_types))}."
            )
        self.session = EntityTypeSession.open_for_update(tx, *entity_types.pop())
        if not self.session.state.merge_rules:
            set_merge_config(
                self.session, self.build_merge_config(step or find_merge_step(tx.store.project, self.session.type))
            )

    def _resolve_type(self, name: str) -> tuple[str, Database]:
        if name_resolution.parse_entity_id(name) is None:
            record = name_resolution.resolve_record(self.tx, name)
            if record.live and record.type:
                return record.type, Database(record.database)
        entity_type = name_resolution.resolve_entity(self.tx, name).type
        return entity_type, mastering.get_database(self.tx, entity_type)

    def build_merge_config(self, step: Step | None) -> MergeConfig:
        session, project = self.session, get_module_project(self.tx)
        rows = document_reads.read_live(self.tx, session.database, np.array(self._get_member_keys(self.names[0])[:1]))
        record_format = min((stamp.format for stamp in rows.stamps.values()), default="json")
        return MergeConfig.from_step(
            project, step, project.load_entity(session.type) if session.type else None, record_format
        )

    def _resolve_active_entity(self, name: str) -> EntityVersion:
        version = name_resolution.resolve_entity(self.tx, name)
        if not version.keys:
            raise NotFound(f"The entity {name} is gone: all its records were deleted.")
        return version

    def _get_member_keys(self, name: str) -> list[int]:
        """Return the record keys of the entity `name`. A record that no flow has merged yet counts as a singleton."""
        if name_resolution.parse_entity_id(name) is None:
            record = name_resolution.resolve_record(self.tx, name)
            if record.live and entity_versions.get_entity_id(self.tx, record.key) is None:
                return [record.key]
        return self._resolve_active_entity(name).keys

    def _build_result(
        self, merge: MergeResult, keys: list[int], decision_id: int, reported_keys: list[int]
    ) -> ActionResult:
        entity_of = dict(zip(merge.keys.tolist(), merge.entity_of_record.tolist(), strict=True))
        ids = dict.fromkeys(format_public_id("e", entity_of[key]) for key in keys if key in entity_of)
        return ActionResult(
            list(ids),
            decision_id,
            sorted(document_reads.get_uris(self.tx, np.array(reported_keys, np.int64)).values()),
            merge.notes,
        )

    def merge(self) -> ActionResult:
        keys = list(dict.fromkeys(key for name in self.names for key in self._get_member_keys(name)))
        if len(keys) < 2:
            raise UsageError("Name at least two different records or entities to merge.")
        return self._apply_decision("together", keys)

    def label_pair(self, is_match: bool, is_audit: bool) -> ActionResult:
        """Decide on the two named records alone. The other records of their entities follow their links."""
        self.session.require_current_model()
        records = [name_resolution.resolve_record(self.tx, name) for name in self.names]
        if deleted := [record for record in records if not record.live]:
            raise NotFound(f"The record {deleted[0]} has been deleted.")
        keys = [record.key for record in records]
        if keys[0] == keys[1]:
            raise UsageError("Name two different records.")
        was_merged = keys[1] in self._get_member_keys(self.names[0]) if is_audit else None
        decision_id = add_label(self.session, keys, is_match, was_merged)
        return self._build_result(remaster_records(self.session, keys), keys, decision_id, keys)

    def _apply_decision(self, decision_type: str, keys: list[int]) -> ActionResult:
        decision_id = decisions.add_decision(self.tx, self.session.type, decision_type, sorted(set(keys)))
        return self._build_result(remaster_records(self.session, keys), keys, decision_id, keys)

    def unmerge(
        self, remove: Sequence[str] = (), *, split_all: bool = False, is_permanent: bool = True, keep_audit: bool = True
    ) -> ActionResult:
        """Undo the entity's latest merge, or separate the records in `remove`, or with `split_all` every record."""
        version = self._resolve_active_entity(self.names[0])
        if len(version.keys) < 2:
            raise Conflict(f"{self.names[0]} is a single record, so there is nothing to unmerge.")
        merged_entities, merge_revision = _find_latest_merge(self.tx, version)
        removed = [self._resolve_member_key(version, name) for name in remove]
        if split_all or remove:
            singleton_keys = set(version.keys if split_all else removed)
            parts = [
                [key for key in version.keys if key not in singleton_keys],
                *([key] for key in sorted(singleton_keys)),
            ]
            merged_entities = {version.id: parts[0]}  # also on a tie, the records that stay keep the id
        else:
            merged_keys = {key for keys in merged_entities.values() for key in keys}
            parts = [*merged_entities.values(), *([key] for key in version.keys if key not in merged_keys)]
        parts = [part for part in parts if part]
        former_members = [{"key": key, "entity": entity} for entity, keys in merged_entities.items() for key in keys]
        id_hints = pa.Table.from_pylist(former_members) if former_members else None
        reported_keys = removed if remove and len(parts[0]) > 1 else version.keys
        result = self._separate_parts(parts, is_permanent, reported_keys, id_hints)
        entities.mark_unmerged(self.tx, version.id, merge_revision, keep_audit)
        return result

    def _resolve_member_key(self, version: EntityVersion, name: str) -> int:
        if (key := name_resolution.resolve_record(self.tx, name).key) not in version.keys:
            raise Conflict(f"The record {name} is not part of {format_public_id('e', version.id)}.")
        return key

    def mark_not_same(self) -> ActionResult:
        """Keep two entities separate. Two records of one entity are split, and its other records follow their links."""
        first, second = map(self._get_member_keys, self.names)
        if first == second:
            if any(name_resolution.parse_entity_id(name) is not None for name in self.names):
                raise Conflict("These are one entity. Use unmerge, or name two of its records.")
            first, second = ([name_resolution.resolve_record(self.tx, name).key] for name in self.names)
        if first == second:
            raise UsageError("Name two different records.")
        return self._separate_parts([first, second], True, [*first, *second])

    def _separate_parts(
        self, parts: list[list[int]], is_permanent: bool, reported_keys: list[int], id_hints: pa.Table | None = None
    ) -> ActionResult:
        self.session.require_current_model()
        keys = [key for part in parts for key in part]
        if (len(keys) ** 2 - sum(len(part) ** 2 for part in parts)) // 2 > MAX_BLOCKED_PAIRS:
            raise UsageError(
                f"That would block more than {MAX_BLOCKED_PAIRS:,} pairs of records. "
                "Take out chosen records, or change the match rules."
            )
        sides = [side for side, part in enumerate(parts) for _ in part]
        decision_id = decisions.add_decision(
            self.tx, self.session.type, "apart", keys, parts=sides, lasting=is_permanent
        )
        pending = _recluster_records(self.session, keys)
        cluster = dict(zip(pending.scope.rows.keys.tolist(), pending.resolution.cluster.tolist(), strict=True))
        # A part that was connected only through another part stays one entity: the steward did not split it.
        if disconnected_parts := [part for part in parts if len({cluster[key] for key in part if key in cluster}) > 1]:
            for part in disconnected_parts:
                decisions.add_decision(self.tx, self.session.type, "together", part)
            pending = _recluster_records(self.session, keys)
        return self._build_result(
            apply_clusters(self.session, pending, id_hints=id_hints), keys, decision_id, reported_keys
        )

    def allow(self) -> ActionResult:
        """Lift the cannot-link decisions between the two entities, so that the matcher decides again."""
        self.session.require_current_model()
        first, second = (set(self._get_member_keys(name)) for name in self.names)
        any_lifted, keys = False, [*first, *second]
        for decision in reversed(decisions.find_decisions(self.tx, self.session.type, np.array(keys))):
            sides = dict(zip(decision.keys, decision.parts, strict=False))
            first_sides, second_sides = (
                {sides[key] for key in entity_keys if key in sides} for entity_keys in (first, second)
            )
            if (
                decision.kind == "apart"
                and decision.lifted_in is None
                and first_sides
                and second_sides
                and len(first_sides | second_sides) > 1
            ):
                decisions.lift_decisions(self.tx, [decision.id])
                any_lifted = True
                # the remaining sides stay separate from these two and from each other
                if set(decision.parts) - first_sides - second_sides:
                    parts = [
                        min(first_sides) if side in first_sides | second_sides else side for side in decision.parts
                    ]
                    decisions.add_decision(
                        self.tx, decision.type, "apart", decision.keys, parts=parts, lasting=decision.lasting
                    )
        if not any_lifted:
            raise Conflict("No decision keeps these two apart.")
        return self._apply_decision("allow", keys)

    def pin(self, path: str, value: Any) -> ActionResult:
        version = self._resolve_active_entity(self.names[0])
        return ActionResult([format_public_id("e", version.id)], pinning.pin_value(self.session, version, path, value))

    def unpin(self, path: str) -> ActionResult:
        version = self._resolve_active_entity(self.names[0])
        return ActionResult([format_public_id("e", version.id)], pinning.unpin_value(self.session, version, path))


def _find_latest_merge(tx: Transaction, version: EntityVersion) -> tuple[dict[int, list[int]], int | None]:
    """Return the remaining record keys of each entity joined by the latest merge still in effect, and its revision."""
    history, absorbed = (
        entity_versions.list_versions(tx, [version.id]),
        entity_versions.list_absorbed_versions(tx, version.id),
    )
    current_keys = set(version.keys)
    for merge in reversed(history):
        if merge.audit == "merge" and current_keys & set(merge.keys):
            previous_versions = [
                past_version for past_version in (*history, *absorbed) if past_version.retired_in == merge.revision
            ]
            merged_entities = {
                past_version.id: remaining_keys
                for past_version in previous_versions
                if (remaining_keys := [key for key in past_version.keys if key in current_keys])
            }
            if len(merged_entities) + len(current_keys & set(merge.keys) - set().union(*merged_entities.values())) > 1:
                return merged_entities, merge.revision
    return {}, None


def undo_decision(tx: Transaction, decision_id: int) -> ActionResult:
    """Revert the action that made `decision_id`, and restore the previous entity ids."""
    if not (action_decisions := decisions.list_decisions_in_same_revision(tx, decision_id)):
        raise NotFound(f"There is no decision {decision_id}. See `goldhub decisions`.")
    session = EntityTypeSession.open_for_update(tx, action_decisions[0].type)
    session.require_current_model()
    # reread: it may have been undone while waiting for the lock
    action_decisions = decisions.list_decisions_in_same_revision(tx, decision_id)
    if action_decisions[0].undone_in:
        raise Conflict(f"Decision {decision_id} has already been undone.")
    decisions.undo_decisions(
        tx, [action_decision.id for action_decision in action_decisions], action_decisions[0].revision
    )
    assert action_decisions[0].at
    keys = [key for action_decision in action_decisions for key in action_decision.keys]
    review_count = notifications.count_notifications(tx, session.type)
    pending = _recluster_records(session, keys)
    former_ids = entities.read_previous_entity_ids(tx, session.type, action_decisions[0].at)
    merge = apply_clusters(session, pending, id_hints=former_ids if _regroups_records(pending) else None, refresh=True)
    entity_ids = np.unique(merge.entity_of_record[np.isin(merge.keys, keys)]).tolist()
    has_effect = merge.counts["written"] or review_count != notifications.count_notifications(tx, session.type)
    notes = merge.notes if has_effect else [_describe_ineffective_undo(tx, action_decisions, decision_id)]
    return ActionResult([format_public_id("e", entity_id) for entity_id in entity_ids], notes=notes)


def _regroups_records(pending: PendingClusters) -> bool:
    """Return whether the clusters of `pending` differ from the entities that they replace."""
    rows = find_key_indices(pending.previous_members["key"].to_numpy(), pending.scope.rows.keys)
    entity_ids = pending.previous_members["entity"].to_numpy()[rows >= 0].tolist()
    clusters = pending.resolution.cluster[rows[rows >= 0]].tolist()
    return not len(set(entity_ids)) == len(set(clusters)) == len(set(zip(entity_ids, clusters, strict=True)))


def _describe_ineffective_undo(tx: Transaction, undone: list[DecisionRecord], decision_id: int) -> str:
    keys = np.array([key for decision in undone for key in decision.keys], np.int64)
    later_ids = [
        str(decision.id)
        for decision in decisions.find_decisions(tx, undone[0].type, keys)
        if decision.id > undone[0].id and decision.path == undone[0].path and decision.is_active
    ]
    cause = (
        f"later decisions on its records still apply: {', '.join(reversed(later_ids))}"
        if later_ids
        else "the current records and rules give the same result without it"
    )
    return f"Decision {decision_id} is withdrawn, but nothing was restored, because {cause}."
