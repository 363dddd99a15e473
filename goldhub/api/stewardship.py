"""Manual changes to entities. Each action is recorded with its user and time, and persists across reruns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from goldhub.api.entities import Entities
from goldhub.api.entity_access import describe_decision
from goldhub.common.errors import NotFound, UsageError
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.common.timestamps import parse_timestamp
from goldhub.jobs import webhooks
from goldhub.mastering import name_resolution
from goldhub.mastering.entity_type_session import resolve_entity_type
from goldhub.mastering.pin_assignment import find_overridden_pin_ids
from goldhub.store import decisions, erasure, notifications, visibility
from goldhub.store.database import Author, Transaction, translate_errors
from goldhub.store.decisions import DecisionRecord

if TYPE_CHECKING:
    from goldhub.mastering.stewardship import ActionResult as ActionResult
    from goldhub.mastering.stewardship import Steward


class Stewardship(Entities):
    def _apply_decision(
        self,
        action: str,
        names: Sequence[str],
        operation: Callable[[Steward], ActionResult],
        path: str | None = None,
    ) -> ActionResult:
        from goldhub.mastering.stewardship import Steward

        if not names:
            raise UsageError(f"Name the records or entities to {action}.")
        self.session.check_visible(names, path)
        return self.session.run_action(action, lambda tx: operation(Steward(tx, names)), path)

    def _check_notifications(self, names: Sequence[str]) -> None:
        from goldhub.mastering.review import get_notification

        with self.session.snapshot() as tx:
            for name in names:
                get_notification(tx, name)

    def merge(self, *names: str) -> ActionResult:
        """Merge these entities, or the entities of these records, into one."""
        return self._apply_decision("merge", names, lambda steward: steward.merge())

    def preview_merge(self, *names: str) -> dict[str, Any]:
        """Return the id and golden record that `merge` would produce, without storing anything."""
        from goldhub.mastering.entity_view import EntityView
        from goldhub.mastering.stewardship import Steward

        self.session.check_visible(names)
        with self.store.begin_dry_run(Author(self.user, step="merge")) as tx:
            [merged_entity_id] = Steward(tx, names).merge().entities
            tx.access = self.session.access
            view = EntityView(tx, name_resolution.resolve_entity(tx, merged_entity_id))
            return {
                "id": merged_entity_id,
                "golden": view.golden,
                "members": [member.to_dict() for member in view.members],
                "origins": [origin.to_dict() for origin in view.origins],
            }

    def unmerge(self, name: str, *records: str, each: bool = False, block: bool = True) -> ActionResult:
        """Undo an entity's latest merge, remove `records` from it, or with `each` separate all its records.

        The parts stay separate permanently or, if `block` is False, until the next flow run.
        """
        return self._apply_decision(
            "unmerge", [name], lambda steward: steward.unmerge(records, split_all=each, is_permanent=block)
        )

    def not_same(self, first: str, second: str) -> ActionResult:
        """Prevent two entities, or two records, from merging."""
        return self._apply_decision("not-same", [first, second], lambda steward: steward.mark_not_same())

    def allow(self, first: str, second: str) -> ActionResult:
        """Remove a `not_same` decision or an unmerge's block, so that the matcher decides again."""
        return self._apply_decision("allow", [first, second], lambda steward: steward.allow())

    def pin(self, name: str, path: str, value: Any) -> ActionResult:
        """Override the golden record's property `path` with `value`. None clears the property."""
        return self._apply_decision("pin", [name], lambda steward: steward.pin(path, value), path)

    def unpin(self, name: str, path: str) -> ActionResult:
        return self._apply_decision("unpin", [name], lambda steward: steward.unpin(path))

    def undo(self, decision: int) -> ActionResult:
        """Revert the action with the decision id `decision`."""
        from goldhub.mastering.stewardship import undo_decision

        with self.session.snapshot() as tx:
            if not all(
                _is_decision_visible(tx, related_decision)
                for related_decision in decisions.list_decisions_in_same_revision(tx, decision)
            ):
                raise NotFound(f"There is no decision {decision} that your roles may read.")
        return self.session.run_action("undo", lambda tx: undo_decision(tx, decision))

    def decisions(self, limit: int = 100) -> list[dict[str, Any]]:
        """Return the latest decisions, newest first."""
        with self.session.snapshot() as tx:
            latest_decisions = decisions.list_latest_decisions(tx, limit)
            overridden_ids = find_overridden_pin_ids(tx, latest_decisions)
            return [
                describe_decision(decision, decision.id in overridden_ids)
                for decision in latest_decisions
                if _is_decision_visible(tx, decision)
            ]

    def review(self, entity: str | None = None, limit: int | None = None) -> list[dict[str, Any]]:
        """Return the pairs that await review, highest score first."""
        from goldhub.mastering import review

        with self.session.snapshot() as tx:
            entity_type = entity and resolve_entity_type(tx, entity)
            return list(
                map(
                    asdict,
                    review.build_review_pairs(tx, notifications.list_notifications(tx, entity_type, limit=limit)),
                )
            )

    def accept(self, notification: str) -> ActionResult:
        """Merge the pair of `notification`."""
        from goldhub.mastering.review import resolve_notification

        self._check_notifications([notification])
        return self.session.run_action("accept", lambda tx: resolve_notification(tx, notification, is_match=True))

    def reject(self, notification: str) -> ActionResult:
        """Record the pair of `notification` as a non-match."""
        from goldhub.mastering.review import resolve_notification

        self._check_notifications([notification])
        return self.session.run_action("reject", lambda tx: resolve_notification(tx, notification, is_match=False))

    def mark(self, names: Sequence[str], status: str) -> None:
        """Set notifications to read, unread or dismissed. Dismissing hides one permanently and records no decision."""
        from goldhub.mastering.review import get_notification

        if status not in ("read", "unread", "dismissed"):
            raise UsageError(f'A status is read, unread or dismissed, not "{status}".')
        self._check_notifications(names)
        self.session.run_action(
            "mark", lambda tx: notifications.set_status(tx, [get_notification(tx, name).id for name in names], status)
        )

    def delete(self, *names: str) -> int:
        """Delete records, or all records of an entity, and return the document count. History keeps them."""
        from goldhub.mastering.deletion import delete_records

        self.session.check_visible(names)
        return self.session.run_action("delete", lambda tx: delete_records(tx, names))

    def find_sibling_records(self, *names: str) -> list[str]:
        """Return the records that share an entity with `names` and would remain after erasing `names`."""
        entity_references = {name for name in names if name_resolution.parse_entity_id(name) is not None}
        with self.session.snapshot() as tx:
            record_uris = {
                name_resolution.resolve_record(tx, name).uri for name in names if name not in entity_references
            }
        affected_entity_ids = set()
        for uri in record_uris:
            with suppress(NotFound):  # deleted, or not mastered
                affected_entity_ids.add(self.entity_of(uri))
        affected_entity_ids -= {self.entity_of(name) for name in entity_references}
        members = [member for entity_id in affected_entity_ids for member in self.show(entity_id, why=False)["members"]]
        return sorted(member["name"] for member in members if member["uri"] not in record_uris)

    def erase(self, *names: str) -> int:
        """Permanently remove records, or all records of an entity, from every table. Return the document count."""
        from goldhub.mastering.deletion import erase_records

        self.session.check_visible(names)
        erased_count = self.session.run_action("erase", lambda tx: erase_records(tx, names))
        self._reclaim_storage()
        return erased_count

    def prune(self, before: str | datetime) -> dict[str, int]:
        """Drop the versions that were superseded before the time `before`."""
        from goldhub.mastering.deletion import prune_history

        cutoff_time = parse_timestamp(before)
        webhooks.check_delivered(self.store, cutoff_time)
        counts = self.session.run_action("prune", lambda tx: prune_history(tx, cutoff_time))
        self._reclaim_storage()
        return counts

    def _reclaim_storage(self) -> None:
        with translate_errors(), self.store.connect() as connection:
            erasure.vacuum_tables(connection)

    def rollback(self, job_id: str, *, progress: ProgressCallback = discard_progress) -> dict[str, Any]:
        """Revert the writes of the job `job_id` in a new job, and return the new job's document."""
        from goldhub.flows.run import run_as_flow
        from goldhub.tasks.rollback import step

        with self.session.snapshot() as tx:
            step.check_can_roll_back(tx, job_id)
        return run_as_flow(
            self.session.create_job_context(progress=progress), "rollback", [step.build_rollback_step(job_id)], step.run
        )


def _is_decision_visible(tx: Transaction, decision: DecisionRecord) -> bool:
    return not visibility.get_unreadable_keys(tx, np.array(decision.keys, np.int64))
