"""The data quality page."""

from fastapi import Request, Response

from goldhub.server.routing import Reader
from goldhub.server.web.rendering import create_page_router, render_page, select_entity_type

ROUTES = create_page_router()

_PROBLEMS_PER_TYPE = 10


@ROUTES.get("/quality")
def show_quality(hub: Reader, request: Request, type: str | None = None) -> Response:
    selection = select_entity_type(hub, type)
    if not selection["types"]:
        return render_page(request, "quality", **selection, report=None, references=[])
    report, references = hub.quality(selection["type"])[0], hub.references(selection["type"], _PROBLEMS_PER_TYPE)
    return render_page(request, "quality", **selection, report=report, references=references)
