"""Discovery and selection of the attributes of an entity type."""

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from goldhub.common.duckdb_engine import connect_duckdb
from goldhub.common.errors import UsageError, format_suggestion
from goldhub.documents.document_reader import read_deployed_artifacts
from goldhub.model.entity import Entity, LeafProperty, parse_entity_models
from goldhub.model.export_request import normalize_property_name, normalize_type_name
from goldhub.store.database import Store

ATTRIBUTE_PREFIX = "attributes."  # distinguishes an attribute from a system column or property of the same name


def load_entity_models(store: Store) -> list[Entity]:
    """Return the project's entity models or, without a project, those that the last job stored."""
    if store.project:
        return store.project.entities
    with store.open_snapshot() as tx:
        return parse_entity_models(read_deployed_artifacts(tx))


def infer_leaves(tables: Iterable[pa.Table]) -> list[LeafProperty]:
    """Return the top-level properties in `tables`, for an entity type without a model."""
    names: set[str] = set()
    with connect_duckdb() as connection:
        for table in tables:
            keys = connection.from_arrow(table.select(["content"])).project("unnest(json_keys(content))")
            names.update(name for (name,) in keys.distinct().fetchall())
    return [LeafProperty(name, (name,), "string", False) for name in sorted(names)]


def find_leaves(name: str, leaves: Sequence[LeafProperty]) -> list[LeafProperty]:
    """Return the leaves at or below the dotted path `name`. An exact match takes precedence over a normalized one."""
    for path in dict.fromkeys((name, name.removeprefix(ATTRIBUTE_PREFIX))):
        for normalize in (str, normalize_property_name):
            if matches := [leaf for leaf in leaves if f"{normalize(leaf.path)}.".startswith(f"{normalize(path)}.")]:
                return matches
    return []


def make_unknown_property_error(
    name: str, leaves: Mapping[str, Sequence[LeafProperty]], other_names: Iterable[str] = ()
) -> UsageError:
    paths = [*(leaf.path for type_leaves in leaves.values() for leaf in type_leaves), *other_names]
    return UsageError(f'{" or ".join(leaves) or "The hub"} has no property "{name}".{format_suggestion(name, paths)}')


def select_leaves(
    names_by_type: Mapping[str, Sequence[str]], leaves: Mapping[str, Sequence[LeafProperty]]
) -> dict[str, list[LeafProperty]]:
    """Return the requested leaves, in request order, for each entity type that `names_by_type` covers."""
    selected: dict[str, list[LeafProperty]] = {}
    for requested_type, names in names_by_type.items():
        matching_types = {
            title: type_leaves
            for title, type_leaves in leaves.items()
            if normalize_type_name(requested_type) in ("", normalize_type_name(title))
        }
        for title, type_leaves in matching_types.items():
            selected.setdefault(title, []).extend(leaf for name in names for leaf in find_leaves(name, type_leaves))
        for name in names:
            if matching_types and not any(find_leaves(name, type_leaves) for type_leaves in matching_types.values()):
                raise make_unknown_property_error(name, matching_types)
    return {title: list(dict.fromkeys(type_leaves)) for title, type_leaves in selected.items()}
