"""Comparison of a new input with the records stored in the hub."""

from dataclasses import replace
from typing import Any

import orjson
import pyarrow as pa

from goldhub.model.database import Database
from goldhub.model.entity import Entity
from goldhub.model.identifiers import build_record_uris, hash_uris
from goldhub.model.query import Collections
from goldhub.model.xml import format_scalar
from goldhub.profiling.input_profiling import SAMPLE_ROWS, InputProfile
from goldhub.profiling.record_ids import IdAssigner, find_column
from goldhub.scaffold.source_registry import KnownSource
from goldhub.store import document_reads
from goldhub.store.database import Store
from goldhub.store.selection import DocumentSelection

_MAX_COMPARED_ROWS = 200


def sample_stored_values(store: Store, entity: Entity) -> pa.Table:
    """Return sampled values from each source for every unstructured property of `entity`."""
    with store.open_snapshot() as tx:
        contents = DocumentSelection(Database.FINAL, entity_type=entity.title).sample_contents(tx, SAMPLE_ROWS)
    records = [orjson.loads(content) for content in contents]

    def get_first_text(value: Any) -> str:
        return format_scalar(next(iter(value), None) if isinstance(value, list) else value)

    scalar_properties = [name for name, item in entity.properties.items() if not item.structure]
    return pa.table(
        {
            name: pa.array([get_first_text(item.get(name)) for item in records], pa.string())
            for name in scalar_properties
        }
    )


def has_records(store: Store, source: KnownSource) -> bool:
    with store.open_snapshot() as tx:
        return DocumentSelection(source.step.target_database, Collections(source.step.collections[:1])).has_documents(
            tx
        )


def _fetch_matching_records(
    store: Store, source: KnownSource, profile: InputProfile
) -> tuple[int, list[tuple[str, str]]]:
    """Return the number of leading rows compared, and (input JSON, stored JSON) for each whose id exists in
    `source`.
    """
    stored_scheme = source.settings.id_scheme
    id_scheme = replace(stored_scheme, id_column=profile.id_scheme.id_column)
    batch = next((candidate for candidate in profile.data_source.read_batches() if len(candidate.lines)), None)
    if not batch or (
        stored_scheme.source_column and not find_column(stored_scheme.source_column, batch.table.column_names)
    ):
        return 0, []
    identified = IdAssigner().assign_ids(batch.take_first(_MAX_COMPARED_ROWS), id_scheme)
    if not len(identified.ids):
        return 0, []
    keys = hash_uris(build_record_uris(source.entity, identified.sources, identified.ids))
    with store.open_snapshot() as tx:
        stored_documents = document_reads.read_live(tx, source.step.target_database, keys)
    contents = dict(zip(stored_documents.keys.tolist(), stored_documents.rows["content"].to_pylist(), strict=True))
    pairs = zip(keys.tolist(), identified.rows.to_json().to_pylist(), strict=True)
    return len(keys), [(text, contents[key]) for key, text in pairs if key in contents]


def has_overlapping_ids(store: Store, source: KnownSource, profile: InputProfile) -> bool:
    """Return whether more than a quarter of the compared ids exist in `source`."""
    compared_count, matches = _fetch_matching_records(store, source, profile)
    return 4 * len(matches) > compared_count


def has_conflicting_records(store: Store, source: KnownSource, profile: InputProfile) -> bool:
    """Return whether rows and stored records with the same id agree on less than a third of their values, which
    indicates different records rather than edits.
    """
    equal_count = compared_count = 0
    for input_record, stored_record in (
        map(orjson.loads, pair) for pair in _fetch_matching_records(store, source, profile)[1]
    ):
        shared_columns = [name for name in profile.columns if input_record.get(name) and stored_record.get(name)]
        equal_count, compared_count = (
            equal_count + sum(input_record[name] == stored_record[name] for name in shared_columns),
            compared_count + len(shared_columns),
        )
    return 3 * equal_count < compared_count
