"""Steps that pass documents in memory and write together at the end, like Data Hub's hubFlowRunner."""

from collections.abc import Sequence

from goldhub.common.errors import Conflict, Forbidden, InputError
from goldhub.documents import editing
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_run import StepRun
from goldhub.model.access import Access
from goldhub.model.database import Database
from goldhub.model.document import Document, Failure
from goldhub.model.identifiers import hash_uris
from goldhub.model.step import Step
from goldhub.store import document_reads, documents, stamps
from goldhub.store.database import Transaction
from goldhub.store.job_documents import IN_MEMORY_SUMMARY_KEY
from goldhub.tasks import registry
from goldhub.tasks.custom.batch import BatchOutputs
from goldhub.tasks.custom.output_rows import build_outcome, to_source_rows
from goldhub.tasks.custom.step_code import StepCode

MASTERING_STEP_TYPES = ("matching", "merging", "mastering")


class ConnectedSteps:
    """A job's step callable. Match and merge steps need stored records, so earlier outputs are written before them."""

    def __init__(self, steps: Sequence[Step], input_documents: Sequence[Document], access: Access) -> None:
        self._steps, self._input_documents, self._access = list(steps), list(input_documents), access
        self._database = steps[0].source_database
        self._pending_writes: list[tuple[Step, Database, list[str], BatchOutputs]] = []
        self.write_failure: Failure | None = None  # as in Data Hub, it is the flow's error and no step's

    def __call__(self, run: StepRun) -> None:
        step = run.step
        if step.type in MASTERING_STEP_TYPES:
            registry.run_step(run)
            return
        run.checkpoint.processed_all_inputs = False
        uris = [document.uri for document in self._input_documents]
        processed = StepCode(run).process_documents(self._input_documents)
        self._pending_writes.append((step, self._database, uris, processed))
        self._input_documents, self._database = processed.documents, step.target_database
        remaining_steps = self._steps[self._steps.index(step) + 1 :]
        has_failed = bool(processed.failures) and (step.stop_on_error or not processed.outputs)
        should_write = not has_failed and (not remaining_steps or remaining_steps[0].type in MASTERING_STEP_TYPES)

        outcome = StepOutcome(
            hash_uris(uris), failures=processed.failures, skipped_count=len(processed.skipped_positions)
        )

        def commit(tx: Transaction) -> StepOutcome:
            for pending_write in self._pending_writes if should_write else ():
                self._write_outputs(tx, run, *pending_write)
            return outcome

        run.report.summary[IN_MEMORY_SUMMARY_KEY] = True
        try:
            run.writer.commit_now(commit)
        except (Conflict, Forbidden, InputError) as error:
            self.write_failure = Failure(0, "", type(error).__name__, str(error))
            run.writer.commit_now(lambda tx: outcome)
        if should_write:
            self._pending_writes = []
        if step.full_output:
            run.report.output = {document.uri: document for document in processed.documents}

    def _write_outputs(
        self,
        tx: Transaction,
        run: StepRun,
        step: Step,
        source_database: Database,
        uris: list[str],
        processed: BatchOutputs,
    ) -> None:
        if not step.writes_output:
            return
        source_rows = {
            row["uri"]: (row, stamp)
            for row, stamp in to_source_rows(document_reads.read_live(tx, source_database, hash_uris(uris)))
        }
        outcome = build_outcome(
            hash_uris(uris),
            processed,
            lambda output: None if output.position is None else source_rows.get(uris[output.position]),
        )
        chunk = outcome.documents
        assert chunk is not None
        for database in {stamp.database for stamp in chunk.stamps.values()}:
            editing.get_updatable_stamps(tx, self._access, database, chunk.keys)
        editing.get_updatable_stamps(tx, self._access, step.target_database, outcome.deletes)
        documents.delete_documents(tx, step.target_database, outcome.deletes)
        documents.write_documents(tx, stamps.add_step_history(tx, chunk, run.job.id, step.name))
