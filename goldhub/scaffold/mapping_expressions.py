"""Conversion between column mappings and the expressions of a mapping step."""

import re
from collections.abc import Mapping, Sequence

from goldhub.model.step import Step
from goldhub.profiling.schema_matching import ColumnMapping
from goldhub.scaffold.source_registry import KnownSource
from goldhub.tasks.ingest import mapped_columns
from goldhub.tasks.ingest.mapped_columns import build_xpath, get_expressions, reads_path


def build_expression(mapping: ColumnMapping, paths: Mapping[str, Sequence[str]]) -> str:
    parts = [build_xpath(paths[name]) for name in mapping.columns]
    parts += [f"'{mapping.argument}'"] if mapping.argument else []
    return f"{mapping.function}({', '.join(parts)})" if mapping.function else parts[0]


def combine_expressions(old_expression: str, new_expression: str, is_multivalued: bool) -> str:
    """Return an expression that covers both arguments, for a source whose files use different column names for one
    property.
    """
    if old_expression.endswith((f", {new_expression})", f", {new_expression})[1]")):
        return old_expression
    if not old_expression or _unwrap_iso_date(old_expression)[0] == _unwrap_iso_date(new_expression)[0]:
        return max(
            old_expression,
            new_expression,
            key=lambda candidate: (_unwrap_iso_date(candidate)[1] not in ("", "YMD"), len(candidate)),
        )
    return f"({old_expression}, {new_expression})" if is_multivalued else f"({old_expression}, {new_expression})[1]"


def _unwrap_iso_date(text: str) -> tuple[str, str]:
    """Return the argument and date order of an `isoDate` call, or (`text`, "") for any other expression."""
    match = re.fullmatch(r"isoDate\((.*), *'(\w+)'\)", text)
    return (match[1], match[2]) if match else (text, "")


def find_mapping_step(source: KnownSource) -> Step | None:
    """Return the step that maps the records of `source`, or None."""
    return mapped_columns.find_mapping_step(source.project, source.step)


def find_mapped_properties(source: KnownSource, paths: Sequence[Sequence[str]]) -> list[str]:
    """Return the properties whose mapping expression reads any of `paths`."""
    expressions = get_expressions(source.project, source.step)
    return [name for name, text in expressions.items() if any(reads_path(text, keys) for keys in paths)]


def find_direct_mappings(source: KnownSource, paths: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, str]]:
    """Return (property, date order or "") for each column that is the only input of a property."""
    columns = {build_xpath(keys): name for name, keys in paths.items()}
    unwrapped_expressions = {
        name: _unwrap_iso_date(text) for name, text in get_expressions(source.project, source.step).items()
    }
    return {columns[path]: (name, order) for name, (path, order) in unwrapped_expressions.items() if path in columns}
