"""The validation rules that `master` proposes. They only flag values, and only where most of the sample passes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from goldhub.model.options.artifacts import ValidationOptions
from goldhub.model.validation import ValidationRule
from goldhub.profiling.column_names import split_words
from goldhub.profiling.column_profile import ColumnProfile
from goldhub.profiling.data_quality import flatten_values

_FORMATS_BY_COLUMN_TYPE = {
    **{name: name for name in ("email", "phone", "country", "postcode", "date")},
    **{"fax": "phone", "website": "domain", "tax id": "vat"},
    **dict.fromkeys(("birth date", "created", "updated"), "date"),
}
_SAMPLE_ROW_COUNT = 200  # of each input
_MIN_VALID_RATIO = 0.7


def propose_rules(
    columns: Mapping[str, ColumnProfile], added_properties: Collection[str], samples: Sequence[pa.Table]
) -> dict[str, dict[str, Any]]:
    """Return a `validation` object for each of `added_properties` that has a known format."""
    countries = [name for name, item in columns.items() if item.semantic_type == "country" and not item.is_multivalued]
    candidates = {name: _build_rule(columns[name], countries) for name in added_properties}
    return {name: rule for name, rule in candidates.items() if rule and _is_mostly_met(rule, name, samples)}


def _build_rule(column: ColumnProfile, country_names: Sequence[str]) -> dict[str, Any] | None:
    words = split_words(column.name)
    if "iban" in words:
        return {"format": "id", "scheme": "iban"}
    value_format = "vat" if "vat" in words else _FORMATS_BY_COLUMN_TYPE.get(column.semantic_type or column.value_type)
    if value_format == "phone" and not column.semantic_type and column.compute_match_ratio(r"\d+") > 0.5:
        return None  # digits alone may be any id
    if value_format in ("postcode", "vat") and len(country_names) == 1:
        return {"format": value_format, "countryProperty": country_names[0]}
    return {"format": value_format} if value_format and value_format != "postcode" else None


def _is_mostly_met(options: dict[str, Any], name: str, samples: Sequence[pa.Table]) -> bool:
    rule = ValidationRule.from_options(ValidationOptions.parse(options), name)
    value_count = invalid_count = 0
    for sample in (sample.slice(0, _SAMPLE_ROW_COUNT) for sample in samples if name in sample.column_names):
        rows, values = flatten_values(sample[name].combine_chunks())
        has_country = rule.country_property in sample.column_names
        countries = sample[rule.country_property].combine_chunks().take(rows) if has_country else None
        value_count += len(values)
        invalid_count += sum(int(mask.sum()) for mask in rule.find_violations(values, countries).values())
    return value_count > 0 and 1 - invalid_count / value_count >= _MIN_VALID_RATIO
