"""Commits a step's outcomes: output documents, batch documents and the checkpoint, in one transaction each."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from itertools import count

import numpy as np

from goldhub.documents.document_reader import DocumentReader
from goldhub.jobs.commits import NO_BARRIER, CommitBarrier, CommitQueue
from goldhub.jobs.context import JobContext, StepStopped
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_checkpoint import StepCheckpoint
from goldhub.jobs.step_report import StepReport
from goldhub.model.document import Chunk
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array
from goldhub.model.step import Step
from goldhub.store import checkpoints, document_reads, documents, jobs, stamps
from goldhub.store.database import Author, Transaction
from goldhub.store.documents import WriteCounts


class BatchWriter:
    def __init__(
        self, job: JobContext, step: Step, reader: DocumentReader, checkpoint: StepCheckpoint, report: StepReport
    ) -> None:
        self._job, self._step, self._reader, self._checkpoint, self._report = job, step, reader, checkpoint, report
        self._author = Author(job.user, job.id, step.flow_name, step.name, step.step_id)
        self._likely_new = not checkpoint.has_earlier_output
        self._batch_start_time = datetime.now(UTC)
        self._commit_queue = CommitQueue()
        self.next_position = 0  # of the next batch's first item, within the step

    def commit(self, outcome: StepOutcome) -> None:
        """Store `outcome` in the background while the step computes the next. Raises StepStopped to end the step."""
        step, report = self._step, self._report
        affects_other_documents = len(outcome.deletes) or (outcome.replaces and self._checkpoint.has_earlier_output)
        keys = None if affects_other_documents or not outcome.documents else outcome.documents.keys
        self._commit_queue.wait_for_capacity(keys)
        self._job.report_progress(step.name, report.totals.item_count, report.expected_item_count)
        should_stop = bool(outcome.failures) and step.stop_on_error
        if should_stop:
            outcome = outcome.truncate_after_first_failed_batch(step.batch_size)
        self._commit_queue.submit(partial(self.commit_now, lambda _: outcome), keys)
        if should_stop or self._job.store.is_dry_run:  # a dry run has one connection, so its commits cannot overlap
            self.flush()
        if should_stop:
            raise StepStopped("An item failed, and the flow has stopOnError.")

    def commit_now(
        self, produce_outcome: Callable[[Transaction], StepOutcome], barrier: CommitBarrier = NO_BARRIER
    ) -> None:
        """Call `produce_outcome` and store its result in one transaction, retrying after a transient error."""
        job, step, attempts = self._job, self._step, count()

        def store_outcome(tx: Transaction) -> tuple[StepOutcome, WriteCounts, Transaction]:
            if next(attempts):  # the previous attempt may have committed just before its connection broke
                barrier.wait_for_previous()
                checkpoints.delete_batches_from(tx, job.id, step.number, self.next_position)
            outcome = produce_outcome(tx)
            write_counts = self._write_outcome(tx, outcome) if step.writes_output else WriteCounts()
            barrier.wait_for_previous(holding_locks=True)
            time_range = (self._batch_start_time, datetime.now(UTC))
            batch_arguments = (outcome.items, step.batch_size, outcome.failures, time_range, step.batch_output)
            jobs.add_batches(tx, job.id, step.number, self.next_position, *batch_arguments)
            self._reader.reads.update(outcome.reads)
            self._checkpoint.save_attempt(tx)
            return outcome, write_counts, tx

        outcome, write_counts, committed_tx = job.store.run_transaction(self._author, store_outcome)
        job.row_cache.add_rows(committed_tx.inserted_rows)
        self._batch_start_time = datetime.now(UTC)
        self._likely_new = write_counts.new > 0 and not (write_counts.changed or write_counts.unchanged)
        self._checkpoint.add_failed_keys(outcome.items[outcome.failed_indices])
        self.next_position += len(outcome.items)
        self._report.totals.add_outcome(outcome, step.batch_size, write_counts)

    def retire_outputs(self, input_keys: Int64Array) -> None:
        """Delete the documents that the step's earlier runs produced from `input_keys`."""
        self._report.totals.write_counts += self._job.store.run_transaction(
            self._author, lambda tx: self._delete_outputs(tx, input_keys, EMPTY_KEYS)
        )

    def flush(self) -> None:
        """Wait until all submitted outcomes are stored."""
        self._commit_queue.flush()

    def close(self) -> None:
        self._commit_queue.close()

    def _write_outcome(self, tx: Transaction, outcome: StepOutcome) -> WriteCounts:
        step, chunk = self._step, outcome.documents or Chunk.from_columns({}, uri=[], stamp=EMPTY_KEYS)
        deleted_keys = np.setdiff1d(outcome.deletes, chunk.keys) if len(outcome.deletes) else EMPTY_KEYS
        write_counts = WriteCounts(deleted=documents.delete_documents(tx, step.target_database, deleted_keys))
        if outcome.replaces and self._checkpoint.has_earlier_output:
            write_counts += self._delete_outputs(tx, np.delete(outcome.items, outcome.failed_indices), chunk.keys)
        if not outcome.verbatim:
            chunk = stamps.add_step_history(tx, chunk, self._job.id, step.name)
        write_counts += documents.write_documents(tx, chunk, likely_new=self._likely_new)
        if step.full_output:
            stored_documents = document_reads.render_documents(
                tx, document_reads.read_live(tx, step.target_database, chunk.keys)
            )
            self._report.output |= {document.uri: document for document in stored_documents}
        return write_counts

    def _delete_outputs(self, tx: Transaction, input_keys: Int64Array, excluded_keys: Int64Array) -> WriteCounts:
        step, target_database = self._step, self._step.target_database
        stale_keys = document_reads.get_output_keys(
            tx, target_database, step.flow_name, step.step_id, input_keys, excluded_keys
        )
        return WriteCounts(deleted=documents.delete_documents(tx, target_database, stale_keys))
