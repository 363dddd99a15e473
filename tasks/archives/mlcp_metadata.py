"""The metadata entries that MLCP writes."""

from goldhub.common.errors import InputError
from goldhub.model.document import DocumentFormat
from goldhub.model.metadata_xml import Metadata, parse_permission_pairs, parse_quality, serialize_properties
from goldhub.model.xml import Element, get_local_name, parse_xml

ROOT_TAG = "com.marklogic.contentpump.DocumentMetadata"

_FORMATS: dict[str, DocumentFormat] = {"xml": "xml", "json": "json", "text": "text", "binary": "binary"}
_PERMISSIONS_PATH = "permissionsList/com.marklogic.xcc.ContentPermission"


def parse_mlcp_metadata(source: bytes | str) -> tuple[Metadata, DocumentFormat | None]:
    root = parse_xml(source)
    if root.tag != ROOT_TAG:
        raise InputError(f"Its root is {get_local_name(root.tag)}, not {ROOT_TAG}.")
    entries = [[text.text or "" for text in entry.findall("string")] for entry in root.findall("meta/entry")]
    if any(len(entry) != 2 for entry in entries):
        raise InputError("A metadata value lacks its key or its text.")
    metadata = Metadata(
        [collection.text or "" for collection in root.findall("collectionsList/string")],
        parse_permission_pairs(_parse_permissions(root)),
        dict(map(tuple, entries)),  # type: ignore[arg-type]
        _parse_properties((root.findtext("properties") or "").strip()),
        parse_quality(root.findtext("quality")),
    )
    return metadata, _FORMATS.get((root.findtext("format/name") or "").strip().lower().removesuffix("()"))


def _parse_permissions(root: Element) -> list[tuple[str, str]]:
    """Return (role, capability) pairs.

    `permissionsList` names the roles but stores a repeated capability only as a reference, so capabilities come from
    `permString` if present.
    """
    permission_elements = root.findall(_PERMISSIONS_PATH)
    if not (text := (root.findtext("permString") or "").strip()):
        return [(element.findtext("role") or "", _parse_capability(element)) for element in permission_elements]
    roles = {element.findtext("roleId"): element.findtext("role") for element in permission_elements}
    grants = [
        (roles.get(permission.findtext("{*}role-id")), permission.findtext("{*}capability"))
        for permission in parse_xml(text)
    ]
    return [(role, capability or "") for role, capability in grants if role]


def _parse_capability(permission: Element) -> str:
    capability = permission.find("capability")
    if capability is not None and (reference := capability.get("reference")):
        # Of the form ../../com.marklogic.xcc.ContentPermission[2]/capability.
        number = "".join(filter(str.isdecimal, reference))[:9] or "1"
        return permission.xpath("string(../*[$n]/capability/name)", n=int(number))
    return permission.findtext("capability/name") or ""


def _parse_properties(text: str) -> str | None:
    if not text:
        return None
    # MLCP uses the prefix in xsi:type values without declaring it.
    wrapper = parse_xml(f'<holder xmlns:xs="http://www.w3.org/2001/XMLSchema">{text}</holder>')
    return serialize_properties(wrapper.find("*"))
