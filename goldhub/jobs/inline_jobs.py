"""Jobs created by server calls. Loaders reuse one job id, so a later call may continue such a job."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from goldhub.common.errors import Conflict
from goldhub.common.job_status import JobStatus, StepStatus
from goldhub.jobs.context import JobContext
from goldhub.jobs.job import JobRun, StepImplementation, check_job_id, compute_final_status, describe_step
from goldhub.jobs.step_run import StepRun
from goldhub.model.document import Document, Failure
from goldhub.model.step import Step
from goldhub.store import jobs
from goldhub.store.database import Transaction
from goldhub.store.job_documents import FLOW_ERROR_STEP_NUMBER
from goldhub.store.tables.jobs import Job

_COUNT_FIELDS = ("totalEvents", "successfulEvents", "failedEvents", "successfulBatches", "failedBatches")


@dataclass(frozen=True)
class CallRequest:
    flow: str | None
    steps: Sequence[str] = ()
    job_id: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    input_flow_entity: str | None = None  # set if `flow` is a Data Hub 4 input flow of this entity


def lock_job(tx: Transaction, job_id: str) -> None:
    """Lock `job_id` until `tx` ends, to serialize the calls on one job."""
    check_job_id(job_id)
    tx.acquire_lock(f"calls on {job_id}")


def open_job(tx: Transaction, context: JobContext, steps: Sequence[Step]) -> Job:
    """Create or continue the job of `context`.

    Between calls it counts as ended, since no call is marked as the last.
    """
    now = datetime.now(UTC)
    if not (job := jobs.find_job(tx, context.id)):
        job = Job(
            id=context.id,
            flow=steps[0].flow_name,
            user=context.user,
            started=now,
            ended=now,
            continuable=True,
        )
        job.hidden = any(step.disable_job_output for step in steps)
        tx.session.add(job)
    if not job.continuable or job.flow != steps[0].flow_name:
        raise Conflict(f'There is already a job "{job.id}", which this call cannot continue. Choose another id.')
    job.steps = job.steps | {step.number: describe_step(step) for step in steps}
    return job


def merge_step_responses(step_number: str, earlier: dict[str, Any] | None, latest: dict[str, Any]) -> dict[str, Any]:
    """Return a step's cumulative response, from its `earlier` and `latest` responses."""
    if not earlier or "totalEvents" not in earlier or "totalEvents" not in latest:
        return latest
    merged = latest | {name: earlier[name] + latest[name] for name in _COUNT_FIELDS}
    if "summary" in earlier and "summary" in latest:
        latest_counts, earlier_counts = latest["summary"]["documents"], earlier["summary"]["documents"]
        merged["summary"] = latest["summary"] | {
            "documents": {name: count + earlier_counts[name] for name, count in latest_counts.items()}
        }
    if merged["failedEvents"] and merged["successfulEvents"]:
        merged |= {
            "status": StepStatus.COMPLETED_WITH_ERRORS.format_for_step(step_number),
            "success": False,
        }
    return merged | {"stepStartTime": earlier["stepStartTime"]}


@dataclass(frozen=True)
class CallResult:
    """The result of one call."""

    job: dict[str, Any]  # with this call's counts
    outputs: dict[str, dict[str, Document]]  # by step, under fullOutput
    first_position: int  # of this call's first batch, in its first step
    last_failure_id: int  # the highest failed item id before this call


def run_call(context: JobContext, steps: Sequence[Step], implementation: StepImplementation) -> CallResult:
    """Run `steps` until one fails, without Prefect, whose overhead would exceed the duration of most calls."""
    with context.store.begin_transaction() as lock_tx:
        lock_job(lock_tx, context.id)
        with context.store.begin_transaction() as tx:
            job = open_job(tx, context, steps)
            earlier_responses, job.step_responses = job.step_responses, {}
            positions = {step.number: jobs.get_next_position(tx, job.id, step.number) for step in steps}
            last_failure_id = jobs.get_last_failure_id(tx)

        has_failed = False

        def continue_step(run: StepRun) -> None:
            run.writer.next_position = positions[run.step.number]
            implementation.run(run)

        def run_unless_failed(step: Step) -> None:
            nonlocal has_failed
            has_failed = has_failed or run.run_step(step).status is StepStatus.FAILED

        try:
            with JobRun(
                replace(context, resume=True), job.flow, steps, replace(implementation, run=continue_step)
            ) as run:
                document = run.run_steps(run_unless_failed)
        finally:
            context.store.run_transaction(
                None, lambda tx: _accumulate_responses(jobs.get_job(tx, context.id), earlier_responses, has_failed)
            )
    return CallResult(document, run.outputs, positions[steps[0].number], last_failure_id)


def record_flow_error(context: JobContext, failure: Failure) -> None:
    """Add `failure`, which belongs to no step, to the ended job of `context`."""

    def add_failure(tx: Transaction) -> None:
        jobs.add_failures(tx, context.id, FLOW_ERROR_STEP_NUMBER, [failure], [(None, None)])
        jobs.get_job(tx, context.id).status = JobStatus.FINISHED_WITH_ERRORS

    context.store.run_transaction(None, add_failure)


def _accumulate_responses(job: Job, earlier_responses: dict[str, Any], has_failed: bool) -> None:
    merged_responses = {
        step_number: merge_step_responses(step_number, earlier_responses.get(step_number), response)
        for step_number, response in job.step_responses.items()
    }
    job.step_responses = earlier_responses | merged_responses
    if earlier_responses and job.status != JobStatus.CANCELED:
        job.status = compute_final_status(job)
    elif has_failed:
        job.status = JobStatus.FAILED
