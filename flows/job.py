"""The Prefect flow of a job, with one task per step, named after the step."""

import re
from contextvars import ContextVar
from typing import Any

from prefect import Flow, State, get_run_logger
from prefect.client.schemas.objects import StateType
from prefect.context import FlowRunContext
from prefect.exceptions import TerminationSignal
from prefect.utilities.urls import url_for

from goldhub.flows.dask_cluster import connect_dask_cluster
from goldhub.flows.progress_reporting import report_to_prefect
from goldhub.flows.recovery import get_final_state
from goldhub.flows.session import build_unreachable_error
from goldhub.jobs.job import JobRun
from goldhub.tasks.task import run_step_as_task

# Set by a deployed flow, whose own run then contains the step tasks. The job's final state is appended to the list.
deployed_run_states: ContextVar[list[State[Any]] | None] = ContextVar("deployed_run", default=None)


def run_job_as_flow(run: JobRun) -> None:
    if (final_states := deployed_run_states.get()) == []:
        final_states.append(_run_steps_as_tasks(run, rename=True))
        return

    def run_steps() -> State[Any]:
        return _run_steps_as_tasks(run)

    flow = Flow(
        run_steps,
        name=to_prefect_name(run.job.flow),
        flow_run_name=lambda: _format_run_name(run),
        validate_parameters=False,
        persist_result=False,
        retries=0,  # overrides the configured default: a job that has ended cannot run again
        log_prints=False,  # project code may print record values
    )
    try:
        flow(return_state=True)
    except Exception as error:  # raised by Prefect: the job handles its own errors
        # If the job has ended, only its final state report was lost, and a later command resends it.
        if not (run.document or run.pending_error):
            raise build_unreachable_error(error) from None
    else:
        run.lease.flow_run_open = False
    if isinstance(run.pending_error, TerminationSignal):  # the job is closed; exit with the signal's status
        run.pending_error = SystemExit(128 + run.pending_error.signal)


def to_prefect_name(name: str) -> str:
    return re.sub("[/%&><]", "-", name)


def _format_run_name(run: JobRun) -> str:
    return f"{run.job.flow} {run.job.id}"


def _run_steps_as_tasks(run: JobRun, *, rename: bool = False) -> State[Any]:
    context = FlowRunContext.get()
    assert context and context.flow_run
    try:
        run.job.flow_run_id, run.job.flow_run_url = str(context.flow_run.id), url_for(context.flow_run)
        run.lease.flow_run_open = True
        run.save_job()
        if rename:
            context.client.set_flow_run_name(context.flow_run.id, _format_run_name(run))
        get_run_logger().info("Job %s of flow %s", run.job.id, run.job.flow, extra={"job": run.job.id})
        with report_to_prefect(run, context), connect_dask_cluster(run.context):
            run.run_steps(lambda step: run_step_as_task(run, step, to_prefect_name(step.name)))
    except Exception as error:  # Prefect would log the error's message and pickle the error
        run.abort_job(error)
    state_type, message = get_final_state(run.job)
    return State(type=StateType(state_type), message=message)
