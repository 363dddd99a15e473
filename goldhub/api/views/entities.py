"""View models of the entity screens: paginated details, match links and merge candidates."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from goldhub.api.entity_access import PointInTime, build_outline, open_entity_view
from goldhub.api.service import HubService
from goldhub.api.views.actions import describe_actions, select_action_ids
from goldhub.common.errors import Conflict, NotFound, UsageError
from goldhub.mastering import name_resolution
from goldhub.matching.waterfall import build_waterfall
from goldhub.model.identifiers import format_public_id, hash_uris
from goldhub.model.rule_target import to_dotted_path
from goldhub.store import decisions, notifications, record_lookup, visibility
from goldhub.store.database import Transaction

if TYPE_CHECKING:
    pass

if TYPE_CHECKING:
    from goldhub.mastering.entity_view import EntityView
    from goldhub.mastering.stewardship import ActionResult

_MAX_ACTIONS, _MAX_PAIRS, _MAX_EVENT_NAMES = 20, 5, 6


class EntityViews(HubService):
    def get_entity_details(
        self, name: str, as_of: PointInTime = None, start: int = 0, limit: int = 20
    ) -> dict[str, Any]:
        """Return the outline with a page of members, each value's origin, its decisions and its review pairs."""
        from goldhub.mastering.entity_view import build_members

        with open_entity_view(self.session, name, as_of) as view:
            member_rows = view.rows.take(np.arange(len(view.rows))[start : start + limit])
            pending_notifications = [] if as_of else notifications.list_entity_notifications(view.tx, view.version.id)
            entity_number_pairs = np.array(
                [(notification.left_entity, notification.right_entity) for notification in pending_notifications],
                np.int64,
            )
            return build_outline(view) | {
                "members": build_members(view.tx, member_rows, view.merge_config.entity),
                "origins": view.origins,
                "sources": dict(
                    zip(view.rows.rows["uri"].to_pylist(), view.rows.get_sources().to_pylist(), strict=True)
                ),
                "timed_uris": _find_timed_uris(view),
                "pinned_paths": [decision.path for decision in view.decisions if decision.kind == "pin"],
                "actions": [] if as_of else describe_actions(view.tx, select_action_ids(view.decisions)[:_MAX_ACTIONS]),
                "pair_count": len(pending_notifications),
                "pairs": [
                    {
                        "id": format_public_id("n", notification.id),
                        "other": format_public_id("e", int(other_entity)),
                        "golden": _read_golden_record(view.tx, format_public_id("e", int(other_entity))),
                        "score": notification.score,
                    }
                    for notification, other_entity in zip(
                        pending_notifications[:_MAX_PAIRS],
                        entity_number_pairs[entity_number_pairs != view.version.id],
                        strict=False,
                    )
                ],
            }

    def get_match_links(self, name: str, as_of: PointInTime = None) -> dict[str, Any]:
        """Return the outline with the strongest links that connect its records, and those records' names."""
        from goldhub.mastering.entity_view import build_members

        with open_entity_view(self.session, name, as_of) as view:
            merges = [decision for decision in view.decisions if decision.kind == "together"]
            linked_uris = [uri for link in view.links for uri in (link.left, link.right)]
            member_rows = view.rows.filter(np.isin(view.rows.rows["uri"].to_numpy(), linked_uris))
            return build_outline(view) | {
                "links": view.links,
                "has_outdated_model": view.session.has_outdated_model,
                "waterfalls": [build_waterfall(link.explanation.evidence) for link in view.links],
                "names": {
                    member.uri: member.name for member in build_members(view.tx, member_rows, view.merge_config.entity)
                },
                "actions": [] if as_of else describe_actions(view.tx, select_action_ids(merges)[:_MAX_ACTIONS]),
            }

    def get_merge_candidates(self, first: str, second: str) -> list[dict[str, Any]]:
        """Return the outlines of two entities. Raises UsageError unless they are distinct and of one type."""
        outlines = [self.hub.outline(first), self.hub.outline(second)]
        if outlines[0]["id"] == outlines[1]["id"]:
            raise UsageError("These are one entity already. Choose another.")
        if outlines[0]["type"] != outlines[1]["type"]:
            raise UsageError(f"These are of different types: {outlines[0]['type']} and {outlines[1]['type']}.")
        return outlines

    def get_record_outline(self, name: str, record_name: str) -> dict[str, Any]:
        """Return the outline of the entity `name`, with the values of its record `record_name` as `golden`."""
        from goldhub.mastering.entity_view import build_members

        with open_entity_view(self.session, name) as view:
            if (key := name_resolution.resolve_record(view.tx, record_name).key) not in view.version.keys:
                raise Conflict(f"The record is no longer part of {view.id}.")
            [member] = build_members(view.tx, view.read_member(key), view.merge_config.entity)
            return build_outline(view) | {"golden": member.values, "size": 1, "record": member}

    def move_record(self, name: str, record_name: str, target_name: str) -> ActionResult:
        """Move a record from the entity `name` to the entity `target_name`, as one action."""
        from goldhub.mastering.compound_actions import move_record

        self.session.check_visible([name, record_name, target_name])
        return self.session.run_action("move", lambda tx: move_record(tx, name, record_name, target_name))

    def get_timeline(self, name: str, start: int, limit: int) -> dict[str, Any]:
        """Return the outline with `entry_count` and a page of `entries`, newest first.

        An entry has an `event` that changed the entity, the steward `action` made at that time, or both.
        """
        from goldhub.mastering.history import get_entity_history

        with open_entity_view(self.session, name) as view:
            tx = view.tx
            events = {event.time: event for event in get_entity_history(tx, view.version.id)}
            keys = np.array(view.version.keys, np.int64)
            decision_ids = {
                decision.at: decision.id
                for decision in decisions.find_decisions(tx, view.version.type, keys, include_undone=True)
                if decision.at and not visibility.get_unreadable_keys(tx, np.array(decision.keys, np.int64))
            }
            times = sorted({*events, *decision_ids}, reverse=True)
            entries = []
            for time in times[start : start + limit]:
                event = events.get(time)
                actions = describe_actions(tx, [decision_ids[time]]) if time in decision_ids else []
                uris = (
                    [uri for uris in (event.joined, event.left, event.edited) for uri in uris[:_MAX_EVENT_NAMES]]
                    if event
                    else []
                )
                entries.append(
                    {
                        "time": time,
                        "event": event,
                        "action": next(iter(actions), None),
                        "names": {
                            record.uri: str(record) for record in record_lookup.find_by_keys(tx, hash_uris(uris))
                        },
                        "others": {
                            other: _read_golden_record(tx, other, time - timedelta(microseconds=1))
                            for other in (event.others[:_MAX_EVENT_NAMES] if event else ())
                        },
                    }
                )
            return build_outline(view) | {"entries": entries, "entry_count": len(times)}


def _read_golden_record(tx: Transaction, entity_id: str, time: datetime | None = None) -> dict[str, Any]:
    """Return the golden record of `entity_id` at `time`. It is empty if it is pruned or hidden from the user."""
    from goldhub.mastering.entity_view import EntityView

    try:
        return EntityView(tx, name_resolution.resolve_entity(tx, entity_id, time)).golden
    except NotFound, Conflict:
        return {}


def _find_timed_uris(view: EntityView) -> set[str]:
    """Return the URIs of the records that state their own last-updated time. Others are ranked by load time."""
    settings, model = view.merge_config.settings, view.merge_config.entity
    if not settings.last_updated:
        return set()
    keys = settings.get_timestamp_key_path(model)  # None if the time is outside the instance
    return {member.uri for member in view.members if not keys or member.values.get(to_dotted_path(model, keys))}
