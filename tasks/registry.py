"""The step types, each with its step function and its lineage plan builder."""

from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, runtime_checkable

from goldhub.jobs.context import JobContext
from goldhub.jobs.job import JobRun, StepImplementation
from goldhub.jobs.plan_builder import PlanContext
from goldhub.jobs.step_run import StepFunction, StepRun
from goldhub.lineage.plan import LineagePlan
from goldhub.model.step import Step

# By step type: the package whose step.py defines `run` and whose lineage.py defines `build_plans`. A package is
# imported only when its step runs, since several load heavy libraries.
_STEP_PACKAGES = {
    "ingestion": "ingest",
    "mapping": "map",
    "matching": "match",
    "merging": "merge",
    "mastering": "merge",
    "custom": "custom",
    "rollback": "rollback",
}


@runtime_checkable
class ConfiguredStep(Protocol):
    """A step that takes its arguments from a call instead of a project file: an export or an archive transfer."""

    def __call__(self, run: StepRun) -> None: ...

    def build_plans(self, plan_context: PlanContext) -> list[LineagePlan]: ...


def run_step(run: StepRun) -> None:
    step = run.step
    # A built-in mapping with a hook or an interceptor also runs document by document.
    package = "custom" if step.type == "mapping" and step.runs_user_code else _get_package(step)
    import_module(f"goldhub.tasks.{package}.step").run(run)


def build_plans(plan_context: PlanContext) -> list[LineagePlan]:
    return import_module(f"goldhub.tasks.{_get_package(plan_context.step)}.lineage").build_plans(plan_context)


def import_all_steps() -> None:
    for package in _STEP_PACKAGES.values():
        for module_name in ("step", "lineage"):
            import_module(f"goldhub.tasks.{package}.{module_name}")


def get_implementation(step_function: StepFunction | None = None) -> StepImplementation:
    """Return the implementation that dispatches on each step's type, or that runs `step_function` for every step."""
    plan_builder = step_function.build_plans if isinstance(step_function, ConfiguredStep) else build_plans
    return StepImplementation(step_function or run_step, plan_builder)


def create_job_run(
    context: JobContext, flow: str, steps: Sequence[Step], step_function: StepFunction | None = None
) -> JobRun:
    return JobRun(context, flow, steps, get_implementation(step_function), exclusive=step_function is None)


def _get_package(step: Step) -> str:
    """A step with a project-defined main function is custom whatever its type, except that ingestion reads files."""
    return "custom" if step.module_path and step.type != "ingestion" else _STEP_PACKAGES.get(step.type, "custom")
