"""Publishing a job's progress and summary as Prefect artifacts, and polling Prefect for cancellation."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any
from uuid import UUID

import httpx
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException

from goldhub.common.job_status import get_step_statuses
from goldhub.jobs.job import JobRun

_POLL_INTERVAL_SECONDS = 2
_IGNORED_ERRORS = (httpx.HTTPError, PrefectException)  # a reporting failure must not fail the job


@contextmanager
def report_to_prefect(run: JobRun, context: FlowRunContext) -> Iterator[None]:
    stop_event = threading.Event()
    thread = threading.Thread(
        target=copy_context().run, args=(_run_reporting_loop, run, context, stop_event), daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _run_reporting_loop(run: JobRun, context: FlowRunContext, stop_event: threading.Event) -> None:
    client: Any = context.client
    flow_run_id = UUID(run.job.flow_run_id)

    def create_artifact(artifact_type: str, data: Any, description: str, key: str | None = None) -> UUID:
        artifact = ArtifactCreate(
            type=artifact_type, key=key, data=data, description=description, flow_run_id=flow_run_id
        )
        return client.create_artifact(artifact).id

    progress_artifact_id = None
    with suppress(*_IGNORED_ERRORS):
        progress_artifact_id = create_artifact("progress", 0.0, f"Job {run.job.id}")
    while not stop_event.wait(_POLL_INTERVAL_SECONDS):
        with suppress(*_IGNORED_ERRORS):
            state = client.read_flow_run(flow_run_id).state
            if state.is_cancelling() or state.is_cancelled():
                run.context.canceled.set()
            if progress_artifact_id:
                client.update_artifact(progress_artifact_id, ArtifactUpdate(data=_compute_percent_complete(run)))
    with suppress(*_IGNORED_ERRORS):
        key = re.sub("[^a-z0-9]+", "-", f"goldhub-{run.job.flow.lower()}")
        create_artifact("markdown", _render_summary(run), f"Job {run.job.id}", key)
        if progress_artifact_id:
            client.update_artifact(progress_artifact_id, ArtifactUpdate(data=_compute_percent_complete(run)))


def _compute_percent_complete(run: JobRun) -> float:
    statuses = get_step_statuses(run.job.step_responses)
    completed_step_count = sum(statuses[step.number].is_completed for step in run.steps if step.number in statuses)
    step_progress = run.lease.progress
    step_fraction = (
        step_progress["done"] / step_progress["total"]
        if step_progress and step_progress["total"] and not run.job.ended
        else 0
    )
    return round(100 * min(1, (completed_step_count + min(step_fraction, 0.99)) / max(1, len(run.steps))), 1)


def _render_summary(run: JobRun) -> str:
    columns = {
        "Step": "stepName",
        "Status": "status",
        "Succeeded": "successfulEvents",
        "Failed": "failedEvents",
    }
    rows = [[str(response.get(key, "")) for key in columns.values()] for response in run.job.step_responses.values()]
    escaped_rows = [[re.sub(r"[^\w ,.-]", lambda match: f"&#{ord(match[0])};", cell) for cell in row] for row in rows]
    table = [f"| {' | '.join(row)} |" for row in (list(columns), ["---"] * len(columns), *escaped_rows)]
    details_hint = f"`goldhub jobs show {run.job.id}` gives the details."
    return "\n".join(
        [f"Job `{run.job.id}`: **{run.job.status}**", "", *table, "", *_render_entity_changes(run), details_hint]
    )


def _render_entity_changes(run: JobRun) -> Iterator[str]:
    for step_number, response in run.job.step_responses.items():
        if changes := response.get("summary", {}).get("entityChanges"):
            counts = ", ".join(f"{count:,} {change}" for change, count in changes.items())
            yield f"Entities in step {step_number}: {counts}.\n"
