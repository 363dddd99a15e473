"""The documents that a step's source query selects, and the retirement of outputs whose inputs are gone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from goldhub.documents.document_reader import iter_virtual_batches
from goldhub.jobs.batch_writer import BatchWriter
from goldhub.jobs.context import JobContext
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_checkpoint import StepCheckpoint
from goldhub.jobs.step_report import StepReport
from goldhub.model.document import Chunk
from goldhub.model.envelope import documents_to_chunk
from goldhub.model.identifiers import EMPTY_KEYS, hash_uris
from goldhub.model.step import Step
from goldhub.store import document_reads, jobs, virtual_documents
from goldhub.store.database import MIN_REVISION_TIME
from goldhub.store.predicates import get_referenced_collections
from goldhub.store.selection import DocumentSelection


@dataclass(frozen=True)
class StepInputs:
    job: JobContext
    step: Step
    checkpoint: StepCheckpoint
    writer: BatchWriter
    report: StepReport

    def iter_chunks(self, *, incremental: bool = True, propagate_deletes: bool = True) -> Iterator[Chunk]:
        """Yield what the source query selects: with `incremental`, only what changed or failed since the last run.

        With `propagate_deletes`, the outputs of deleted inputs are retired first. Virtual documents are yielded as
        plain rows whose stamps have no id.
        """
        step, checkpoint, store = self.step, self.checkpoint, self.job.store
        if self.job.only_uris is not None:
            checkpoint.processed_all_inputs = False
            with store.open_snapshot() as tx:
                requested_chunk = document_reads.read_live(tx, step.source_database, hash_uris(self.job.only_uris))
            yield from filter(len, [requested_chunk.take(pc.sort_indices(requested_chunk.rows["uri"]))])
            return
        if propagate_deletes and step.writes_output:  # even a first run may have posted records to retire
            with store.open_snapshot() as tx:
                deleted_keys = document_reads.get_keys_deleted_since(tx, step.source_database, checkpoint.last_run_time)
            self.writer.retire_outputs(deleted_keys)
        checkpoint.processed_all_inputs = not step.constrain_to_job
        checkpoint.begin_attempt()
        completed_keys = checkpoint.completed_keys
        limit = step.source_query_limit and max(0, step.source_query_limit - len(completed_keys))
        if step.exclude_already_processed:
            with store.open_snapshot() as tx:
                completed_keys = np.union1d(completed_keys, jobs.get_processed_keys(tx, step.flow_name, step.step_id))
        for chunk in self._iter_selected_chunks(incremental):
            chunk = chunk.filter(~np.isin(chunk.keys, completed_keys)) if len(completed_keys) else chunk
            if limit is not None and len(chunk) > limit:
                checkpoint.processed_all_inputs = False
                yield from filter(len, [chunk.take(np.arange(limit))])
                return
            limit = limit and limit - len(chunk)
            if len(chunk):
                yield chunk

    def retire_deselected_outputs(self) -> None:
        """Retire the step's outputs of inputs that were edited and no longer match its source query.

        Inputs that the query never selected are ignored, so that a run over a subset deletes nothing.
        """
        step, step_key = self.step, (self.step.flow_name, self.step.step_id)
        if self.job.only_uris is not None or step.exclude_already_processed:
            return
        since = self.checkpoint.watermark or MIN_REVISION_TIME
        with self.job.store.open_snapshot() as tx:
            mastered_types = virtual_documents.get_mastered_types(tx, step.source_database)
            selection = DocumentSelection(step.source_database, step.source_query, mastered_types)
            input_keys = selection.get_deselected_keys(tx, since, step_key)
            stale_keys = document_reads.get_output_keys(tx, step.target_database, *step_key, input_keys, EMPTY_KEYS)
        if len(stale_keys):
            self.writer.commit(StepOutcome(EMPTY_KEYS, deletes=stale_keys))
            self.writer.flush()

    def _iter_selected_chunks(self, incremental: bool) -> Iterator[Chunk]:
        step, database, store = self.step, self.step.source_database, self.job.store
        with store.open_snapshot() as tx:
            mastered_types = virtual_documents.get_mastered_types(tx, database)
        # Mastering changes the collections of documents without writing them, so a watermark cannot detect it.
        depends_on_mastering = any(
            item.affects_collections(get_referenced_collections(step.source_query)) for item in mastered_types
        )
        full_selection = DocumentSelection(
            database, step.source_query, mastered_types, job_id=self.job.id if step.constrain_to_job else None
        )
        since = self.checkpoint.watermark if incremental and not depends_on_mastering else None
        selection = (
            replace(full_selection, since=since, excluded_step=(step.flow_name, step.step_id))
            if since
            else full_selection
        )
        with store.open_snapshot() as tx:
            partitions = selection.list_partitions(tx)
            retry_chunk = full_selection.read_by_keys(tx, self.checkpoint.retry_keys) if since else None
            if not partitions and not full_selection.has_documents(tx) and not depends_on_mastering:
                self.report.messages.append(f"The query selects nothing in {database.label}.")
        selected_count = sum(partition.max_row_count for partition in partitions)
        self.report.expected_item_count = selected_count + len(retry_chunk or ())
        if retry_chunk:
            new_stamp_ids = np.concatenate([EMPTY_KEYS, *(partition.stamp_ids for partition in partitions)])
            yield retry_chunk.filter(~np.isin(retry_chunk.rows["stamp"].to_numpy(), new_stamp_ids))
        for partition in partitions:
            with store.open_snapshot() as tx:
                chunk = selection.read_partition(tx, partition, self.job.row_cache)
            # Sort by URI, as Data Hub does, when that does not require loading several partitions.
            yield chunk.take(pc.sort_indices(chunk.rows["uri"])) if len(partitions) == 1 else chunk
        if depends_on_mastering:
            with store.open_snapshot() as tx:
                yield from (
                    documents_to_chunk(item, database) for item in iter_virtual_batches(tx, database, step.source_query)
                )
