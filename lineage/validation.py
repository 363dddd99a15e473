"""Request body parsing, validation and limits, shared by the Spline and OpenLineage receivers."""

from typing import Annotated, Any

import orjson
from pydantic import ConfigDict, StringConstraints, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from goldhub.common.errors import InputError
from goldhub.model.request_body import RequestBody

MAX_EDGES = 500_000  # column-level edges in one plan or run

NulFreeString = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]  # PostgreSQL's text type cannot contain NUL


class LenientModel(RequestBody):
    """A model that accepts numeric ids and unknown keys, both of which agents send."""

    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True, defer_build=True)


def parse_json_body(body: bytes) -> Any:
    try:
        value = orjson.loads(body)
        orjson.dumps(value)  # rejects nesting that is too deep to serialize again
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        raise InputError(f"The body is not usable JSON: {error}.") from None
    return value


def validate_payload[T](adapter: TypeAdapter[T], value: Any) -> T:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        messages = (
            f"{'.'.join(map(str, detail['loc'])) or 'The body'}: {detail['msg']}" for detail in error.errors()[:10]
        )
        raise InputError("\n".join(messages)) from None


def check_edge_count(edge_count: int) -> None:
    if edge_count > MAX_EDGES:
        raise InputError(f"There are more than {MAX_EDGES:,} links between columns. Send fewer columns.")
