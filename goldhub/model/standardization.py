"""Functions that convert values from one source's format to another's. They never reject a value.

Each takes and returns a string column, and a mapping may call it by its name in `STANDARDIZERS`.
"""

import datetime as dt
import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.errors import ProjectError
from goldhub.model import value_formats
from goldhub.model.flag_values import invert_flag

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_SPREADSHEET_EPOCH = dt.date(1899, 12, 30)
_TIME = r"(?:[ T,]+(?P<time>\d{1,2}:\d\d.*))?"
_DAY, _MONTH_NAME, _YEAR = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})", r"(?P<year>\d{4})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_UNAMBIGUOUS_DATE_PATTERNS = [
    r"(?P<year>\d{4})[-/.年] ?(?P<month>\d{1,2})[-/.月] ?(?P<day>\d{1,2})日?",
    r"(?P<year>[12]\d{3})(?P<month>\d\d)(?P<day>\d\d)",
    rf"{_WEEKDAY}{_DAY}[-/. ]*{_MONTH_NAME}[-/., ]*{_YEAR}",
    rf"{_WEEKDAY}{_MONTH_NAME}[-/. ]+{_DAY}[-/., ]+{_YEAR}",
]
_DATE_PATTERNS_BY_ORDER = {
    order: [
        re.compile(pattern + _TIME, re.IGNORECASE) for pattern in (*_UNAMBIGUOUS_DATE_PATTERNS, *ambiguous_patterns)
    ]
    for order, ambiguous_patterns in {
        "YMD": [],
        "DMY": [rf"{_DAY}[-/.] ?(?P<month>\d{{1,2}})[-/.] ?{_YEAR}"],
        "MDY": [rf"(?P<month>\d{{1,2}})[-/.] ?{_DAY}[-/.] ?{_YEAR}"],
    }.items()
}

_TITLE = r"(?:(?:mr|mrs|ms|miss|mx|dr|prof|sir|rev)\.? )*"
_PARTICLE = r"(?:(?:van|von|de|der|den|del|della|di|da|dos|du|la|le|ter|ten|bin|al|el|st\.?) )*"
_SUFFIX = r"(?:,? (?:jr|sr|ii|iii|iv|phd|md|esq)\.?)?"
_GIVEN_FIRST = rf"(?i)^{_TITLE}(?:(?P<given>[^,]+?) )?(?P<family>{_PARTICLE}[^ ,]+{_SUFFIX})$"
_FAMILY_FIRST = rf"(?i)^(?P<family>[^,]*?) ?, ?{_TITLE}(?P<given>.*)$"


def standardize_date(text: str, order: str) -> str | None:
    """Return `text` in ISO format, or None if it is not a date. `order` disambiguates 01/02/2024, or is "serial"."""
    # A spreadsheet serial date. It counts a nonexistent 29 February 1900, hence at least three digits.
    if order == "serial":
        days = re.fullmatch(r"\s*(\d{3,5})(\.0+)?\s*", text)
        return str(_SPREADSHEET_EPOCH + dt.timedelta(int(days[1]))) if days else standardize_date(text, "YMD")
    match = next(filter(None, (pattern.fullmatch(text.strip()) for pattern in _DATE_PATTERNS_BY_ORDER[order])), None)
    if not match:
        return None
    month_text, time = match["month"].lower(), match["time"] or ""
    month = next((number for number, name in enumerate(_MONTHS, 1) if name.startswith(month_text)), month_text)
    try:
        day = dt.date(int(match["year"]), int(month), int(match["day"])).isoformat()
    except ValueError:
        return None
    if re.fullmatch(r"[0:.]*", time):
        return day
    return f"{day}T{time}" if re.fullmatch(r"\d\d:[\d:.Z+-]+", time) else f"{day} {time}"


def standardize_dates(values: pa.Array, order: str = "YMD") -> pa.Array:
    if order not in (*_DATE_PATTERNS_BY_ORDER, "serial"):
        raise ProjectError(f"isoDate takes 'DMY', 'MDY', 'YMD' or 'serial', not '{order}'.")
    distinct = values.dictionary_encode()
    standardized = [standardize_date(text, order) or text for text in distinct.dictionary.to_pylist()]
    return pa.array(standardized, pa.string()).take(distinct.indices)


def _extract_name_part(names: pa.Array, part: str) -> pa.Array:
    names = pc.utf8_trim_whitespace(pc.replace_substring_regex(names, r"[\s\x{a0}\x{3000}]+", " "))
    candidates = (pc.struct_field(pc.extract_regex(names, pattern), part) for pattern in (_GIVEN_FIRST, _FAMILY_FIRST))
    return pc.coalesce(*candidates)


def extract_given_names(names: pa.Array) -> pa.Array:
    """Return the given names: "Ann Marie" for "Dr Ann Marie de Wit" or "de Wit, Ann Marie"."""
    return _extract_name_part(names, "given")


def extract_family_name(names: pa.Array) -> pa.Array:
    return _extract_name_part(names, "family")


def join_words(*columns: pa.Array) -> pa.Array:
    joined = pc.binary_join_element_wise(*(column.fill_null("") for column in columns), " ")
    joined = pc.utf8_trim_whitespace(pc.replace_substring_regex(joined, "  +", " "))
    return pc.if_else(pc.equal(joined, ""), pa.scalar(None, pa.string()), joined)


def invert_flags(values: pa.Array) -> pa.Array:
    distinct = values.dictionary_encode()
    return pa.array(map(invert_flag, distinct.dictionary.to_pylist()), pa.string()).take(distinct.indices)


def _build_standardizer(parse: value_formats.Parser) -> Callable[..., pa.Array]:
    def standardize_values(values: pa.Array, argument: pa.Array | str = "") -> pa.Array:
        return value_formats.map_distinct_values(
            lambda text, text_argument: parse(text, text_argument) or text, values, argument, pa.string()
        )

    return standardize_values


# Their second argument, a country or a scheme, may differ from row to row. By name: the function, and its least and
# greatest numbers of arguments.
FORMAT_STANDARDIZERS = {
    name: (_build_standardizer(parse), min_arguments, max_arguments)
    for name, parse, min_arguments, max_arguments in (
        ("standardPhone", value_formats.parse_phone, 1, 2),
        ("standardEmail", value_formats.parse_email, 1, 1),
        ("standardCountry", value_formats.parse_country, 1, 1),
        ("standardState", value_formats.parse_state, 2, 2),
        ("standardPostcode", value_formats.parse_postcode, 2, 2),
        ("standardDomain", value_formats.parse_domain, 1, 1),
        ("standardVat", value_formats.parse_vat, 1, 2),
        ("standardId", value_formats.parse_identifier, 2, 2),
        ("nameCase", value_formats.convert_name_case, 1, 1),
    )
}

STANDARDIZERS: dict[str, Callable[..., pa.Array]] = {
    "isoDate": standardize_dates,
    "givenNames": extract_given_names,
    "familyName": extract_family_name,
    "joinWords": join_words,
    "invertFlag": invert_flags,
}
