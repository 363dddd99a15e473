"""Search before create: look up records or whole inputs among the hub's entities, storing nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import tee
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.api.inputs import build_input_options
from goldhub.api.session import HubSession
from goldhub.common.errors import UsageError
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.io.data_sources import FrameSource
from goldhub.io.object_storage import parse_path
from goldhub.io.row_batches import FailedRow, ReadOptions, concatenate_tables
from goldhub.io.table_writer import write_file
from goldhub.mastering import lookup
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.entity_view import InstanceFlattener
from goldhub.mastering.evidence import explain_with_redaction
from goldhub.model import instance_columns
from goldhub.model.identifiers import format_entity_ids, format_public_id
from goldhub.model.rule_target import to_dotted_path
from goldhub.model.xml import format_scalar
from goldhub.profiling.input_profiling import InputProfile, profile_input
from goldhub.profiling.record_ids import IdScheme
from goldhub.profiling.record_loading import resolve_data_sources
from goldhub.profiling.schema_matching import ColumnMapping, build_mapping_table
from goldhub.scaffold.lookup_mapping import is_in_property_form, map_lookup_columns
from goldhub.store import entity_lookup

MAX_LISTED_CANDIDATES = 10  # entities for one record

_BATCH_ROW_COUNT = 100_000
_RESULT_COLUMNS = ("id", "entity_id", "probability", "candidates")


@dataclass
class TableLookup:
    """The result for a whole input."""

    table: pa.Table  # `_RESULT_COLUMNS`, then any golden values, with a row for each input row
    notes: list[str]
    column_mapping: list[list[str]]
    failed_rows: list[FailedRow] = field(default_factory=list)

    @property
    def matched_count(self) -> int:
        return len(self.table) - self.table["entity_id"].null_count

    def list_undecided_rows(self) -> list[tuple[str, str]]:
        """Return the id and the candidates of each row that has candidates but no match."""
        rows = self.table.filter(self.table["entity_id"].is_null()).select(["id", "candidates"]).drop_null()
        return list(zip(*rows.to_pydict().values(), strict=True))

    def write(self, path: str, *, details: bool, raw: bool = False) -> int:
        table = self.table if details else self.table.select(_RESULT_COLUMNS[:3])
        return write_file(parse_path(path), [table], id_columns=("id",), raw=raw)


def _check_properties(session: EntityTypeSession, paths: Sequence[str]) -> list[str]:
    """Return a note on the `paths` that the matcher ignores.

    Raise Forbidden for a PII property, since its matches would confirm guesses of a hidden value.
    """
    for path in paths:
        if session.tx.access.pii.is_property_hidden(session.type, path):
            session.tx.access.require_pii(f'"{path}" is pii.')
    assert session.matcher
    ignored_paths = [] if session.rules.xpaths else [path for path in paths if path not in session.matcher.columns]
    return [f"Not compared, because the matcher does not use them: {', '.join(ignored_paths)}."] * bool(ignored_paths)


def _apply_mappings(mappings: Mapping[str, ColumnMapping], table: pa.Table) -> list[dict[str, Any]]:
    return pa.table({path: mapping.apply_to(table) for path, mapping in mappings.items()}).to_pylist()


def look_up_input(
    hub_session: HubSession,
    source: Any,
    *,
    id: str | None = None,
    entity: str | None = None,
    details: bool = False,
    progress: ProgressCallback = discard_progress,
    **read_options: Any,
) -> TableLookup:
    """Look up each row of the path, URL or frame `source`. Without an id column, a row's id is its number."""
    options = build_input_options(id or (), "lookup", **read_options)
    [(data_source, id_scheme)] = resolve_data_sources([source], options)
    with hub_session.snapshot() as tx:
        session = lookup.open_lookup_session(tx, entity)
        profile_batches, row_batches = tee(data_source.read_batches())
        profile = profile_input(data_source, profile_batches, id_scheme, progress=progress)
        mappings, notes = map_lookup_columns(session, hub_session.optional_project, profile)
        notes += _check_properties(session, list(mappings))
        batches = list(row_batches)
        rows, tables = concatenate_tables(batch.table for batch in batches), []
        id_column = profile.id_scheme.id_column
        ids = rows[id_column] if id_column else pa.chunked_array([pa.arange(1, len(rows) + 1).cast(pa.string())])
        for start in range(0, max(len(rows), 1), _BATCH_ROW_COUNT):
            progress("Matching", start, len(rows))
            probes = _apply_mappings(mappings, rows.slice(start, _BATCH_ROW_COUNT))
            candidates = lookup.find_candidates(session, probes, index_all_columns=False)
            tables.append(_build_result_table(session, candidates, ids.slice(start, _BATCH_ROW_COUNT), details))
        progress("Matching", len(rows), len(rows))
    id_note = f'The ids are from the column "{id_column}".' if id_column else "The ids are row numbers, from 1."
    return TableLookup(
        pa.concat_tables(tables),
        [*dict.fromkeys(note for batch in batches for note in batch.notes), id_note, *notes],
        build_mapping_table([profile], [mappings]),
        [row for batch in batches for row in batch.failed],
    )


