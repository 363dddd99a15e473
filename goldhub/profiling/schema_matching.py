"""Schema matching: maps the columns of different inputs to common properties by name and by content."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from statistics import median

import pyarrow as pa

from goldhub.common.errors import UsageError, format_suggestion
from goldhub.common.unicode_folding import fold_to_alphanumeric
from goldhub.model.standardization import STANDARDIZERS, extract_family_name, extract_given_names, standardize_date
from goldhub.profiling.column_names import infer_semantic_type, remove_common_prefix, split_words
from goldhub.profiling.column_profile import ColumnProfile
from goldhub.profiling.consent_flags import find_flag_type
from goldhub.profiling.input_profiling import InputProfile
from goldhub.profiling.legal_forms import ORGANIZATION_NAME_PATTERN
from goldhub.profiling.record_ids import find_column

_RESERVED_NAMES = ("entity_id", "record_count")  # golden files and views have these
_DISTINCTIVE_TYPES = ("email", "website", "social security", "phone", "postcode")


@dataclass(frozen=True)
class ColumnMapping:
    """The columns of one input, and an optional function of them, that produce one property."""

    columns: tuple[str, ...]
    function: str | None = None  # a key of the standardization function table
    argument: str | None = None

    def apply_to(self, table: pa.Table) -> pa.ChunkedArray:
        if not self.function:
            return table[self.columns[0]]
        values = [table[name].combine_chunks() for name in self.columns]
        return pa.chunked_array([STANDARDIZERS[self.function](*values, *filter(None, [self.argument]))])

    def __str__(self) -> str:
        descriptions = {
            "givenNames": "given names",
            "familyName": "family name",
            "isoDate": f"{self.argument} dates",
            "invertFlag": "inverted",
        }
        return " + ".join(self.columns) + (f" ({descriptions[self.function]})" if self.function in descriptions else "")


@dataclass(frozen=True)
class SchemaInput:
    """An input to match. Its `mapped_columns` and `mapped_properties` already have mappings, and are left out."""

    profile: InputProfile
    mapped_columns: Collection[str] = ()
    mapped_properties: Collection[str] = ()
    on_unrelated: Callable[[InputProfile], None] | None = None  # called if too few columns match known properties


@dataclass
class SchemaMatcher:
    """The target properties. `add_input` maps another input to them and adds a property for each unmatched column."""

    properties: dict[str, ColumnProfile] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    overrides: Mapping[str, str] = field(default_factory=dict)  # by column: its property, or "" for one of its own

    @classmethod
    def from_sample(cls, sample: pa.Table) -> SchemaMatcher:
        return cls({column.name: column for column in _profile_columns(sample, sample.column_names)})

    def add_inputs(self, inputs: Sequence[SchemaInput]) -> list[dict[str, ColumnMapping]]:
        """Return the result of `add_input` for each of `inputs`.

        Inputs with a family name column are matched first, so that the name parts become the properties.
        """
        mappings = {}
        new_columns = [name for item in inputs for name in item.profile.columns if name not in item.mapped_columns]
        if unknown_name := next((name for name in self.overrides if name not in new_columns), None):
            hint = format_suggestion(unknown_name, new_columns) or " To change a mapped one, edit its mapping step."
            raise UsageError(f'`columns=`: no input has a new column "{unknown_name}".{hint}')
        for index, item in sorted(
            enumerate(inputs), key=lambda pair: "family" not in map(infer_semantic_type, pair[1].profile.columns)
        ):
            if item.on_unrelated and self.properties and not self.count_matches(item.profile):
                item.on_unrelated(item.profile)
            mappings[index] = self.add_input(item.profile, item.mapped_columns, item.mapped_properties)
        return [mappings[index] for index in range(len(inputs))]

    def add_input(
        self, profile: InputProfile, mapped_columns: Collection[str] = (), mapped_properties: Collection[str] = ()
    ) -> dict[str, ColumnMapping]:
        """Return the mapping of each property that the input provides, excluding `mapped_columns` and
        `mapped_properties`.
        """
        columns = _profile_columns(profile.sample, [name for name in profile.columns if name not in mapped_columns])
        overridden_mappings = self._apply_overrides(columns)
        excluded_properties = {*mapped_properties, *overridden_mappings}
        mappings = overridden_mappings | SchemaMatcher(
            {name: entry for name, entry in self.properties.items() if name not in excluded_properties}
        )._match_columns([column for column in columns if column.name not in self.overrides])
        used_columns = {name for entry in mappings.values() for name in entry.columns}
        for column in columns:
            if column.name not in used_columns:
                name = self._make_property_name(column.name)
                self.properties[name] = ColumnProfile(name, [], column.is_multivalued, column.semantic_type)
                mappings[name] = ColumnMapping((column.name,))
        columns_by_name = {column.name: column for column in columns}
        for name, entry in mappings.items():
            target, column = self.properties[name], columns_by_name[entry.columns[0]]
            if _has_opposite_polarity(column.name, name):
                mappings[name] = ColumnMapping(entry.columns, "invertFlag")
            elif not entry.function and not column.is_multivalued:
                mappings[name] = self._build_date_mapping(column, target, profile.data_source.label)
            values = ColumnProfile.from_sample(name, mappings[name].apply_to(profile.sample)).values
            self.properties[name] = replace(
                target,
                values=target.values + values,
                is_multivalued=target.is_multivalued or column.is_multivalued,
                semantic_type=target.semantic_type or column.semantic_type,
            )
        return {name: mappings[name] for name in self.properties if name in mappings}

    def _apply_overrides(self, columns: Sequence[ColumnProfile]) -> dict[str, ColumnMapping]:
        """Return the mappings that `overrides` names for `columns`, adding each property that does not exist."""
        mappings = {}
        for column in columns:
            if not (requested_name := self.overrides.get(column.name)):
                continue
            name = find_column(requested_name, self.properties) or self._make_property_name(requested_name)
            if name in mappings:
                raise UsageError(f'`columns=` maps two columns of one input to the property "{name}".')
            semantic_type = infer_semantic_type(name)
            self.properties.setdefault(name, ColumnProfile(name, [], column.is_multivalued, semantic_type))
            mappings[name] = ColumnMapping((column.name,))
        return mappings

    def add_column(self, profile: InputProfile, column_name: str, property_name: str | None) -> str:
        """Add a column's values to `property_name`, or to a new property if it is None. Return the property's name."""
        name = property_name or self._make_property_name(column_name)
        column, target = ColumnProfile.from_sample(name, profile.sample[column_name]), self.properties.get(name)
        is_multivalued = column.is_multivalued or bool(target and target.is_multivalued)
        self.properties[name] = ColumnProfile(name, (target.values if target else []) + column.values, is_multivalued)
        return name

    def count_matches(self, profile: InputProfile) -> int:
        """Return the number of properties that the input matches, or 0 if they are too few to suggest the same entity
        type.
        """
        match_count = len(self._match_columns(_profile_columns(profile.sample, profile.columns)))
        return match_count if match_count >= min(len(profile.columns) / 2, len(self.properties) / 2, 3) else 0

    def _match_columns(self, columns: list[ColumnProfile]) -> dict[str, ColumnMapping]:
        variants = {column.name: _list_date_variants(column) for column in columns if self.properties}
        scored_pairs = [
            (score, column.name, name)
            for column in columns
            for name, target in self.properties.items()
            if (score := max(_score_column_match(variant, target) for variant in variants[column.name]))
        ]
        assignments: dict[str, str] = {}
        for _, column_name, name in sorted(scored_pairs, key=lambda scored_pair: -scored_pair[0]):
            if name not in assignments and column_name not in assignments.values():
                assignments[name] = column_name
        mappings = {name: ColumnMapping((column_name,)) for name, column_name in assignments.items()}
        return self._match_composite_columns([column for column in columns if not column.is_multivalued], mappings)

    def _match_composite_columns(
        self, columns: list[ColumnProfile], mappings: dict[str, ColumnMapping]
    ) -> dict[str, ColumnMapping]:
        """Add mappings that split or join columns: a full name, or a street and its house number."""
        columns_by_type = {column.semantic_type: column for column in reversed(columns)}
        properties_by_type = {target.semantic_type: name for name, target in reversed(self.properties.items())}
        properties_by_column = {candidate.columns[0]: name for name, candidate in mappings.items()}
        if {"given", "family"} <= properties_by_type.keys() - columns_by_type.keys() and not {
            properties_by_type["given"],
            properties_by_type["family"],
        } & mappings.keys():
            unmapped_columns = [
                candidate
                for candidate in columns
                if candidate.name not in properties_by_column
                or properties_by_column[candidate.name] == properties_by_type.get("name")
            ]
            parts = self.properties[properties_by_type["given"]], self.properties[properties_by_type["family"]]
            if full_name_column := next(
                (candidate for candidate in unmapped_columns if _contains_full_names(candidate, *parts)), None
            ):
                mappings[properties_by_type["given"]] = ColumnMapping((full_name_column.name,), "givenNames")
                mappings[properties_by_type["family"]] = ColumnMapping((full_name_column.name,), "familyName")
        if (
            {"given", "family"} <= columns_by_type.keys()
            and "name" in properties_by_type
            and properties_by_type["name"] not in mappings
        ):
            names = tuple(
                columns_by_type[part].name for part in ("given", "middle", "family") if part in columns_by_type
            )
            mappings[properties_by_type["name"]] = ColumnMapping(names, "joinWords")
        # Without a family name column, a bare "name" is a company or product name.
        name_types = [
            [candidate for candidate in ("name", "organization", "title") if candidate in side]
            for side in (columns_by_type, properties_by_type)
        ]
        if [len(candidate) for candidate in name_types] == [1, 1] and "family" not in {
            *columns_by_type,
            *properties_by_type,
        }:
            (input_type,), (property_type,) = name_types
            if "name" in (input_type, property_type) and columns_by_type[input_type].name not in properties_by_column:
                mappings.setdefault(
                    properties_by_type[property_type], ColumnMapping((columns_by_type[input_type].name,))
                )
        if {"house number", "street"} <= columns_by_type.keys() and "house number" not in properties_by_type:
            street = properties_by_column.get(columns_by_type["street"].name)
            if street and self.properties[street].compute_match_ratio(r"\d.*") > 0.5 > columns_by_type[
                "street"
            ].compute_match_ratio(r"\d.*"):
                mappings[street] = ColumnMapping(
                    (columns_by_type["house number"].name, columns_by_type["street"].name), "joinWords"
                )
        return mappings

    def _build_date_mapping(self, column: ColumnProfile, target: ColumnProfile, label: str) -> ColumnMapping:
        orders = column.infer_date_orders(target)
        if len(orders) > 1:
            self.notes.append(
                f'{label}: nothing shows whether "{column.name}" has the day or the month first, '
                "so it stays as written. In a mapping, isoDate(..., 'DMY') or isoDate(..., 'MDY') settles it."
            )
        return (
            ColumnMapping((column.name,), "isoDate", orders[0]) if len(orders) == 1 else ColumnMapping((column.name,))
        )

    def _make_property_name(self, column: str) -> str:
        """Return a unique property name for `column` that is valid in XML, SQL and dotted paths."""
        name = column if column.isidentifier() else "_".join(split_words(column)) or "column"
        name = name if name[0].isalpha() and name.lower() not in _RESERVED_NAMES else f"source_{name.lstrip('_')}"
        name = name.encode()[:58].decode(errors="ignore")  # PostgreSQL cuts names at 63 bytes
        existing_names = {existing_name.lower() for existing_name in self.properties}
        candidates = (name, *(f"{name}_{number}" for number in range(2, len(existing_names) + 2)))
        return next(candidate for candidate in candidates if candidate.lower() not in existing_names)


def _profile_columns(sample: pa.Table, names: Sequence[str]) -> list[ColumnProfile]:
    columns = [ColumnProfile.from_sample(name, sample[name]) for name in names]
    short_names = remove_common_prefix(names)
    for column in columns:
        if not column.semantic_type and column.name in short_names:
            column.semantic_type = infer_semantic_type(short_names[column.name])
    semantic_types = {column.semantic_type for column in columns}
    for column in columns:
        # "Name" is the given name in an input with "Surname", and the family name in one with "Vorname".
        if (
            column.semantic_type == "name"
            and len(semantic_types & {"given", "family"}) == 1
            and column.compute_match_ratio(r"\S+") > 0.6
        ):
            column.semantic_type = "given" if "family" in semantic_types else "family"
        elif (
            column.semantic_type == "name"
            and "organization" not in semantic_types
            and column.compute_match_ratio(ORGANIZATION_NAME_PATTERN) > 0.25
        ):
            column.semantic_type = "organization"
    return columns


def _list_date_variants(column: ColumnProfile) -> list[ColumnProfile]:
    """Return `column` and, if it holds dates, its ISO conversions under DMY and MDY order."""
    if column.value_type != "date" and column.compute_match_ratio(r"(19|20)\d\d[01]\d[0-3]\d") < 0.8:
        return [column]
    dates = ([standardize_date(value, order) or value for value in column.values] for order in ("DMY", "MDY"))
    return [column, *(replace(column, values=values) for values in dates)]


def _score_column_match(column: ColumnProfile, target: ColumnProfile) -> float:
    """Return a match score, positive for a match. The column name dominates and the content breaks ties."""
    flag_type, target_flag_type = find_flag_type(column.name), find_flag_type(target.name)
    if flag_type or target_flag_type:  # the values of all flags are alike
        is_same_topic = flag_type and target_flag_type and flag_type.topic == target_flag_type.topic
        has_same_name = fold_to_alphanumeric(column.name) == fold_to_alphanumeric(target.name)
        is_invertible = flag_type == target_flag_type or not column.is_multivalued
        return 4 + (column.name == target.name) if has_same_name else 2 * bool(is_same_topic and is_invertible)
    overlap = column.compute_overlap(target)
    if column.semantic_type and target.semantic_type and column.semantic_type != target.semantic_type:
        # A bare "name" may be a company name or one part of a person's name.
        return overlap if "name" in (column.semantic_type, target.semantic_type) and overlap > 0.3 else 0
    if fold_to_alphanumeric(column.name) == fold_to_alphanumeric(target.name):
        return 4 + (column.name == target.name)
    has_type_conflict = (
        column.value_type != target.value_type
        and column.value_type in _DISTINCTIVE_TYPES
        and target.value_type in _DISTINCTIVE_TYPES
    )
    if column.semantic_type and column.semantic_type == target.semantic_type and not has_type_conflict:
        return 2 + overlap
    if column.value_type != target.value_type or not column.values or not target.values:
        return overlap if overlap > 0.5 and "phone" in (column.value_type, target.value_type) else 0
    if column.value_type in _DISTINCTIVE_TYPES and {column.semantic_type, target.semantic_type} <= {
        None,
        column.value_type,
    }:
        # Account and card numbers match the phone pattern, so phones also need overlapping values.
        return 1 + overlap if overlap or column.value_type != "phone" else 0
    if _has_similar_name(column.name, target.name) or (overlap >= 0.5 and _is_qualified_name(column, target)):
        return 1 + overlap
    # A full name shares tokens with each of its parts, and must not match one of them.
    token_similarity = (
        column.compute_token_similarity(target)
        if abs(column.compute_match_ratio(r"\S+") - target.compute_match_ratio(r"\S+")) < 0.4
        else 0
    )
    is_similar = overlap >= 0.3 or token_similarity >= (0.7 if column.value_type == "date" else 0.25)
    return max(overlap, token_similarity) if is_similar and _is_overlap_informative(column, target) else 0


def _has_opposite_polarity(column_name: str, property_name: str) -> bool:
    flag_type, property_flag_type = find_flag_type(column_name), find_flag_type(property_name)
    return bool(
        flag_type and property_flag_type and flag_type.restrictive_value != property_flag_type.restrictive_value
    )


def _has_similar_name(left: str, right: str) -> bool:
    left, right = fold_to_alphanumeric(left), fold_to_alphanumeric(right)
    return re.findall(r"\d+", left) == re.findall(r"\d+", right) and SequenceMatcher(None, left, right).ratio() > 0.9


def _is_qualified_name(column: ColumnProfile, target: ColumnProfile) -> bool:
    """Return whether one name is the other after a qualifier, as in "Provider State", and neither is a flag."""
    short_name, long_name = sorted((split_words(column.name), split_words(target.name)), key=len)
    has_many_values = min(len(column.distinct_values), len(target.distinct_values)) >= 3
    return has_many_values and column.value_type == "text" and long_name[-len(short_name) :] == short_name


def _is_overlap_informative(column: ColumnProfile, target: ColumnProfile) -> bool:
    """Return False for flags, small numbers and narrow date ranges, which overlap even between unrelated columns."""
    if min(len(column.distinct_values), len(target.distinct_values)) < 3:
        return False
    if column.value_type == "date":
        years = [
            [int(value[:4]) for value in side.distinct_values if value[:4].isdigit()] or [0]
            for side in (column, target)
        ]
        return all(max(side) - min(side) >= 10 for side in years) and abs(median(years[0]) - median(years[1])) < 15
    return median(map(len, column.distinct_values)) >= (5 if column.value_type == "number" else 3)


def _contains_full_names(
    column: ColumnProfile, given_name_column: ColumnProfile, family_name_column: ColumnProfile
) -> bool:
    if column.semantic_type not in (None, "name") or column.compute_match_ratio(r"[^\d@]+[ ,][^\d@]+") < 0.6:
        return False
    names = pa.array(column.values, pa.string())
    parts = [
        ColumnProfile.from_sample("", pa.chunked_array([part(names)]))
        for part in (extract_given_names, extract_family_name)
    ]
    pairs = zip(parts, (given_name_column, family_name_column), strict=True)
    parts_match = all(
        part.compute_overlap(target) >= 0.3 or part.compute_token_similarity(target) >= 0.25 for part, target in pairs
    )
    return column.semantic_type == "name" or (parts_match and len(column.distinct_values) > 0.3 * len(column.values))


def build_mapping_table(
    profiles: Sequence[InputProfile], mappings: Sequence[dict[str, ColumnMapping]]
) -> list[list[str]]:
    """Return the mappings for display: a header, then a row per property with a column per input."""
    names = dict.fromkeys(name for input_mappings in mappings for name in input_mappings)
    rows = [[name, *(str(input_mappings.get(name, "-")) for input_mappings in mappings)] for name in names]
    return [["property", *(profile.data_source.name for profile in profiles)], *rows]
