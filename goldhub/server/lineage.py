"""The Spline Producer API, OpenLineage's HTTP endpoint, and lineage queries."""

from typing import Annotated, Literal
from uuid import UUID

from fastapi import Query, Request, Response
from fastapi.responses import PlainTextResponse

from goldhub.api.lineage_graphs import DEFAULT_DEPTH, MAX_DEPTH, Direction, render_mermaid, render_tree
from goldhub.api.lineage_receiver import LineageReceiver
from goldhub.api.monitoring import MonitoringService
from goldhub.server.errors import HttpError, build_json_response
from goldhub.server.parameters import Limit, Offset
from goldhub.server.request_bodies import RawBody
from goldhub.server.routing import AuthenticatedRoute, Operator, Reader, create_router

# One header line for each value: Spline's Spark agent does not split on commas.
_HANDSHAKE_HEADERS = (
    *((name, version) for name in ("API-Version", "API-LTS-Version") for version in ("1.2", "1.1")),
    ("Accept-Request-Encoding", "gzip"),
)


class _ProducerRoute(AuthenticatedRoute):
    def build_error_response(self, request: Request, http_error: HttpError) -> Response:
        """Spline's errors are plain text."""
        return PlainTextResponse(str(http_error), http_error.status, http_error.headers)


ROUTES = create_router("Lineage")
_PRODUCER_ROUTES = create_router("Spline Producer API", _ProducerRoute, prefix="/producer")


@_PRODUCER_ROUTES.head("/status")
def get_producer_status(hub: Reader) -> Response:
    """The handshake: the API versions and encodings that this server takes."""
    MonitoringService(hub).get_latest_revision_time()  # 503 if the database is unavailable
    response = Response()
    for name, value in _HANDSHAKE_HEADERS:
        response.headers.append(f"ABSA-Spline-{name}", value)
    return response


@_PRODUCER_ROUTES.post("/execution-plans", status_code=201)
def save_execution_plan(hub: Operator, body: RawBody) -> Response:
    """Save one plan, in API 1.1 or 1.2. Gives its id."""
    return build_json_response(LineageReceiver(hub).save_spline_plan(body), 201)


@_PRODUCER_ROUTES.post("/execution-events", status_code=201)
def save_execution_events(hub: Operator, body: RawBody) -> Response:
    """Save an array of events, whose plans were saved before."""
    LineageReceiver(hub).save_spline_events(body)
    return Response(status_code=201)


@_PRODUCER_ROUTES.get("/execution-plans")
def list_execution_plans(hub: Reader, offset: Offset = 0, limit: Limit | None = None) -> Response:
    """The ids of the plans, oldest first."""
    return build_json_response(LineageReceiver(hub).list_spline_plan_ids(offset, limit))


@_PRODUCER_ROUTES.get("/execution-plans/{plan_id}")
def get_execution_plan(hub: Reader, plan_id: UUID) -> Response:
    return build_json_response(LineageReceiver(hub).get_spline_plan(plan_id))


@_PRODUCER_ROUTES.get("/execution-plans/{plan_id}/events")
def list_execution_events(hub: Reader, plan_id: UUID, offset: Offset = 0, limit: Limit | None = None) -> Response:
    """A plan's events, oldest first."""
    return build_json_response(LineageReceiver(hub).list_spline_events(plan_id, offset, limit))


@ROUTES.post("/api/v1/lineage", status_code=201)
def save_openlineage_event(hub: Operator, body: RawBody) -> Response:
    """Save one OpenLineage event."""
    LineageReceiver(hub).save_openlineage_event(body)
    return Response(status_code=201)


@ROUTES.post("/api/v1/lineage/batch")
def save_openlineage_events(hub: Operator, body: RawBody) -> Response:
    """Save an array of OpenLineage events, all or none."""
    LineageReceiver(hub).save_openlineage_events(body)
    return Response()


@ROUTES.get("/api/v1/lineage")
def get_lineage(
    hub: Reader,
    name: str | None = None,
    column: str | None = None,
    job: str | None = None,
    direction: Direction = "both",
    depth: Annotated[int, Query(ge=1, le=MAX_DEPTH)] = DEFAULT_DEPTH,
    indirect: bool | None = None,
    format: Literal["json", "tree", "mermaid"] = "json",
) -> Response:
    """Upstream and downstream of a dataset, DATASET.COLUMN or job. With no name, the whole graph."""
    graph = hub.lineage(name, column=column, job=job, direction=direction, depth=depth, indirect=indirect)
    if format == "json":
        return build_json_response(graph.to_json())
    return PlainTextResponse(render_mermaid(graph) if format == "mermaid" else "\n".join(render_tree(graph)))


ROUTES.routes.extend(_PRODUCER_ROUTES.routes)
