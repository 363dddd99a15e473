"""Conversion between whole documents and stored rows."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from html import escape
from typing import Any

import orjson

from goldhub.common import exact_json
from goldhub.common.errors import InputError
from goldhub.common.timestamps import format_timestamp
from goldhub.model.database import Database
from goldhub.model.document import Chunk, Document, DocumentFormat, Stamp
from goldhub.model.identifiers import MASTERING_URI_PREFIX
from goldhub.model.step import fill_header_placeholders
from goldhub.model.xml import (
    ENVELOPE_NAMESPACE,
    INVALID_XML_CHARACTERS,
    MAX_DEPTH,
    Element,
    element_to_json,
    get_local_name,
    json_to_xml,
    parse_xml,
    serialize_xml,
    xml_to_json,
)
from goldhub.model.xsd import to_json

MAX_URI_LENGTH = 4096
STEP_METADATA_KEYS = (
    "datahubCreatedOn",
    "datahubCreatedBy",
    "datahubCreatedInFlow",
    "datahubCreatedByStep",
    "datahubRanBySteps",
    "datahubCreatedByJob",
)
_FORMAT_BY_EXTENSION: dict[str, DocumentFormat] = {
    "json": "json",
    **dict.fromkeys(("xml", "xsd", "xsl", "xslt", "xhtml", "sch"), "xml"),
    **dict.fromkeys(("txt", "csv", "tsv", "psv", "html", "md", "sjs", "mjs", "js", "xqy"), "text"),
}


def infer_document_format(uri: str) -> DocumentFormat:
    """Return the document format implied by the extension of `uri`."""
    return _FORMAT_BY_EXTENSION.get(uri.rpartition(".")[2].lower(), "binary")


def resolve_stamp_headers(stamp: Stamp, file: str | None = None) -> dict[str, Any]:
    """Return the headers of a stored `stamp` with their placeholders substituted."""
    assert stamp.written
    headers = fill_header_placeholders(stamp.headers, format_timestamp(stamp.written.timestamp), stamp.written.user)
    if file and headers.get("createdUsingFile") == "":
        headers["createdUsingFile"] = file
    return headers


def build_stamp_metadata(stamp: Stamp) -> dict[str, str]:
    if not (stamp.steps and stamp.written):
        return dict(stamp.metadata)
    write_info = stamp.written
    values = (
        format_timestamp(write_info.timestamp),
        write_info.user,
        write_info.flow or "",
        stamp.steps[-1],
        " ".join(stamp.steps),
    )
    return stamp.metadata | dict(zip(STEP_METADATA_KEYS, (*values, " ".join(stamp.jobs)), strict=True))


def render_document(row: Mapping[str, Any], stamp: Stamp, attachment: Document | None = None) -> Document:
    """Return the document represented by `row`, which has ROW_SCHEMA, and its `stamp`."""
    if stamp.shape == "plain":
        value = row["content"].encode() if row["body"] is None else row["body"]
    else:
        headers = resolve_stamp_headers(stamp, row["file"] or stamp.file)
        value = build_envelope(stamp, headers, row["content"], row["body"], attachment)
    permissions = {role: list(capabilities) for role, capabilities in stamp.permissions.items()}
    return Document(
        row["uri"],
        value,
        stamp.format,
        list(stamp.collections),
        permissions,
        build_stamp_metadata(stamp),
        stamp.properties,
        stamp.quality,
    )


def build_envelope(
    stamp: Stamp,
    headers: dict[str, Any],
    content: str,
    body: bytes | None = None,
    attachment: Document | None = None,
) -> bytes:
    """Return the serialized envelope of the instance `content` (or `body`), in the format of `stamp`."""
    if stamp.format == "xml":
        return _build_xml_envelope(stamp, headers, content, body, attachment)
    instance: Any = orjson.Fragment(content)
    if stamp.info:
        instance = {"info": stamp.info, stamp.info["title"]: instance}
    parts = {"headers": headers, "triples": stamp.triples, "instance": instance}
    if attachment:
        parts["attachments"] = _attachment_to_json(attachment)
    elif stamp.shape == "ingested":
        parts["attachments"] = None
    return to_json({"envelope": parts})


def _attachment_to_json(document: Document) -> Any:
    """Convert an attachment to JSON. As in `_attachment_to_xml`, one that cannot be converted becomes text."""
    if document.format == "json":
        return orjson.Fragment(document.value)
    with suppress(orjson.JSONEncodeError):
        if document.format == "xml":
            return orjson.Fragment(orjson.dumps(xml_to_json(parse_xml(document.value))))
    return document.value.decode(errors="replace")


def _attachment_to_xml(document: Document) -> str:
    if document.format == "xml":
        return _serialize_outside_namespace(parse_xml(document.value))
    with suppress(InputError):
        value = document.format == "json" and exact_json.decode_numbers_as_text(document.value.decode())
        if isinstance(value, dict | list):
            return _serialize_children(value)
    return escape(INVALID_XML_CHARACTERS.sub("\ufffd", document.value.decode(errors="replace")))


def _serialize_outside_namespace(element: Element) -> str:
    """Serialize `element` with xmlns="", which keeps user elements out of the envelope namespace and which lxml cannot
    write.
    """
    text = serialize_xml(element)
    if None in element.nsmap:
        return text
    name = (f"{element.prefix}:" if element.prefix else "") + get_local_name(element.tag)
    return f'<{name} xmlns=""{text[len(name) + 1 :]}'


def _serialize_children(value: Any) -> str:
    return "".join(map(_serialize_outside_namespace, json_to_xml(value)))


def _build_xml_envelope(
    stamp: Stamp, headers: dict[str, Any], content: str, body: bytes | None, attachment: Document | None
) -> bytes:
    title = stamp.entity_type or "root"
    instance = _serialize_outside_namespace(
        json_to_xml(exact_json.decode_numbers_as_text(content), title) if body is None else parse_xml(body)
    )
    if stamp.info:
        instance = serialize_xml(json_to_xml(dict(sorted(stamp.info.items())), "info")) + instance
    attachment_xml = _attachment_to_xml(attachment) if attachment else ""
    return (
        f'<envelope xmlns="{ENVELOPE_NAMESPACE}"><headers>{_serialize_children(headers)}</headers>'
        f"<triples>{_serialize_children(stamp.triples)}</triples><instance>{instance}</instance>"
        + (f"<attachments>{attachment_xml}</attachments>" if attachment_xml or stamp.shape == "ingested" else "")
        + "</envelope>"
    ).encode()


def parse_envelope_parts(document: Document) -> dict[str, Any]:
    """Return `headers`, `triples` and `instance` as JSON values, or an empty dict if `document` is not an envelope."""
    if document.format == "xml":
        return _get_envelope_parts(xml_to_json(parse_xml(document.value)))
    return _get_envelope_parts(exact_json.loads(document.value)) if document.format == "json" else {}


def decode_document(document: Document) -> Any:
    """Decode `document`: JSON to Python values, XML to an lxml element, text to str and anything else to bytes."""
    if document.format == "json":
        return exact_json.decode(document.value.decode())
    if document.format == "xml":
        return parse_xml(document.value)
    return document.value.decode(errors="surrogateescape") if document.format == "text" else document.value


def _get_envelope_parts(value: Any) -> dict[str, Any]:
    parts = value.get("envelope") if isinstance(value, dict) else None
    return parts if isinstance(parts, dict) and "instance" in parts else {}


def parse_json(text: bytes) -> Any:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"This is not valid UTF-8 JSON: {error}.") from None
    level = [value] if text.count(b"{") + text.count(b"[") > MAX_DEPTH else []
    for _ in range(MAX_DEPTH + 1):
        if not (level := [item for item in level if isinstance(item, dict | list)]):
            return value
        level = [
            item for container in level for item in (container.values() if isinstance(container, dict) else container)
        ]
    raise InputError(f"The JSON is nested more than {MAX_DEPTH} deep.")


def get_source_name(headers: Any) -> str | None:
    sources = headers.get("sources") if isinstance(headers, dict) else None
    for source in sources if isinstance(sources, list) else [sources]:
        if isinstance(source, dict) and (name := source.get("name") or source.get("datahubSourceName")):
            return str(name)
    return None


def check_uri(uri: str) -> None:
    if not uri or len(uri) > MAX_URI_LENGTH or "\0" in uri:
        raise InputError(f"A URI must have 1 to {MAX_URI_LENGTH} characters, none of them NUL.")


def split_envelope(document: Document, database: Database) -> tuple[dict[str, Any], Stamp]:
    """Split `document` into a row and a stamp, from which `render_document` restores the same bytes.

    An envelope that holds an entity instance becomes a record. Raise InputError for invalid content.
    """
    check_uri(document.uri)
    row: dict[str, Any] = {"uri": document.uri, "content": None, "body": document.value}
    info = source = None
    if document.format in ("json", "xml"):
        is_json = document.format == "json"
        value = parse_json(document.value) if is_json else xml_to_json(parse_xml(document.value))
        if parts := _get_envelope_parts(value):
            if is_json and exact_json.can_lose_precision(document.value):
                parts = _get_envelope_parts(exact_json.decode(document.value.decode()))
            value, source = parts["instance"], get_source_name(parts.get("headers"))
            # Data Hub's merged documents are mastering results, not source records.
            if (info := _get_instance_info(value)) and not document.uri.startswith(MASTERING_URI_PREFIX):
                value = value[info["title"]] or {}
                value = value if is_json else _strip_xml_attributes(value)
            else:
                info = None
        if is_json and not parts:
            row |= {"content": document.value.decode(), "body": None}
        else:
            row["content"] = to_json(value).decode()
    return row, Stamp(
        database,
        format=document.format,
        collections=tuple(dict.fromkeys(document.collections)),
        permissions=document.permissions,
        metadata=document.metadata,
        properties=document.properties,
        quality=document.quality,
        info=info,
        source=source,
    )


def _get_instance_info(instance: Any) -> dict[str, str] | None:
    """Return the `info` of an entity instance, or None for any other instance."""
    info = instance.get("info") if isinstance(instance, dict) else None
    if not isinstance(info, dict) or not isinstance(title := info.get("title"), str):
        return None
    if title not in instance or not isinstance(instance[title] or {}, dict):
        return None
    return {key: str(info[key]) for key in ("title", "version", "baseUri") if key in info}


def _strip_xml_attributes(value: Any) -> Any:
    """Return the JSON equivalent of an XML instance: attributes are removed, and `datatype="array"` produces an
    array.
    """
    if isinstance(value, list):
        return [_strip_xml_attributes(item) for item in value]
    if not isinstance(value, dict):
        return value
    stripped = {}
    for key, item in value.items():
        if not key.startswith("@"):
            is_single_item_array = isinstance(item, dict) and item.get("@datatype") == "array"
            stripped[key] = _strip_xml_attributes([item] if is_single_item_array else item)
    return stripped.get("$text", "") if value and set(stripped) <= {"$text"} else stripped


def rows_to_chunk(stamped_rows: Iterable[tuple[Mapping[str, Any], Stamp]]) -> Chunk:
    """Build a chunk from (row, stamp) pairs. A row may have any further columns of ROW_SCHEMA."""
    rows, stamp_ids = [], []
    stamps: dict[bytes, tuple[int, Stamp]] = {}
    for row, stamp in stamped_rows:
        stamp_ids.append(stamps.setdefault(to_json(vars(stamp)), (len(stamps), stamp))[0])
        rows.append(row)
    column_names = {"uri"}.union(*rows) - {"stamp"}
    columns = {name: [row.get(name) for row in rows] for name in column_names}
    return Chunk.from_columns(dict(stamps.values()), stamp=stamp_ids, **columns)


def documents_to_chunk(documents: Sequence[Document], database: Database) -> Chunk:
    return rows_to_chunk(split_envelope(document, database) for document in documents)


def add_step_run(stamp: Stamp, parent: Stamp | None, job_id: str, step: str) -> Stamp:
    """Return `stamp` with `job_id` and `step` appended to the job and step history of `parent`."""
    jobs, steps = (parent.jobs, parent.steps) if parent else ((), ())
    return replace(
        stamp,
        metadata={key: value for key, value in stamp.metadata.items() if key not in STEP_METADATA_KEYS},
        jobs=list(dict.fromkeys([*jobs, job_id])),
        origin=None,
        restores=None,
        parent_restores=parent.restores if parent else None,
        steps=[*(name for name in steps if name != step), step],
    )


def build_rest_metadata(document: Document) -> dict[str, Any]:
    """Return the metadata of `document` in the JSON format of MarkLogic's REST API."""
    properties = element_to_json(parse_xml(document.properties)) if document.properties else {}
    return {
        "collections": document.collections,
        "permissions": [
            {"role-name": role, "capabilities": capabilities} for role, capabilities in document.permissions.items()
        ],
        "properties": properties or {},
        "quality": document.quality,
        "metadataValues": document.metadata,
    }
