"""The merge rules that `master` generates: which properties form a group, and which change over time.

A column is classified by its values, and by its name where the values are inconclusive.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pyarrow as pa

from goldhub.profiling.column_names import infer_semantic_type, rank_id_column, split_words
from goldhub.profiling.column_profile import ColumnProfile
from goldhub.profiling.column_types import AMOUNT_PATTERN, DEGREES_PATTERN, UNIT_PATTERN
from goldhub.profiling.consent_flags import find_flag_type

# by column: the address qualifier, such as "billing", and the address component
AddressRoles = dict[str, tuple[str, str]]

_ADDRESS_COMPONENTS = ("street", "street 2", "house number", "city", "region", "postcode", "country")
_SAMPLE_SIZE = 300
_NAME_COMPONENTS = ("given", "middle", "family")
_UPDATED_COLUMN_NAME = re.compile(
    r"updat|modif|chang|(?<![a-z])edit|[äa]e?nder|a[ck]?tuali|jour|maj|aggiorn|wijzig|обновл|измен|更新"
)


def build_default_merge_options() -> dict[str, Any]:
    """Return the options of a new merge step.

    Load times are ignored, so that golden records do not depend on load order.
    """
    single_value_options = {"maxValues": 1, "cleanValues": True, "fullValues": True}
    strategies = [
        {"strategyName": "best", "default": True, **single_value_options, "priorityOrder": {"frequencyWeight": 1}},
        {"strategyName": "current", **single_value_options, "priorityOrder": {"timeWeight": 100, "frequencyWeight": 1}},
    ]
    return {"mergeStrategies": strategies, "mergeGroups": [], "mergeRules": [], "useLoadTime": False}


def add_merge_rules(
    step: dict[str, Any],
    columns: Mapping[str, ColumnProfile],
    added_properties: Collection[str],
    samples: Sequence[pa.Table],
) -> None:
    """Add rules for `added_properties` to the merge `step`.

    Each of `samples` has rows for a subset of the properties.
    """
    strategy_names = {candidate.get("strategyName") for candidate in step.get("mergeStrategies") or ()}
    current_strategy = {"mergeStrategyName": "current"} if "current" in strategy_names else {}
    scalar_columns = _list_scalar_columns(columns)
    rules: dict[str, dict[str, Any]] = {}
    for name in added_properties:
        if find_flag_type(name):  # a rule would replace the built-in one
            continue
        if columns[name].is_multivalued:
            rules[name] = {"maxValues": "All", "cleanValues": True}
        elif current_strategy and {columns[name].value_type, columns[name].semantic_type} & {"email", "phone"}:
            rules[name] = current_strategy
    timestamp_column = _find_timestamp_column([column for column in scalar_columns if column.name in added_properties])
    if timestamp_column and not step.get("lastUpdatedLocation"):
        step["lastUpdatedLocation"] = {"entityPropertyPath": timestamp_column.name}
        rules |= {timestamp_column.name: {"maxValues": 1}} if timestamp_column.semantic_type != "created" else {}
    for name, rule in rules.items():
        step.setdefault("mergeRules", []).append({"entityPropertyPath": name, **rule})

    address_roles = _find_address_columns(scalar_columns, samples)
    names = _find_name_columns(scalar_columns, address_roles)
    addresses = _group_addresses(_add_adjacent_address_columns(scalar_columns, address_roles, names))
    grouped_names = {*names, *(path for paths in addresses.values() for path in paths)}
    _add_merge_group(step, "name", names, added_properties, {"mayBeSwapped": True})
    for title, paths in [
        *addresses.items(),
        *_find_column_pairs([candidate for candidate in scalar_columns if candidate.name not in grouped_names]),
    ]:
        _add_merge_group(step, title, paths, added_properties, current_strategy)


def find_main_address(columns: Mapping[str, ColumnProfile], samples: Sequence[pa.Table]) -> dict[str, str]:
    """Return the component that each column of the address with the most columns holds, such as "postcode"."""
    scalar_columns = _list_scalar_columns(columns)
    roles = _find_address_columns(scalar_columns, samples)
    roles = _add_adjacent_address_columns(scalar_columns, roles, _find_name_columns(scalar_columns, roles))
    return {name: roles[name][1] for name in next(iter(_group_addresses(roles).values()), ())}


def _list_scalar_columns(columns: Mapping[str, ColumnProfile]) -> list[ColumnProfile]:
    return [
        replace(candidate, values=candidate.values[:_SAMPLE_SIZE])
        for candidate in columns.values()
        if not candidate.is_multivalued and not find_flag_type(candidate.name)
    ]


def _add_merge_group(
    step: dict[str, Any], title: str, paths: Sequence[str], added_properties: Collection[str], options: dict[str, Any]
) -> None:
    """Create a merge group, or add only new properties to an existing one, so that user edits are preserved."""
    groups = step.get("mergeGroups") or []
    groups_by_path = {path: group for group in groups for path in group.get("entityPropertyPaths") or ()}
    new_paths = [path for path in paths if path in added_properties and path not in groups_by_path]
    if existing_group := next((groups_by_path[path] for path in paths if path in groups_by_path), None):
        existing_group["entityPropertyPaths"] += new_paths
    elif new_paths and len(paths) > 1:
        step["mergeGroups"] = [*groups, {"groupName": title, "entityPropertyPaths": list(paths), **options}]


def _find_timestamp_column(columns: Sequence[ColumnProfile]) -> ColumnProfile | None:
    """Return the column that best represents a record's last update time, or None."""
    date_columns = [
        candidate for candidate in columns if candidate.value_type == "date" and candidate.semantic_type != "birth date"
    ]
    updated_columns = [
        candidate
        for candidate in date_columns
        if candidate.semantic_type == "updated" or _UPDATED_COLUMN_NAME.search(candidate.name.lower())
    ]
    datetime_columns = [
        candidate for candidate in date_columns if candidate.compute_match_ratio(r".*[T ](?!00:00)\d\d:\d\d.*") > 0.6
    ]
    return next(
        iter(
            [
                *updated_columns,
                *(candidate for candidate in date_columns if candidate.semantic_type == "created"),
                *datetime_columns[-1:],
            ]
        ),
        None,
    )


