"""Entry points of the Prefect deployments. Their parameters define the form in Prefect's UI."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

from prefect import State, flow, states

from goldhub.common.errors import GoldhubError
from goldhub.common.host import get_user_name
from goldhub.flows.hub_binding import open_deployed_store
from goldhub.flows.job import deployed_run_states
from goldhub.flows.logs import configure_logging
from goldhub.flows.run import resume_job, run_as_flow
from goldhub.jobs.context import JobContext
from goldhub.jobs.run_request import RunRequest
from goldhub.model.project import Project


@flow(name="goldhub-run", persist_result=False, log_prints=False)
def run_flow(
    project: str,
    flow: str,
    steps: list[int] = [],  # noqa: B006 (the form shows the default)
    full: bool = False,
    options: dict[str, Any] = {},  # noqa: B006
    job_id: str | None = None,
    resume: bool = False,
) -> State[Any]:
    """Run a flow of a Goldhub project.

    Args:
        project: The project's folder, as the worker sees it.
        flow: The flow's name.
        steps: Only these steps, by number. Empty means all.
        full: Do everything again, and not only what changed.
        options: Options that override the steps' own. Prefect keeps them, so put no record values here.
        job_id: The job's id. Empty makes one up.
        resume: Go on with the job that has this id, and retry its failed items.
    """
    request = RunRequest(flow, [str(number) for number in steps] or None, options or None, full)
    return _run_in_current_flow(
        project, job_id, resume_job if resume else lambda context: run_as_flow(*request.build_plan(context))
    )


@flow(name="goldhub-export", persist_result=False, log_prints=False)
def export_changes(
    project: str,
    path: str,
    type: Literal["entity", "record"] = "entity",
    entity: str | None = None,
    table: str | None = None,
) -> State[Any]:
    """Export what has changed since the last export to this path, with deletions. The first has everything.

    Args:
        project: The project's folder, as the worker sees it.
        path: The file to write, from the project's folder, or a URL. {time} in it is filled in.
        type: Entities or records.
        entity: Only this entity type.
        table: If path is a database URL, the table to keep equal to a full export. Write its password as ${NAME}.
    """
    from goldhub.io.data_sources import parse_database_input
    from goldhub.io.object_storage import parse_path
    from goldhub.model.export_request import ExportRequest
    from goldhub.tasks.export import step
    from goldhub.tasks.export.database_export import DatabaseExport

    def run_export(context: JobContext) -> None:
        assert context.project
        request = ExportRequest(type, types=[[entity]] if entity else [])
        if url := parse_database_input(path, context.project.root):
            steps = [step.build_export_step(request)]
            run_as_flow(context, step.EXPORT_FLOW_NAME, steps, DatabaseExport(request, url, table))
            return
        if isinstance(output_path := parse_path(path, context.project.root), Path):
            output_path.parent.mkdir(parents=True, exist_ok=True)
        step_function = step.FileExport(request, output_path, remember=path)
        run_as_flow(context, step.EXPORT_FLOW_NAME, [step.build_export_step(request, path)], step_function)

    return _run_in_current_flow(project, None, run_export)


def _run_in_current_flow(
    project_directory: str, job_id: str | None, run_job: Callable[[JobContext], object]
) -> State[Any]:
    if log_format := os.environ.get("GOLDHUB_LOGS"):
        configure_logging(log_format)
    final_states: list[State[Any]] = []
    token = deployed_run_states.set(final_states)
    try:
        project = Project.find(Path(project_directory))
        with open_deployed_store(project) as store:
            run_job(JobContext(store, project, job_id or str(uuid4()), get_user_name()))
    except Exception as error:
        if not final_states:  # no job ran, so the error concerns the setup and contains no record values
            message = str(error) if isinstance(error, GoldhubError | OSError) else error.__class__.__name__
            return states.Failed(message=message)
    finally:
        deployed_run_states.reset(token)
    return final_states[0] if final_states else states.Completed(message=f"Job {job_id} had already finished.")
