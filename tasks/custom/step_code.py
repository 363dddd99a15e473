"""A step's loaded code, which transforms documents without writing to the store."""

from collections.abc import Sequence

from goldhub.jobs.content import Content, to_content
from goldhub.jobs.step_context import StepContext
from goldhub.jobs.step_run import StepRun
from goldhub.jobs.worker_context import WorkerContext
from goldhub.model.document import Document
from goldhub.tasks.custom.batch import BatchOutputs, BatchRunner, Extensions
from goldhub.tasks.custom.main_functions import build_main_function


class StepCode:
    """Runs an ingestion, mapping or custom step, built in or not, with its hook and interceptors."""

    def __init__(self, run: StepRun | WorkerContext) -> None:
        self.worker_context = WorkerContext.from_run(run) if isinstance(run, StepRun) else run
        self.context = StepContext(self.worker_context)
        self._extensions = Extensions(self.worker_context, self.context)
        self._main = build_main_function(self.worker_context, self.context)
        self._run = run if isinstance(run, StepRun) else None

    def process_documents(self, documents: Sequence[Document]) -> BatchOutputs:
        """Process `documents` as one batch. Each must be well formed."""
        return self._process_batch([to_content(document) for document in documents])

    def process_in_batches(self, contents: Sequence[Content]) -> BatchOutputs:
        step, processed = self.worker_context.step, BatchOutputs()
        for start in range(0, len(contents), step.batch_size):
            if run := self._run:
                run.report_progress(step.name, run.report.totals.item_count + start, run.report.expected_item_count)
            processed.append_batch(self._process_batch(contents[start : start + step.batch_size]), start)
            if processed.failures and step.stop_on_error:
                break
        return processed

    def _process_batch(self, contents: Sequence[Content]) -> BatchOutputs:
        indexed_contents = [Content.from_fields(position, content) for position, content in enumerate(contents)]
        return BatchRunner(self.worker_context, self.context, indexed_contents).run_step(self._main, self._extensions)
