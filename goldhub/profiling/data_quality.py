"""Check records against the validation rules of their entity model, and count the results by source and property."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.model import instance_columns
from goldhub.model.entity import Entity
from goldhub.model.validation import ValidationRule

type Texts = pa.Array | pa.ChunkedArray
type QualityCounts = dict[tuple[str, str], PropertyCounts]  # by source and property path

_BATCH_ROWS = 100_000


@dataclass(frozen=True)
class PropertyCounts:
    """Numbers of records. One is *checked* if the property has rules, and the record has a value or must have one."""

    record_count: int = 0
    present_count: int = 0
    checked_count: int = 0
    valid_count: int = 0

    def __add__(self, other: PropertyCounts) -> PropertyCounts:
        return PropertyCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def completeness(self) -> float | None:
        return self.present_count / self.record_count if self.record_count else None

    @property
    def validity(self) -> float | None:
        return self.valid_count / self.checked_count if self.checked_count else None


@dataclass(frozen=True)
class Violation:
    """The records that fail one condition of a rule, with an entry per failing value."""

    condition: str
    rows: IntArray
    values: pa.Array  # null for a missing value


@dataclass(frozen=True)
class PropertyCheck:
    """One property of a list of records."""

    path: str
    rules: Sequence[ValidationRule]
    column: pa.Array  # a string or a list of strings for each record
    countries: dict[str, pa.Array]  # by `country_property`, with an entry per record

    @cached_property
    def row_values(self) -> tuple[IntArray, pa.Array]:
        return flatten_values(self.column)

    @cached_property
    def is_present(self) -> BoolArray:
        if pa.types.is_list(self.column.type):
            return self._build_mask([self.row_values[0]])
        # Unlike trimming, this copies no text.
        is_present = pc.and_not(pc.greater(pc.binary_length(self.column), 0), pc.utf8_is_space(self.column))
        return is_present.fill_null(False).to_numpy(zero_copy_only=False)

    @cached_property
    def violations(self) -> list[Violation]:
        violations = []
        for rule in self.rules:
            rows, values = self.row_values
            countries = self.countries[rule.country_property].take(rows) if rule.country_property else None
            for condition, is_violated in rule.find_violations(values, countries).items():
                violations.append(Violation(condition, rows[is_violated], values.filter(is_violated)))
            if rule.required:
                missing_rows = np.flatnonzero(~self.is_present)
                violations.append(Violation("required", missing_rows, pa.nulls(len(missing_rows), pa.string())))
        return [violation for violation in violations if len(violation.rows)]

    def count_by_source(self, source_codes: IntArray, source_count: int) -> list[PropertyCounts]:
        is_invalid = self._build_mask(violation.rows for violation in self.violations)
        is_checked = (self.is_present & bool(self.rules)) | is_invalid
        states = source_codes * 8 + (self.is_present.view(np.uint8) * 4 + is_checked * np.uint8(2) + is_invalid)
        counts = np.bincount(states, minlength=8 * source_count).reshape(-1, 2, 2, 2)  # present, checked, invalid
        return [
            PropertyCounts(*(int(part.sum()) for part in (item, item[1], item[:, 1], item[:, 1, 0]))) for item in counts
        ]

    def _build_mask(self, row_arrays: Iterable[IntArray]) -> BoolArray:
        mask = np.zeros(len(self.column), bool)
        for rows in row_arrays:
            mask[rows] = True
        return mask


def check_records(
    contents: Texts, entity: Entity, rules_by_path: dict[str, Sequence[ValidationRule]] | None = None
) -> list[PropertyCheck]:
    """Return a check of the JSON instances `contents` for each of `rules_by_path`, by default every property."""
    if rules_by_path is None:
        rules_by_path = {leaf.path: prop.validation for leaf, prop in entity.get_leaf_properties()}
    country_paths = {rule.country_property for rules in rules_by_path.values() for rule in rules} - {""}
    leaves = [leaf for leaf in entity.get_leaves() if leaf.path in rules_by_path or leaf.path in country_paths]
    columns = instance_columns.extract_columns(contents, leaves)
    countries = {path: columns[path].combine_chunks() for path in country_paths}
    return [
        PropertyCheck(path, rules, columns[path].combine_chunks(), countries) for path, rules in rules_by_path.items()
    ]


def flatten_values(column: pa.Array) -> tuple[IntArray, pa.Array]:
    """Return the row and the trimmed text of each non-blank value in a `column` of strings or lists of strings."""
    is_list = pa.types.is_list(column.type)
    rows = column.value_parent_indices().to_numpy().astype(np.int64) if is_list else np.arange(len(column))
    values = pc.utf8_trim_whitespace(column.flatten() if is_list else column)
    is_present = pc.not_equal(values, "").fill_null(False)
    return rows[is_present.to_numpy(zero_copy_only=False)], values.filter(is_present)


def encode_sources(sources: Texts) -> tuple[list[str], IntArray]:
    """Return the distinct `sources`, with "" for null, and the index of each row's source among them."""
    encoded = pa.chunked_array(sources if isinstance(sources, pa.ChunkedArray) else [sources]).combine_chunks()
    encoded = encoded.fill_null("").dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)


def add_counts(totals: QualityCounts, checks: Iterable[PropertyCheck], sources: Texts) -> None:
    """Add the counts of `checks` to `totals`. `sources` has the source of each checked record."""
    source_names, source_codes = encode_sources(sources)
    for check in checks:
        for source, counts in zip(source_names, check.count_by_source(source_codes, len(source_names)), strict=True):
            totals[source, check.path] = totals.get((source, check.path), PropertyCounts()) + counts


def count_quality(contents: Texts, sources: Texts, entity: Entity) -> QualityCounts:
    totals: QualityCounts = {}
    for start in range(0, len(contents), _BATCH_ROWS):
        add_counts(totals, check_records(contents.slice(start, _BATCH_ROWS), entity), sources.slice(start, _BATCH_ROWS))
    return totals


def sum_by_property(counts: QualityCounts) -> dict[str, PropertyCounts]:
    totals: dict[str, PropertyCounts] = {}
    for (_, path), source_counts in counts.items():
        totals[path] = totals.get(path, PropertyCounts()) + source_counts
    return totals


def get_rejecting_rules(entity: Entity) -> dict[str, Sequence[ValidationRule]]:
    """Return the rules with `"onFailure": "fail"`, by property path."""
    return {
        leaf.path: rules
        for leaf, prop in entity.get_leaf_properties()
        if (rules := [rule for rule in prop.validation if rule.on_failure == "fail"])
    }


def find_rejected_records(contents: Texts, entity: Entity) -> dict[int, str]:
    """Return an error message for each row of `contents` that violates one of `get_rejecting_rules(entity)`."""
    rules_by_path = get_rejecting_rules(entity)
    messages: dict[int, dict[str, None]] = {}
    for check in check_records(contents, entity, rules_by_path) if rules_by_path else ():
        for violation in check.violations:
            for row in violation.rows.tolist():
                messages.setdefault(row, {})[f"{entity.title}.{check.path} fails the rule {violation.condition!r}."] = (
                    None
                )
    return {row: " ".join(row_messages) for row, row_messages in messages.items()}
