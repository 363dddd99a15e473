"""Recovery of jobs whose process has died."""

import os
import socket
from datetime import UTC, datetime

from goldhub.common.job_status import JobStatus, StepStatus
from goldhub.common.timestamps import format_timestamp
from goldhub.jobs.lineage_reporting import record_job_end
from goldhub.model.document import Failure
from goldhub.store import checkpoints, jobs, runners
from goldhub.store.database import Store, Transaction
from goldhub.store.tables.jobs import Job

_CRASH_FAILURE = Failure(0, "", "Crashed", "The job's process died: it was killed, or its machine went down.")


def fail_dead_jobs(store: Store) -> list[Job]:
    """Fail the jobs whose process has died, and return the ended jobs whose Prefect run may still be open."""

    def close_dead_jobs(tx: Transaction) -> list[Job]:
        jobs_with_flow_runs = []
        for runner in runners.list_unlocked_runners(tx):
            job = jobs.get_job(tx, runner["job_id"])
            if not job.ended:
                # A restart of PostgreSQL drops the locks of live runners too, until they reconnect.
                if not (runner["silent"] or _has_process_exited(job.id, runner["host"], runner["pid"])):
                    continue
                fail_job(tx, job, _CRASH_FAILURE)
            if job.flow_run_id:
                jobs_with_flow_runs.append(job)
            else:
                runners.remove_runner(tx, job.id)
        return jobs_with_flow_runs

    return store.run_transaction(None, close_dead_jobs)


def fail_job(tx: Transaction, job: Job, cause: Failure) -> None:
    """Mark `job` and its running step as failed with `cause`."""
    job.status, job.ended = JobStatus.FAILED, datetime.now(UTC)
    step_number = job.last_attempted_step
    response = job.step_responses.get(step_number, {})
    if response and StepStatus.from_response(response) is StepStatus.RUNNING:
        failure_fields = {
            "status": StepStatus.FAILED.format_for_step(step_number),
            "success": False,
            "stepEndTime": format_timestamp(job.ended),
        }
        counts = checkpoints.get_committed_counts(tx, job.id, step_number)
        job.step_responses = job.step_responses | {step_number: response | counts | failure_fields}
    else:
        step_number = "0"  # the failure belongs to no step
    jobs.add_failures(tx, job.id, step_number, [cause], [(None, None)])
    jobs.save_row(tx, job)
    record_job_end(tx, job, cause.kind)


def _has_process_exited(job_id: str, host: str, pid: int) -> bool:
    import psutil

    if host != socket.gethostname():
        return False
    if pid == os.getpid():
        return job_id not in runners.local_job_ids
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
