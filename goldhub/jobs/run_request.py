"""A request to run a project's flow, and its resolution to steps."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from goldhub.common.errors import Conflict, UsageError
from goldhub.jobs.context import JobContext
from goldhub.model.project import Project
from goldhub.model.step import Step
from goldhub.store import jobs

JobPlan = tuple[JobContext, str, list[Step]]  # (context, flow name, steps): the arguments for running a job


@dataclass(frozen=True)
class RunRequest:
    flow: str
    steps: list[str] | None = None
    options: dict[str, Any] | None = None
    full: bool = False
    confirmed: bool = False

    def build_plan(self, context: JobContext) -> JobPlan:
        project = context.project or Project.find()
        steps = project.load_steps(self.flow, self.steps, self.options)
        configured_context = replace(context, full=self.full, confirmed=self.confirmed, request=asdict(self))
        return configured_context, self.flow, steps


def build_resume_plan(context: JobContext) -> JobPlan:
    """Return a plan for the job of `context` from its first incomplete step, using the current project files."""
    with context.store.open_snapshot() as tx:
        job = jobs.get_job(tx, context.id)
    if job.request is None:
        raise UsageError(f'Job "{job.id}" did not run a flow of the project. Repeat the command that began it.')
    if not job.ended:
        raise Conflict(f'Job "{job.id}" is still running.')
    request = RunRequest(**job.request)
    request = replace(request, confirmed=request.confirmed or context.confirmed)
    context, flow, steps = request.build_plan(replace(context, resume=True))
    remaining_steps: list[Step] = []
    is_outdated = False
    for step in steps:
        completed = job.step_responses.get(step.number, {}).get("success")
        # A later step must rerun to see the new output of earlier steps. An ingest step reads none of it.
        if not completed or (is_outdated and step.type != "ingestion"):
            remaining_steps.append(step)
        # After the last attempted step, a success predates an interrupted resume.
        is_outdated = is_outdated or not completed or step.number == job.last_attempted_step
    return context, flow, remaining_steps
