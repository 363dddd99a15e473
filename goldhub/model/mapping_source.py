"""The input of a mapping: a source document's root node, and the headers and triples that its instances inherit."""

from dataclasses import dataclass
from typing import Any

from goldhub.common import exact_json
from goldhub.common.errors import InputError
from goldhub.model.document import Document, Stamp
from goldhub.model.xml import Element, element_to_json, get_local_name, json_to_xml, parse_xml
from goldhub.model.xpath.nodes import RootNode
from goldhub.model.xsd import to_json


@dataclass(frozen=True)
class MappingSource:
    root: RootNode
    headers: dict[str, Any]
    triples: list[Any]


def parse_row_root(stamp: Stamp, content: str, body: bytes | None) -> RootNode:
    """Return the root node of a stored row's instance, without the cost of building its envelope."""
    if stamp.format == "xml":
        title = stamp.entity_type or "root"
        root_element = (
            json_to_xml(exact_json.decode_numbers_as_text(content), title) if body is None else parse_xml(body)
        )
        return RootNode([root_element], True)
    instance = exact_json.decode_with_decimals(content)
    return RootNode({"info": stamp.info, stamp.entity_type: instance} if stamp.info else instance)


def parse_mapping_source(document: Document, entire_record: bool) -> MappingSource:
    if document.format == "xml":
        return _parse_xml_source(parse_xml(document.value), entire_record)
    if document.format != "json":
        raise InputError(f"A mapping needs JSON or XML, and this is {document.format}.")
    document_root = exact_json.decode_with_decimals(document.value.decode())
    parts = document_root.get("envelope") if isinstance(document_root, dict) else None
    if not isinstance(parts, dict) or "instance" not in parts:
        return MappingSource(RootNode(document_root), {}, [])
    headers, triples = exact_json.loads(to_json([parts.get("headers"), parts.get("triples")]))
    return _build_source(RootNode(document_root if entire_record else parts["instance"]), headers, triples)


def _parse_xml_source(document_root: Element, entire_record: bool) -> MappingSource:
    instance = document_root.find("{*}instance") if get_local_name(document_root.tag) == "envelope" else None
    if instance is None:
        return MappingSource(RootNode([document_root], True), {}, [])
    instance_elements = [child for child in instance.iterchildren("*") if get_local_name(child.tag) != "info"]
    headers, triples = (document_root.find("{*}" + name) for name in ("headers", "triples"))
    return _build_source(
        RootNode([document_root] if entire_record else instance_elements, True),
        None if headers is None else element_to_json(headers),
        [] if triples is None else [_parse_triple(child) for child in triples.iterchildren("*")],
    )


def _parse_triple(element: Element) -> Any:
    value = element_to_json(element)
    return {"triple": value} if get_local_name(element.tag) == "triple" else value


def _build_source(root: RootNode, headers: Any, triples: Any) -> MappingSource:
    return MappingSource(
        root, headers if isinstance(headers, dict) else {}, triples if isinstance(triples, list) else []
    )
