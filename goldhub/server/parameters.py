"""Parameters that several routes share."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from goldhub.api.datahub.documents import parse_database_name
from goldhub.api.values import parse_json
from goldhub.common import exact_json
from goldhub.server import multipart
from goldhub.server.errors import HttpError
from goldhub.server.request_bodies import MAX_PAGE_SIZE

MAX_OFFSET = 100_000_000


async def _resolve_database(
    request: Request, database: Annotated[str | None, Query(description="staging, final or jobs.")] = None
) -> str:
    if "txid" in request.query_params:
        raise HttpError(
            400, "Transactions are not supported. A bulk write is one transaction.", "REST-UNSUPPORTEDPARAM"
        )
    if "temporal-collection" in request.query_params:
        raise HttpError(400, "Temporal collections are not supported. Every version is kept.", "REST-UNSUPPORTEDPARAM")
    port = (request.scope.get("server") or (None, None))[1]
    return parse_database_name(database or request.app.state.databases.get(port, "staging"))


DatabaseName = Annotated[str, Depends(_resolve_database)]
Start = Annotated[int, Query(alias="rs:start", ge=1, le=MAX_OFFSET)]
Offset = Annotated[int, Query(ge=0, le=MAX_OFFSET)]
Limit = Annotated[int, Query(ge=0, le=MAX_PAGE_SIZE)]
PageLength = Annotated[int, Query(alias="rs:pageLength", ge=0, le=MAX_PAGE_SIZE)]


def declare_resource_parameter(name: str, **constraints: Any) -> Any:
    """Declare the query parameter `rs:<name>` of a resource extension."""
    return Query(alias=f"rs:{name}", **constraints)


def parse_json_object(text: str | bytes | None, label: str, exact_key: str | None = None) -> dict[str, Any]:
    """Parse `text` as a JSON object.

    Numbers under `exact_key` keep their original text, for orjson to write back. `label` names the input in errors.
    """
    value = parse_json(text.encode() if isinstance(text, str) else text) if text and text.strip() else {}
    if not isinstance(value, dict):
        raise HttpError(400, f"{label} must be a JSON object.")
    if text and exact_key and exact_key in value:
        value[exact_key] = exact_json.decode_with_fragments(text if isinstance(text, str) else text.decode())[exact_key]
    return value


async def _read_payload(request: Request) -> bytes:
    """Return the body, or its first part if it is multipart: the Node client sends even one document as a part."""
    body = await request.body()
    if body and multipart.is_multipart(request):
        return next((part.body for part in multipart.parse_parts(request, body)), b"")
    return body


async def _read_json_payload(request: Request) -> dict[str, Any]:
    return parse_json_object(await _read_payload(request), "The body")


Payload = Annotated[bytes, Depends(_read_payload)]
JsonPayload = Annotated[dict[str, Any], Depends(_read_json_payload)]


def describe_request_body(description: str, *media_types: str) -> dict[str, Any]:
    """Return the `openapi_extra` for a body that the route parses itself."""
    schemas = {"application/json": {"type": "object"}}
    content = {
        media_type: {"schema": schemas.get(media_type, {"type": "string"})} for media_type in media_types or schemas
    }
    return {"requestBody": {"description": description, "content": content}}


def validate_body[Model: BaseModel](model: type[Model], value: Any) -> Model:
    """Validate `value` against `model`, for a body that FastAPI did not parse."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
