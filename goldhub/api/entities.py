"""Reading entities: golden records, the crosswalk, match explanations and history."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from goldhub.api import listings
from goldhub.api.base import HubBase
from goldhub.api.entity_access import PointInTime, build_outline, describe_decision, open_entity_view
from goldhub.common.errors import NotFound, UsageError
from goldhub.common.timestamps import parse_timestamp
from goldhub.mastering import name_resolution
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.link_properties import read_link_values
from goldhub.model.document import Chunk
from goldhub.model.identifiers import format_public_id
from goldhub.model.rule_target import RuleTarget
from goldhub.store import decisions, entity_versions, notifications
from goldhub.tasks.export import read_lineage
from goldhub.tasks.export.type_casting import to_data_frame

if TYPE_CHECKING:
    import pandas as pd


class Entities(HubBase):
    """An entity reference is its id, a former id, or any of its records as SOURCE/ID, record id or URI."""

    def golden(self, entity: str | None = None, as_of: PointInTime = None) -> pd.DataFrame:
        """Return the golden records, one row per entity."""
        return self._build_frame("golden", entity, listings.iter_golden_tables(self.session, entity, as_of, typed=True))

    def crosswalk(self, entity: str | None = None, as_of: PointInTime = None) -> pd.DataFrame:
        """Return the crosswalk, one row per live record."""
        return self._build_frame("crosswalk", entity, listings.iter_crosswalk_tables(self.session, entity, as_of))

    def _build_frame(
        self, listing_type: read_lineage.ListingType, entity: str | None, tables: Iterator[pa.Table]
    ) -> pd.DataFrame:
        frame = to_data_frame(tables)
        read_lineage.report_listing(
            self.store,
            listing_type,
            entity,
            read_lineage.get_frame_dataset(listing_type),
            list(frame.columns),
            len(frame),
        )
        return frame

    def entity_of(self, name: str, as_of: PointInTime = None) -> str:
        """Return the id of a record's entity, or the id to which a former entity id redirects."""
        with self.session.snapshot() as tx:
            return format_public_id(
                "e", name_resolution.resolve_entity(tx, name, parse_timestamp(as_of) if as_of else None).id
            )

    def show(self, name: str, as_of: PointInTime = None, *, why: bool = True) -> dict[str, Any]:
        """Return the golden record and its members. With `why`, add match links, value origins and decisions."""
        with open_entity_view(self.session, name, as_of) as view:
            version, requested_number = view.version, name_resolution.parse_entity_id(name)
            pending_notifications = [] if as_of else notifications.list_entity_notifications(view.tx, version.id)
            summary = {
                "id": view.id,
                "type": version.type,
                "updated": version.at,
                "active": bool(version.keys),
                "redirected_from": None if requested_number in (None, version.id) else name,
                "golden": view.golden | read_link_values(view.tx, version, parse_timestamp(as_of) if as_of else None),
                "members": [member.to_dict() for member in view.members],
            }
            if not why:
                return summary
            return summary | {
                "origins": [origin.to_dict() for origin in view.origins],
                "links": [asdict(link) for link in view.links],
                "decisions": [] if as_of else [describe_decision(decision) for decision in view.decisions],
                "notifications": [format_public_id("n", notification.id) for notification in pending_notifications],
            }

    def outline(self, name: str, as_of: PointInTime = None) -> dict[str, Any]:
        """Return an entity's golden record, size and `state`, without reading its member records."""
        with open_entity_view(self.session, name, as_of) as view:
            return build_outline(view)

    def history(self, name: str, path: str | None = None) -> list[dict[str, Any]]:
        """Return an entity's changes, oldest first. With `path`, return only the changes of that property."""
        from goldhub.mastering.history import get_entity_history

        with open_entity_view(self.session, name) as view:
            if path and (errors := RuleTarget(path).find_errors(view.merge_config.entity, "history")):
                raise UsageError(errors[0].removeprefix("history: "))
            requested_number = name_resolution.parse_entity_id(name)
            events = [
                asdict(event)
                for event in get_entity_history(
                    view.tx, view.version.id if requested_number is None else requested_number
                )
            ]
        for event in events if path else ():
            event["changes"] = {
                changed_path: change
                for changed_path, change in event["changes"].items()
                if f"{changed_path}.".startswith(f"{path}.")
            }
        return [event for event in events if event["changes"] or not path]

    def explain(self, first: str, second: str) -> dict[str, Any]:
        """Return the per-column evidence for two records, the matcher's result, and each record's entity."""
        from goldhub.mastering import realtime_matching

        with self.session.snapshot() as tx:
            (left, entity_type), (right, other_type) = (
                realtime_matching.read_stored_record(tx, name) for name in (first, second)
            )
            if entity_type != other_type:
                raise UsageError(f"These records are of different types: {entity_type} and {other_type}.")
            pair = Chunk.from_chunks([left, right])
            explanation = realtime_matching.explain_in_components(
                EntityTypeSession.open_for_read(tx, entity_type), pair
            )
            entity_numbers = [entity_versions.get_entity_id(tx, key) for key in pair.keys.tolist()]
            active_decisions = [
                decision
                for decision in decisions.find_decisions(tx, entity_type, left.keys)
                if decision.lifted_in is None
            ]
        return asdict(explanation) | {
            "entities": [None if number is None else format_public_id("e", number) for number in entity_numbers],
            "decisions": [
                describe_decision(decision)
                for decision in active_decisions
                if decision.constrains_pair(left.keys[0], right.keys[0])
            ],
        }

    def model(self, entity: str | None = None) -> dict[str, Any]:
        """Return the trained `auto` model in readable form, with the time and reason of its training."""
        from goldhub.matching.auto import AutoMatcher

        with self.session.snapshot() as tx:
            session = EntityTypeSession.open_for_read(tx, entity)
            if not isinstance(session.matcher, AutoMatcher) or not session.state.training:
                raise NotFound(f"{session.type} has no trained model: it is matched by rules, or not yet at all.")
            training_fields = ("time", "job", "user", "reason", "records", "labels")
            return {
                "training": {key: session.state.training[key] for key in training_fields}
                | {"flow": session.rules.stored["flow"], "entityChanges": session.state.training.get("entityChanges")},
                **session.matcher.describe(),
            }