def _build_result_table(
    session: EntityTypeSession, candidates: lookup.Candidates, ids: pa.ChunkedArray, include_golden: bool
) -> pa.Table:
    match_indices = np.full(candidates.probe_count, -1)
    match_indices[candidates.probes[candidates.is_match]] = np.flatnonzero(candidates.is_match)
    matches = pa.array(match_indices, mask=match_indices < 0)
    public_ids = format_entity_ids(candidates.entity_ids)
    listed_ids: list[list[str]] = [[] for _ in range(candidates.probe_count)]
    for probe, public_id in zip(candidates.probes.tolist(), public_ids.to_pylist(), strict=True):
        listed_ids[probe].append(public_id)
    columns = [
        ids,
        public_ids.take(matches),
        pa.array(candidates.probabilities.round(6), from_pandas=True).take(matches),
        pa.array([" ".join(row_ids[:MAX_LISTED_CANDIDATES]) or None for row_ids in listed_ids], pa.string()),
    ]
    table = pa.table(columns, _RESULT_COLUMNS)
    if include_golden:
        goldens = entity_lookup.read_goldens(session.tx, candidates.entity_ids[candidates.is_match])
        contents = pa.array(map(goldens.get, candidates.entity_ids.tolist()), pa.string()).take(matches)
        model, pii = session.merge_config.entity, session.tx.access.pii
        leaves = [
            leaf
            for leaf in (model.get_leaves() if model else ())
            if not pii.is_property_hidden(session.type, leaf.path)
        ]
        values = instance_columns.extract_columns(pa.chunked_array([contents.fill_null("{}")]), leaves)
        for name, column in zip(values.column_names, values.columns, strict=True):
            table = table.append_column(f"golden_{name}" if name in _RESULT_COLUMNS else name, column)
    return table


def _iter_texts(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _iter_texts(item, (*keys, str(key)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_texts(item, keys)
    elif value == value and (text := format_scalar(value).strip()):  # NaN, pandas' missing value, is not itself
        yield keys, text


def _flatten_record(session: EntityTypeSession, record: Mapping[str, Any]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for keys, text in _iter_texts(record):
        values.setdefault(to_dotted_path(session.rules.entity, keys), []).append(text)
    return values


def _map_records(
    hub_session: HubSession, session: EntityTypeSession, records: list[dict[str, list[str]]]
) -> tuple[Sequence[Mapping[str, Any]], list[str]]:
    """Return `records` by property path, and notes. Records that already have that form skip schema matching."""
    names = list(dict.fromkeys(name for record in records for name in record))
    if not names:
        raise UsageError("Give at least one value to look up.")
    texts = (text for record in records for values in record.values() for text in values)
    if is_in_property_form(session, names, texts):
        return records, _check_properties(session, names)
    columns = {name: [record.get(name, []) for record in records] for name in names}
    table = pa.table(
        {
            name: column if any(len(values) > 1 for values in column) else ["".join(values) for values in column]
            for name, column in columns.items()
        }
    )
    data_source = FrameSource(table, "values", ReadOptions())
    profile = InputProfile(data_source, IdScheme("values"), table, {name: (name,) for name in names}, [])
    mappings, notes = map_lookup_columns(session, hub_session.optional_project, profile)
    return _apply_mappings(mappings, table), _check_properties(session, list(mappings)) + notes


def look_up_records(
    hub_session: HubSession, records: Sequence[Mapping[str, Any]], entity: str | None = None
) -> list[dict[str, Any]]:
    """Return, for each of `records`, its match and its candidates, with golden values and evidence."""
    if not records:
        return []
    with hub_session.snapshot() as tx:
        session = lookup.open_lookup_session(tx, entity)
        probes, notes = _map_records(hub_session, session, [_flatten_record(session, record) for record in records])
        candidates = lookup.find_candidates(session, probes)
        goldens = entity_lookup.read_goldens(tx, np.unique(candidates.entity_ids))
        flatten = InstanceFlattener(tx, session.merge_config.entity)
        results: list[dict[str, Any]] = [
            {"entity_id": None, "probability": None, "golden": None, "candidates": [], "notes": notes} for _ in records
        ]
        for index, probe in enumerate(candidates.probes.tolist()):
            result, entity_id = results[probe], int(candidates.entity_ids[index])
            if len(result["candidates"]) == MAX_LISTED_CANDIDATES:
                continue
            probability, best_row = float(candidates.probabilities[index]), int(candidates.best_rows[index])
            summary = {
                "entity_id": format_public_id("e", entity_id),
                "probability": None if np.isnan(probability) else probability,
                "golden": flatten(goldens[entity_id]),
            }
            explanation = explain_with_redaction(session, candidates.records, probe, best_row)
            record_uri = candidates.stored_rows.rows["uri"][best_row - candidates.probe_count].as_py()
            details = {"score": float(candidates.scores[index]), "record": record_uri}
            result["candidates"].append(summary | details | {"evidence": list(map(asdict, explanation.evidence))})
            result |= summary if candidates.is_match[index] else {}
    return results
