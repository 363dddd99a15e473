"""A step as a Prefect task. Prefect receives counts and error types, never an error message or a record value."""

from typing import Any

from prefect import State, Task, cache_policies, get_run_logger, states

from goldhub.common.job_status import StepStatus
from goldhub.jobs.job import JobRun
from goldhub.model.step import Step
from goldhub.store import jobs


def run_step_as_task(run: JobRun, step: Step, task_name: str) -> None:
    # A closure, so that Prefect neither inspects nor copies the job and the step's options.
    def run_step() -> State[Any]:
        return _run_and_report(run, step)

    task = Task(
        run_step,
        name=task_name,
        task_run_name=lambda: task_name,
        description=f"A Goldhub {step.type} step.",
        cache_policy=cache_policies.NO_CACHE,
        persist_result=False,
        retries=0,
    )
    task(return_state=True)


def _run_and_report(run: JobRun, step: Step) -> State[Any]:
    try:
        report = run.run_step(step)
    except Exception as error:
        run.abort_job(error)
        return states.Failed(message=type(error).__name__)
    totals, status_text = report.totals, report.status.format_for_step(step.number)
    message = f"{status_text}: {totals.succeeded_count} items succeeded, {totals.failed_count} failed"
    if report.status is StepStatus.COMPLETED:
        get_run_logger().info(message, extra={"job": run.job.id})
        return states.Completed(message=message)
    failure_counts = run.context.store.run_transaction(
        None, lambda tx: jobs.count_failures_by_type(tx, run.job.id, step.number)
    )
    message += "".join(f"; {count} x {error_type}" for error_type, count in failure_counts.items())
    get_run_logger().warning(message, extra={"job": run.job.id})
    return (states.Cancelled if run.context.canceled.is_set() else states.Failed)(message=message)
