"""Flow and job routes: Data Hub's resources, and Goldhub's routes to start and cancel jobs."""

from datetime import datetime
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field

from goldhub.api.datahub.documents import build_document
from goldhub.api.datahub.flow_runner_xml import parse_flow_runner_xml
from goldhub.api.datahub.jobs import JobFilter, JobQueryService
from goldhub.api.datahub.remote_calls import RemoteCallService
from goldhub.api.datahub.types import CallRequest
from goldhub.common.errors import NotFound
from goldhub.common.timestamps import parse_timestamp
from goldhub.server.errors import HttpError, build_json_response
from goldhub.server.parameters import (
    Limit,
    PageLength,
    Payload,
    Start,
    declare_resource_parameter,
    describe_request_body,
    parse_json_object,
    validate_body,
)
from goldhub.server.request_bodies import MAX_PAGE_SIZE
from goldhub.server.routing import Operator, Reader, create_router

ROUTES = create_router("Flows and jobs")

OptionalString = str | None
OptionalStrings = list[str] | None


@ROUTES.get("/v1/resources/mlJobs")
def get_ml_jobs(
    hub: Reader,
    job_id: Annotated[OptionalString, declare_resource_parameter("jobid")] = None,
    status: Annotated[OptionalString, declare_resource_parameter("status")] = None,
    flows: Annotated[OptionalStrings, declare_resource_parameter("flowNames")] = None,
    flow: Annotated[OptionalString, declare_resource_parameter("flow-name")] = None,
) -> Response:
    """Job documents by id, status or flow, newest first."""
    if job_id and status:
        raise HttpError(400, "Invalid request")
    if job_id:
        _, jobs = JobQueryService(hub).find_jobs(JobFilter(ids=[job_id]))
        return build_json_response({"job": jobs[0]}) if jobs else Response(media_type="application/json")
    if flows and not status:
        jobs_by_flow = {name: JobQueryService(hub).get_flow_jobs(name) for name in flows}
        return build_json_response(
            {
                name: {"jobIds": job_ids, "latestJob": {"job": job}} if job_ids else {}
                for name, (job_ids, job) in jobs_by_flow.items()
            }
        )
    if not (status or flow):
        raise HttpError(400, "Incorrect options")
    job_filter = JobFilter(status_words=status) if status else JobFilter(flow_in_any_case=flow)
    return build_json_response(
        [{"job": job} for job in JobQueryService(hub).find_jobs(job_filter, limit=MAX_PAGE_SIZE)[1]]
    )


@ROUTES.get("/v1/resources/hubJobs")
def search_hub_jobs(
    hub: Reader,
    ids: Annotated[OptionalStrings, declare_resource_parameter("jobId")] = None,
    statuses: Annotated[OptionalStrings, declare_resource_parameter("jobStatus")] = None,
    users: Annotated[OptionalStrings, declare_resource_parameter("user")] = None,
    flows: Annotated[OptionalStrings, declare_resource_parameter("flowName")] = None,
    step_names: Annotated[OptionalStrings, declare_resource_parameter("stepName")] = None,
    step_types: Annotated[OptionalStrings, declare_resource_parameter("stepDefinitionType")] = None,
    started_from: Annotated[OptionalString, declare_resource_parameter("startTimeBegin")] = None,
    started_until: Annotated[OptionalString, declare_resource_parameter("startTimeEnd")] = None,
    ended_from: Annotated[OptionalString, declare_resource_parameter("endTimeBegin")] = None,
    ended_until: Annotated[OptionalString, declare_resource_parameter("endTimeEnd")] = None,
    page: Start = 1,
    length: PageLength = 100,
) -> Response:
    """Jobs with their steps. `start` is a page number. One step must pass all the step and time filters."""
    start_range, end_range = (
        (parse_timestamp(range_start) if range_start else None, parse_timestamp(range_end) if range_end else None)
        for range_start, range_end in ((started_from, started_until), (ended_from, ended_until))
    )
    job_filter = JobFilter(ids, statuses, users, flows, step_names, step_types, start_range, end_range)
    total, jobs = JobQueryService(hub).find_jobs(job_filter, (page - 1) * length, length)
    return build_json_response(
        {"total": total, "start": page, "pageLength": length, "results": list(map(_summarize_job, jobs))}
    )


def _summarize_job(job: dict[str, Any]) -> dict[str, Any]:
    steps = sorted(map(_summarize_step, job["stepResponses"].values()), key=lambda step: step["stepStartTime"])
    return {
        **{name: job[name] for name in ("jobId", "jobStatus", "user")},
        "flowName": job["flow"],
        "startTime": steps[0]["stepStartTime"] if steps else job["timeStarted"],
        "endTime": steps[-1]["stepEndTime"] if steps else job.get("timeEnded"),
        "stepResponses": steps,
    }


def _summarize_step(step: dict[str, Any]) -> dict[str, Any]:
    start_time, end_time = step["stepStartTime"], step.get("stepEndTime")
    duration_seconds = (
        end_time and (datetime.fromisoformat(end_time) - datetime.fromisoformat(start_time)).total_seconds()
    )
    return {
        "stepName": step["stepName"],
        "stepDefinitionType": step["stepDefinitionType"],
        "stepStatus": step["status"],
        "stepStartTime": start_time,
        "stepEndTime": end_time,
        "duration": end_time and f"PT{duration_seconds:.3f}S",
        "failedItemCount": step.get("failedEvents", 0),
        "successfulItemCount": step.get("successfulEvents", 0),
    }


