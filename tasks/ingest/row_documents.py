"""Ingestion of each row or record of a file as one document."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common import exact_json
from goldhub.common.errors import InputError
from goldhub.io.row_batches import FailedRow, RowBatch
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_run import StepRun
from goldhub.model.document import Chunk, Failure, Stamp
from goldhub.model.identifiers import Int64Array, hash_uri, hash_uris
from goldhub.model.query import Collections
from goldhub.model.step import Step
from goldhub.model.xml import json_to_xml, serialize_xml
from goldhub.profiling.record_ids import IdentifiedBatch
from goldhub.store.selection import DocumentSelection
from goldhub.tasks.ingest.absent_columns import AbsentColumns
from goldhub.tasks.ingest.document_stamps import build_source_stamp, build_step_stamp
from goldhub.tasks.ingest.document_uris import build_row_uris
from goldhub.tasks.ingest.id_checks import check_ids
from goldhub.tasks.ingest.settings import IngestSettings


def iter_outcomes(
    context: StepRun, settings: IngestSettings, identified: Iterable[IdentifiedBatch]
) -> Iterator[StepOutcome]:
    """Build the documents of the `identified` rows through `context.map`."""
    if settings.id_scheme.id_column and settings.has_source and _has_stored_documents(context):
        identified = _reconcile_with_store(context, settings, identified)
    process_batch = partial(_process_batch, context.step, settings, build_step_stamp(context, settings))
    return context.map(process_batch, (item for item in identified if len(item.ids) or item.rows.failed))


def _has_stored_documents(context: StepRun) -> bool:
    step = context.step
    with context.store.open_snapshot() as tx:
        return DocumentSelection(step.target_database, Collections(step.collections[:1])).has_documents(tx)


def _reconcile_with_store(
    context: StepRun, settings: IngestSettings, batches: Iterable[IdentifiedBatch]
) -> Iterator[IdentifiedBatch]:
    """Yield `batches` so that they update the stored records without losing values, or raise NeedsConfirmation."""
    absent_columns, is_snapshot = AbsentColumns(context, settings), settings.mode == "snapshot"
    is_confirmed = context.job.confirmed
    for batch in absent_columns.confirm_snapshot(batches) if is_snapshot and not is_confirmed else batches:
        # Step code may reshape the stored rows, which are then not comparable.
        if len(batch.ids) and not (is_confirmed or context.step.runs_user_code):
            check_ids(context, settings, batch)
        yield batch if is_snapshot else absent_columns.fill_from_store(batch)


def _process_batch(step: Step, settings: IngestSettings, stamp: Stamp, identified: IdentifiedBatch) -> StepOutcome:
    chunk, failed_rows = _build_documents(step, settings, stamp, identified), list(identified.rows.failed)
    if stamp.format == "xml" and len(chunk):
        chunk = _convert_to_xml(chunk, identified.rows, failed_rows)
    if failed_rows:
        return _build_outcome_with_failures(
            chunk, failed_rows, _compute_failed_keys(step, settings, identified, failed_rows)
        )
    return StepOutcome(chunk.keys, chunk)


def _build_documents(step: Step, settings: IngestSettings, stamp: Stamp, identified: IdentifiedBatch) -> Chunk:
    batch = identified.rows
    if not len(identified.ids):
        return Chunk.from_columns({}, uri=[], stamp=[])
    files = [settings.labels.get(file, file) for file in batch.files.dictionary.to_pylist()]
    sources = identified.sources.dictionary_encode()
    stamps = {
        number: build_source_stamp(stamp, settings, source, files[0] if len(files) == 1 else None)
        for number, source in enumerate(sources.dictionary.to_pylist())
    }
    columns = {
        "uri": build_row_uris(step, settings, identified),
        "stamp": sources.indices.cast(pa.int64()),
        "line": batch.lines,
    }
    if settings.has_source or settings.id_scheme.id_column:
        columns["record_id"] = identified.ids
    if len(files) > 1:
        columns["file"] = pa.array(files).take(batch.files.indices)
    if stamp.shape == "plain":
        return Chunk.from_columns(stamps, body=batch.to_json().cast(pa.binary()), **columns)
    return Chunk.from_columns(stamps, content=batch.to_json(), **columns)


def _convert_to_xml(chunk: Chunk, batch: RowBatch, failed_rows: list[FailedRow]) -> Chunk:
    """Wrap each row in <root>. A row that XML cannot represent is appended to `failed_rows`."""
    bodies: list[bytes | None] = []
    # only nested records contain numbers
    parse = orjson.loads if batch.nested is None else exact_json.decode_numbers_as_text
    for index, content in enumerate(chunk.rows["content"].to_pylist()):
        try:
            bodies.append(serialize_xml(json_to_xml(parse(content))).encode())
        except InputError as error:
            bodies.append(None)
            failed_rows.append(FailedRow(batch.files[index].as_py(), batch.lines[index].as_py(), str(error), content))
    contents = pc.binary_join_element_wise('{"root":', chunk.rows["content"], "}", "")
    columns = {name: chunk.rows[name] for name in chunk.rows.column_names} | {
        "content": contents,
        "body": bodies,
    }
    xml_chunk = Chunk.from_columns(chunk.stamps, **columns)
    return xml_chunk.filter(xml_chunk.rows["body"].is_valid())


def _compute_failed_keys(
    step: Step, settings: IngestSettings, identified: IdentifiedBatch, failed_rows: list[FailedRow]
) -> Int64Array:
    """Return a key per failed row.

    A row with a duplicate id gets that record's key, so that erasing the record also erases it.
    """
    keys = np.array([hash_uri(row.location) for row in failed_rows], np.int64)
    if duplicate_rows := {index: row for index, row in enumerate(failed_rows) if row.record}:
        sources, ids = map(pa.array, zip(*(row.record or () for row in duplicate_rows.values()), strict=True))
        files = pa.array([row.file for row in duplicate_rows.values()]).dictionary_encode()
        keys[list(duplicate_rows)] = hash_uris(
            build_row_uris(step, settings, IdentifiedBatch(replace(identified.rows, files=files), sources, ids))
        )
    return keys


def _build_outcome_with_failures(chunk: Chunk, failed_rows: list[FailedRow], keys: Int64Array) -> StepOutcome:
    """Interleave `failed_rows` with the documents by line number, so that each is reported in the correct batch."""
    lines = np.concatenate([chunk.rows["line"].to_numpy(), [row.line for row in failed_rows]])
    order = np.argsort(lines, kind="stable")
    positions = np.argsort(order)[len(chunk) :].tolist()
    failures = [
        Failure(position, row.location, InputError.__name__, row.cause, row.text or None)
        for position, row in zip(positions, failed_rows, strict=True)
    ]
    return StepOutcome(np.concatenate([chunk.keys, keys])[order], chunk if len(chunk) else None, failures)
