"""Server status routes: health, version, current user and metrics."""

from types import SimpleNamespace
from typing import Any

from fastapi import Response
from fastapi.responses import PlainTextResponse

from goldhub.api.monitoring import MonitoringService
from goldhub.server.errors import build_json_response
from goldhub.server.routing import Anyone, Reader, create_router

ROUTES = create_router("Server")

DATA_HUB_VERSION = "6.0.0"


@ROUTES.get("/health")
def get_health(hub: Anyone) -> Response:
    """Whether the server can reach its database."""
    MonitoringService(hub).get_latest_revision_time()
    return build_json_response({"status": "ok"})


@ROUTES.get("/v1/ping", status_code=204)
@ROUTES.head("/v1/ping", status_code=204)
async def check_credentials(hub: Reader) -> None:
    """Check credentials."""


@ROUTES.get("/api/v1/me")
def get_current_user(hub: Reader) -> Response:
    """The caller's name and role."""
    return build_json_response(
        {"user": hub.user, "role": hub.session.access.role.label, "readsPii": hub.session.access.can_read_pii}
    )


@ROUTES.get("/v1/resources/mlHubversion", response_class=PlainTextResponse)
async def get_data_hub_version(hub: Reader) -> str:
    """The version of Data Hub whose formats this server follows. /openapi.json has Goldhub's own."""
    return DATA_HUB_VERSION


@ROUTES.get("/metrics")
def get_metrics(hub: Reader) -> Response:
    """The hub's figures, for Prometheus."""
    from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

    collector: Any = SimpleNamespace(collect=MonitoringService(hub).collect_metrics)
    return Response(generate_latest(collector), media_type=CONTENT_TYPE_LATEST)
