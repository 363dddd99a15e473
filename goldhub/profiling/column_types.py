"""Detection of a column's type from a sample of its values."""

import re
from collections import Counter
from collections.abc import Sequence

from goldhub.model.standardization import standardize_date

_LETTER = r"[^\W\d_]"
EMAIL_PATTERN = r"[^@\s]+@[^@\s]+"
YEAR_PATTERN = r"(19|20)\d\d"
AMOUNT_PATTERN = r"\D{0,3}\d[\d., ]*"
DEGREES_PATTERN = r"-?1?\d?\d\.\d{4,}"
UNIT_PATTERN = r"(?i)usd|eur|gbp|jpy|chf|cad|aud|cny|inr|sek|nok|dkk|pln|brl|mxn|[$€£¥]|[kmµ]?g|lbs?|oz|[kcm]?m|[cm]?l"
_STREET_PATTERN = (  # the number first, the number last, or a number after ideographs
    rf"\d{{1,5}}\w?,? .*{_LETTER}{{3}}.*|\D*{_LETTER}{{3}}\D* \d{{1,4}}\w?([-/, ].{{0,12}})?"
    r"|.*[\u4e00-\u9fff]\d.*"
)
_NUMERIC_POSTCODE_PATTERN = r"\d{4,6}|\d{2,5}[- ]\d{2,4}|\d{4} ?[A-Za-z]{2}"
_VALUE_PATTERNS = {  # the first match decides
    "email": EMAIL_PATTERN,
    "website": r"(https?://|www\.)\S+",
    "social security": r"\d{3}-\d\d-\d{4}",
    "phone": r"(?=.*[-+( ]|0)\+?([-. ()/]*\d){9,15}( ?(x|ext\.?) ?\d+)?",
    "postcode": r"(?i:[a-z]{1,2}\d[a-z\d]? ?\d[a-z]{2}|[a-z]\d[a-z] ?\d[a-z]\d)",
    "number": r"[-+]?[\d.,]+",
}
_SAMPLE_SIZE = 300
_MAX_VALUE_LENGTH = 200


def compute_match_ratio(pattern: str, values: Sequence[str]) -> float:
    """Return the fraction of `values` that match `pattern` in full."""
    regex = re.compile(pattern)
    return sum(1 for value in values if regex.fullmatch(value)) / max(len(values), 1)


def is_date(value: str) -> bool:
    """Return whether `value` is a date in any order of day and month, with or without a time."""
    return bool(standardize_date(value, "DMY") or standardize_date(value, "MDY"))


def classify_value(value: str) -> str:
    """Return "date", a key of `_VALUE_PATTERNS`, or "text". Digits alone are never a date, since they may be a code."""
    if not value.isdigit() and is_date(value):
        return "date"
    prefix = value[:_MAX_VALUE_LENGTH]
    return next((value_type for value_type, regex in _VALUE_PATTERNS.items() if re.fullmatch(regex, prefix)), "text")


def infer_value_type(values: Sequence[str]) -> str:
    """Return the result of `classify_value` for over 60% of the first `values`, or else "text"."""
    type_counts = Counter(map(classify_value, values[:_SAMPLE_SIZE]))
    value_type, count = next(iter(type_counts.most_common(1)), ("text", 0))
    return value_type if count > 0.6 * type_counts.total() else "text"


def is_street_column(values: Sequence[str]) -> bool:
    return compute_match_ratio(_STREET_PATTERN, values) > 0.6


def is_alphabetic_column(values: Sequence[str]) -> bool:
    return compute_match_ratio(rf"{_LETTER}[^\d@]{{0,39}}", values) > 0.9


def is_postcode_column(values: Sequence[str]) -> bool:
    """Return whether `values` are postcodes, or numeric codes of one length that could be."""
    has_uniform_length = max(Counter(map(len, values)).values(), default=0) > 0.8 * len(values)
    return infer_value_type(values) == "postcode" or (
        has_uniform_length
        and compute_match_ratio(YEAR_PATTERN, values) <= 0.9
        and compute_match_ratio(_NUMERIC_POSTCODE_PATTERN, values) > 0.8
    )
