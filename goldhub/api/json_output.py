"""JSON output of API results, identical for the CLI and the server. Imports no heavy library."""

from decimal import Decimal
from typing import Any

import orjson

from goldhub.model.xsd import serialize_decimal


def to_json_bytes(value: Any) -> bytes:
    """Serialize `value` as JSON, with exact decimals. Raises TypeError for an unsupported type."""
    return orjson.dumps(value, serialize_decimal, orjson.OPT_SERIALIZE_NUMPY)


def to_json_text(value: Any, indented: bool = False) -> str:
    """Serialize `value` as JSON, with times and numbers formatted as in the REST API."""

    def serialize_default(item: Any) -> Any:
        return serialize_decimal(item) if isinstance(item, Decimal) and item.is_finite() else str(item)

    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_INDENT_2 * indented
    return orjson.dumps(value, serialize_default, options).decode()
