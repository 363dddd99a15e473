"""The FastAPI application: serves every router in this package for one hub."""

import pkgutil
from collections.abc import Mapping
from importlib import import_module

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from goldhub import server
from goldhub.api.credentials import CredentialStore
from goldhub.api.hub import Hub
from goldhub.server.authentication import Authenticator
from goldhub.server.errors import HttpError
from goldhub.server.routing import AuthenticatedRoute, create_concurrency_limits
from goldhub.server.web.rendering import render_page


def collect_routes() -> list[AuthenticatedRoute]:
    modules = [
        import_module(f"{server.__name__}.{module_info.name}") for module_info in pkgutil.iter_modules(server.__path__)
    ]
    routes = [route for module in modules if hasattr(module, "ROUTES") for route in module.ROUTES.routes]
    assert all(isinstance(route, AuthenticatedRoute) for route in routes), (
        "only `router` makes routes that check the caller"
    )
    return routes


def create_app(hub: Hub, databases: Mapping[int, str] = {}) -> FastAPI:
    """Create the application for `hub`. `databases` maps a port to its default database."""
    # FastAPI would pass URLs and error messages, which can contain record values, to any active tracer.
    app = FastAPI(openapi_url=None, redirect_slashes=False, telemetry={"tracing": False, "logs": False})
    app.router.routes.extend(collect_routes())
    app.state.hub, app.state.authenticator = hub, Authenticator(CredentialStore(hub))
    app.state.databases, app.state.concurrency_limits = databases, create_concurrency_limits()
    app.add_exception_handler(HTTPException, _handle_unmatched_route)
    return app


async def _handle_unmatched_route(request: Request, error: Exception) -> Response:
    http_error = HttpError.from_exception(error)
    if request.headers.get("sec-fetch-dest") == "document":  # a browser navigation
        return render_page(request, "error", http_error.status, message="There is no page at this address.", back="/")
    message = f"Goldhub does not support {request.method} on this address. /docs lists its routes."
    # Starlette would list only the methods of the first route that matches the path.
    path_routes = [route for route in request.app.routes if route.path_regex.match(request.scope["path"])]
    allow_header = {"Allow": ", ".join(sorted({method for route in path_routes for method in route.methods}))}
    return HttpError(
        http_error.status, message, "REST-UNSUPPORTEDPATH", allow_header if path_routes else None
    ).to_response()
