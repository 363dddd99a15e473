"""The picklable subset of a step run that the step's code needs in a worker process."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from goldhub.common.errors import UsageError
from goldhub.documents.document_reader import DocumentReader
from goldhub.jobs.step_run import StepRun
from goldhub.model.document import Chunk
from goldhub.model.project import Project
from goldhub.model.step import Step

_thread_state = threading.local()


@dataclass(frozen=True)
class WorkerContext:
    step: Step
    optional_project: Project | None
    reader: DocumentReader
    job_id: str
    user: str
    start_time: datetime

    @classmethod
    def from_run(cls, run: StepRun) -> WorkerContext:
        return cls(run.step, run.job.project, run.reader, run.job.id, run.job.user, datetime.now(UTC))

    @property
    def project(self) -> Project:
        if self.optional_project is None:
            raise UsageError(f"{self.step.name} needs a project. Name one with `project=`.")
        return self.optional_project


@dataclass(frozen=True)
class RemoteChunkProcessor[Result]:
    """Processes chunks in another process. Each worker thread loads the step once per run."""

    worker_context: WorkerContext
    build_processor: Callable[[WorkerContext], Callable[[Chunk], Result]]

    def __call__(self, chunk: Chunk) -> Result:
        run_key = (self.worker_context.job_id, self.worker_context.step.number, self.worker_context.start_time)
        if getattr(_thread_state, "run", None) != run_key:
            _thread_state.work, _thread_state.run = self.build_processor(self.worker_context), run_key
        return _thread_state.work(chunk)
