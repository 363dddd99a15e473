"""Entity routes, which have no equivalent in Data Hub."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from goldhub.api.hub import Hub
from goldhub.api.search import EntitySearch
from goldhub.common import exact_json
from goldhub.common.errors import NotFound
from goldhub.server.errors import build_json_response
from goldhub.server.parameters import Limit, Offset, validate_body
from goldhub.server.request_bodies import RawBody
from goldhub.server.routing import Operator, Reader, create_router

ROUTES = create_router("Entities", prefix="/api/v1")

AsOf = Annotated[str | None, Query(description="A past time, in ISO 8601.")]
Size = Annotated[int | None, Query(ge=0, le=2**31 - 1)]


@ROUTES.get("/entities")
def search_entities(
    hub: Reader,
    q: Annotated[str, Query(description='Words, "a phrase", OR, -word and parentheses.')] = "",
    type: str | None = None,
    source: str | None = None,
    min_size: Size = None,
    max_size: Size = None,
    offset: Offset = 0,
    limit: Limit = 20,
) -> Response:
    """Search golden records."""
    page = EntitySearch(hub).search_entities(
        q, type=type, source=source, min_size=min_size, max_size=max_size, start=offset, limit=limit
    )
    return build_json_response({"total": page.total, "exact": page.exact, "entities": page.items})


@ROUTES.get("/entities/{name:path}/why")
def explain_entity(hub: Reader, request: Request, name: str, as_of: AsOf = None) -> Response:
    """The entity, with why its records matched, and the rule and record behind each value."""
    return _get_subresource(hub, request, lambda: hub.show(name, as_of))


@ROUTES.get("/entities/{name:path}/history")
def get_entity_history(
    hub: Reader, request: Request, name: str, path: Annotated[str | None, Query(alias="property")] = None
) -> Response:
    """The entity's changes, oldest first."""
    return _get_subresource(hub, request, lambda: {"events": hub.history(name, path)})


@ROUTES.get("/entities/{name:path}/related")
def get_related_entities(hub: Reader, name: str, as_of: AsOf = None, offset: Offset = 0, limit: Limit = 20) -> Response:
    """What the entity refers to and what refers to it, its ancestors and its household. Each list is paged."""
    return build_json_response(hub.related(name, as_of, offset=offset, limit=limit))


@ROUTES.get("/references")
def check_references(hub: Reader, type: str | None = None, limit: Limit = 20) -> Response:
    """Each reference with its number of links, and its dangling values, conflicts and cycles."""
    return build_json_response({"references": hub.references(type, limit)})


@ROUTES.get("/quality")
def get_quality(hub: Reader, type: str | None = None) -> Response:
    """Completeness, validity and duplicate rate, by entity type, source and property."""
    return build_json_response({"types": hub.quality(type)})


@ROUTES.get("/entities/{name:path}")
def get_entity(hub: Reader, name: str, as_of: AsOf = None) -> Response:
    """A golden record and its members, by the entity's id, an old id, or a record's SOURCE/ID."""
    return build_json_response(hub.show(name, as_of, why=False))


def _get_subresource(hub: Hub, request: Request, get_body: Callable[[], Any]) -> Response:
    """Return `get_body()`, unless the last path segment, "why" or "history", is part of a record's name.

    It is if the slash before it is percent-encoded, or if the rest of the path names nothing.
    """
    segment = request.scope["path"].rpartition("/")[2]
    record_name, as_of = f"{request.path_params['name']}/{segment}", request.query_params.get("as_of")
    if request.scope["raw_path"].lower().endswith(f"%2f{segment}".encode()):
        return get_entity(hub, record_name, as_of)
    try:
        return build_json_response(get_body())
    except NotFound:
        with suppress(NotFound):
            return get_entity(hub, record_name, as_of)
        raise


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid")

    source: str = Field(min_length=1, max_length=200)
    id: Annotated[str, Field(min_length=1, max_length=300)] | int
    values: dict[str, Any] = Field(description="The entity type's properties.")
    type: str | None = Field(None, description="Needed when the hub has several.")


@ROUTES.post("/records", status_code=201)
def add_record(hub: Operator, record: Record, body: RawBody) -> Response:
    """Store one record, new or changed, and match and merge it at once. Gives its URI and entity."""
    record = validate_body(Record, exact_json.loads(body))  # FastAPI's parser rounds long numbers
    result = hub.add_record(record.source, str(record.id), record.values, record.type)
    return build_json_response(result, 201 if result["created"] else 200)


@ROUTES.patch("/records")
def update_record(hub: Operator, record: Record, body: RawBody) -> Response:
    """Change only the given properties of a stored record, and match and merge it at once. A null clears one."""
    record = validate_body(Record, exact_json.loads(body))
    return build_json_response(hub.update_record(record.source, str(record.id), record.values, record.type))
