"""String functions and casts over columns.

A kernel handles only the values for which it is certain to agree with the per-document function, such as printable
ASCII. The per-document function handles the rest, once per distinct value.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.errors import InputError
from goldhub.model import xsd
from goldhub.model.xpath import functions
from goldhub.model.xpath.dates import compile_date_pattern, parse_date, parse_date_time
from goldhub.tasks.map.item_columns import (
    NULL,
    ContextFrame,
    ItemColumn,
    NotColumnar,
    evaluate_sql,
    has_matching_byte,
    join_strings,
    patch_values,
    to_mask,
)

_DATE_FIELDS = ("year", "month", "day")
_TIME_FIELDS = ("hour", "minute", "second")


def _mask_values(keep_mask: pa.Array, values: pa.Array) -> pa.Array:
    return values if pc.all(keep_mask).as_py() else pc.if_else(keep_mask, values, NULL)


def _mask_by_pattern(values: pa.Array, pattern: str) -> pa.Array:
    return _mask_values(pc.match_substring_regex(values, f"^(?:{pattern})$"), values)


def _mask_non_ascii(values: pa.Array) -> pa.Array:
    return _mask_values(pc.ascii_is_printable(values), values)


def _to_upper_case(frame: ContextFrame, texts: ItemColumn) -> ItemColumn:
    return frame.fill_with_fallback(texts, pc.ascii_upper(_mask_non_ascii(texts.values)), str.upper)


def _to_lower_case(frame: ContextFrame, texts: ItemColumn) -> ItemColumn:
    return frame.fill_with_fallback(texts, pc.ascii_lower(_mask_non_ascii(texts.values)), str.lower)


def _normalize_space(frame: ContextFrame, texts: ItemColumn) -> ItemColumn:
    words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(_mask_non_ascii(texts.values)))
    return frame.fill_with_fallback(texts, pc.binary_join(words, " "), functions.normalize_space)


def _slice_substring(frame: ContextFrame, texts: ItemColumn, start: Any, length: Any = 2**31) -> ItemColumn:
    if not (isinstance(start, int) and isinstance(length, int) and 0 <= min(start, length) <= start < 2**31):
        raise NotColumnar
    end = min(max(start - 1 + length, 0), 2**31)
    return texts.with_values(pc.utf8_slice_codeunits(texts.values, max(start - 1, 0), end))


def _build_split_kernel(side: str) -> Callable[[ContextFrame, ItemColumn, str], ItemColumn]:
    def extract_part(frame: ContextFrame, texts: ItemColumn, separator: str) -> ItemColumn:
        parts = pc.extract_regex(texts.values, f"(?s)^(?P<before>.*?){re.escape(separator)}(?P<after>.*)$")
        return texts.with_values(pc.struct_field(parts, side).fill_null(""))

    return extract_part


def _translate(frame: ContextFrame, texts: ItemColumn, old: str, new: str) -> ItemColumn:
    return texts.with_values(
        frame.apply_to_distinct(texts, lambda text: functions.translate_characters(text, old, new))
    )


def _to_re2_pattern(pattern: str, flags: str) -> str:
    """Convert `pattern` to Arrow's RE2 syntax. The result is equivalent for printable ASCII."""
    if flags not in ("", "i"):
        raise InputError("Arrow has other flags.")
    return ("(?i)" if flags else "") + functions.compile_regex(pattern, flags).pattern.replace(r"$(?!\n\Z)", "$")


def _replace(frame: ContextFrame, texts: ItemColumn, pattern: str, replacement: str, flags: str = "") -> ItemColumn:
    kernel_results = pa.nulls(len(texts.values), pa.string())
    if "\\" not in replacement and not re.search(r"\$[0-9]{2}", replacement):
        with suppress(InputError, pa.ArrowInvalid):  # for example, Arrow does not support back-references
            functions.replace_pattern("", pattern, replacement, flags)
            template = replacement.replace("$", "\\")
            kernel_results = pc.replace_substring_regex(
                _mask_non_ascii(texts.values), _to_re2_pattern(pattern, flags), template
            )
    return frame.fill_with_fallback(
        texts, kernel_results, lambda text: functions.replace_pattern(text, pattern, replacement, flags)
    )


def _match_pattern(frame: ContextFrame, texts: ItemColumn, pattern: str, flags: str = "") -> pa.Array:
    kernel_results = pa.nulls(len(texts.values), pa.string())
    with suppress(InputError, pa.ArrowInvalid):
        kernel_results = pc.match_substring_regex(_mask_non_ascii(texts.values), _to_re2_pattern(pattern, flags)).cast(
            pa.string()
        )
    results = frame.fill_with_fallback(
        texts, kernel_results, lambda text: xsd.format_xpath_value(functions.has_match(text, pattern, flags))
    )
    return pc.equal(results.values, "true")