def _find_address_columns(columns: Sequence[ColumnProfile], samples: Sequence[pa.Table]) -> AddressRoles:
    """Return the address columns that can be identified by name or by values."""
    roles = _find_address_columns_by_name(columns)
    present_roles, unclassified = {role for _, role in roles.values()}, _find_unclassified_columns(columns, roles)
    streets = [candidate for candidate in unclassified if candidate.is_street and "street" not in present_roles]
    postcodes = [candidate for candidate in unclassified if candidate.is_postcode and "postcode" not in present_roles]
    alphabetic_columns = [candidate for candidate in unclassified if candidate.is_alphabetic]
    for postcode in [
        *postcodes,
        *(candidate for candidate in columns if roles.get(candidate.name, ("", ""))[1] == "postcode"),
    ]:
        if city_names := [
            candidate.name
            for candidate in alphabetic_columns
            if _is_correlated_with_postcode(candidate.name, postcode.name, samples)
        ]:
            qualifier, _ = roles.setdefault(postcode.name, ("", "postcode"))
            roles |= dict.fromkeys(city_names, (qualifier, "city"))
    # Words with a number may be a product title, and a code may be anything. Together they indicate an address.
    if streets and (
        roles
        or postcodes
        or any(_find_adjacent_names(columns, candidate, {streets[-1].name}) for candidate in alphabetic_columns)
    ):
        roles[streets[-1].name] = ("", "street")

    # Detect a house number, then a street name, then a postcode within the next few columns.
    for index, (number, street) in enumerate(pairwise(columns)):
        end = next(
            (
                end_index
                for end_index in range(index + 3, index + 6)
                if end_index < len(columns) and columns[end_index] in postcodes
            ),
            None,
        )
        if (
            end
            and street in alphabetic_columns
            and street.compute_match_ratio(r"\S+") < 0.4
            and number.compute_match_ratio(r"\d{1,3}[a-z]?") > 0.8
        ):
            parts = {candidate.name: ("", candidate.name) for candidate in columns[index:end]}
            roles = parts | {columns[end].name: ("", "postcode")} | roles
    return roles


def _find_name_columns(columns: Sequence[ColumnProfile], address_roles: AddressRoles) -> list[str]:
    """Return the person name columns.

    If no column has such a name, assume that the first alphabetic columns hold it.
    """
    names = [
        candidate.name
        for semantic_type in _NAME_COMPONENTS
        for candidate in columns
        if candidate.semantic_type == semantic_type
    ]
    if len(names) > 1 or any(candidate.semantic_type in ("name", "organization", "title") for candidate in columns):
        return names
    unclassified = _find_unclassified_columns(columns, address_roles)
    alphabetic_columns = [
        candidate
        for candidate in columns
        if candidate.name in names or (candidate in unclassified and candidate.is_alphabetic)
    ]
    pair = alphabetic_columns[:2]
    is_single_word_pair = len(pair) == 2 and all(candidate.compute_match_ratio(r"\S+") > 0.6 for candidate in pair)
    return [
        candidate.name
        for candidate in (
            pair if is_single_word_pair and _find_adjacent_names(columns, pair[0], [pair[1].name]) else pair[:1]
        )
    ]


def _add_adjacent_address_columns(
    columns: Sequence[ColumnProfile], address_roles: AddressRoles, names: Collection[str]
) -> AddressRoles:
    """Assign a missing city, region or postcode role to an unclassified column adjacent to other address columns."""
    roles, present_roles = dict(address_roles), {role for _, role in address_roles.values()}
    candidate_roles = ["postcode", "city"] if "city" in present_roles else ["postcode", "city", "region"]
    for role in candidate_roles * 2 if present_roles & {"street", "postcode"} else ():
        for column in _find_unclassified_columns(columns, [*roles, *names]):
            if (
                role not in present_roles
                and (adjacent_names := _find_adjacent_names(columns, column, roles))
                and (column.is_postcode if role == "postcode" else column.is_alphabetic)
            ):
                roles[column.name] = (roles[adjacent_names[0]][0], role)
                present_roles.add(role)
    return {candidate.name: roles[candidate.name] for candidate in columns if candidate.name in roles}


