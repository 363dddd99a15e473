"""Flow and job pages."""

from typing import Annotated

from fastapi import Form, Query, Request, Response

from goldhub.api.views.jobs import JobViews
from goldhub.server.parameters import Offset
from goldhub.server.routing import Operator, Reader
from goldhub.server.web.downloads import build_download
from goldhub.server.web.formatting import build_url
from goldhub.server.web.rendering import FormText, build_redirect, create_page_router, render_page
from goldhub.server.web.session import FlashMessage

ROUTES = create_page_router("/jobs")

_JOBS_PER_PAGE = 20
_FAILURES_PER_PAGE = 50

CauseId = Annotated[int | None, Query(ge=0, lt=2**63)]


@ROUTES.get("")
def show_jobs(hub: Reader, request: Request, start: Offset = 0) -> Response:
    recent_jobs = hub.jobs(limit=_JOBS_PER_PAGE + 1, offset=start)
    return render_page(
        request, "jobs", flows=JobViews(hub).list_flows(), jobs=recent_jobs, start=start, step=_JOBS_PER_PAGE
    )


@ROUTES.post("")
def start_flow(hub: Operator, request: Request, flow: FormText) -> Response:
    return build_redirect(request, build_url("/jobs", hub.start_run(flow)))


@ROUTES.post("/cancel")
def cancel_job(hub: Operator, request: Request, job: FormText) -> Response:
    hub.cancel(job)
    return build_redirect(
        request, build_url("/jobs", job), FlashMessage(text="Asked to stop. What it has committed stays.")
    )


@ROUTES.post("/resume")
def resume_job(hub: Operator, request: Request, job: FormText, confirmed: Annotated[bool, Form()] = False) -> Response:
    JobViews(hub).start_resume(job, confirmed=confirmed)
    return build_redirect(request, build_url("/jobs", job))


@ROUTES.get("/{job_id}")
def show_job(hub: Reader, request: Request, job_id: str, cause: CauseId = None, start: Offset = 0) -> Response:
    views = JobViews(hub)
    job = views.get_job_details(job_id)
    selected_cause = next((item for item in job["causes"] if item["id"] == cause), None)
    failures = views.list_failures(job_id, selected_cause and selected_cause["id"], start, _FAILURES_PER_PAGE)
    return render_page(
        request, "job", job=job, failures=failures, cause=selected_cause, start=start, step=_FAILURES_PER_PAGE
    )


@ROUTES.get("/{job_id}/failures")
def export_failures(hub: Reader, job_id: str, cause: CauseId = None) -> Response:
    return build_download("failed-items.csv", lambda stream: JobViews(hub).export_failures(job_id, cause, stream))