def _build_date_kernel(
    datatype: str, parse: Callable[[str, str], str | None]
) -> Callable[[ContextFrame, ItemColumn, str], ItemColumn]:
    fields = _DATE_FIELDS + (_TIME_FIELDS if datatype == "dateTime" else ())

    def parse_column(frame: ContextFrame, texts: ItemColumn, pattern: str) -> ItemColumn:
        kernel_results, fixed_width_regex = pa.nulls(len(texts.values), pa.string()), None
        with suppress(InputError):
            fixed_width_regex = compile_date_pattern(pattern).fixed_width_regex
        if fixed_width_regex and set(groups := re.compile(fixed_width_regex).groupindex) == set(fields):
            template = "{}-{}-{}" + ("T{}:{}:{}Z" if datatype == "dateTime" else "Z")
            template = template.format(*(f"\\{groups[name]}" for name in fields))
            iso = pc.replace_substring_regex(
                _mask_by_pattern(texts.values, fixed_width_regex), f"^{fixed_width_regex}$", template
            )
            kernel_results = _mask_by_pattern(iso, xsd.COMMON_TEMPORAL_PATTERNS[datatype])
        return frame.fill_with_fallback(texts, kernel_results, lambda text: parse(text, pattern))

    return parse_column


def lookup_values(frame: ContextFrame, texts: ItemColumn, lookup: Callable[[str], Any]) -> ItemColumn:
    def lookup_scalar(key: str) -> str | None:
        if isinstance(value := lookup(key), dict | list):
            raise InputError("Only the per-document path has nodes.")
        return None if value is None else xsd.format_xpath_value(value)

    return texts.with_values(frame.apply_to_distinct(texts, lookup_scalar))


# Every kernel takes the frame, a column and constants. These take one string per row.
SINGLE_ITEM_KERNELS: dict[str, Callable[..., ItemColumn]] = {
    "string": lambda frame, texts: texts,
    "upper-case": _to_upper_case,
    "lower-case": _to_lower_case,
    "normalize-space": _normalize_space,
    "substring": _slice_substring,
    "substring-before": _build_split_kernel("before"),
    "substring-after": _build_split_kernel("after"),
    "translate": _translate,
    "replace": _replace,
}
# These take any number of strings per row.
PER_ITEM_KERNELS: dict[str, Callable[..., ItemColumn]] = {
    "parseDate": _build_date_kernel("date", parse_date),
    "parseDateTime": _build_date_kernel("dateTime", parse_date_time),
}
# These return a boolean per row.
PREDICATE_KERNELS: dict[str, Callable[..., pa.Array]] = {
    "contains": lambda frame, texts, part: pc.match_substring(texts.values, part),
    "starts-with": lambda frame, texts, part: pc.starts_with(texts.values, part),
    "ends-with": lambda frame, texts, part: pc.ends_with(texts.values, part),
    "matches": _match_pattern,
}


def cast_column(frame: ContextFrame, texts: ItemColumn, datatype: str) -> ItemColumn:
    """Return each of `texts` as JSON of `datatype`. A blank produces no item."""
    texts = texts.mask_items(pc.not_equal(texts.values, ""))
    values = texts.values
    if datatype in xsd.TEXT_TYPES:
        return texts.with_values(_quote_json_strings(values))
    if datatype in xsd.COMMON_TEMPORAL_PATTERNS:
        kernel_results = join_strings('"', _mask_by_pattern(values, xsd.COMMON_TEMPORAL_PATTERNS[datatype]), '"')
    elif datatype in xsd.FRACTION_TYPES:
        kernel_results = _mask_by_pattern(values, r"0|-?[1-9][0-9]{0,99}|-?(0|[1-9][0-9]{0,99})\.[0-9]{0,99}[1-9]")
        if kernel_results.null_count > values.null_count:
            padded = _mask_by_pattern(values, r"-?[1-9][0-9]{0,99}\.[0-9]{0,99}0")
            kernel_results = pc.coalesce(kernel_results, pc.ascii_rtrim(pc.ascii_rtrim(padded, "0"), "."))
    elif datatype in xsd.INTEGER_RANGES and (maximum := xsd.INTEGER_RANGES[datatype][1]) > 0:
        max_digits = len(str(min(maximum, 10**99))) - 1
        sign = "0|-?" if xsd.INTEGER_RANGES[datatype][0] < 0 else ""
        kernel_results = _mask_by_pattern(values, f"{sign}[1-9][0-9]{{0,{max_digits - 1}}}")
    else:
        kernel_results = pa.nulls(len(values), pa.string())

    def cast_value(text: str) -> str | None:
        value = xsd.cast_text(text, datatype)
        return None if value is None else xsd.to_json(value).decode()

    return frame.fill_with_fallback(texts, kernel_results, cast_value)


def _quote_json_strings(values: pa.Array) -> pa.Array:
    quoted = join_strings('"', values, '"')
    if not has_matching_byte(values, lambda byte: (byte < 32) | (byte == ord('"')) | (byte == ord("\\"))):
        return quoted
    needs_escaping = to_mask(pc.match_substring_regex(values, r'[\x00-\x1f"\\]'))
    return patch_values(quoted, needs_escaping, lambda subset: evaluate_sql("to_json(v)::varchar", v=subset), values)
