"""Step-by-step execution of a job, and maintenance of its job document. The Prefect flows wrap this."""

import errno
import re
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Self

import orjson

from goldhub.common.errors import GoldhubError, InputError, ProjectError, ServiceError, TransientError, UsageError
from goldhub.common.job_status import JobStatus, StepStatus, get_step_statuses
from goldhub.common.timestamps import format_timestamp
from goldhub.jobs import webhooks
from goldhub.jobs.content import to_permission_objects
from goldhub.jobs.context import JobContext, StepStopped
from goldhub.jobs.lease import JobLease, set_event_on_signal
from goldhub.jobs.lineage_reporting import StepLineageReporter, record_job_end
from goldhub.jobs.plan_builder import PlanBuilder
from goldhub.jobs.recovery import fail_dead_jobs, fail_job
from goldhub.jobs.step_report import StepReport
from goldhub.jobs.step_run import StepFunction, StepRun
from goldhub.lineage import delivery, runs
from goldhub.model.database import Database
from goldhub.model.deployed_documents import list_deployed_files, read_deployed_document
from goldhub.model.document import Document, Failure
from goldhub.model.envelope import rows_to_chunk, split_envelope
from goldhub.model.project import Project
from goldhub.model.step import Step
from goldhub.store import checkpoints, documents, job_documents, jobs
from goldhub.store.database import Author, Transaction
from goldhub.store.tables.jobs import Job

_SYSTEM_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENOMEM)
_RETRY_DELAYS_SECONDS = (0.2, 1.0, 3.0)  # before resuming a step after a transient error


@dataclass(frozen=True)
class StepImplementation:
    """The functions that a job calls for each of its steps."""

    run: StepFunction
    build_plans: PlanBuilder


