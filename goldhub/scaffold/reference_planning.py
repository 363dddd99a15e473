"""Resolve `--reference COLUMN=SOURCE` to properties and entity types, and suggest references that are not declared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from goldhub.common.errors import AmbiguousInputError, UsageError, format_suggestion
from goldhub.common.unicode_folding import fold_to_alphanumeric
from goldhub.model.entity import Entity
from goldhub.model.identifiers import EMPTY_KEYS, build_record_uris, hash_uris
from goldhub.model.references import ANY_SOURCE, list_reference_properties
from goldhub.profiling.column_names import rank_id_column
from goldhub.profiling.column_profile import ColumnProfile
from goldhub.profiling.record_ids import find_column
from goldhub.profiling.schema_matching import ColumnMapping, SchemaMatcher
from goldhub.scaffold.mapping_expressions import find_direct_mappings
from goldhub.scaffold.planned_load import PlannedLoad
from goldhub.store import references
from goldhub.store.database import Store

type SourceName = tuple[str, str]  # an entity type, and one of its sources

_PROBED_VALUE_COUNT = 100
_MIN_HIT_RATIO = 0.8


@dataclass
class PlannedReference:
    load: PlannedLoad
    column: str
    target_type: str
    target_source: str
    property_name: str = ""  # set by `assign_properties`

    @property
    def source_key(self) -> str:
        """Its key in the property's `relatedSources`."""
        id_scheme = self.load.profile.id_scheme
        return ANY_SOURCE if id_scheme.source_column else id_scheme.source


def parse_references(
    declarations: Sequence[str], loads: Sequence[PlannedLoad], sources: Sequence[SourceName]
) -> list[PlannedReference]:
    """Return a reference for each load that has the column of one of `declarations`. `sources` are those known."""
    candidates: dict[tuple[int, str], list[PlannedReference]] = {}
    for declaration in dict.fromkeys(declarations):
        column_name, _, source_name = (part.strip() for part in declaration.rpartition("="))
        if not (column_name and source_name):
            raise UsageError(f"Invalid `reference=` {declaration!r}; expected COLUMN=SOURCE, such as AccountId=crm.")
        columns = {index: column for index, load in enumerate(loads) if (column := _find_column(load, column_name))}
        if not columns:
            names = [name for load in loads for name in load.profile.paths]
            raise UsageError(
                f"`reference=` {declaration!r}: no input has a column {column_name!r}."
                f"{format_suggestion(column_name, names)}"
            )
        target = _resolve_source(column_name, source_name, sources)
        for index, column in columns.items():
            candidates.setdefault((index, column), []).append(PlannedReference(loads[index], column, *target))
    return list(map(_choose_reference, candidates.values()))


def _find_column(load: PlannedLoad, name: str) -> str | None:
    """Return the column `name` of `load`. The name may be qualified with the load's source, as in crm.ParentId."""
    unqualified_name = name.removeprefix(f"{load.profile.id_scheme.source}.")
    return find_column(name, load.profile.paths) or find_column(unqualified_name, load.profile.paths)


def _resolve_source(column_name: str, source_name: str, sources: Sequence[SourceName]) -> SourceName:
    matches = sorted({source for source in sources if source[1] == source_name})
    entity_type, separator, unqualified_name = source_name.partition("/")
    if not matches and separator and entity_type.isidentifier() and unqualified_name:
        titles = {title.lower(): title for title, _ in sources}
        return titles.get(entity_type.lower(), entity_type), unqualified_name
    if len(matches) > 1:
        choices = " or ".join(f'`reference="{column_name}={title}/{name}"`' for title, name in matches)
        raise AmbiguousInputError(f"Several entity types have a source {source_name!r}. Use {choices}.")
    if not matches:
        raise UsageError(
            f"`reference=` for {column_name!r}: there is no source {source_name!r}."
            f"{format_suggestion(source_name, [name for _, name in sources])} If it will be loaded later, name its "
            f'entity type too: `reference="{column_name}=TYPE/{source_name}"`.'
        )
    return matches[0]


def _choose_reference(candidates: list[PlannedReference]) -> PlannedReference:
    """Return the one of several declarations for a column that applies: the reference to the input's own source."""
    source = candidates[0].load.profile.id_scheme.source
    matches = candidates if len(candidates) == 1 else [item for item in candidates if item.target_source == source]
    if len(matches) != 1:
        raise AmbiguousInputError(
            f"The column {candidates[0].column!r} of {source!r} has several `reference=` values. Qualify each with its "
            f'input\'s source, as in `reference="{source}.{candidates[0].column}={candidates[0].target_source}"`.'
        )
    return matches[0]


