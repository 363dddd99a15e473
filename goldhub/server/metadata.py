"""The metadata parameters, media types and multipart parts of MarkLogic's REST API."""

import mimetypes
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from fastapi import Query

from goldhub.api.datahub.metadata import get_metadata_categories, serialize_metadata
from goldhub.api.datahub.types import Document
from goldhub.server.multipart import Part

Category = Literal["content", "metadata", "collections", "permissions", "properties", "quality", "metadata-values"]
Categories = Annotated[list[Category] | None, Query(alias="category")]
MetadataFormat = Annotated[Literal["json", "xml", "text", "binary"] | None, Query(alias="format")]

_MEDIA_TYPES = {"json": "application/json", "xml": "application/xml", "text": "text/plain"}


def has_content(categories: Sequence[str] | None) -> bool:
    return not categories or "content" in categories


def get_media_type(uri: str, document_format: str) -> str:
    """Return the media type without a charset, which would prevent the Python client from parsing a part."""
    return (
        _MEDIA_TYPES.get(document_format)
        or mimetypes.guess_type("a." + uri.rpartition(".")[2])[0]
        or "application/octet-stream"
    )


def iter_document_parts(
    documents: Sequence[Document], categories: Sequence[str] | None, metadata_format: str | None
) -> Iterator[Part]:
    metadata_categories, metadata_format = (
        get_metadata_categories(categories),
        "xml" if metadata_format == "xml" else "json",
    )
    for document in documents:
        if metadata_categories:
            disposition = {"filename": document.uri, "category": "metadata", "format": metadata_format}
            yield Part(
                _MEDIA_TYPES[metadata_format],
                disposition,
                serialize_metadata(document, metadata_categories, metadata_format),
            )
        if has_content(categories) and document.format != "none":
            disposition = {"filename": document.uri, "category": "content", "format": document.format}
            yield Part(get_media_type(document.uri, document.format), disposition, document.value)
