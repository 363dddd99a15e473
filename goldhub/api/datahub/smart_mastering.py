"""Data Hub's Smart Mastering API: match, merge and unmerge documents with a flow's steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from goldhub.api.datahub.remote_calls import RemoteCallService
from goldhub.api.request_batching import RequestBatcher
from goldhub.common.errors import Conflict, UsageError
from goldhub.jobs.inline_jobs import CallRequest
from goldhub.mastering import name_resolution
from goldhub.model.document import Document
from goldhub.model.step import Step
from goldhub.store.database import Author, Transaction

if TYPE_CHECKING:
    from goldhub.mastering.realtime_matching import Match

_match_batcher = RequestBatcher()  # most of the cost of matching is per call, not per record


class SmartMasteringService(RemoteCallService):
    def match_record(
        self, record: str | Document, call: CallRequest, *, evidence_range: range = range(0)
    ) -> list[Match]:
        """Return the matches of `record` (a stored URI or an unsaved document) under a match step, best first.

        Matches whose index is in `evidence_range` include their evidence.
        """
        from goldhub.mastering import step_operations
        from goldhub.mastering.stored_rules import MatchRules

        def create_step_state(steps: list[Step]) -> tuple[Step, dict[str, MatchRules]]:
            [step] = steps
            if step.type not in ("matching", "mastering"):
                raise UsageError(f"The step referenced must be a matching step. Step type: {step.type}")
            return step, {}

        step, rules_by_type = self.get_cached_for_call("match", call, create_step_state)

        def get_rules(entity_type: str) -> MatchRules:
            if entity_type not in rules_by_type:
                rules_by_type[entity_type] = MatchRules.from_step(
                    step, self.session.project.load_entity(entity_type) if entity_type else None, []
                )
            return rules_by_type[entity_type]

        def match_batch(requests: list[step_operations.MatchRequest]) -> list[list[Match]]:
            with self.session.snapshot() as tx:
                return step_operations.match_documents(tx, step, requests, get_rules)

        return _match_batcher.submit_and_wait(
            (id(step), self.session.role, self.session.granted_access.role_names), (record, evidence_range), match_batch
        )

    def merge_documents(self, uris: Sequence[str], call: CallRequest, *, preview: bool = False) -> Document:
        """Merge records or merged documents by a merge step's rules, and return the merged document."""
        from goldhub.mastering import step_operations

        steps, access = self.get_call_steps(call), self.session.access
        merge_steps = [step for step in steps if step.type in ("merging", "mastering")]
        self.session.check_visible(uris)

        def run_merge(tx: Transaction) -> Document:
            merge_step = merge_steps[0] if merge_steps else self._find_merge_step(tx, uris[0], call)
            if not (merge_step or preview):
                step_type = steps[0].type if steps else None
                raise UsageError(f"The step referenced must be a merging step. Step type: {step_type}")
            return access.pii.redact_document(step_operations.merge_documents(tx, uris, merge_step))

        if not preview:
            return self.session.run_action("merge", run_merge)
        with self.session.store.begin_dry_run(Author(self.session.user, step="merge")) as tx:
            return run_merge(tx)

    def _find_merge_step(self, tx: Transaction, uri: str, call: CallRequest) -> Step | None:
        from goldhub.mastering.stewardship import find_merge_step

        record_or_entity = (
            name_resolution.resolve_record(tx, uri)
            if name_resolution.parse_entity_id(uri) is None
            else name_resolution.resolve_entity(tx, uri)
        )
        step = find_merge_step(self.session.project, record_or_entity.type or "")
        return step and self.get_call_steps(replace(call, flow=step.flow_name, steps=[step.number]))[0]

    def unmerge_document(
        self, uri: str, remove: Sequence[str] = (), *, block: bool = True, keep_audit: bool = True
    ) -> list[str]:
        """Unmerge `uri` and return the URIs of the restored records. Raises Conflict unless it is a merged document."""
        from goldhub.mastering import step_operations

        if name_resolution.parse_entity_id(uri) is None:
            raise Conflict(f"{uri} is not a merged document.")
        self.session.check_visible([uri])
        return self.session.run_action(
            "unmerge", lambda tx: step_operations.unmerge_document(tx, uri, remove, block, keep_audit)
        )

    def list_notifications(
        self, start: int = 0, limit: int = 10, extract: dict[str, str] | None = None
    ) -> tuple[int, list[dict[str, Any]]]:
        """Return the total count and a page of notifications in Data Hub's format.

        `extract` maps output names to the properties to include.
        """
        from goldhub.mastering import datahub_reports

        with self.session.snapshot() as tx:
            return datahub_reports.get_notification_page(tx, start, limit, extract or {})

    def get_document_history(self, uri: str) -> list[dict[str, Any]]:
        """Return the merges and unmerges that involved the record or merged document `uri`, newest first."""
        from goldhub.mastering import datahub_reports

        with self.session.snapshot() as tx:
            return datahub_reports.list_activities(tx, uri)

    def get_property_history(self, uri: str, paths: Sequence[str] = ()) -> dict[str, Any]:
        """Return the source records of each value of each property of the merged document `uri`."""
        from goldhub.mastering import datahub_reports

        with self.session.snapshot() as tx:
            return datahub_reports.get_property_origins(tx, uri, paths)
