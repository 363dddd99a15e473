"""Map the columns of an input that is looked up, not loaded, to an entity type's properties as `master` would."""

from collections.abc import Iterable

import pyarrow as pa

from goldhub.common.errors import InputError
from goldhub.common.unicode_folding import fold_to_alphanumeric
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.model.project import Project
from goldhub.model.standardization import standardize_date
from goldhub.profiling.column_profile import ColumnProfile
from goldhub.profiling.input_profiling import InputProfile
from goldhub.profiling.schema_matching import ColumnMapping, SchemaMatcher
from goldhub.scaffold import stored_records
from goldhub.scaffold.mapping_expressions import find_direct_mappings
from goldhub.scaffold.source_registry import list_known_sources

_DATE_SAMPLE_SIZE = 100  # values of each column


def is_in_property_form(session: EntityTypeSession, names: Iterable[str], texts: Iterable[str]) -> bool:
    """Return whether all `names` are property paths and `texts` hold no date to convert, so that nothing is mapped."""
    iso_dates = ((text, standardize_date(text, "DMY") or standardize_date(text, "MDY")) for text in texts)
    return session.rules.leaves.keys() >= set(names) and all(text.startswith(date or "") for text, date in iso_dates)


def _get_property_profiles(session: EntityTypeSession) -> dict[str, ColumnProfile]:
    """Return the profiles of the stored values. A property that the user may not read is known only by its name."""
    store, entity, pii = session.tx.store, session.rules.entity, session.tx.access.pii
    assert entity
    hidden_names = frozenset(name for name in entity.properties if pii.is_property_hidden(session.type, name))

    def load_profiles() -> dict[str, ColumnProfile]:
        sample = stored_records.sample_stored_values(store, entity)
        columns = {
            name: pa.repeat("", len(sample)) if name in hidden_names else sample[name] for name in sample.column_names
        }
        return SchemaMatcher.from_sample(pa.table(columns)).properties

    version = session.state.definition, session.state.merged_at
    return dict(store.cache.get_or_load(("property profiles", session.type, hidden_names), version, load_profiles))


def _find_source_mappings(project: Project | None, entity_type: str, profile: InputProfile) -> dict[str, ColumnMapping]:
    """Return the plain mappings of a known source that has every column of `profile`, since its owner may edit them."""
    for source in list_known_sources(project) if project else ():
        if source.entity == entity_type and set(profile.columns) <= set(source.columns):
            direct_mappings = find_direct_mappings(source, {name: profile.paths[name] for name in profile.columns})
            # The order of day and month is that of this input, which schema matching infers.
            return {name: ColumnMapping((column,)) for column, (name, order) in direct_mappings.items() if not order}
    return {}


def map_lookup_columns(
    session: EntityTypeSession, project: Project | None, profile: InputProfile
) -> tuple[dict[str, ColumnMapping], list[str]]:
    """Return the mapping of each property path that the input of `profile` provides, and notes for the user."""
    leaves = session.rules.leaves
    columns = (ColumnProfile.from_sample(name, profile.sample[name]) for name in profile.columns)
    texts = (text for column in columns for text in column.values[:_DATE_SAMPLE_SIZE])
    if is_in_property_form(session, profile.columns, texts):
        return {name: ColumnMapping((name,)) for name in profile.columns}, []
    nested_paths = {fold_to_alphanumeric(path): path for path in leaves if "." in path}
    mappings = {
        nested_paths[folded_name]: ColumnMapping((name,))
        for name in profile.columns
        if (folded_name := fold_to_alphanumeric(name)) in nested_paths
    }
    mappings |= {
        name: mapping
        for name, mapping in _find_source_mappings(project, session.type, profile).items()
        if mapping.columns[0] not in leaves
    }
    schema_matcher = SchemaMatcher(_get_property_profiles(session))
    mapped_columns = [mapping.columns[0] for mapping in mappings.values()]
    mappings |= schema_matcher.add_input(profile, mapped_columns, list(mappings))
    mappings = {path: mapping for path, mapping in mappings.items() if path in leaves}
    used_columns = {name for mapping in mappings.values() for name in mapping.columns}
    unused_columns = ", ".join(name for name in profile.columns if name not in used_columns)
    if not mappings:
        raise InputError(
            f"{profile.data_source.label}: none of {unused_columns} matches a property of {session.type}. "
            f"It has: {', '.join(leaves)}."
        )
    unused_notes = [f"Not compared, because {session.type} has no such property: {unused_columns}."]
    return mappings, schema_matcher.notes + unused_notes * bool(unused_columns)
