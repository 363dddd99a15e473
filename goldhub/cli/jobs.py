"""`goldhub run` and `goldhub jobs`."""

import json
import sys
from datetime import UTC, datetime
from typing import Any

import click

from goldhub.cli.common import (
    get_log_format,
    job_json_option,
    json_option,
    open_hub,
    print_json,
    print_message,
    print_table,
    project_option,
    show_progress_bars,
)
from goldhub.cli.entity_changes import describe_changes, dry_run_option, print_examples
from goldhub.cli.option_names import translate_keywords
from goldhub.common.job_status import JobStatus, StepStatus

JobDocument = dict[str, Any]

_MAX_SHOWN_FAILURES = 5
_step_option = click.option("--step", help="Only this step's, by number.")


def _parse_options_json(_: click.Context, __: click.Parameter, text: str | None) -> dict[str, Any] | None:
    try:
        options = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None
    if not isinstance(options, dict):
        raise click.BadParameter('it must be a JSON object, such as {"batchSize": 500}.')
    return options or None


@click.command()
@click.argument("flow", required=False)
@click.option("--steps", help="Only these steps, by number: 1,2.")
@click.option("--job-id", help="The job's id, which must be new.")
@click.option("--options", callback=_parse_options_json, metavar="JSON", help="Options that override the steps' own.")
@click.option("--full", is_flag=True, help="Do everything again, and not only what changed.")
@click.option("--resume", metavar="JOB", help="Go on with a job that broke off, and retry its failed items.")
@click.option("--yes", is_flag=True, help="Allow a snapshot to retire most of a source.")
@dry_run_option
@job_json_option
@project_option
def run(
    flow: str | None,
    steps: str | None,
    job_id: str | None,
    options: dict[str, Any] | None,
    full: bool,
    resume: str | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Run a flow of the project."""
    if resume and (steps or job_id or options or full):
        raise click.UsageError("--resume keeps the job's own id, steps and options.")
    if resume and dry_run:
        raise click.UsageError("Give --resume or --dry-run, not both.")
    hub = open_hub()
    with show_progress_bars() as progress:
        if resume:
            if flow and flow != (job_flow := hub.job(resume)["flow"]):
                raise click.UsageError(f'That job ran the flow "{job_flow}".')
            job = hub.resume(resume, confirmed=yes, progress=progress)
        elif flow:
            step_numbers = steps.split(",") if steps is not None else None
            job = hub.run(
                flow,
                step_numbers,
                job_id=job_id,
                options=options,
                full=full,
                confirmed=yes,
                dry_run=dry_run,
                progress=progress,
            )
        else:
            raise click.UsageError(f"Name a flow. The project has: {', '.join(hub.project.flow_names) or 'none'}.")
    if as_json:
        print_json(job)
    if get_log_format() != "json":  # JSON logs already contain the report
        print_job_report(job)
        if dry_run and not as_json:
            print_examples(job)
        if not dry_run and job["jobStatus"] != JobStatus.FINISHED:
            print_message(f"To go on from here: goldhub run --resume {job['jobId']}")
    exit_unless_finished(job)


def print_job_report(job: JobDocument, *, err: bool = True) -> None:
    """Print a line for each step, then the job's first failures."""
    responses = job["stepResponses"]
    rows = [
        (
            step_number,
            response["stepName"],
            StepStatus.from_response(response),
            *_format_event_counts(response),
            _format_step_duration(response),
        )
        for step_number, response in responses.items()
    ]
    if rows:
        print_table(("", "step", "status", "succeeded", "failed", "time"), rows, err=err)
    for response in responses.values():
        for message in (*response.get("messages", ()), *describe_changes(response)):
            print_message(f"{response['stepName']}: {message}", err=err)
    print_job_failures(job, err=err)
    print_job_status(job, err=err)


def print_job_status(job: JobDocument, *, err: bool = True) -> None:
    if job.get("dryRun"):
        print_message(f"Dry run: {job['jobStatus']}. Nothing was stored, and no project file was changed.", err=err)
    else:
        print_message(f"Job {job['jobId']}: {job['jobStatus']}", err=err)


def print_job_failures(job: JobDocument, *, err: bool = True) -> None:
    responses = job["stepResponses"].values()
    for response in responses:
        for error in map(json.loads, (response.get("stepOutput") or [])[:_MAX_SHOWN_FAILURES]):
            print_message(
                ": ".join(filter(None, (response["stepName"], error.get("uri"), error.get("message")))), err=err
            )
    if not job.get("dryRun") and any(response.get("failedEvents") for response in responses):
        print_message(f"To list every failed item: goldhub jobs failed {job['jobId']}", err=err)


def exit_unless_finished(job: JobDocument) -> None:
    if job["jobStatus"] != JobStatus.FINISHED:
        sys.exit(1)


def _format_event_counts(*responses: dict[str, Any]) -> list[str]:
    return [f"{sum(response.get(key, 0) for response in responses):,}" for key in ("successfulEvents", "failedEvents")]


def _format_step_duration(response: dict[str, Any]) -> str:
    return _format_duration(response["stepStartTime"], response.get("stepEndTime"))


def _format_duration(start: str, end: str | None) -> str:
    end_time = datetime.fromisoformat(end) if end else datetime.now(UTC)
    return f"{(end_time - datetime.fromisoformat(start)).total_seconds():,.1f} s"


@click.group(invoke_without_command=True)
@project_option
@click.pass_context
def jobs(ctx: click.Context) -> None:
    """List jobs, look into one, or cancel it."""
    if not ctx.invoked_subcommand:
        ctx.invoke(list_jobs)


@jobs.command("list")
@click.option("--flow", help="Only this flow's.")
@click.option(
    "--status",
    type=click.Choice(["running", "finished", "finished_with_errors", "failed", "canceled", "stop-on-error"]),
)
@click.option("--limit", type=click.IntRange(1, 10**9), default=20, show_default=True)
@json_option
@project_option
def list_jobs(flow: str | None, status: str | None, limit: int, as_json: bool) -> None:
    """The latest jobs, newest first."""
    job_documents = open_hub().jobs(flow, status, limit)
    if as_json:
        return print_json(job_documents)
    rows = [
        (
            job["jobId"],
            job["flow"],
            job["jobStatus"],
            f"{datetime.fromisoformat(job['timeStarted']).astimezone():%Y-%m-%d %H:%M:%S}",
            _format_duration(job["timeStarted"], job.get("timeEnded")),
            _format_event_counts(*job["stepResponses"].values())[1],
            job["user"],
        )
        for job in job_documents
    ]
    return print_table(("job", "flow", "status", "started", "time", "failed", "user"), rows)


@jobs.command()
@click.argument("job_id", metavar="JOB")
@json_option
@project_option
def show(job_id: str, as_json: bool) -> None:
    """A job's steps, progress and first failures."""
    hub = open_hub()
    job = hub.job(job_id)
    if as_json:
        return print_json(job)
    print_job_report(job, err=False)
    for failure in hub.failed_items(job_id, "0"):  # failures outside any step
        print_message(failure["message"], err=False)
    if progress := job.get("progress"):
        total = f" of {progress['total']:,}" if progress["total"] else ""
        print_message(f"Now: {progress['label']}, {progress['done']:,}{total}", err=False)
    if job.get("flowRunUrl"):
        print_message(f"In Prefect: {job['flowRunUrl']}", err=False)
    return None


@jobs.command()
@click.argument("job_id", metavar="JOB")
@_step_option
@json_option
@project_option
def batches(job_id: str, step: str | None, as_json: bool) -> None:
    """A job's batches."""
    batch_documents = open_hub().batches(job_id, step)
    if as_json:
        return print_json(batch_documents)
    rows = [
        (batch["stepNumber"], batch["batchId"], batch["batchStatus"], len(batch["uris"]), batch.get("error"))
        for batch in batch_documents
    ]
    return print_table(("step", "batch", "status", "items", "first error"), rows)


@jobs.command()
@click.argument("job_id", metavar="JOB")
@_step_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with each item's content and stack.")
@project_option
def failed(job_id: str, step: str | None, as_json: bool) -> None:
    """Every failed item of a job, with its cause."""
    failures = open_hub().failed_items(job_id, step)
    if as_json:
        return print_json(failures)
    return print_table(
        ("step", "item", "kind", "cause"),
        [
            (failure["step"], failure["item"], failure["kind"], translate_keywords(failure["message"]))
            for failure in failures
        ],
    )


@jobs.command()
@click.argument("job_id", metavar="JOB")
@project_option
def cancel(job_id: str) -> None:
    """Ask a running job to stop. What it has committed stays."""
    open_hub().cancel(job_id)
    print_message(f"Job {job_id} will stop after its present batch.")


COMMANDS = [run, jobs]
