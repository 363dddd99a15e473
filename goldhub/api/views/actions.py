"""View models of steward actions: who did what to which records."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from goldhub.api.entity_access import describe_decision
from goldhub.api.service import HubService
from goldhub.common import exact_json
from goldhub.common.errors import NotFound
from goldhub.mastering import name_resolution
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.entity_view import EntityView, build_members
from goldhub.model.identifiers import format_public_id
from goldhub.store import action_log, decisions, document_reads, entity_versions, visibility
from goldhub.store.database import Transaction
from goldhub.store.decisions import DecisionRecord

_MAX_SIDES = 3
_VERDICT_ACTIONS = ("accept", "reject")


class ActionViews(HubService):
    def list_latest_actions(self, entity_type: str, limit: int) -> list[dict[str, Any]]:
        with self.session.snapshot() as tx:
            return describe_actions(tx, action_log.list_latest_action_ids(tx, entity_type, limit))

    def find_action(self, decision_id: int) -> dict[str, Any] | None:
        """Return the action that made `decision_id`, or None if there is none that the user may read."""
        with self.session.snapshot() as tx:
            return next(iter(describe_actions(tx, [decision_id])), None)

    def find_conflicting_decision(self, state_tokens: Sequence[str]) -> int | None:
        """Return the id of the latest decision made on the entities of `state_tokens` since those were issued."""
        decision_ids = []
        with self.session.snapshot() as tx:
            for state_token in state_tokens:
                with suppress(NotFound, ValueError):
                    entity_id, _, known_decision_id = state_token.split(".")
                    version = name_resolution.resolve_entity(tx, entity_id)
                    entity_decisions = decisions.find_decisions(tx, version.type, np.array(version.keys, np.int64))
                    decision_ids += [item.id for item in entity_decisions if item.id > int(known_decision_id)]
        return max(decision_ids, default=None)


def select_action_ids(entity_decisions: Iterable[DecisionRecord]) -> list[int]:
    """Return the first decision id of each action among `entity_decisions`. Both are ordered newest first."""
    return list({decision.revision: decision.id for decision in entity_decisions}.values())


def describe_actions(tx: Transaction, decision_ids: Iterable[int]) -> list[dict[str, Any]]:
    """Return the action of each of `decision_ids`, except those that involve a record hidden from the user.

    `sides` are the groups of records that the action joined, separated or pinned, each described by one record.
    """
    actions = []
    for decision_id in decision_ids:
        action_decisions = decisions.list_decisions_in_same_revision(tx, decision_id)
        keys = np.array([key for decision in action_decisions for key in decision.keys], np.int64)
        if not action_decisions or visibility.get_unreadable_keys(tx, keys):
            continue
        is_verdict = action_decisions[0].action in _VERDICT_ACTIONS
        # A bulk verdict is shown by the requested pair, and any other action by its first decision.
        [decision] = (
            [item for item in action_decisions if item.id == decision_id] if is_verdict else action_decisions[-1:]
        )
        is_value_visible = decision.path and not tx.access.pii.is_property_hidden(decision.type, decision.path)
        groups = _group_keys(tx, decision)
        if decision.action == "move":  # the target first: only the moved record is also in the later decision
            groups.sort(key=lambda group: group[0] in action_decisions[-2].keys)
        actions.append(
            describe_decision(decision)
            | {
                "undone_by": decision.undone_in and action_log.get_revision_user(tx, decision.undone_in),
                "pair_count": sum(item.kind == decision.kind for item in action_decisions) if is_verdict else 1,
                "has_value": bool(is_value_visible and decision.value),
                "value": exact_json.decode(decision.value) if is_value_visible and decision.value else None,
                "sides": [_describe_side(tx, decision.type, group) for group in groups[:_MAX_SIDES]],
                "side_count": len(groups),
            }
        )
    return actions


def _group_keys(tx: Transaction, decision: DecisionRecord) -> list[list[int]]:
    """Return the keys of `decision` by side, largest first."""
    side_by_key = dict(zip(decision.keys, decision.parts, strict=False))
    if decision.kind == "together":
        previous_members = action_log.list_previous_members(tx, decision.revision)
        side_by_key = {key: side for side, keys in enumerate(previous_members) for key in keys}
    groups: dict[int | None, list[int]] = {}
    for key in decision.keys:
        groups.setdefault(side_by_key.get(key), []).append(key)
    return sorted(groups.values(), key=len, reverse=True)


def _describe_side(tx: Transaction, entity_type: str, keys: list[int]) -> dict[str, Any]:
    """Return the size of `keys`, and a `record` and its current `entity`, which are None if it was deleted."""
    session = EntityTypeSession.open_for_read(tx, entity_type)
    rows = document_reads.read_live(tx, session.database, np.array(keys[:10], np.int64))
    members = build_members(tx, rows, session.merge_config.entity)
    record, key = max(
        zip(members, rows.keys.tolist(), strict=True), key=lambda pair: len(pair[0].values), default=(None, 0)
    )
    entity_id = entity_versions.get_entity_id(tx, key) if record else None
    version = entity_versions.get_versions_as_of(tx, [entity_id]).get(entity_id) if entity_id else None
    is_whole_entity = version and set(version.keys) == set(keys) and entity_versions.is_readable(tx, version)
    return {
        "size": len(keys),
        "record": record,
        "entity": entity_id and format_public_id("e", entity_id),
        "title_values": EntityView(tx, version).golden if version and is_whole_entity else record and record.values,
    }
