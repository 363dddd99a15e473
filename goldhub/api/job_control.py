"""Running flows, and querying, resuming and canceling jobs."""

from collections.abc import Sequence
from typing import Any

from goldhub.api.base import HubBase
from goldhub.common.errors import Conflict
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.flows import background
from goldhub.flows.recovery import recover_dead_jobs
from goldhub.flows.run import resume_job, run_as_flow
from goldhub.jobs.run_request import RunRequest
from goldhub.store import job_documents, jobs, runners
from goldhub.store.database import Transaction
from goldhub.store.job_search import JobFilter
from goldhub.store.tables.jobs import Job

StepNumbers = Sequence[str | int] | None


class JobControl(HubBase):
    def run(
        self,
        flow: str,
        steps: StepNumbers = None,
        *,
        job_id: str | None = None,
        options: dict[str, Any] | None = None,
        full: bool = False,
        confirmed: bool = False,
        dry_run: bool = False,
        progress: ProgressCallback = discard_progress,
    ) -> dict[str, Any]:
        """Run `flow`, or only the step numbers in `steps`, and return the job document. Check its `jobStatus`.

        With `dry_run` nothing is stored, and a merge step's summary has `examples` of its `entityChanges`.
        """
        request = self._build_request(flow, steps, options, full, confirmed)
        if dry_run:
            from goldhub.api.dry_run import open_dry_run_session, run_dry_job

            with open_dry_run_session(self.session, self.project) as session:
                return run_dry_job(session, request.build_plan(session.create_job_context(job_id, progress=progress)))
        return run_as_flow(*request.build_plan(self.session.create_job_context(job_id, progress=progress)))

    def start_run(
        self,
        flow: str,
        steps: StepNumbers = None,
        *,
        job_id: str | None = None,
        options: dict[str, Any] | None = None,
        full: bool = False,
        confirmed: bool = False,
    ) -> str:
        """Start `run` in a separate process and return the job id immediately."""
        context, _, _ = self._build_request(flow, steps, options, full, confirmed).build_plan(
            self.session.create_job_context(job_id)
        )
        background.start_background_job(context)
        return context.id

    def _build_request(
        self, flow: str, steps: StepNumbers, options: dict[str, Any] | None, full: bool, confirmed: bool
    ) -> RunRequest:
        self.project.load_flow(flow)  # raises for an unknown flow before any service starts
        return RunRequest(flow, [str(number) for number in steps] if steps else None, options, full, confirmed)

    def resume(
        self, job_id: str, *, confirmed: bool = False, progress: ProgressCallback = discard_progress
    ) -> dict[str, Any]:
        """Resume the job from its last committed batch and retry its failed items."""
        return resume_job(self.session.create_job_context(job_id, confirmed=confirmed, progress=progress))

    def cancel(self, job_id: str) -> None:
        """Request cancellation of a job, in whichever process it runs. Committed batches are kept."""
        recover_dead_jobs(self.store)
        with self.store.begin_transaction() as tx:
            job = jobs.get_job(tx, job_id)
            if job.ended or not runners.request_cancellation(tx, job_id):
                raise Conflict(f'Job "{job_id}" is not running: it is {job.status}.')

    def job(self, job_id: str) -> dict[str, Any]:
        """Return the job document. For a running job it has `progress`: a label, `done` and `total`."""
        recover_dead_jobs(self.store)
        with self.session.snapshot() as tx:
            return build_job_documents(tx, [jobs.get_job(tx, job_id)])[0]

    def jobs(
        self, flow: str | None = None, status: str | None = None, limit: int | None = 20, offset: int = 0
    ) -> list[dict[str, Any]]:
        """Return job documents, newest first. The status `running` matches any job that has not ended."""
        recover_dead_jobs(self.store)
        job_filter = JobFilter(flows=[flow] if flow else None, status=status)
        with self.session.snapshot() as tx:
            return build_job_documents(tx, jobs.get_jobs(tx, job_filter.find_job_ids(tx, offset, limit)))

    def batches(self, job_id: str, step: str | None = None, only: str | None = None) -> list[dict[str, Any]]:
        with self.session.snapshot() as tx:
            return job_documents.build_batch_documents(tx, job_id, step, only)

    def failed_items(self, job_id: str, step: str | None = None, limit: int | None = None) -> list[dict[str, Any]]:
        """Return each failure's step, item, kind, message, content and stack. A step-level failure has no item."""
        fields = {"item", "kind", "message", "content", "stack"}
        with self.session.snapshot() as tx:
            failures = job_documents.list_failed_items(tx, jobs.get_job(tx, job_id).id, step, limit)
            return [{"step": failure.step_number, **failure.model_dump(include=fields)} for failure in failures]


def build_job_documents(tx: Transaction, job_rows: Sequence[Job]) -> list[dict[str, Any]]:
    progress = runners.get_progress_by_job(tx)
    return [
        job_documents.build_job_document(tx, job) | ({} if job.ended else {"progress": progress.get(job.id)})
        for job in job_rows
    ]
