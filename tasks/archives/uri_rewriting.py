"""Flux's options for changing the URIs of imported documents."""

import re
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from goldhub.common import exact_json
from goldhub.common.errors import GoldhubError, UsageError
from goldhub.model.document import DocumentFormat
from goldhub.model.envelope import parse_json
from goldhub.model.xml import format_scalar
from goldhub.tasks.archives.options import ImportOptions, group_into_pairs

_EXPRESSION = re.compile(r"\{([^{}]+)\}")


class Unresolved(GoldhubError):
    """A document lacks a field that the URI template requires. As in Flux, this aborts the import."""


class UriRewriter:
    def __init__(self, options: ImportOptions) -> None:
        self.options = options
        self.template = None if options.streaming else options.uri_template
        self.unresolved_count = 0
        self.escaped_count = 0
        if self.template and re.search("[{}]", _EXPRESSION.sub("", self.template)):
            raise UsageError(f"`uri_template={self.template}`: each {{ needs a name after it and then a }}.")
        items = options.uri_replace.split(",") if options.uri_replace else []
        self._replacements = [
            _compile_replacement(*pair) for pair in group_into_pairs(items, "`uri_replace=`", "regex,'text'")
        ]

    def rewrite_uri(self, uri: str) -> str:
        """Return `uri` with the replacements, prefix and suffix applied. Used when there is no template."""
        for pattern, text in self._replacements:
            uri = pattern.sub(text, uri)
        uri = f"{self.options.uri_prefix}{uri}{self.options.uri_suffix}"
        if self.options.streaming and " " in uri:
            self.escaped_count += 1
            return uri.replace(" ", "%20")
        return uri

    def render_template(self, uri: str, content: bytes, document_format: DocumentFormat) -> str:
        """Return the URI template filled from the document's `content`."""
        value = parse_json(content) if document_format == "json" else None
        if value and exact_json.can_lose_precision(content):  # rounding could give two ids the same URI
            value = exact_json.decode_numbers_as_text(content.decode())
        fields = {"URI": uri, "format": document_format.upper()} | (value if isinstance(value, dict) else {})

        def render_field(match: re.Match[str]) -> str:
            field_value = _resolve_json_pointer(value, match[1]) if match[1].startswith("/") else fields.get(match[1])
            if not isinstance(field_value, dict | list) and format_scalar(field_value).strip():
                return format_scalar(field_value)
            if not self.options.uri_template_warn_on_missing_field:
                raise Unresolved(
                    f"{uri} has no value for {match[0]} in `uri_template=`. "
                    "Change the template, or add `uri_template_warn_on_missing_field=True`."
                )
            self.unresolved_count += 1
            return f"UNRESOLVED-{uuid5(NAMESPACE_URL, uri)}"

        return _EXPRESSION.sub(render_field, self.template or "")


def _resolve_json_pointer(value: Any, pointer: str) -> Any:
    """Return the value at the RFC 6901 `pointer`, or None."""
    for token in pointer.split("/")[1:]:
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = value.get(token.replace("~1", "/").replace("~0", "~")) if isinstance(value, dict) else None
    return value


def _compile_replacement(regex: str, quoted: str) -> tuple[re.Pattern[str], str]:
    """Translate from Java's regex syntax: a group is `(?<name>...)`, a reference is `$1` or `${name}`, and classes are
    ASCII.
    """
    if not re.fullmatch(r"'.*'", quoted.strip(), re.DOTALL):
        raise UsageError(f"`uri_replace=`: the replacement {quoted} must stand in single quotes.")

    def translate_reference(match: re.Match[str]) -> str:
        return match[1].replace("\\", "\\\\") if match[1] else rf"\g<{match[2] or match[3]}>"

    text = re.sub(r"\\(.)|\$(\d)|\$\{(\w+)\}", translate_reference, quoted.strip()[1:-1])
    try:
        pattern = re.compile(re.sub(r"\(\?<(?=\w)", "(?P<", regex), re.ASCII)
        pattern.sub(text, "")
    except (re.error, IndexError, ValueError) as error:
        raise UsageError(f"`uri_replace={regex},{quoted}`: {error}.") from None
    return pattern, text
