"""Content objects: documents as a project's code receives them, in Data Hub's format."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import orjson
from lxml import etree

from goldhub.common import exact_json
from goldhub.common.errors import InputError
from goldhub.model.document import Document, DocumentFormat, Permissions
from goldhub.model.envelope import check_uri, decode_document, infer_document_format
from goldhub.model.step import group_permissions_by_role, parse_permissions
from goldhub.model.xml import Element, serialize_xml
from goldhub.model.xsd import format_xpath_value


class Content(dict[str, Any]):
    """`uri`, `value` and `context`. To the project's code it is a plain dict."""

    position: int | None = None
    """The item of the batch that it is, or was made from."""

    @classmethod
    def from_fields(cls, position: int | None, fields: Mapping[str, Any]) -> Content:
        content = cls(fields)
        content.position = position
        return content


class _JsonString(str):
    """A JSON document whose value is a string. When returned, it must not be treated as serialized JSON."""


def to_content(document: Document) -> Content:
    context = {
        "collections": list(document.collections),
        "originalCollections": list(document.collections),
        "permissions": to_permission_objects(document.permissions),
        "metadata": dict(document.metadata),
    }
    return Content(uri=document.uri, value=decode_value(document), context=context)


def decode_value(document: Document) -> Any:
    """Like `decode_document`, but mark a JSON string so that `encode_value` restores it."""
    value = decode_document(document)
    return _JsonString(value) if document.format == "json" and isinstance(value, str) else value


def to_document(content: Mapping[str, Any]) -> Document:
    uri, context = get_content_uri(content), content.get("context") or {}
    value, document_format = encode_value(content.get("value"), uri)
    metadata = {str(key): format_xpath_value(text) for key, text in (context.get("metadata") or {}).items()}
    permissions = _parse_content_permissions(context.get("permissions") or [])
    collections = normalize_collections(context.get("collections"))
    if any("\0" in name for name in collections):
        raise InputError("A collection's name cannot hold the character NUL.")
    return Document(uri, value, document_format, collections, permissions, metadata)


def get_content_uri(content: Mapping[str, Any]) -> str:
    if not isinstance(uri := content.get("uri"), str):
        raise InputError('A content object needs a "uri" that is text.')
    check_uri(uri)
    return uri


def encode_value(value: Any, uri: str = "") -> tuple[bytes, DocumentFormat]:
    """Return `value` as bytes, and its format. A string is JSON or XML if the extension of `uri` says so."""
    if etree.iselement(value) or hasattr(value, "getroot"):
        return _serialize_xml(value if etree.iselement(value) else value.getroot()).encode(), "xml"
    if isinstance(value, bytes):
        return value, "binary"
    if isinstance(value, str) and not isinstance(value, _JsonString):
        return value.encode(errors="surrogateescape"), "text" if infer_document_format(
            uri
        ) == "binary" else infer_document_format(uri)
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    try:
        return orjson.dumps(value, _to_json_value, options), "json"
    except TypeError as error:
        with suppress(TypeError, RecursionError):
            return orjson.dumps(exact_json.replace_large_integers(value), _to_json_value, options), "json"
        raise InputError(f"The value cannot be written as JSON: {error.__cause__ or error}.") from None


def normalize_collections(collections: Any) -> list[str]:
    names = [collections] if isinstance(collections, str) else collections or ()
    return list(dict.fromkeys(str(name) for name in names if name))


def to_permission_objects(permissions: Permissions) -> list[dict[str, str]]:
    return [
        {"roleName": role, "capability": capability}
        for role, capabilities in permissions.items()
        for capability in capabilities
    ]


def _serialize_xml(element: Element) -> str:
    """Serialize `element`, including the comments and processing instructions around a root element."""
    if element.getparent() is not None:
        return serialize_xml(element)
    preceding_nodes = list(element.itersiblings(preceding=True))[::-1]
    return "".join(map(serialize_xml, (*preceding_nodes, element, *element.itersiblings())))


def _parse_content_permissions(permissions: Any) -> Permissions:
    if not isinstance(permissions, str):
        permissions = ",".join(f"{permission['roleName']},{permission['capability']}" for permission in permissions)
    return group_permissions_by_role(parse_permissions(permissions, "context.permissions"))


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Decimal) and value.is_finite():
        return orjson.Fragment(format_xpath_value(value))
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"it holds a {type(value).__name__}")