class JobRun:
    """A context manager that starts and ends a job. Call `run_steps` inside it."""

    def __init__(
        self,
        context: JobContext,
        flow: str,
        steps: Sequence[Step],
        implementation: StepImplementation,
        *,
        exclusive: bool = False,
    ) -> None:
        """An `exclusive` job waits for earlier exclusive jobs on the same flow or entity type."""
        check_job_id(context.id)
        self.context, self.steps, self._implementation = context, steps, implementation
        self.document: dict[str, Any] = {}  # set when the job has finished
        self.pending_error: BaseException | None = None  # a step's UsageError or a signal, re-raised on exit
        self._stopped_on_error = self._has_system_error = self._aborted = False
        self.outputs: dict[str, dict[str, Document]] = {}
        self.lease = JobLease(context, _get_claims(flow, steps) if exclusive else ())
        self.job = Job(
            id=context.id,
            flow=flow,
            user=context.user,
            started=datetime.now(UTC),
            steps={step.number: describe_step(step) for step in steps},
            hidden=any(step.disable_job_output for step in steps),
            request=context.request,
        )

    def __enter__(self) -> Self:
        try:
            self.lease.acquire()
            self.job = self.context.store.run_transaction(
                Author(self.context.user, flow=self.job.flow, step="deploy"), self._start_job
            )
        except BaseException:
            self.lease.release(ended=False)
            raise
        self.lease.start_heartbeat()
        return self

    def _start_job(self, tx: Transaction) -> Job:
        job = self.job
        if self.context.resume:
            job = jobs.get_job(tx, job.id)
            job.steps, job.status, job.ended = job.steps | self.job.steps, JobStatus.STARTED, None
            job.attempt += 1
            checkpoints.delete_step_progress(tx, job.id, "0")
        else:
            jobs.create_job(tx, job)
        self.lease.register_runner(tx)
        if self.context.project:
            deploy_project(tx, self.context.project)
        runs.start_job(tx, job.id, job.flow)
        return job

    def __exit__(self, error_type: object, error: BaseException | None, error_traceback: object) -> None:
        """End the job, however the block exited."""
        try:
            if isinstance(error, Exception) and not self.document:
                self.abort_job(error)
            elif error and not self.document:
                self.context.canceled.set()
                self.finish_job()
        finally:
            self.lease.release(ended=bool(self.document))
        (delivery.start_delivery if self.job.continuable else delivery.wait_for_delivery)(self.context.store)
        if self.pending_error and not error:
            raise self.pending_error

    @property
    def should_continue(self) -> bool:
        return not (
            self._stopped_on_error or self._has_system_error or self.pending_error or self.context.canceled.is_set()
        )

    def abort_job(self, error: Exception) -> None:
        """Fail the job for an `error` outside the steps.

        If the database is unavailable, a later command records the failure.
        """
        self.pending_error, self._aborted = error, True
        with suppress(ServiceError):
            with self.context.store.begin_transaction() as tx:
                fail_job(tx, self.job, _to_failure(error))
                document = job_documents.build_job_document(tx, self.job)
            self.document = document

    def wait_for_blocking_jobs(self) -> None:
        """Block until earlier jobs on the same flow or entity type have ended."""
        try:
            while self.should_continue and (blocking_job_id := self.lease.find_blocking_job()):
                self.context.progress(f"Waiting for job {blocking_job_id}", 0, None)
                self.context.canceled.wait(0.2)
                fail_dead_jobs(self.context.store)
        except KeyboardInterrupt:
            self.context.canceled.set()

    def run_steps(self, run_step: Callable[[Step], object] | None = None) -> dict[str, Any]:
        """Run the steps in order, end the job and return its job document.

        `run_step` wraps `self.run_step`, for example in a Prefect task.
        """
        self.wait_for_blocking_jobs()
        for step in self.steps:
            if self.should_continue:
                (run_step or self.run_step)(step)
        return self.finish_job()

    def run_step(self, step: Step) -> StepReport:
        step_number, start_time = step.number, format_timestamp(datetime.now(UTC))
        previous_response = self.job.step_responses.get(step_number)
        self.job.last_attempted_step = step_number
        self.context.row_cache.set_capacity_for_steps(
            [later_step.type for later_step in self.steps[self.steps.index(step) + 1 :]]
        )
        running_response = {
            "stepStartTime": start_time,
            "stepName": step.name,
            "stepDefinitionType": step.type,
            "status": StepStatus.RUNNING.format_for_step(step_number),
        }
        lineage_reporter = StepLineageReporter(self.context, step, self._implementation.build_plans)
        self._save_step_response(step_number, running_response, lineage_reporter.prepare_start())
        for delay_seconds in (*_RETRY_DELAYS_SECONDS, None):
            run = self.context.store.call_with_retry(lambda: StepRun(self.context, step))
            if previous_response:
                run.resume_from_checkpoint(completed=previous_response.get("success", False))
            try:
                run.report.status = self._attempt_step(run, can_retry=delay_seconds is not None)
                break
            except TransientError:
                previous_response = previous_response or running_response
                self.context.canceled.wait(delay_seconds)
        report = run.report
        if report.status.is_completed:
            self.job.last_completed_step = step_number
        self.outputs[step_number] = report.output
        record_end = lineage_reporter.prepare_end(run)
        self._save_step_response(step_number, report.build_response(step, start_time), record_end)
        self._stopped_on_error = report.status is not StepStatus.COMPLETED and step.stop_on_error
        return report

    def _attempt_step(self, run: StepRun, can_retry: bool) -> StepStatus:
        canceled = self.context.canceled
        try:
            with set_event_on_signal(canceled):
                run.execute(self._implementation.run)
        except (Exception, SystemExit) as error:
            if isinstance(error, StepStopped) or canceled.is_set():
                return StepStatus.CANCELED
            if isinstance(error, TransientError) and can_retry:
                raise
            run.report.error_type = type(error).__name__
            self._record_failure(run.step, error)
            return StepStatus.FAILED
        except BaseException as interrupt:
            canceled.set()
            self.pending_error = None if isinstance(interrupt, KeyboardInterrupt) else interrupt
            return StepStatus.CANCELED
        if run.report.totals.failed_count:
            return StepStatus.COMPLETED_WITH_ERRORS if run.report.totals.succeeded_count else StepStatus.FAILED
        return StepStatus.COMPLETED

    def _record_failure(self, step: Step, error: BaseException) -> None:
        if isinstance(error, UsageError):
            self.pending_error = error
        self._has_system_error = _is_system_error(error)
        failures = [_to_failure(error)]
        self.context.store.run_transaction(
            None, lambda tx: jobs.add_failures(tx, self.job.id, step.number, failures, [(None, None)])
        )

    def _save_step_response(
        self, step_number: str, response: dict[str, Any], record_lineage: Callable[[Transaction], None]
    ) -> None:
        self.job.step_responses = self.job.step_responses | {step_number: response}
        self.job.status = response["status"]

        def save_response(tx: Transaction) -> None:
            jobs.save_row(tx, self.job)
            record_lineage(tx)

        self.context.store.run_transaction(None, save_response)
        delivery.start_delivery(self.context.store)
        webhooks.start_delivery(self.context.store)

    def save_job(self) -> None:
        self.context.store.run_transaction(None, lambda tx: jobs.save_row(tx, self.job))

    def finish_job(self) -> dict[str, Any]:
        """End the job and return its job document."""
        if self._aborted:
            return self.document
        self.job.status, self.job.ended = self._get_final_status(), datetime.now(UTC)

        def end_job(tx: Transaction) -> dict[str, Any]:
            jobs.save_row(tx, self.job)
            record_job_end(tx, self.job)
            return job_documents.build_job_document(tx, self.job)

        document = self.context.store.run_transaction(None, end_job)
        for step_number, output in self.outputs.items():
            if output:
                document["stepResponses"][step_number]["fullOutput"] = {
                    uri: to_content_object(output_document) for uri, output_document in output.items()
                }
        self.document = document
        return document

    def _get_final_status(self) -> JobStatus:
        if self.context.canceled.is_set():
            return JobStatus.CANCELED
        if self._has_system_error:
            return JobStatus.FAILED
        return JobStatus.STOPPED_ON_ERROR if self._stopped_on_error else compute_final_status(self.job)


