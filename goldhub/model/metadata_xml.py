"""A document's metadata as `rapi:metadata`, the XML of MarkLogic's REST API and of Flux archives."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from lxml import etree

from goldhub.common.errors import InputError
from goldhub.model.document import Document, DocumentFormat, Permissions
from goldhub.model.step import CAPABILITIES, group_permissions_by_role
from goldhub.model.xml import Element, format_xml_text, get_local_name, parse_xml, serialize_xml

RAPI_NAMESPACE = "http://marklogic.com/rest-api"
PROPERTY_NAMESPACE = "http://marklogic.com/xdmp/property"
METADATA_CATEGORIES = {
    "collections": "collections",
    "permissions": "permissions",
    "quality": "quality",
    "properties": "properties",
    "metadatavalues": "metadata",
}


@dataclass(frozen=True)
class Metadata:
    collections: list[str] = field(default_factory=list)
    permissions: Permissions = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    properties: str | None = None
    quality: int = 0

    @classmethod
    def from_document(cls, document: Document) -> Metadata:
        return cls(**{name: getattr(document, name) for name in METADATA_CATEGORIES.values()})

    def select_categories(self, categories: Collection[str]) -> Metadata:
        selected_fields = {
            name: getattr(self, name) for category, name in METADATA_CATEGORIES.items() if category in categories
        }
        return replace(Metadata(), **selected_fields)

    def to_document(self, uri: str, value: bytes, format: DocumentFormat) -> Document:
        return Document(uri, value, format, **vars(self))


def parse_metadata(source: bytes | str) -> Metadata:
    root = parse_xml(source)
    if root.tag != f"{{{RAPI_NAMESPACE}}}metadata":
        raise InputError(f"Its root is {get_local_name(root.tag)}, not rapi:metadata.")

    def find_elements(path: str, parent: Element = root) -> list[Element]:
        return parent.findall(path, {"": RAPI_NAMESPACE})

    grants = (
        ((role.text or "").strip(), capability.text or "")
        for permission in find_elements("permissions/permission")
        for role in find_elements("role-name", permission)
        for capability in find_elements("capability", permission)
    )
    return Metadata(
        [collection.text or "" for collection in find_elements("collections/collection")],
        parse_permission_pairs(grants),
        {value.get("key", ""): value.text or "" for value in find_elements("metadata-values/metadata-value")},
        serialize_properties(root.find(f"{{{PROPERTY_NAMESPACE}}}properties")),
        parse_quality(root.findtext(f"{{{RAPI_NAMESPACE}}}quality")),
    )


def parse_permission_pairs(grants: Iterable[tuple[str, str]]) -> Permissions:
    """Validate the (role, capability) pairs in `grants` and group them by role."""
    pairs = [(role, raw_capability.strip().lower()) for role, raw_capability in grants]
    for _, capability in pairs:
        if capability not in CAPABILITIES:
            raise InputError(f"Not a valid capability: {capability}. Use {', '.join(CAPABILITIES)}.")
    return group_permissions_by_role(pairs)


def parse_quality(text: str | None) -> int:
    digits = (text or "").strip() or "0"
    if len(digits) > 11 or not digits.removeprefix("-").isdecimal():
        raise InputError("Its quality is not a whole number of up to 10 digits.")
    return int(digits)


def serialize_properties(properties: Element | None) -> str | None:
    """Serialize a `prop:properties` element standalone. Prefixes stay declared, because `xsi:type` values use them."""
    if properties is None or not len(properties):
        return None
    standalone = parse_xml(serialize_xml(properties))
    prefixes = {prefix for part in standalone.iter("*") for prefix, uri in part.nsmap.items() if uri != RAPI_NAMESPACE}
    etree.cleanup_namespaces(standalone, keep_ns_prefixes=[prefix for prefix in prefixes if prefix])
    return serialize_xml(standalone)


def build_properties_xml(values: Mapping[str, Any]) -> str | None:
    """Return `prop:properties` XML for `values`, whose keys may have the form `{namespace}name`."""
    root = etree.Element(f"{{{PROPERTY_NAMESPACE}}}properties", nsmap={"prop": PROPERTY_NAMESPACE})
    for name, value in values.items():
        try:
            etree.SubElement(root, name).text = format_xml_text(value)
        except ValueError:
            raise InputError(f'"{name}" cannot name a property: it must be an XML name.') from None
    return serialize_properties(root)


def serialize_metadata(metadata: Metadata | Document, categories: Collection[str] = METADATA_CATEGORIES) -> bytes:
    def wrap_in_tag(name: str, inner: str) -> str:
        return f"<rapi:{name}>{inner}</rapi:{name}>"

    def escape_text(value: str) -> str:
        return escape(format_xml_text(value), {"\r": "&#13;"})

    permissions = (
        wrap_in_tag(
            "permission",
            wrap_in_tag("role-name", escape_text(role))
            + "".join(wrap_in_tag("capability", escape_text(c)) for c in capabilities),
        )
        for role, capabilities in metadata.permissions.items()
    )
    values = (
        f"<rapi:metadata-value key={quoteattr(format_xml_text(key))}>{escape_text(value)}</rapi:metadata-value>"
        for key, value in metadata.metadata.items()
    )
    parts = {
        "collections": wrap_in_tag(
            "collections", "".join(wrap_in_tag("collection", escape_text(c)) for c in metadata.collections)
        ),
        "permissions": wrap_in_tag("permissions", "".join(permissions)),
        "properties": metadata.properties or f'<prop:properties xmlns:prop="{PROPERTY_NAMESPACE}"/>',
        "quality": wrap_in_tag("quality", str(metadata.quality)),
        "metadatavalues": wrap_in_tag("metadata-values", "".join(values)),
    }
    inner = "".join(part for category, part in parts.items() if category in categories)
    opening_xml = f'<?xml version="1.0" encoding="UTF-8"?><rapi:metadata xmlns:rapi="{RAPI_NAMESPACE}">'
    return f"{opening_xml}{inner}</rapi:metadata>".encode()