def _find_unclassified_columns(
    columns: Sequence[ColumnProfile], classified_names: Collection[str]
) -> list[ColumnProfile]:
    return [
        candidate
        for candidate in columns
        if candidate.name not in classified_names
        and not candidate.semantic_type
        and rank_id_column(candidate.name) is None
    ]


def _find_address_columns_by_name(columns: Sequence[ColumnProfile]) -> AddressRoles:
    roles = {}
    for column in columns:
        tokens = [part for word in split_words(column.name) for part in re.findall(r"\d+|\D+", word)]
        token_ranges = [
            (index, index + size) for size in (3, 2, 1) for index in reversed(range(len(tokens) - size + 1))
        ]
        for start, end in token_ranges:
            component = infer_semantic_type("".join(tokens[start:end]))
            if (
                component in _ADDRESS_COMPONENTS
                and column.semantic_type in (None, *_ADDRESS_COMPONENTS)
                and column.value_type not in ("email", "date")
            ):
                qualifier_words = [
                    word for word in (*tokens[:start], *tokens[end:]) if infer_semantic_type(word) != "street"
                ]
                roles[column.name] = ("_".join(qualifier_words), component)
                break
    qualifier_counts = Counter(qualifier for qualifier, _ in roles.values())
    typed_names = {column.name for column in columns if column.semantic_type}
    return {name: role for name, role in roles.items() if name in typed_names or qualifier_counts[role[0]] > 1}


def _group_addresses(roles: AddressRoles) -> dict[str, list[str]]:
    """Group columns into one address per qualifier.

    A single or unqualified component joins another address unless it would duplicate a role.
    """
    parts_by_qualifier: dict[str, dict[str, str]] = {}
    for name, (qualifier, role) in roles.items():
        parts_by_qualifier.setdefault(qualifier, {})[name] = role
    addresses: dict[str, dict[str, str]] = {}
    for qualifier, parts in sorted(parts_by_qualifier.items(), key=lambda item: -len(item[1])):
        can_join = len(parts) == 1 or not qualifier
        target_address = next(
            (address for address in addresses.values() if can_join and not {*address.values()} & {*parts.values()}),
            None,
        )
        (target_address or addresses.setdefault(f"{qualifier} address".strip(), {})).update(parts)
    return {title: [name for name in roles if name in parts] for title, parts in addresses.items()}


def _find_adjacent_names(columns: Sequence[ColumnProfile], column: ColumnProfile, names: Collection[str]) -> list[str]:
    index = columns.index(column)
    return [candidate.name for candidate in columns[max(index - 1, 0) : index + 2] if candidate.name in names]


def _is_correlated_with_postcode(name: str, postcode_column: str, samples: Sequence[pa.Table]) -> bool:
    """Return whether rows with adjacent postcodes share the value of column `name` far more often than by chance, as
    for a city.
    """
    for sample in samples:
        if {name, postcode_column} <= set(sample.column_names):
            rows = zip(sample[postcode_column].to_pylist(), sample[name].to_pylist(), strict=True)
            values = [value for _, value in sorted({c: v.casefold() for c, v in rows if c and v}.items())]
            if len(values) > 20:
                chance_agreement = sum((count / len(values)) ** 2 for count in Counter(values).values())
                if sum(a == b for a, b in pairwise(values)) / len(values) > chance_agreement + 0.3 * (
                    1 - chance_agreement
                ):
                    return True
    return False


def _find_column_pairs(columns: Sequence[ColumnProfile]) -> list[tuple[str, list[str]]]:
    """Return the adjacent columns that must be merged together: coordinates, and an amount with its unit or
    currency.
    """
    pairs = list(pairwise(columns))
    groups = [
        ("position", *pair)
        for pair in pairs
        if all(candidate.compute_match_ratio(DEGREES_PATTERN) > 0.8 for candidate in pair)
    ]
    for amount, unit in (*pairs, *(pair[::-1] for pair in pairs)):
        has_unit_name = {"unit", "uom", "currency", "ccy"} & set(split_words(unit.name)[-1:])
        is_ungrouped = not {amount.name, unit.name} & {
            candidate.name for _, *members in groups for candidate in members
        }
        if (
            is_ungrouped
            and (has_unit_name or unit.compute_match_ratio(UNIT_PATTERN) > 0.8)
            and amount.compute_match_ratio(AMOUNT_PATTERN) > 0.8
        ):
            groups.append((amount.name, amount, unit))
    return [(title, [first.name, second.name]) for title, first, second in groups]
