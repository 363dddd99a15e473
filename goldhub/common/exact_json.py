"""JSON parsing without loss of numeric precision. `xsd.to_json` is the inverse."""

import json
from decimal import Decimal
from typing import Any

import orjson

_SAFE_DIGITS = 15  # significant digits that a float preserves
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789.", b"0" * 10)


def can_lose_precision(text: bytes) -> bool:
    return b"0" * (_SAFE_DIGITS + 1) in text.translate(_DIGITS_TO_ZERO)


def loads(text: bytes) -> Any:
    """Parse valid JSON. A number that does not fit a float or a 64-bit integer exactly becomes a Decimal."""
    return decode(text.decode()) if can_lose_precision(text) else orjson.loads(text)


def replace_large_integers(value: Any) -> Any:
    """Return `value` with a Decimal for each integer beyond 64 bits, which orjson rejects."""
    if isinstance(value, dict):
        return {key: replace_large_integers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [replace_large_integers(item) for item in value]
    return Decimal(value) if isinstance(value, int) and abs(value) >= 2**63 else value


def _parse_float(text: str) -> float | Decimal:
    number = float(text)
    return number if len(text) <= _SAFE_DIGITS or Decimal(repr(number)) == Decimal(text) else Decimal(text)


def _parse_int(text: str) -> int | Decimal:
    return int(text) if len(text) < 19 or (len(text) < 21 and abs(int(text)) < 2**63) else Decimal(text)


decode = json.JSONDecoder(parse_float=_parse_float, parse_int=_parse_int).decode
decode_with_decimals = json.JSONDecoder(parse_float=Decimal).decode  # for arithmetic
NUMBERS_AS_TEXT_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)
decode_numbers_as_text = NUMBERS_AS_TEXT_DECODER.decode
# orjson serializes a Fragment verbatim.
decode_with_fragments = json.JSONDecoder(parse_float=orjson.Fragment, parse_int=orjson.Fragment).decode
