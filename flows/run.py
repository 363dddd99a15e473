"""Running a job as a Prefect flow run. Prefect is imported only once the job exists."""

from collections.abc import Callable, Sequence
from typing import Any

from goldhub.common.job_status import JobStatus
from goldhub.flows.recovery import recover_dead_jobs
from goldhub.flows.session import open_prefect_session
from goldhub.jobs.context import JobContext
from goldhub.jobs.job import JobRun
from goldhub.jobs.run_request import build_resume_plan
from goldhub.jobs.step_run import StepFunction
from goldhub.model.step import Step
from goldhub.store import job_documents, jobs
from goldhub.tasks.registry import create_job_run


def run_as_flow(
    context: JobContext,
    flow: str,
    steps: Sequence[Step],
    step_function: StepFunction | None = None,
    on_started: Callable[[], object] = lambda: None,
) -> dict[str, Any]:
    """Run `steps` as one job, with a Prefect task per step, and return the job document.

    `step_function` replaces the implementation of every step. Neither it nor the options are sent to Prefect.
    """
    with create_job_run(context, flow, steps, step_function) as run:
        on_started()
        _run_steps_with_prefect(run)
        return run.document


def resume_job(context: JobContext) -> dict[str, Any]:
    """Resume the job of `context` and return its job document. A finished job is left as it is."""
    recover_dead_jobs(context.store)  # the job may have crashed
    with context.store.open_snapshot() as tx:
        job = jobs.get_job(tx, context.id)
        if job.status == JobStatus.FINISHED and job.request is not None:
            return job_documents.build_job_document(tx, job)
    return run_as_flow(*build_resume_plan(context))


def _run_steps_with_prefect(run: JobRun) -> None:
    with open_prefect_session(run.context.progress):
        from goldhub.flows.job import run_job_as_flow

        recover_dead_jobs(run.context.store)
        run_job_as_flow(run)
