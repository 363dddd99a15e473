"""Plan an entity type's match run: find the changed records, decide whether to train, and choose the scope."""

from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from goldhub.common.map_function import MapFunction
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.mastering import configuration_history, pending_clusters, record_inputs, training
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.pending_clusters import PendingClusters
from goldhub.mastering.stored_rules import MatchRules
from goldhub.model.document import Chunk
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array
from goldhub.store import decisions, entities, mastering
from goldhub.store.row_cache import RowCache

FULL_MATCH_THRESHOLD = 0.3  # above this fraction of changed records, matching all records is faster


@dataclass
class IncrementalMatchPlanner:
    session: EntityTypeSession  # replaced when the planner changes the rules or trains a matcher
    progress: ProgressCallback = discard_progress
    is_full_run: bool = False
    retrain: bool | None = None  # None: retrain when the model is stale
    row_cache: RowCache | None = None
    map_partitions: MapFunction = map
    training_reason: str | None = None
    imported_label_count: int = 0  # decisions that this run added, which the entities do not reflect yet

    def compute_clusters(self) -> PendingClusters:
        """Return the pending clusters that result from the records written since the last merge."""
        tx, state = self.session.tx, self.session.state
        watermark = tx.get_latest_revision_time()
        is_first_run = not state.merged_definition
        changed = self._read_records(None if is_first_run else state.merged_at)
        retired_keys = EMPTY_KEYS if is_first_run else mastering.get_keys_retired_since_merge(tx, state)
        self._check_model(changed, retired_keys, is_first_run)
        self._register_formats(changed)
        self.is_full_run |= (
            is_first_run or bool(self.imported_label_count) or state.definition != state.merged_definition
        )
        # `or`, since the last test loads the stored model, which a run that retrains may be unable to read.
        self.is_full_run = self.is_full_run or not self._can_match_incrementally(changed)
        if self.is_full_run:
            pending = self._match_all(changed if is_first_run else self._read_records(None))
        else:
            temporary_decision_keys = [
                key for decision in decisions.list_temporary_decisions(tx, state.type) for key in decision.keys
            ]
            pending = pending_clusters.cluster_changed_records(
                self.session,
                changed,
                np.union1d(retired_keys, np.array(temporary_decision_keys, np.int64)),
                in_flow=True,
            )
            pending = replace(pending, processed_keys=changed.keys)
        state.indexed_at = watermark
        return replace(pending, watermark=watermark)

    def _read_records(self, since: datetime | None) -> Chunk:
        selection = self.session.select_records(since=since)
        partitions, chunks = selection.list_partitions(self.session.tx), []
        for partition in partitions:
            chunks.append(selection.read_partition(self.session.tx, partition, self.row_cache))
            self.progress("Reading records", len(chunks), len(partitions))
        return Chunk.from_chunks(chunks)

    def _can_match_incrementally(self, changed: Chunk) -> bool:
        session = self.session
        is_small_change = len(changed) <= max(
            FULL_MATCH_THRESHOLD * session.state.records, 100
        ) and not session.rules.stored.get("limit")
        return is_small_change and (not session.matcher or session.matcher.supports_incremental)

    def _check_model(self, changed: Chunk, retired_keys: Int64Array, is_first_run: bool) -> None:
        session = self.session
        if not session.rules.settings.auto:
            return
        reason = training.get_incompatibility_reason(session) or ("it was asked for" if self.retrain else None)
        if not reason and self.retrain is None:
            reason = training.get_labels_reason(session, is_requested=bool(self.imported_label_count))
        if not reason and self.retrain is None and (len(changed) or len(retired_keys)):
            removed_keys = entities.get_member_keys(session.tx, session.type, retired_keys, selected=True)
            match_input = record_inputs.build_match_input(session, changed)
            record_count = session.state.records - len(removed_keys) + int(match_input.selected.sum())
            reason = training.get_staleness_reason(
                session, record_count, Chunk.from_chunks([]) if is_first_run else match_input.rows
            )
        training.count_changes(session, 0 if is_first_run else len(changed))
        self.training_reason = reason
        self.is_full_run |= bool(reason)

    def _register_formats(self, changed: Chunk) -> None:
        """Register newly selected formats and force a full run, because their records are not in the index."""
        stored = self.session.rules.stored
        selected = changed.stamp_ids[record_inputs.evaluate_source_query(self.session, changed)]
        formats = {changed.stamps[name].format for name in np.unique(selected).tolist()}
        if not formats <= set(stored["formats"]):
            self.session = self.session.with_rules(
                MatchRules(stored | {"formats": sorted({*formats, *stored["formats"]})})
            )
            self.is_full_run = True

    def _match_all(self, rows: Chunk) -> PendingClusters:
        self._register_formats(rows)
        session = self.session
        scope = record_inputs.build_match_input(session, rows)
        if not scope.selected.any():
            self.training_reason = None
            member_keys = entities.read_members(session.tx, session.type)["key"].to_numpy()
            return replace(
                pending_clusters.cluster_changed_records(session, Chunk.from_chunks([]), member_keys),
                processed_keys=EMPTY_KEYS,
            )
        if self.training_reason or session.rules.stored != session.state.match_step:
            configuration_history.record_configuration(session)
        if session.state.training and not session.rules.settings.auto:
            training.retire_model(session)
        if self.training_reason:
            table = record_inputs.to_match_records(session, scope.rows, list(session.rules.leaves), scope.selected)
            matcher = training.train_model(session, scope.rows, table, self.training_reason, self.progress)
            self.session = session = session.with_matcher(matcher)
        else:
            assert session.matcher
            table = record_inputs.to_match_records(session, scope.rows, session.matcher.columns, scope.selected)
        session.save_match_definition()
        pending = pending_clusters.cluster_all_records(session, scope, table, self.progress, self.map_partitions)
        if self.training_reason:
            training.record_warnings(session, table, pending.resolution.cluster)
        return pending
