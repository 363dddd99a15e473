"""The route that the Java client's Data Movement SDK, and so Flux and the Spark connector, call before they write."""

from fastapi import Request, Response

from goldhub.server.errors import build_json_response
from goldhub.server.parameters import DatabaseName
from goldhub.server.routing import Reader, create_router

ROUTES = create_router("Documents")


@ROUTES.get("/v1/internal/forestinfo")
def get_forest_info(hub: Reader, request: Request, database: DatabaseName) -> Response:
    """The database as one forest on this host. A client with a direct connection sends its writes to `host`."""
    name = f"data-hub-{database.upper()}"
    forest = {"id": "1", "name": f"{name}-1", "database": name, "host": request.url.hostname, "updatesAllowed": "all"}
    return build_json_response([forest])
