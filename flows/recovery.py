"""Closing the job and the Prefect flow run of a dead process. Prefect is imported only if there is one."""

from contextlib import suppress
from typing import TYPE_CHECKING
from uuid import UUID

from goldhub.common.errors import ServiceError
from goldhub.common.job_status import JobStatus
from goldhub.flows.local_prefect import LocalPrefect, get_external_api_url
from goldhub.flows.session import open_fail_fast_client
from goldhub.jobs.recovery import fail_dead_jobs
from goldhub.store import runners
from goldhub.store.database import Store
from goldhub.store.tables.jobs import Job

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient

_STATE_TYPES: dict[str, str] = {JobStatus.FINISHED: "COMPLETED", JobStatus.CANCELED: "CANCELLED"}


def recover_dead_jobs(store: Store) -> None:
    """Fail the jobs of dead processes and close their flow runs.

    If Prefect is unreachable, a later call closes them.
    """
    if not (ended_jobs := fail_dead_jobs(store)):
        return
    address = None if get_external_api_url() else LocalPrefect().get_address()
    if not (address or get_external_api_url()):
        return
    from httpx import HTTPError

    # ValueError: the response is not Prefect's.
    with suppress(ServiceError, HTTPError, ValueError), open_fail_fast_client(address) as client:
        for job in ended_jobs:
            _close_flow_run(client, job)
            with store.begin_transaction() as tx:
                runners.remove_runner_if_ended(tx, job.id)


def get_final_state(job: Job) -> tuple[str, str]:
    """Return the type and message of the Prefect state that corresponds to the ended `job`."""
    state_type = _STATE_TYPES.get(job.status, "FAILED")
    return state_type, f"Job {job.id}: {job.status}"


def _close_flow_run(client: SyncPrefectClient, job: Job) -> None:
    from prefect import State
    from prefect.client.schemas import StateType, filters
    from prefect.exceptions import ObjectNotFound

    state_type, message = get_final_state(job)
    try:
        flow_run = client.read_flow_run(UUID(job.flow_run_id))
    except ObjectNotFound:
        return
    # A worker marks the flow run of its dead process as crashed, but does not update the task runs.
    if flow_run.end_time is None or flow_run.state_type == StateType.CRASHED:
        unfinished_types = filters.TaskRunFilterStateType(any_=[StateType.PENDING, StateType.RUNNING])
        for task_run in client.read_task_runs(
            flow_run_filter=filters.FlowRunFilter(id=filters.FlowRunFilterId(any_=[flow_run.id])),
            task_run_filter=filters.TaskRunFilter(state=filters.TaskRunFilterState(type=unfinished_types)),
        ):
            client.set_task_run_state(task_run.id, State(type=StateType(state_type), message=message), force=True)
    if flow_run.end_time is None:
        client.set_flow_run_state(flow_run.id, State(type=StateType(state_type), message=message), force=True)
