"""One attempt at a step: what a step function receives."""

from collections.abc import Callable, Iterator
from typing import Any

from goldhub.common.errors import UsageError
from goldhub.documents.document_reader import DocumentReader
from goldhub.jobs.batch_writer import BatchWriter
from goldhub.jobs.context import JobContext
from goldhub.jobs.step_checkpoint import StepCheckpoint
from goldhub.jobs.step_inputs import StepInputs
from goldhub.jobs.step_report import StepReport
from goldhub.model.database import Database
from goldhub.model.document import Document, Stamp
from goldhub.model.project import Project
from goldhub.model.query import Query
from goldhub.model.step import Step, group_permissions_by_role
from goldhub.store import documents
from goldhub.store.database import Transaction

_ANALYZE_THRESHOLD_ROWS = 10_000


class StepRun:
    """A step reads `inputs`, commits outcomes with `writer` and adds to `report`."""

    def __init__(self, job: JobContext, step: Step) -> None:
        self.job, self.step, self.store, self.map = job, step, job.store, job.map
        self.report_progress = job.report_progress
        self.reader = DocumentReader(job.store)
        self.report = StepReport()
        self.checkpoint = StepCheckpoint(job, step, self.reader)
        self.writer = BatchWriter(job, step, self.reader, self.checkpoint, self.report)
        self.inputs = StepInputs(job, step, self.checkpoint, self.writer, self.report)

    @property
    def project(self) -> Project:
        if self.job.project is None:
            raise UsageError(f"{self.step.name} needs a project. Name one with `project=`.")
        return self.job.project

    def read_document(self, uri: str, database: Database | None = None) -> Document | None:
        """Look up the document at `uri` in `database`, by default the source database."""
        return self.reader.read_document(uri, database or self.step.source_database)

    def search_documents(self, query: Query, database: Database | None = None) -> Iterator[Document]:
        self.writer.flush()
        return self.reader.search_documents(query, database or self.step.source_database)

    def build_stamp(self, **fields: Any) -> Stamp:
        """Return a stamp with the step's database, format, collections and permissions, overridden by `fields`."""
        step = self.step
        default_fields: dict[str, Any] = {
            "format": step.target_format,
            "collections": step.collections,
            "permissions": group_permissions_by_role(step.permissions),
        }
        return Stamp(step.target_database, **default_fields | fields)

    def resume_from_checkpoint(self, *, completed: bool) -> None:
        """Resume from what an earlier attempt at this step of this job committed. Failed items are retried."""
        totals = self.report.totals
        totals.item_count, totals.batch_count, self.writer.next_position = self.store.run_transaction(
            None, lambda tx: self.checkpoint.restore_attempt(tx, completed=completed)
        )

    def execute(self, step_function: StepFunction) -> None:
        """Call `step_function` and wait for its commits. If it returns, save the checkpoint for the next run."""
        try:
            self.report_progress(self.step.name, 0, None)
            step_function(self)
        finally:
            self.writer.close()
        self.job.progress(self.step.name, self.report.totals.item_count, self.report.totals.item_count)
        self.store.run_transaction(None, self._complete_step)

    def _complete_step(self, tx: Transaction) -> None:
        write_counts = self.report.totals.write_counts
        if write_counts.new + write_counts.changed >= _ANALYZE_THRESHOLD_ROWS:
            documents.refresh_statistics(tx, "document", "stamp", "revision")
        self.checkpoint.save_completed_run(tx)


type StepFunction = Callable[[StepRun], None]
