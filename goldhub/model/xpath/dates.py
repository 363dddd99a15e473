"""`parseDate` and `parseDateTime`: Data Hub's own patterns, and Java's for the rest."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache

from goldhub.common.errors import InputError

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PATTERN_TOKEN = re.compile(r"'(?:[^']|'')*'|Mon|([A-Za-z])\1*|.", re.DOTALL)
_NUMERIC_FIELDS = {"y": "year", "Y": "year", "u": "year", "M": "month", "d": "day", "D": "day"}
_NUMERIC_FIELDS |= {"h": "hour", "H": "hour", "K": "hour", "m": "minute", "s": "second"}
_ZONE = r"(?P<zone>Z|(?:GMT|UTC)?[+-][0-9]{1,2}(?::?[0-9]{2})?|GMT|UTC|[ECMP][SD]T)"
_US_UTC_OFFSET_HOURS = {"E": -5, "C": -6, "M": -7, "P": -8}
_TEXT_FIELD_PATTERNS = {"a": "(?P<half>[AP]M)", "E": "[a-z]+", "G": "AD", "S": "(?P<fraction>[0-9]+)", "T": "T"}
_TEXT_FIELD_PATTERNS |= dict.fromkeys("zZXx", _ZONE)


@dataclass(frozen=True)
class DatePattern:
    lenient_regex: re.Pattern[str]
    """Every spelling that the pattern allows."""
    fixed_width_regex: str | None
    """For a pattern of numbers alone, the spelling with every leading zero."""


def parse_date(value: str, pattern: str) -> str | None:
    parsed = _parse_datetime(value, pattern, date_only=True)
    return parsed.date().isoformat() + "Z" if parsed else None


def parse_date_time(value: str, pattern: str) -> str | None:
    parsed = _parse_datetime(value, pattern, date_only=False)
    return parsed.isoformat().replace("+00:00", "Z") if parsed else None


@lru_cache(maxsize=256)
def compile_date_pattern(pattern: str) -> DatePattern:
    tokens = [match[0] for match in _PATTERN_TOKEN.finditer(pattern.replace(", ", ","))]
    lenient_regex, fixed_width_regex = "", ""
    for index, token in enumerate(tokens):
        field = _NUMERIC_FIELDS.get(token[0])
        if token == "Mon" or token.startswith("MMM"):
            lenient_regex, fixed_width_regex = lenient_regex + "(?P<name>[a-z]{3,9})", "\0"
        elif field:
            has_adjacent_number = any(
                other[0] in _NUMERIC_FIELDS for other in tokens[max(index - 1, 0) : index + 2] if other != token
            )
            width = 4 if field == "year" and len(token) != 2 else 2
            min_width = width if has_adjacent_number or field == "year" else 1
            lenient_regex += f"(?P<{field}>[0-9]{{{min_width},{width}}})"
            fixed_width_regex += f"(?P<{field}>[0-9]{{{width}}})"
        elif token[0] in _TEXT_FIELD_PATTERNS:
            lenient_regex, fixed_width_regex = (
                lenient_regex + _TEXT_FIELD_PATTERNS[token[0]],
                fixed_width_regex + ("T" if token == "T" else "\0"),
            )
        elif token[0].isascii() and token[0].isalpha():
            raise InputError(f"The pattern '{pattern}' has the unknown field '{token}'.")
        else:
            text = re.escape((token[1:-1].replace("''", "'") or "'") if token[0] == "'" else token)
            lenient_regex, fixed_width_regex = lenient_regex + text, fixed_width_regex + text
    try:
        return DatePattern(
            re.compile(lenient_regex, re.IGNORECASE), None if "\0" in fixed_width_regex else fixed_width_regex
        )
    except re.error:
        raise InputError(f"The pattern '{pattern}' has a field twice.") from None


def _parse_datetime(value: str, pattern: str, date_only: bool) -> datetime | None:
    if not (text := value.strip().replace(", ", ",")):
        return None
    # A date pattern ends at its "T", and the value may continue with a time.
    regex = compile_date_pattern(re.split("'?T", pattern)[0] if date_only else pattern).lenient_regex
    match = regex.fullmatch(text) or (regex.fullmatch(text.partition("T")[0]) if date_only else None)
    if not match and "Mon" in pattern:
        return None
    try:
        if match:
            return _build_datetime(match.groupdict())
    except ValueError:
        pass
    raise InputError(f"The pattern '{pattern}' cannot be applied to the value '{value}'")


def _build_datetime(parts: dict[str, str]) -> datetime:
    year, hour = int(parts.get("year", 1970)), int(parts.get("hour", 0))
    if len(parts.get("year", "")) == 2:
        year += 1900 if year >= 69 else 2000  # the POSIX pivot year, so the result does not depend on the current date
    if "half" in parts:
        hour = hour % 12 + (12 if parts["half"].upper() == "PM" else 0)
    month = _MONTHS.index(parts["name"][:3].lower()) + 1 if "name" in parts else int(parts.get("month", 1))
    day, minute, second = int(parts.get("day", 1)), int(parts.get("minute", 0)), int(parts.get("second", 0))
    microsecond = int(parts.get("fraction", "")[:6].ljust(6, "0"))
    return datetime(
        year, month, day, hour, minute, second, microsecond, _parse_timezone(parts.get("zone", "Z").upper())
    )


def _parse_timezone(text: str) -> timezone:
    if offset := re.search(r"([+-])([0-9]{1,2}?):?([0-9]{2})?$", text):
        magnitude = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-magnitude if offset[1] == "-" else magnitude)
    if text[0] in _US_UTC_OFFSET_HOURS:
        return timezone(timedelta(hours=_US_UTC_OFFSET_HOURS[text[0]] + (text[1] == "D")))
    return UTC
