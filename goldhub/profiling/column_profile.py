"""Column profiles: the value pattern, distinct values and date format of a sampled column."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from goldhub.common.unicode_folding import fold_to_alphanumeric
from goldhub.model.standardization import standardize_date
from goldhub.profiling import column_types
from goldhub.profiling.column_names import infer_semantic_type, split_words

_MIN_DISTINCT_VALUES = 50


@dataclass
class ColumnProfile:
    """The sampled values of an input column, or of all columns that are mapped to one property."""

    name: str
    values: list[str]  # sampled values, excluding missing ones
    is_multivalued: bool = False
    semantic_type: str | None = None

    @classmethod
    def from_sample(cls, name: str, sample: pa.ChunkedArray) -> ColumnProfile:
        is_multivalued = pa.types.is_list(sample.type)
        texts = (sample.combine_chunks().flatten() if is_multivalued else sample).drop_null().to_pylist()
        return cls(name, [text.strip() for text in texts if text.strip()], is_multivalued, infer_semantic_type(name))

    @cached_property
    def value_type(self) -> str:
        return column_types.infer_value_type(self.values)

    @cached_property
    def is_street(self) -> bool:
        return column_types.is_street_column(self.values)

    @cached_property
    def is_postcode(self) -> bool:
        return column_types.is_postcode_column(self.values)

    @cached_property
    def is_alphabetic(self) -> bool:
        return column_types.is_alphabetic_column(self.values)

    @cached_property
    def distinct_values(self) -> set[str]:
        # The last 9 digits of a phone number do not depend on the country code.
        suffix_start = -9 if "phone" in (self.value_type, self.semantic_type) else 0
        return {fold_to_alphanumeric(value)[suffix_start:] for value in set(self.values)}

    def compute_overlap(self, other: ColumnProfile) -> float:
        common_count = len(self.distinct_values & other.distinct_values)
        return common_count / min(len(self.distinct_values), len(other.distinct_values)) if common_count > 1 else 0

    @cached_property
    def _token_counts(self) -> Counter[str]:
        if self.value_type == "date":  # the first 3 characters of an ISO date identify its decade
            return Counter(value[:3] for value in self.values)
        return Counter(re.findall(r"[^\W\d_]+", " ".join(value[:200] for value in self.values).casefold()))

    def compute_token_similarity(self, other: ColumnProfile) -> float:
        """Return the histogram intersection (0 to 1) of the token distributions, or decades for dates.

        The two columns need not share any record.
        """
        if min(len(self.distinct_values), len(other.distinct_values)) < _MIN_DISTINCT_VALUES:
            return 0
        token_count, other_token_count = self._token_counts.total(), other._token_counts.total()
        common_tokens = self._token_counts.keys() & other._token_counts.keys()
        return sum(
            min(self._token_counts[token] / token_count, other._token_counts[token] / other_token_count)
            for token in common_tokens
        )

    def compute_match_ratio(self, pattern: str) -> float:
        return column_types.compute_match_ratio(pattern, self.values)

    def infer_date_orders(self, reference: ColumnProfile | None = None) -> list[str]:
        """Return the candidate order arguments for `isoDate`: none if no conversion is needed, two if the order is
        ambiguous.

        `reference` holds the dates of other sources, which can resolve the ambiguity.
        """
        reference_has_dates = bool(reference and reference.value_type == "date")
        has_date_name = self.semantic_type in ("birth date", "created", "updated") or "date" in split_words(self.name)
        if has_date_name and self.compute_match_ratio(r"[1-5]\d{4}(\.0+)?") > 0.6:
            return ["serial"]
        # Eight digits may be a code, unless another source has dates in the matching column.
        holds_dates = self.value_type == "date" or reference_has_dates or (has_date_name and self.value_type == "text")
        if (
            not holds_dates
            or self.is_multivalued
            or self.compute_match_ratio(r"\d{4}-\d\d-\d\d(?![ T]00:00(:00)?$).*") == 1
        ):
            return []
        values = set(self.values)
        parsed_dates = {order: [standardize_date(value, order) for value in values] for order in ("YMD", "DMY", "MDY")}
        counts = {order: sum(map(bool, dates)) for order, dates in parsed_dates.items()}
        if max(counts.values()) == counts["YMD"]:
            changed = any(date not in (None, value) for date, value in zip(parsed_dates["YMD"], values, strict=True))
            return ["YMD"] if changed else []
        shared_counts = {
            order: len(set(parsed_dates[order]) & set(reference.values if reference else ())) for order in parsed_dates
        }
        uses_dots = self.compute_match_ratio(r"\d+\.\d+\..*") > 0.5  # no country puts the month first with dots
        day_first_score = counts["DMY"] - counts["MDY"] or shared_counts["DMY"] - shared_counts["MDY"] or int(uses_dots)
        return ["DMY"] * (day_first_score >= 0) + ["MDY"] * (day_first_score <= 0)
