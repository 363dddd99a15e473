"""Parsing and serializing document metadata in the format of MarkLogic's REST API."""

from collections.abc import Sequence
from typing import Any

import orjson
from pydantic import BaseModel, Field

from goldhub.documents.editing import MetadataFields
from goldhub.model.document import Document, DocumentFormat
from goldhub.model.envelope import build_rest_metadata as build_rest_metadata
from goldhub.model.envelope import infer_document_format, parse_json
from goldhub.model.export_request import validate_model
from goldhub.model.metadata_xml import (
    METADATA_CATEGORIES,
    Metadata,
    build_properties_xml,
    parse_metadata,
    parse_permission_pairs,
    parse_quality,
)
from goldhub.model.metadata_xml import serialize_metadata as metadata_xml
from goldhub.model.xml import format_scalar


class _Permission(BaseModel):
    role: str = Field(alias="role-name")
    capabilities: list[str]


class _JsonMetadata(BaseModel):
    collections: list[str] | str = []
    permissions: list[_Permission] = []
    properties: dict[str, str | int | float | bool] = {}
    quality: int = 0
    values: dict[str, str | int | float | bool] = Field({}, alias="metadataValues")


def get_metadata_categories(categories: Sequence[str] | None) -> list[str]:
    """Return the keys of `METADATA_CATEGORIES` that the requested `categories` select."""
    requested = {name.replace("-", "") for name in categories or ()}
    return [category for category in METADATA_CATEGORIES if category in requested or "metadata" in requested]


def parse_body_metadata(body: bytes, metadata_categories: Sequence[str] = tuple(METADATA_CATEGORIES)) -> MetadataFields:
    parsed = parse_metadata(body) if body.lstrip().startswith(b"<") else _parse_json_metadata(parse_json(body))
    return {
        METADATA_CATEGORIES[category]: getattr(parsed, METADATA_CATEGORIES[category])
        for category in metadata_categories
    }


def _parse_json_metadata(value: Any) -> Metadata:
    parsed = validate_model(_JsonMetadata, value, "metadata")
    return Metadata(
        [parsed.collections] if isinstance(parsed.collections, str) else parsed.collections,
        parse_permission_pairs(
            (permission.role, capability) for permission in parsed.permissions for capability in permission.capabilities
        ),
        {key: format_scalar(text) for key, text in parsed.values.items()},
        build_properties_xml(parsed.properties) if parsed.properties else None,
        parse_quality(str(parsed.quality)),
    )


def parse_query_metadata(parameters: Sequence[tuple[str, str]]) -> MetadataFields:
    """Parse the query parameters `collection=`, `perm:ROLE=`, `quality=`, `value:KEY=` and `prop:KEY=`."""
    query = dict(parameters)

    def get_prefixed_parameters(prefix: str) -> list[tuple[str, str]]:
        return [(key.removeprefix(prefix), text) for key, text in parameters if key.startswith(prefix)]

    metadata_update = {
        "collections": [text for key, text in parameters if key == "collection"],
        "permissions": parse_permission_pairs(get_prefixed_parameters("perm:")),
        "metadata": dict(get_prefixed_parameters("value:")),
        "properties": build_properties_xml(dict(get_prefixed_parameters("prop:"))),
    }
    quality = {"quality": parse_quality(query["quality"])} if "quality" in query else {}
    return {name: value for name, value in metadata_update.items() if value} | quality


def serialize_metadata(document: Document, metadata_categories: Sequence[str], metadata_format: str) -> bytes:
    if metadata_format == "xml":
        return metadata_xml(document, metadata_categories)
    return orjson.dumps(
        {key: value for key, value in build_rest_metadata(document).items() if key.lower() in metadata_categories}
    )


def detect_format(uri: str, content_type: str, requested_format: str | None = None) -> DocumentFormat:
    """Return the document format from the extension of `uri`, else from `requested_format` or `content_type`."""
    if (extension_format := infer_document_format(uri)) != "binary":
        return extension_format
    mime_type = content_type.partition(";")[0].strip().lower()
    for document_format in ("json", "xml"):
        if requested_format == document_format or mime_type.endswith((f"/{document_format}", f"+{document_format}")):
            return document_format
    return "text" if requested_format == "text" or mime_type.startswith("text/") else "binary"
