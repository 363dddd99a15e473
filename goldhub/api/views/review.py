"""View models of the review queue."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from goldhub.api.entity_access import build_outline
from goldhub.api.service import HubService
from goldhub.common.errors import NotFound, UsageError
from goldhub.mastering import name_resolution
from goldhub.mastering.entity_type_session import EntityTypeSession, resolve_entity_type
from goldhub.matching.waterfall import build_waterfall
from goldhub.model.document import Chunk
from goldhub.model.identifiers import format_public_id
from goldhub.store import entity_versions, notifications
from goldhub.store.notifications import ALL_PAIRS
from goldhub.store.notifications import PairFilter as PairFilter

if TYPE_CHECKING:
    pass

if TYPE_CHECKING:
    from goldhub.mastering.compound_actions import BulkResult

MAX_BULK_PAIRS = 200


class ReviewViews(HubService):
    def get_next_review_pair(
        self, entity: str | None = None, skip: int = 0, pair: str | None = None, pair_filter: PairFilter = ALL_PAIRS
    ) -> dict[str, Any]:
        """Return the queue length (`waiting`) and the pair with the id `pair` or, if that is gone, at offset `skip`.

        Pairs are ordered by uncertainty and impact, highest first.
        """
        from goldhub.mastering import review

        with self.session.snapshot() as tx:
            notification = None
            with suppress(NotFound):
                notification = review.get_notification(tx, pair) if pair else None
            session = EntityTypeSession.open_for_read(tx, notification.type if notification else entity)
            notification = notification or notifications.get_by_priority(
                tx, session.type, *_get_uncertainty_range(session), skip, pair_filter
            )
            return {
                "type": session.type,
                "has_outdated_model": session.has_outdated_model,
                "waiting": notifications.count_notifications(tx, session.type, pair_filter=pair_filter),
                "pair": notification and _build_review_pair(session, notification),
            }

    def has_probability_scores(self, entity: str) -> bool:
        """Return whether the scores of `entity` are probabilities, as opposed to sums of rule weights."""
        with self.session.snapshot() as tx:
            session = EntityTypeSession.open_for_read(tx, entity)
            return bool(session.state.definition and session.rules.settings.auto)

    def list_pairs(self, entity: str, pair_filter: PairFilter) -> dict[str, Any]:
        """Return the number of pairs that `pair_filter` selects (`waiting`), and the `pairs` with the highest scores.

        A pair's `state` is the argument for `decide_pairs`.
        """
        from goldhub.mastering.entity_view import InstanceFlattener

        with self.session.snapshot() as tx:
            session = EntityTypeSession.open_for_read(tx, entity)
            flatten = InstanceFlattener(tx, session.merge_config.entity)
            pairs = notifications.list_notifications(tx, session.type, limit=MAX_BULK_PAIRS, pair_filter=pair_filter)
            versions = entity_versions.get_versions_as_of(
                tx, [entity_id for pair in pairs for entity_id in (pair.left_entity, pair.right_entity)]
            )
            rows = []
            for pair in pairs:
                left, right = versions[pair.left_entity], versions[pair.right_entity]
                rows.append(
                    {
                        "id": format_public_id("n", pair.id),
                        "state": f"{pair.id}.{left.revision}.{right.revision}",
                        "score": pair.score,
                        "sides": [{"golden": flatten(side.golden), "size": len(side.keys)} for side in (left, right)],
                    }
                )
            waiting_count = notifications.count_notifications(tx, session.type, pair_filter=pair_filter)
            return {"waiting": waiting_count, "pairs": rows}

    def decide_pairs(self, entity: str, states: Sequence[str], *, is_match: bool) -> BulkResult:
        """Give one verdict on the pairs of `states`, as one action. Pairs that have changed since are skipped."""
        from goldhub.mastering.compound_actions import resolve_notifications

        try:
            numbers = np.array([state.split(".") for state in states], np.int64).reshape(len(states), 3).tolist()
        except ValueError, OverflowError:
            raise UsageError("That is not the state of a review pair. Reload the list.") from None
        revisions = {pair_id: (left, right) for pair_id, left, right in numbers}
        with self.session.snapshot() as tx:
            entity_type = resolve_entity_type(tx, entity)
            visible_revisions = {
                pair.id: revisions[pair.id] for pair in notifications.get_notifications(tx, list(revisions))
            }
        return self.session.run_action(
            "accept" if is_match else "reject",
            lambda tx: resolve_notifications(tx, entity_type, visible_revisions, is_match=is_match),
        )


def _get_uncertainty_range(session: EntityTypeSession) -> tuple[float, float]:
    """Return the most uncertain score, and the distance from it at which uncertainty reaches zero."""
    if session.has_outdated_model or not session.matcher or session.rules.settings.auto:
        return 0.5, 0.5
    min_threshold, max_threshold = (
        aggregate(session.matcher.thresholds.values(), default=0) for aggregate in (min, max)
    )
    return (min_threshold + max_threshold) / 2, (max_threshold - min_threshold) or 1


def _build_review_pair(session: EntityTypeSession, notification: notifications.Notification) -> dict[str, Any]:
    """Return both entities of `notification`, their two closest records, and the match evidence for those."""
    from goldhub.mastering import realtime_matching
    from goldhub.mastering.entity_view import EntityView, build_members

    tx, sides, closest_records = session.tx, [], []
    for entity_number, record_key in (
        (notification.left_entity, notification.left_key),
        (notification.right_entity, notification.right_key),
    ):
        view = EntityView(tx, name_resolution.resolve_entity(tx, format_public_id("e", entity_number)))
        closest_records.append(view.read_member(record_key))
        sides.append(
            build_outline(view) | {"record": build_members(tx, closest_records[-1], view.merge_config.entity)[0]}
        )
    matcher, pair = None if session.has_outdated_model else session.matcher, Chunk.from_chunks(closest_records)
    return {
        "id": format_public_id("n", notification.id),
        "score": notification.score,
        "thresholds": matcher.thresholds if matcher else {},
        "sides": sides,
        "waterfall": build_waterfall(realtime_matching.explain_pair(session, pair).evidence) if matcher else [],
    }
