"""The overview page. Scores need the matcher, so they load after the rest."""

from fastapi import Request, Response

from goldhub.server.routing import Reader
from goldhub.server.web.rendering import create_page_router, render_page, select_entity_type

ROUTES = create_page_router()

_LATEST_JOB_COUNT = 5


@ROUTES.get("/")
def show_overview(hub: Reader, request: Request, type: str | None = None) -> Response:
    type_selection = select_entity_type(hub, type)
    metrics = hub.overview(type_selection["type"]) if type_selection["types"] else None
    return render_page(request, "overview", **type_selection, figures=metrics, jobs=hub.jobs(limit=_LATEST_JOB_COUNT))


@ROUTES.get("/scores")
def show_scores(hub: Reader, request: Request, type: str | None = None) -> Response:
    return render_page(request, "scores", scores=hub.score_distribution(type))


@ROUTES.get("/latest-jobs")
def show_latest_jobs(hub: Reader, request: Request) -> Response:
    return render_page(request, "latest_jobs", jobs=hub.jobs(limit=_LATEST_JOB_COUNT))