@ROUTES.get("/v1/resources/mlBatches")
def get_ml_batches(
    hub: Reader,
    job_id: Annotated[OptionalString, declare_resource_parameter("jobid")] = None,
    step: Annotated[OptionalString, declare_resource_parameter("step")] = None,
    batch_id: Annotated[OptionalString, declare_resource_parameter("batchid")] = None,
) -> Response:
    """The batch documents of a job's step, or one by its id."""
    if not (job_id and (step or batch_id)):
        raise HttpError(400, "Incorrect options")
    if step and batch_id:
        raise HttpError(400, "Incorrect options: give rs:step or rs:batchid, not both.")
    try:
        batches = [{"batch": batch} for batch in hub.batches(job_id, step, batch_id)]
    except NotFound:
        batches = []
    if not batches:
        raise HttpError(404, "No batch document found")
    return build_json_response(batches if step else batches[0])


@ROUTES.get("/v1/resources/mlRunFlow")
@ROUTES.post("/v1/resources/mlRunFlow")
def run_flow_step(
    hub: Operator,
    flow: Annotated[OptionalString, declare_resource_parameter("flow-name")] = None,
    step: Annotated[OptionalString, declare_resource_parameter("step")] = None,
    job_id: Annotated[OptionalString, declare_resource_parameter("job-id")] = None,
    options: Annotated[OptionalString, declare_resource_parameter("options")] = None,
) -> Response:
    """Run one step and wait for it."""
    if not flow:
        raise HttpError(400, "Invalid request - must specify a flowName")
    if not step or step not in RemoteCallService(hub).get_step_numbers(flow):
        raise HttpError(400, f"Could not find step '{step or 'null'}' in flow '{flow}'")
    return build_json_response(
        RemoteCallService(hub).run_batch(CallRequest(flow, [step], job_id, parse_json_object(options, "rs:options")))
    )


class _ContentItem(BaseModel):
    uri: str
    value: Any = None


class _FlowRunnerRequest(BaseModel):
    flow: str = Field(alias="flowName")
    content: list[_ContentItem] | _ContentItem = Field([])
    job_id: OptionalString = Field(None, alias="jobId")
    options: dict[str, Any] | None = None
    steps: list[str | int] | None = None


@ROUTES.post(
    "/v1/resources/hubFlowRunner",
    openapi_extra=describe_request_body(
        "flowName, content, jobId, options, steps", "application/json", "application/xml"
    ),
)
def run_connected_steps(hub: Operator, body: Payload) -> Response:
    """Send documents through a flow's steps in memory, and write the results together."""
    is_xml = body.lstrip().startswith(b"<")
    fields = parse_flow_runner_xml(body) if is_xml else parse_json_object(body, "The body", exact_key="content")
    runner_request = validate_body(_FlowRunnerRequest, fields)
    content = runner_request.content if isinstance(runner_request.content, list) else [runner_request.content]
    call = CallRequest(
        runner_request.flow,
        list(map(str, runner_request.steps or ())),
        runner_request.job_id,
        runner_request.options or {},
    )
    return build_json_response(
        RemoteCallService(hub).run_connected_steps(
            call, [item.uri if item.value is None else build_document(item.uri, item.value) for item in content]
        )
    )


class Run(BaseModel):
    model_config = ConfigDict(extra="forbid")

    steps: list[str | int] | None = None
    job_id: OptionalString = Field(None, alias="jobId")
    options: dict[str, Any] = {}
    full: bool = False
    confirmed: bool = Field(False, description="As --yes.")


@ROUTES.get("/api/v1/flows")
def list_flows(hub: Reader) -> Response:
    """The names of the project's flows."""
    return build_json_response({"flows": hub.project.flow_names})


@ROUTES.post("/api/v1/flows/{flow}/runs", status_code=202)
def start_flow(hub: Operator, flow: str, run: Run | None = None) -> Response:
    """Start a flow in a process of its own. `Location` leads to its job."""
    run = run or Run.model_validate({})
    RemoteCallService(hub).check_options(run.options, reads_files=True)
    job_id = hub.start_run(
        flow, run.steps, job_id=run.job_id, options=run.options, full=run.full, confirmed=run.confirmed
    )
    return build_json_response(hub.job(job_id), 202, {"Location": f"/api/v1/jobs/{quote(job_id)}"})


@ROUTES.get("/api/v1/jobs/{job_id}")
def get_job(hub: Reader, job_id: str) -> Response:
    """The job document, with `progress` while it runs."""
    return build_json_response(hub.job(job_id))


@ROUTES.get("/api/v1/jobs/{job_id}/failures")
def list_job_failures(hub: Reader, job_id: str, step: OptionalString = None, limit: Limit = 100) -> Response:
    """The items that failed, each with its cause."""
    return build_json_response({"failures": hub.failed_items(job_id, step, limit)})


@ROUTES.post("/api/v1/jobs/{job_id}/cancel", status_code=202)
def cancel_job(hub: Operator, job_id: str) -> Response:
    """Ask a job to stop. What it has committed stays."""
    hub.cancel(job_id)
    return build_json_response(hub.job(job_id), 202)
