"""What earlier runs of a step, and earlier attempts within this job, have processed."""

from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from goldhub.documents.document_reader import DocumentReader
from goldhub.jobs import change_detection
from goldhub.jobs.context import JobContext
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array
from goldhub.model.step import Step
from goldhub.store import checkpoints, document_reads, jobs
from goldhub.store.database import MIN_REVISION_TIME, Transaction
from goldhub.store.tables.jobs import StepState
from goldhub.store.tables.operations import Checkpoint


class StepCheckpoint:
    """Saved with each batch, so that a job can resume, and when the step completes, so that the next is incremental."""

    def __init__(self, job: JobContext, step: Step, reader: DocumentReader) -> None:
        """`reader` tracks the step's lookups, a change to which invalidates the watermark."""
        self._job, self._step, self._reader = job, step, reader
        with job.store.open_snapshot() as tx:
            self.start_revision_time = tx.get_latest_revision_time()
            self._state = jobs.get_step_state(tx, step.flow_name, step.step_id)
            self.has_earlier_output = document_reads.has_step_written(tx, step.flow_name, step.step_id)
        self.notes: dict[str, Any] = dict(self._state.notes) if self._state else {}  # JSON for the step's next run
        self.processed_all_inputs = True
        self.completed_keys = EMPTY_KEYS  # of the items that an earlier attempt committed
        self._failed_keys: list[Int64Array] = []
        self._attempt: Checkpoint | None = None

    @cached_property
    def definition_hash(self) -> str:
        project = self._job.project
        return change_detection.hash_step_definition(project, self._step) if project else ""

    @cached_property
    def watermark(self) -> datetime | None:
        """The time up to which earlier runs have processed this step's inputs, or None if all must be processed."""
        if self._job.full or not self._state or self._state.definition != self.definition_hash:
            return None
        reads = {(database, key_or_collection) for database, key_or_collection in self._state.reads["documents"]}
        with self._job.store.open_snapshot() as tx:
            if change_detection.has_changed_lookups(tx, reads, self._state.watermark):
                return None
        self._reader.reads |= reads
        return self._state.watermark

    @property
    def last_run_time(self) -> datetime:
        return self._state.watermark if self._state else MIN_REVISION_TIME

    @property
    def retry_keys(self) -> Int64Array:
        """The keys of the items that failed in the last completed run."""
        return np.frombuffer(self._state.retry, "<i8") if self._state else EMPTY_KEYS

    def begin_attempt(self) -> None:
        """Make the step resumable from its next committed batch."""
        self._attempt = self._attempt or Checkpoint(
            job_id=self._job.id,
            step_number=self._step.number,
            definition=self.definition_hash,
            began=self.start_revision_time,
        )

    def restore_attempt(self, tx: Transaction, *, completed: bool) -> tuple[int, int, int]:
        """Load an earlier attempt without its failed items. Return its item count, batch count and next position."""
        step_key = (self._job.id, self._step.number)
        attempt = checkpoints.get_checkpoint(tx, *step_key)
        # The attempt is stale if another job has run this step since.
        self._attempt = attempt if attempt and self.last_run_time <= attempt.began else None
        if not (self._attempt or completed):
            checkpoints.delete_step_progress(tx, *step_key)
        completed_keys, batch_count, next_position = checkpoints.drop_failures(tx, *step_key)
        if self._attempt:
            changed_keys = checkpoints.get_externally_changed_keys(tx, self._step, self._attempt.began)
            self.completed_keys = np.setdiff1d(completed_keys, changed_keys)
            self._reader.reads |= {(database, key_or_collection) for database, key_or_collection in self._attempt.reads}
        return len(completed_keys), batch_count, next_position

    def save_attempt(self, tx: Transaction) -> None:
        if self._attempt:
            self._attempt.reads = list(self._reader.reads.copy())
            jobs.save_row(tx, self._attempt)

    def add_failed_keys(self, keys: Int64Array) -> None:
        self._failed_keys.append(keys)

    def save_completed_run(self, tx: Transaction) -> None:
        if not (self.processed_all_inputs and self._step.writes_output):
            return
        # A resumed step saves its first attempt's definition and time, so the next run sees changes made in between.
        state = StepState(
            flow=self._step.flow_name,
            step_id=self._step.step_id,
            definition=self._attempt.definition if self._attempt else self.definition_hash,
            reads={"documents": sorted(self._reader.reads, key=repr)},
            watermark=self._attempt.began if self._attempt else self.start_revision_time,
            retry=np.concatenate([EMPTY_KEYS, *self._failed_keys]).astype("<i8").tobytes(),
            notes=self.notes,
        )
        jobs.save_row(tx, state)
