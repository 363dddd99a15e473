"""Infers column types from their values. The column name is used only where the values are ambiguous."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa
from nicknames import NickNamer

from goldhub.common.arrays import IntArray
from goldhub.matching.auto.comparison_levels import fill_alias_keys
from goldhub.matching.auto.encoded_records import hash_values
from goldhub.matching.auto.term_frequencies import convert_to_term_keys, sort_unique
from goldhub.matching.auto.value_encoding import ADDRESS, CODE, COORDINATE, DATE, EMAIL, NAME, NUMBER, PHONE, TEXT, YEAR
from goldhub.profiling.column_names import infer_semantic_type, split_words
from goldhub.profiling.legal_forms import LEGAL_FORM_PATTERN
from goldhub.profiling.placeholders import PLACEHOLDERS, is_placeholder

_SAMPLE_VALUE_COUNT = 200
YEAR_PATTERN = r"(1[0-9]|20)\d\d"
_DATE = re.compile(
    rf"(\d{{4}}[-/.年]\d\d?[-/.月]\d\d?日?|{YEAR_PATTERN}[01]\d[0-3]\d|\d\d?([-/.])\d\d?\3(\d\d){{1,2}}"
    rf"|\d\d?\S{{0,2}}[ -][^\W\d]{{3,10}}\.?,?[ -](\d\d){{1,2}}|[^\W\d]{{3,10}}\.? \d\d?\w{{0,2}},? {YEAR_PATTERN})"
    r"([T ]\d.*)?"
)
_YEAR = re.compile(r"(1[5-9]\d\d|20[0-4]\d)(\.0)?")
_DEGREES = re.compile(r"[-+]?(1[0-7]\d|\d\d?)([.,]\d+)?")
_FOUR_DECIMALS = re.compile(r"[.,]\d{4}")
_COORDINATE_HEADER = re.compile(r"lat|lon|lng|long|(lat|long)\w*tud\w*")
_SHORT_INTEGER = re.compile(r"\d{1,6}")
_LEGAL_FORM = re.compile(LEGAL_FORM_PATTERN)
# Thresholds on the share of a column's sampled values that match a pattern.
FEW, SOME, MOST, NEARLY_ALL = 0.15, 0.3, 0.65, 0.9
_MIN_GIVEN_NAME_RATE = 0.25
_MAX_CODE_WORDS, _MAX_CODE_LENGTH, _MAX_PERSON_NAME_WORDS = 2.2, 20, 3.5
_AMOUNT = re.compile(r"[^\w(]{0,3}([A-Z]{3} ?)?\d{1,9}([ ,.]\d{3})*([.,]\d+)?\s?(\W|[A-Za-z]{1,3})?")
DELIMITED_LIST = re.compile(r"\w ?[;|*]+ ?\w")  # several values in one
_DURATION = re.compile(r"\d\d?(:[0-5]\d){1,2}")
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[^\W\d]{5}|[\u2e80-\ud7ff]")
_FRACTION = re.compile(r"\d[.,]\d")
_PHONE = re.compile(r"[+(]{0,2}\d[\d ()./-]{5,20}\d\s*((x|ext\.?) ?\d+)?")
_PHONE_FORMATTING = re.compile(r"^([+(]|0{1,2}[1-9])|\d[ /-]+\d{3}")
_EMAIL = re.compile(r"\S+@\S+")
_ADDRESS = re.compile(r"\d{1,5}\w?,? .*[^\W\d]{3}.*|[^\d]{5,40} \d{1,4}\w?")
_SENTINELS_BY_TYPE = {
    DATE: ("0000-00-00",),
    NUMBER: ("0", "-1", "-9", "-99", "-999", "-9999"),
    YEAR: ("0", "9999"),
    COORDINATE: ("0",),
}


def sample_values(column: pa.ChunkedArray) -> list[str]:
    cells = column.drop_null().slice(0, _SAMPLE_VALUE_COUNT).to_pylist()
    items = (item for cell in cells for item in (cell if isinstance(cell, list) else [cell]))
    values = [text[:200] for item in items if (text := (item or "").strip())][:_SAMPLE_VALUE_COUNT]
    return [value for value in values if not is_placeholder(value)]


def compute_match_rate(pattern: re.Pattern[str], values: Sequence[str]) -> float:
    """Return the share of `values` that contain `pattern`."""
    return sum(pattern.search(value) is not None for value in values) / max(len(values), 1)


def count_mean_words(values: Sequence[str]) -> float:
    return sum(len(value.split()) for value in values) / max(len(values), 1)


def infer_column_type(name: str, values: Sequence[str]) -> int:
    """Return the type of the column `name` from a sample of its `values`."""
    if not values:
        return TEXT
    semantic_type, word_count = infer_semantic_type(name), count_mean_words(values)
    lengths = np.array([len(value) for value in values])

    def rate_equal(pattern: re.Pattern[str]) -> float:
        return sum(pattern.fullmatch(value) is not None for value in values) / len(values)

    def rate_containing(pattern: re.Pattern[str]) -> float:
        return compute_match_rate(pattern, values)

    if rate_equal(_EMAIL) > MOST:
        return EMAIL
    if rate_equal(_DATE) > MOST:
        return DATE
    if rate_equal(_YEAR) > NEARLY_ALL and semantic_type not in ("postcode", "house number"):
        return YEAR
    has_coordinate_header = any(map(_COORDINATE_HEADER.fullmatch, split_words(name)))
    if rate_equal(_DEGREES) > NEARLY_ALL and (has_coordinate_header or rate_containing(_FOUR_DECIMALS) > MOST):
        return COORDINATE
    if rate_equal(_PHONE) > MOST and (
        semantic_type in ("phone", "fax") or (rate_containing(_PHONE_FORMATTING) > SOME and _has_phone_length(values))
    ):
        return PHONE
    if rate_equal(_AMOUNT) > NEARLY_ALL and rate_containing(_FRACTION) > SOME:
        return NUMBER
    if rate_equal(_DURATION) > FEW and rate_containing(_DIGIT) > NEARLY_ALL:
        return NUMBER
    has_fixed_length = np.bincount(lengths).max() >= NEARLY_ALL * len(values)
    if rate_equal(_SHORT_INTEGER) > NEARLY_ALL:
        return CODE if has_fixed_length or semantic_type in ("postcode", "house number") else NUMBER
    if rate_containing(DELIMITED_LIST) > SOME:
        return TEXT
    is_short = word_count < _MAX_CODE_WORDS and np.median(lengths) <= _MAX_CODE_LENGTH
    if is_short and rate_containing(_DIGIT) > MOST and rate_containing(_WORD) < SOME:
        return CODE
    if semantic_type == "street" or (rate_equal(_ADDRESS) > MOST and semantic_type not in ("title", "description")):
        return ADDRESS
    nicknames = _load_nicknames().nickname_lookup
    given_name_count = sum(any(word in nicknames for word in value.casefold().split()[:2]) for value in values)
    resembles_person = given_name_count > _MIN_GIVEN_NAME_RATE * len(values) and word_count < _MAX_PERSON_NAME_WORDS
    if resembles_person and rate_containing(_DIGIT) < FEW and rate_containing(_LEGAL_FORM) < FEW:
        return NAME
    return NAME if semantic_type == "given" else TEXT


def _has_phone_length(values: Sequence[str]) -> bool:
    """Return whether the values are shorter than barcodes, which have at least 12 digits and no plus sign."""
    return np.median([sum(map(str.isdigit, value.removeprefix("+")[value[0] == "+" :])) for value in values]) < 12


@cache
def _load_nicknames() -> NickNamer:
    return NickNamer()


@cache
def get_nickname_aliases() -> IntArray:
    pairs = [(name, nick) for name, nicks in _load_nicknames().nickname_lookup.items() for nick in nicks]
    return build_alias_entries(*(hash_values(names, NAME) for names in zip(*pairs, strict=True)))


def build_alias_entries(a: IntArray, b: IntArray) -> IntArray:
    keys = np.empty(len(a), np.int64)
    fill_alias_keys(a, b, keys)
    return sort_unique(keys << 20 | 1)


def get_placeholder_keys(column_types: IntArray) -> IntArray:
    """Return the term keys of the values that stand for a missing value in each column."""
    key_arrays = [np.empty(0, np.int64)]
    for column, column_type in enumerate(column_types.tolist()):
        key_arrays.append(_get_placeholder_hashes(column_type).copy())
        convert_to_term_keys(key_arrays[-1], 2 * column)
    return sort_unique(np.concatenate(key_arrays))


@cache
def _get_placeholder_hashes(column_type: int) -> IntArray:
    placeholders = PLACEHOLDERS if column_type < NUMBER else ()  # as a number, 1900-01-01 would be 1900
    hashes = hash_values([*placeholders, *_SENTINELS_BY_TYPE.get(column_type, ())], column_type)
    return hashes[hashes >= 0]
