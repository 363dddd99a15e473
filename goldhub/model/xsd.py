"""Casting text to an entity model's datatypes, by XML Schema's rules."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any

import orjson

from goldhub.common.errors import InputError
from goldhub.common.exact_json import replace_large_integers

Scalar = str | int | bool | Decimal

XML_WHITESPACE = " \t\r\n"
TEXT_TYPES = ("string", "anyURI", "iri", "untypedAtomic", "anySimpleType", "anyAtomicType")
FRACTION_TYPES = ("decimal", "double", "float")
INTEGER_RANGES: dict[str, tuple[float, float]] = {
    "integer": (-math.inf, math.inf),
    "positiveInteger": (1, math.inf),
    "nonNegativeInteger": (0, math.inf),
    "negativeInteger": (-math.inf, -1),
    "nonPositiveInteger": (-math.inf, 0),
}
for _name, _bits in {"byte": 8, "short": 16, "int": 32, "long": 64}.items():
    INTEGER_RANGES[_name] = (-(2 ** (_bits - 1)), 2 ** (_bits - 1) - 1)
    INTEGER_RANGES["unsigned" + _name.title()] = (0, 2**_bits - 1)
NUMBER_TYPES = (*INTEGER_RANGES, *FRACTION_TYPES)

# These match only valid values, though not all of them: a leap day, for one, needs the full check.
_DAY = r"(?:19|20)[0-9]{2}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])"
_DAY += r"|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?"
_ZONE = r"(?:Z|[+-](?:0[0-9]|1[0-3]):[0-5][0-9])?"
COMMON_TEMPORAL_PATTERNS = {"date": _DAY + _ZONE, "dateTime": f"{_DAY}T{_TIME}{_ZONE}", "time": _TIME + _ZONE}

DECIMAL_PATTERN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)")
_DOUBLE = re.compile(DECIMAL_PATTERN.pattern + "(?:[eE][+-]?[0-9]+)?")
_INTEGER = re.compile(r"[+-]?[0-9]+")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class CastError(InputError):
    """A value that its property's datatype does not allow."""


def is_datatype(name: str) -> bool:
    return name in TEXT_TYPES or _get_atomic_type(name) is not None


def cast_text(text: str, datatype: str) -> Scalar | None:
    """Return `text` as a JSON value of `datatype`, or None if it is blank."""
    if datatype in TEXT_TYPES:
        return text or None
    if not (trimmed := text.strip(XML_WHITESPACE)):
        return None
    try:
        return _get_caster(datatype)(trimmed)
    except ValueError, TypeError, KeyError, ArithmeticError:
        raise CastError(
            f'Data type mismatch. Cause: Returned type value ("{text}") from a mapping expression '
            f"does not match expected property type ({datatype})."
        ) from None


def format_xpath_value(value: Any) -> str:
    """Return the XPath and XML string form of `value`. Numbers have no exponent, so that they cast to decimal."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        value = Decimal(repr(float(value)))
    if not isinstance(value, Decimal):
        return "" if value is None else str(value)
    if not value.is_finite():
        return str(value).replace("Infinity", "INF")
    if abs(value.adjusted()) > 400:  # in positional notation, 1e999999999 would exhaust memory
        return str(value)
    digits = format(value, "f") if value else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def to_json(value: Any) -> bytes:
    """Serialize `value` as JSON, keeping every digit of a Decimal or an integer."""
    try:
        return orjson.dumps(value, default=serialize_decimal)
    except TypeError:
        return orjson.dumps(replace_large_integers(value), default=serialize_decimal)


def serialize_decimal(value: Any) -> orjson.Fragment:
    if not isinstance(value, Decimal) or not value.is_finite():
        raise TypeError
    return orjson.Fragment(format_xpath_value(value))


def _get_atomic_type(name: str) -> Any:
    from elementpath.datatypes import builtin_atomic_types  # slow to import, and most commands need none

    return builtin_atomic_types.get(f"xs:{name}")


@cache
def _get_caster(datatype: str) -> Callable[[str], Scalar]:
    if datatype in INTEGER_RANGES:
        return lambda text: _parse_integer(text, *INTEGER_RANGES[datatype])
    if datatype in FRACTION_TYPES:
        return _parse_decimal if datatype == "decimal" else _parse_double
    if datatype == "boolean":
        return _BOOLEANS.__getitem__
    atomic_type = _get_atomic_type(datatype)
    common_pattern = re.compile(COMMON_TEMPORAL_PATTERNS.get(datatype, ""))

    def validate_text(text: str) -> str:
        if not common_pattern.fullmatch(text):
            getattr(atomic_type, "fromstring", atomic_type)(text)
        return text

    return validate_text


def _parse_integer(text: str, minimum: float, maximum: float) -> Scalar:
    if not _INTEGER.fullmatch(text) or not minimum <= (number := int(text)) <= maximum:
        raise ValueError
    return number if abs(number) < 2**63 else Decimal(number)


def _parse_decimal(text: str) -> Decimal:
    if not DECIMAL_PATTERN.fullmatch(text):
        raise ValueError
    return Decimal(text)


def _parse_double(text: str) -> Scalar:
    if text in ("NaN", "INF", "-INF"):
        return text  # JSON has no number for these
    if not _DOUBLE.fullmatch(text) or math.isinf(float(text)):
        raise ValueError
    return Decimal(text)
