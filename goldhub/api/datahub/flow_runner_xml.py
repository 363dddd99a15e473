"""The XML form of a hubFlowRunner request."""

from typing import Any

from goldhub.common.errors import InputError
from goldhub.model.envelope import parse_json
from goldhub.model.xml import Element, element_to_json, parse_xml, serialize_xml


def parse_flow_runner_xml(body: bytes) -> dict[str, Any]:
    """Return the request `<input>` in `body` with the keys of the JSON form."""
    root = parse_xml(body)
    if root.tag != "input":
        raise InputError("The root element must be <input>, with flowName, content, jobId, options and steps.")
    steps = [number.strip() for number in (root.findtext("steps") or "").split(",") if number.strip()]
    content = [
        {"uri": item.findtext("uri"), "value": _get_value_text(item.find("value"))} for item in root.iterfind("content")
    ]
    fields = {name: root.findtext(name) or None for name in ("flowName", "jobId")}
    return fields | {"steps": steps, "content": content, "options": _parse_options(root.find("options"))}


def _get_value_text(value: Element | None) -> str | None:
    """Return the document in `<value>`, or None if the request refers to a stored one."""
    if value is None:
        return None
    child = next(value.iterchildren("*"), None)
    return (value.text or "").strip() or None if child is None else serialize_xml(child)


def _parse_options(options: Element | None) -> Any:
    """Parse `<options>`, which holds either one element for each option or a JSON object as text."""
    if options is None:
        return None
    if next(options.iterchildren("*"), None) is None:
        return parse_json((options.text or "").strip().encode() or b"{}")
    booleans = {"true": True, "false": False}
    return {
        key: booleans.get(value, value) if isinstance(value, str) else value
        for key, value in element_to_json(options).items()
    }
