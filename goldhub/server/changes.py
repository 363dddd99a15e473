"""The change feed."""

from typing import Annotated

from fastapi import Query, Response

from goldhub.api.changes import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE
from goldhub.server.errors import build_json_response
from goldhub.server.routing import Reader, create_router

ROUTES = create_router("Entities", prefix="/api/v1")


@ROUTES.get("/changes")
def list_changes(
    hub: Reader,
    cursor: Annotated[str | None, Query(description="The cursor of the previous page, or `now`.")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)] = DEFAULT_PAGE_SIZE,
) -> Response:
    """Entity events in commit order. The status is 409 if a prune or a restore has invalidated the cursor."""
    return build_json_response(hub.changes(cursor, limit))
