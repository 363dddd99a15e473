"""Safe XML parsing, and Data Hub's conversions between JSON and XML."""

import re
import threading
from functools import lru_cache
from typing import Any

from lxml import etree

from goldhub.common.errors import InputError

ENVELOPE_NAMESPACE = "http://marklogic.com/entity-services"
MAX_DEPTH = 200
INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

type Element = etree._Element

_EXCEEDS_MAX_DEPTH = etree.XPath("boolean(" + "/*" * (MAX_DEPTH + 1) + ")")
_NAME_START = (
    r"A-Za-z_\xc0-\xd6\xd8-\xf6\xf8-\u02ff\u0370-\u037d\u037f-\u1fff\u2070-\u218f\u2c00-\u2fef"
    r"\u3001-\ud7ff\uf900-\ufdcf\ufdf0-\ufffd"
)
_INVALID_NAME_CHARACTERS = re.compile(rf"[^{_NAME_START}0-9.\xb7\u0300-\u036f-]")


@lru_cache(maxsize=32)
def _get_parser(encoding: str | None, thread_id: int) -> etree.XMLParser:
    """Return a parser cached per thread.

    Creating one costs as much as parsing a record, and a shared one would serialize threads.
    """
    return etree.XMLParser(resolve_entities="internal", no_network=True, load_dtd=False, encoding=encoding)


def parse_xml(source: bytes | str) -> Element:
    """Return the root element of `source`. Only internal entities are expanded, within limits."""
    data, encoding = (source.encode(), "utf-8") if isinstance(source, str) else (source, None)
    try:
        root = etree.fromstring(data, _get_parser(encoding, threading.get_ident()))
    except etree.XMLSyntaxError as error:
        raise InputError(f"This is not well-formed XML within our limits: {error.msg}.") from None
    if len(data) > MAX_DEPTH * len("<a></a>") and _EXCEEDS_MAX_DEPTH(root):
        raise InputError(f"The XML is nested more than {MAX_DEPTH} deep.")
    return root


def serialize_xml(element: Element) -> str:
    return etree.tostring(element, encoding="unicode", with_tail=False)


def get_local_name(tag: str) -> str:
    return tag.rpartition("}")[2]


@lru_cache(maxsize=4096)
def to_element_name(key: str) -> str:
    """Convert the JSON `key` to an XML name. An invalid character becomes `_hex_`, as in MarkLogic."""
    name = _INVALID_NAME_CHARACTERS.sub(lambda match: f"_{ord(match[0]):x}_", key)
    return name if re.match(f"[{_NAME_START}]", name) else "_" + name


def format_scalar(value: Any) -> str:
    """Return the XML and XPath string form of the JSON scalar `value`."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)


def json_to_xml(value: Any, name: str = "root") -> Element:
    """Return an element called `name` that holds `value`."""
    element = etree.Element(to_element_name(name))
    append_json(element, value)
    return element


def append_json(parent: Element, value: Any) -> None:
    """Keys become elements, and an array repeats its element. The inverse of `xml_to_json`."""
    if isinstance(value, list):
        _append_child(parent, "item", value)
    elif not isinstance(value, dict):
        parent.text = format_xml_text(value) or None
    else:
        for key, item in value.items():
            if key == "$text" and not isinstance(item, dict | list):
                parent.text = format_xml_text(item)
            elif key.startswith("@") and not isinstance(item, dict | list):
                # Unescaped, "xmlns" would declare a namespace.
                parent.set("_xmlns" if key == "@xmlns" else to_element_name(key[1:]), format_xml_text(item))
            else:
                _append_child(parent, to_element_name(key), item)


def format_xml_text(value: Any) -> str:
    text = format_scalar(value)
    if invalid_match := INVALID_XML_CHARACTERS.search(text):
        raise InputError(f"XML cannot hold the character U+{ord(invalid_match[0]):04X}. Use the JSON format.")
    return text


def xml_to_json(element: Element) -> dict[str, Any]:
    """`{rootName: ...}`, with local names, `@attribute`, `$text`, repeats as arrays and all values text."""
    return {get_local_name(element.tag): element_to_json(element)}


def element_to_json(element: Element) -> Any:
    """Return the value that `xml_to_json` stores under the name of `element`."""
    members: dict[str, Any] = {f"@{get_local_name(key)}": text for key, text in element.items()}
    text = element.text or ""
    for child in element:
        if tail := child.tail:
            text += tail
        if (name := _get_tag_key(child.tag)) is not None:
            value = element_to_json(child) if len(child) or child.keys() else child.text or ""
            if name not in members:
                members[name] = value
            elif isinstance(members[name], list):
                members[name].append(value)
            else:
                members[name] = [members[name], value]
    if members and text.strip():
        members["$text"] = text
    return members or text


@lru_cache(maxsize=4096)
def _get_tag_key(tag: Any) -> str | None:
    """Return the local name of `tag`, or None for a comment or a processing instruction."""
    return get_local_name(tag) if isinstance(tag, str) else None


def _append_child(parent: Element, name: str, value: Any) -> None:
    if isinstance(value, list):
        for item in value:
            _append_child(parent, name, item)
    else:
        append_json(etree.SubElement(parent, name), value)