def check_job_id(job_id: str) -> None:
    if not re.fullmatch(r"[\w.:@+=-]{1,200}", job_id):
        raise UsageError("A job id has 1 to 200 letters, digits and any of _ . : @ + = -")


def compute_final_status(job: Job) -> JobStatus:
    """Return the final status of a `job` that was not stopped."""
    return JobStatus.from_step_statuses(get_step_statuses(job.step_responses).values())


def _is_system_error(error: BaseException) -> bool:
    """Return whether a service or the machine caused `error`, and not the step's input. Later steps would fail too."""
    os_errors = (cause for cause in (error, error.__cause__, error.__context__) if isinstance(cause, OSError))
    return isinstance(error, ServiceError | MemoryError) or any(cause.errno in _SYSTEM_ERRNOS for cause in os_errors)


def _to_failure(error: BaseException) -> Failure:
    stack = None if isinstance(error, GoldhubError | OSError) else "".join(traceback.format_exception(error))
    return Failure(0, "", type(error).__name__, str(error), stack=stack)


def _get_claims(flow: str, steps: Sequence[Step]) -> list[str]:
    return [f"flow {flow}", *(f"entity {step.entity_type}" for step in steps if step.entity_type)]


def deploy_project(tx: Transaction, project: Project) -> None:
    """Write the project's artifacts and its src/main/ml-data to both databases, as Data Hub does."""
    parsed_documents = []
    for file in list_deployed_files(project):
        # `goldhub check` reports an invalid file. It must not stop the flows that do not use it.
        with suppress(InputError, ProjectError):
            parsed_documents.append(split_envelope(read_deployed_document(project, file), Database.FINAL))
    documents.write_documents(
        tx,
        rows_to_chunk(
            (row, replace(stamp, database=database)) for row, stamp in parsed_documents for database in Database
        ),
    )


def to_content_object(document: Document) -> dict[str, Any]:
    """Return `document` in the format of Data Hub's responses."""
    value = orjson.loads(document.value) if document.format == "json" else document.value.decode(errors="replace")
    permissions = to_permission_objects(document.permissions)
    context = {"collections": document.collections, "permissions": permissions, "metadata": document.metadata}
    return {"uri": document.uri, "value": value, "context": context}


def describe_step(step: Step) -> dict[str, Any]:
    names = {"name": step.name, "stepDefinitionName": step.definition_name, "stepDefinitionType": step.type}
    return {"stepId": step.step_id, **names, "options": step.options}