def assign_properties(planned: Sequence[PlannedReference], entity: Entity | None, matcher: SchemaMatcher) -> None:
    """Map each reference's column to a property, which sources share if they reference the same entity type.

    Their values are ids of different sources, so schema matching could not line them up by content.
    """
    target_types = {
        prop.name: ".".join(filter(None, (prop.reference.target_type, prop.reference.join_property)))
        for prop in list_reference_properties(entity)
    }
    for item in planned:
        load, sibling_references = item.load, [other for other in planned if other.load is item.load]
        mapped_columns = find_direct_mappings(load.source, load.profile.paths) if load.source else {}
        if item.column in mapped_columns:
            item.property_name = mapped_columns[item.column][0]
        else:
            used_names = {*load.mappings, *(name for name, _ in mapped_columns.values())}
            names = [name for name in matcher.properties if name not in used_names]
            shared_names = [name for name in names if target_types.get(name) == item.target_type]
            is_sole_reference = sum(other.target_type == item.target_type for other in sibling_references) == 1
            same_names = [
                name
                for name in names
                if fold_to_alphanumeric(name) == fold_to_alphanumeric(item.column)
                and target_types.get(name, item.target_type) == item.target_type
            ]
            choices = same_names or (shared_names if is_sole_reference and len(shared_names) == 1 else [])
            item.property_name = matcher.add_column(load.profile, item.column, next(iter(choices), None))
            load.mappings[item.property_name] = ColumnMapping((item.column,))
        if target_types.setdefault(item.property_name, item.target_type) != item.target_type:
            raise UsageError(
                f"`reference=` for {item.column!r}: the property {item.property_name!r} references "
                f"{target_types[item.property_name]}, not {item.target_type}. Change it in the entity model."
            )


def suggest_references(
    store: Store, entity_type: str, loads: Sequence[PlannedLoad], planned: Sequence[PlannedReference]
) -> list[str]:
    """Return a note for each newly mapped column of `loads` whose values are the record ids of a source in the hub."""
    with store.open_snapshot() as tx:
        sources, notes = references.list_record_sources(tx), []
        for load in loads:
            source = load.profile.id_scheme.source
            declared_columns = {item.column for item in planned if item.load is load}
            values_by_column = _sample_candidate_columns(load, declared_columns)
            # The ids of another source of the same type identify the same entity, not a related one.
            for target in (target for target in sources if target[0] != entity_type or target[1] == source):
                keys_by_column = _hash_record_ids(target, values_by_column)
                missing_keys = references.find_unresolved_targets(
                    tx, np.concatenate([EMPTY_KEYS, *keys_by_column.values()])
                )
                is_ambiguous = sum(name == target[1] for _, name in sources) > 1
                notes += [
                    f"{source}: the values of {column} are record ids of {target[1]} ({target[0]}). To link them, run "
                    f'the command again with `reference="{column}={"/".join(target) if is_ambiguous else target[1]}"`.'
                    for column, keys in keys_by_column.items()
                    if 1 - np.isin(keys, missing_keys).mean() >= _MIN_HIT_RATIO
                ]
    return list(dict.fromkeys(notes))


def _sample_candidate_columns(load: PlannedLoad, declared_columns: set[str]) -> dict[str, list[str]]:
    """Return distinct values of each column that could hold ids. Small numbers could be anything but for the name."""
    id_column, sample, values_by_column = load.profile.id_scheme.id_column, load.profile.sample, {}
    for name in {mapping.columns[0] for mapping in load.mappings.values()} - {id_column, *declared_columns}:
        column = ColumnProfile.from_sample(name, sample[name])
        values = list(dict.fromkeys(column.values))[:_PROBED_VALUE_COUNT]
        are_small_numbers = all(value.isdigit() and len(value) < 6 and value[0] != "0" for value in values)
        is_copy_of_id = id_column and sample[name].equals(sample[id_column])
        if values and not is_copy_of_id and (not are_small_numbers or rank_id_column(name) is not None):
            values_by_column[name] = values
    return dict(sorted(values_by_column.items()))


def _hash_record_ids(source: SourceName, ids_by_column: Mapping[str, list[str]]) -> dict[str, np.ndarray]:
    ids = pa.array([value for values in ids_by_column.values() for value in values], pa.string())
    keys = hash_uris(build_record_uris(source[0], pa.repeat(source[1], len(ids)), ids))
    ends = np.cumsum([len(values) for values in ids_by_column.values()], dtype=np.int64)
    return dict(zip(ids_by_column, np.split(keys, ends), strict=False))
