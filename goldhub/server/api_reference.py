"""The OpenAPI document, and an HTML reference generated from it that loads no external resources."""

from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import HTMLResponse

from goldhub.server.app import collect_routes
from goldhub.server.errors import build_json_response
from goldhub.server.routing import Reader, create_router

ROUTES = create_router("Server")

_AUTH_SCHEMES = ("digest", "basic", "bearer")
_ERROR_PROPERTIES = {"statusCode": {"type": "integer"}} | {
    name: {"type": "string"} for name in ("status", "messageCode", "message")
}
_ERROR_SCHEMA = {"type": "object", "properties": {"errorResponse": {"type": "object", "properties": _ERROR_PROPERTIES}}}


@cache
def build_openapi_document() -> dict[str, Any]:
    routes = [route for route in collect_routes() if route.include_in_schema]
    specification = get_openapi(title="Goldhub", version=version("goldhub"), routes=routes)
    components = specification["components"]
    components["securitySchemes"] = {name: {"type": "http", "scheme": name} for name in _AUTH_SCHEMES}
    components["schemas"] = {
        name: schema for name, schema in components["schemas"].items() if "ValidationError" not in name
    }
    for route in routes:
        for method in route.methods or ():
            operation = specification["paths"][route.path_format][method.lower()]
            operation["x-least-role"] = route.role.label
            operation["security"] = [{name: []} for name in _AUTH_SCHEMES if route.role]
            operation["responses"].pop("422", None)  # a bad parameter is a 400, like any other bad request
            operation["responses"]["default"] = {
                "description": "An error",
                "content": {"application/json": {"schema": _ERROR_SCHEMA}},
            }
    return specification


@ROUTES.get("/openapi.json")
def get_openapi_document(hub: Reader) -> Response:
    """This API as an OpenAPI document."""
    return build_json_response(build_openapi_document())


@ROUTES.get("/docs")
def get_api_reference(hub: Reader) -> Response:
    """This API as a page."""
    from jinja2 import Template

    operations_by_tag: dict[str, list[dict[str, Any]]] = {}
    for path, operations in build_openapi_document()["paths"].items():
        for method, operation in operations.items():
            operations_by_tag.setdefault(operation["tags"][0], []).append(
                operation | {"path": path, "method": method.upper()}
            )
    template = Template((files(__package__) / "reference.html").read_text(), autoescape=True)
    html = template.render(topics=operations_by_tag, api=build_openapi_document())
    return HTMLResponse(html, headers={"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"})
