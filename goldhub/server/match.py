"""The route that looks records up among the entities."""

from typing import Any, Self

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field, model_validator

from goldhub.common import exact_json
from goldhub.server.errors import build_json_response
from goldhub.server.parameters import validate_body
from goldhub.server.request_bodies import RawBody
from goldhub.server.routing import Reader, create_router

ROUTES = create_router("Entities", prefix="/api/v1")

_MAX_RECORD_COUNT = 1000


class MatchRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    values: dict[str, Any] | None = Field(None, description="One record, whole or partial.")
    records: list[dict[str, Any]] | None = Field(None, max_length=_MAX_RECORD_COUNT, description="Several records.")
    type: str | None = Field(None, description="Needed when the hub has several.")

    @model_validator(mode="after")
    def require_one_input(self) -> Self:
        if (self.values is None) == (self.records is None):
            raise ValueError('give either "values" or "records"')
        return self


@ROUTES.post("/match")
def match_records(hub: Reader, request: MatchRequest, body: RawBody) -> Response:
    """Find the entity of one record or of each of several, with golden values and evidence. Nothing is stored."""
    request = validate_body(MatchRequest, exact_json.loads(body))  # FastAPI's parser rounds long numbers
    if request.records is None:
        return build_json_response(hub.match(request.values, entity=request.type))
    return build_json_response({"results": hub.match(request.records, entity=request.type)})
