"""Reports the lineage of each job, step and steward action. An error in building a plan never fails the work."""

import logging
from collections.abc import Callable
from contextlib import suppress
from uuid import UUID

from goldhub.common.errors import GoldhubError, ProjectError, ServiceError
from goldhub.common.job_status import JobStatus, StepStatus, has_completed_all_steps
from goldhub.jobs import webhooks
from goldhub.jobs.context import JobContext
from goldhub.jobs.plan_builder import (
    PlanBuilder,
    PlanContext,
    format_run_name,
)
from goldhub.jobs.step_report import StepReport
from goldhub.jobs.step_run import StepRun
from goldhub.jobs.steward_lineage import build_action_plans
from goldhub.lineage import delivery, runs
from goldhub.lineage.dataset_names import DatasetNames
from goldhub.lineage.plan import LineagePlan
from goldhub.lineage.runs import RunOutcome
from goldhub.model.database import Database
from goldhub.model.step import Step
from goldhub.store import lineage as stored
from goldhub.store.database import Author, Store, Transaction
from goldhub.store.tables.jobs import Job

_SYNCHRONIZED_STEP_TYPES = ("mapping", "matching", "merging", "mastering", "custom")

log = logging.getLogger(__name__)


class StepLineageReporter:
    """`prepare_start` and `prepare_end` each return a callback to run in the transaction that saves the job."""

    def __init__(self, job: JobContext, step: Step, plan_builder: PlanBuilder) -> None:
        self._job, self._step, self._builder = job, step, plan_builder
        self._run_id: UUID | None = None

    def prepare_start(self) -> Callable[[Transaction], None]:
        plans = self._build_plans(StepReport())

        def record_start(tx: Transaction) -> None:
            self._run_id = runs.start_step(tx, self._job.id, format_run_name(self._step), plans)

        return record_start

    def prepare_end(self, run: StepRun) -> Callable[[Transaction], None]:
        step, report = self._step, run.report
        totals, facts, status = report.totals, report.lineage, report.status
        plans = self._build_plans(report)
        is_synchronized = run.checkpoint.processed_all_inputs and _is_output_synchronized(step)
        changed_count = totals.write_counts.new + totals.write_counts.changed
        outcome = RunOutcome(
            "COMPLETE" if status.is_completed else "ABORT" if status is StepStatus.CANCELED else "FAIL",
            report.error_type,
            read=totals.item_count,
            written=changed_count if facts.written_count is None else facts.written_count,
            failed=totals.failed_count,
            replaces=status.is_completed and (facts.is_snapshot or is_synchronized) and step.writes_output,
            quality=facts.input_quality,
        )
        return lambda tx: runs.end_step(tx, self._run_id or UUID(int=0), plans, outcome)

    def _build_plans(self, report: StepReport) -> list[LineagePlan]:
        def build_in_snapshot() -> list[LineagePlan]:
            job = self._job
            with job.store.open_snapshot() as tx:
                plan_context = PlanContext(
                    tx, DatasetNames.from_transaction(tx), job.project, job.id, self._step, report
                )
                try:
                    return list({plan.id: plan for plan in self._builder(plan_context)}.values())
                except Exception as error:
                    # An error in the step's files also fails the step, which reports it.
                    if isinstance(error, ProjectError) and report.status.is_completed:
                        report.messages.append(f"Lineage lacks this step's inputs and columns. {error}")
                    elif not isinstance(error, GoldhubError):
                        log.warning("The plan of %s is incomplete: %s.", plan_context.run_name, type(error).__name__)
                    return _build_fallback_plans(plan_context)

        return self._job.store.call_with_retry(build_in_snapshot)


def record_job_end(tx: Transaction, job: Job, error: str | None = None) -> None:
    succeeded = has_completed_all_steps(job.status, job.step_responses)
    state: runs.RunState = "ABORT" if job.status == JobStatus.CANCELED else "COMPLETE" if succeeded else "FAIL"
    runs.end_job(tx, job.id, RunOutcome(state, error))


def run_action_with_lineage[T](
    store: Store, author: Author, work: Callable[[Transaction], T], path: str | None = None
) -> T:
    """Run a steward's action `work` and store its lineage, in one transaction."""

    def record_outcome(tx: Transaction, entity_types: list[str], outcome: RunOutcome, path: str | None = None) -> None:
        runs.record_action(
            tx, build_action_plans(DatasetNames.from_transaction(tx), author.step or "", entity_types, path), outcome
        )

    def run_and_record(tx: Transaction) -> T:
        result = work(tx)
        if tx.has_written:
            record_outcome(tx, stored.list_changed_entity_types(tx, [tx.revision]), RunOutcome(), path)
        return result

    try:
        return store.run_transaction(author, run_and_record)
    except Exception as error:
        with suppress(ServiceError), store.begin_transaction() as tx:
            record_outcome(tx, [], RunOutcome("FAIL", type(error).__name__))
        raise
    finally:
        delivery.start_delivery(store)
        webhooks.start_delivery(store)


def _is_output_synchronized(step: Step) -> bool:
    """Return whether the output of `step` reflects its whole input."""
    return step.type in _SYNCHRONIZED_STEP_TYPES and not (step.collects_ids or step.exclude_already_processed)


def _build_fallback_plans(plan_context: PlanContext) -> list[LineagePlan]:
    targets = [plan_context.dataset_names.get_collection_dataset(Database.FINAL)]
    with suppress(ProjectError):
        targets = plan_context.get_target_datasets(plan_context.step.target_database, plan_context.step.collections)
    return plan_context.build_plans(plan_context.step.type.capitalize(), [], targets)
