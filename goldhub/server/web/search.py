"""Searching golden records, and exporting the results."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends, Request, Response

from goldhub.api.hub import Hub
from goldhub.api.search import EntitySearch
from goldhub.api.views.search import SearchViews
from goldhub.common.errors import UsageError
from goldhub.server.parameters import Offset
from goldhub.server.routing import Reader
from goldhub.server.web.downloads import build_download
from goldhub.server.web.formatting import build_url, select_title_paths
from goldhub.server.web.rendering import build_redirect, create_page_router, render_page, select_entity_type

ROUTES = create_page_router("/search")

RESULTS_PER_PAGE = 25
_MAX_RESULT_COLUMNS = 6
_SIZE_RANGES = {"": (None, None), "single": (1, 1), "merged": (2, None), "large": (6, None), "huge": (51, None)}


@dataclass
class SearchParameters:
    q: str = ""
    type: str | None = None
    source: str = ""
    size: Literal["", "single", "merged", "large", "huge"] = ""

    def to_filters(self) -> dict[str, Any]:
        min_size, max_size = _SIZE_RANGES[self.size]
        return {"type": self.type, "source": self.source or None, "min_size": min_size, "max_size": max_size}


def build_results_context(hub: Hub, parameters: SearchParameters, start: int = 0) -> dict[str, Any]:
    """Return the template values of the results table.

    An invalid query sets `fault` instead of raising, so the form keeps its input.
    """
    try:
        result_page, error_message = (
            EntitySearch(hub).search_entities(
                parameters.q, start=start, limit=RESULTS_PER_PAGE, **parameters.to_filters()
            ),
            None,
        )
    except UsageError as error:
        result_page, error_message = None, str(error)
    rows = SearchViews(hub).flatten_search_results(result_page.items) if result_page else []
    # the fullest record sets the column order
    golden_records = sorted((row["golden"] for row in rows), key=len, reverse=True)
    title_paths = select_title_paths(golden_records[0]) if golden_records else []  # displayed in the first column
    paths = list(dict.fromkeys(path for golden in golden_records for path in golden if path not in title_paths))
    return {
        "found": result_page,
        "rows": rows,
        "fault": error_message,
        "columns": paths[:_MAX_RESULT_COLUMNS],
        "asked": vars(parameters),
    }


def find_requested_entity(hub: Hub, request: Request, search_text: str) -> str | None:
    """Return the entity that a submitted `search_text` names. Results that load while the user types never redirect."""
    return None if "x-part" in request.headers else SearchViews(hub).find_entity_by_reference(search_text)


@ROUTES.get("")
def show_search(
    hub: Reader, request: Request, asked: Annotated[SearchParameters, Depends()], start: Offset = 0
) -> Response:
    if entity := find_requested_entity(hub, request, asked.q):
        return build_redirect(request, build_url("/entities", entity))
    type_selection = select_entity_type(hub, asked.type)
    asked.type = type_selection["type"]
    context = build_results_context(hub, asked, start)
    return render_page(
        request,
        "search",
        **type_selection,
        **context,
        sources=SearchViews(hub).list_sources(asked.type),
        start=start,
        step=RESULTS_PER_PAGE,
    )


@ROUTES.get("/export")
def export_results(
    hub: Reader, asked: Annotated[SearchParameters, Depends()], format: Literal["csv", "xlsx", "jsonl"] = "csv"
) -> Response:
    return build_download(
        f"golden-records.{format}",
        lambda stream: SearchViews(hub).export_results(stream, format, asked.q, **asked.to_filters()),
    )
