"""Coercion of each operand to the type that its function declares.

Sources are mostly untyped text, and MarkLogic coerces types implicitly. elementpath would reject `substring(Zip, 1, 5)`
when Zip is a JSON number.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from elementpath.datatypes import Date10, DateTime10, Time, UntypedAtomic
from elementpath.xpath_nodes import XPathNode

from goldhub.model.xpath.functions import Items
from goldhub.model.xpath.nodes import JsonNode, get_string_value
from goldhub.model.xsd import DECIMAL_PATTERN, XML_WHITESPACE

Coercer = Callable[[Items], Items]

ARITHMETIC_OPERATORS = ("+", "-", "*", "div", "idiv", "mod", "to")
COMPARISON_OPERATORS = ("=", "!=", "<", "<=", ">", ">=", "eq", "ne", "lt", "le", "gt", "ge")
_TEMPORAL_TYPES: dict[str, Any] = {"xs:date": Date10, "xs:dateTime": DateTime10, "xs:time": Time}
_TEMPORAL_PATTERNS = {
    "xs:date": re.compile(r"\d{4}-\d\d-\d\d[^T]*"),
    "xs:dateTime": re.compile(r"\d{4}-\d\d-\d\dT.+"),
    "xs:time": re.compile(r"\d\d:\d\d:.+"),
}
_NUMERIC_TYPES = {"xs:double", "xs:numeric", "xs:integer"}


def get_coercer(token: Any, index: int, child: Any) -> Coercer | None:
    symbol = token.symbol
    if symbol in ("and", "or", "not", "boolean", "[") or (symbol, index) == ("if", 0):
        return as_boolean_operand
    if symbol in ARITHMETIC_OPERATORS or symbol in ("sum", "avg"):
        return as_numbers
    if symbol in COMPARISON_OPERATORS:
        other = token[1 - index]
        if other.label == "literal" and child.symbol != "$":
            return _as_untyped_atomics if isinstance(other.value, str) else as_numbers
        return _get_temporal_coercer(_get_signature(other)[-1:]) or (_as_comparable if symbol[0] in "<>" else None)
    if symbol in ("min", "max"):
        return _as_comparable
    if symbol in ("concat", "string", "||"):
        return as_texts
    declared_types = _get_signature(token)[index:-1][:1]
    if declared_types == ["xs:string"]:
        return as_texts
    return as_numbers if set(declared_types) & _NUMERIC_TYPES else _get_temporal_coercer(declared_types)


def _get_signature(token: Any) -> list[str]:
    """Return the types of a function's arguments and of its result."""
    function = token[1] if token.symbol == ":" else token
    return [sequence_type.rstrip("?*+") for sequence_type in getattr(function, "sequence_types", ())]


def _get_temporal_coercer(declared_types: list[str]) -> Coercer | None:
    temporal_type = _TEMPORAL_TYPES.get("".join(declared_types))
    return temporal_type and (lambda items: _as_temporal_values(items, temporal_type))


def as_texts(items: Items) -> Items:
    return [get_string_value(item) for item in items]


def _as_untyped_atomics(items: Items) -> Items:
    return [UntypedAtomic(item.string_value) if isinstance(item, XPathNode) else item for item in items]


def as_boolean_operand(items: Items) -> Items:
    """Return `items` for boolean evaluation: JSON false and null are false, although they are nodes."""
    single_item = items[0] if len(items) == 1 else None
    return (
        [False]
        if isinstance(single_item, JsonNode) and (single_item.data is None or single_item.data is False)
        else items
    )


def _get_untyped_text(item: Any) -> str | None:
    return get_string_value(item).strip(XML_WHITESPACE) if isinstance(item, XPathNode | UntypedAtomic | str) else None


def as_numbers(items: Items) -> Items:
    """Coerce `items` to exact numbers, so that 19.99 * 3 is 59.97, or to dates for subtraction. Blanks are dropped."""
    numbers = []
    for item in items:
        if (text := _get_untyped_text(item)) is None:
            numbers.append(item)
        elif DECIMAL_PATTERN.fullmatch(text):
            numbers.append(Decimal(text) if "." in text else int(text))
        elif text:
            temporal_type = next(
                (
                    temporal_type
                    for name, temporal_type in _TEMPORAL_TYPES.items()
                    if _TEMPORAL_PATTERNS[name].fullmatch(text)
                ),
                None,
            )
            numbers.append(temporal_type.fromstring(text) if temporal_type else UntypedAtomic(text))
    return numbers


def _as_comparable(items: Items) -> Items:
    """Coerce numeric text to numbers and keep other text. elementpath would treat a date as an invalid number."""
    texts = [(item, _get_untyped_text(item)) for item in items]
    return [
        item if text is None or isinstance(item, str) else Decimal(text) if DECIMAL_PATTERN.fullmatch(text) else text
        for item, text in texts
        if text != ""
    ]


def _as_temporal_values(items: Items, temporal_type: Any) -> Items:
    texts = [(item, _get_untyped_text(item)) for item in items]
    return [item if text is None else _parse_temporal(text, temporal_type) for item, text in texts if text != ""]


def _parse_temporal(text: str, temporal_type: Any) -> Any:
    """Parse `text` as `temporal_type`. A dateTime is accepted as a date or a time, and a date as a dateTime."""
    date_text, time_separator, time_text = text.partition("T")
    if temporal_type is DateTime10 and not time_separator:
        return temporal_type.fromstring(f"{text[:10]}T00:00:00{text[10:]}")
    return temporal_type.fromstring(
        text if temporal_type is DateTime10 or not time_separator else time_text if temporal_type is Time else date_text
    )
