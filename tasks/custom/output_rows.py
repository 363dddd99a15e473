"""Convert the outputs of a step's code to rows for the store."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from goldhub.jobs.outcome import StepOutcome
from goldhub.model.document import Chunk, Stamp
from goldhub.model.envelope import rows_to_chunk, split_envelope
from goldhub.model.identifiers import Int64Array, hash_uri, hash_uris
from goldhub.tasks.custom.batch import BatchOutputs, StepOutput

OutputRow = tuple[dict[str, Any], Stamp]
SourceRow = tuple[Mapping[str, Any], Stamp]


def build_outcome(
    item_keys: Int64Array, processed: BatchOutputs, get_source: Callable[[StepOutput], SourceRow | None]
) -> StepOutcome:
    """Convert `processed` to an Outcome.

    `get_source` returns an output's source row, whose origin the output inherits.
    """
    final_outputs = {(output.database, output.uri): output for output in processed.outputs}.values()
    outputs_with_sources = [(output, get_source(output)) for output in final_outputs if output.document]
    output_counts = Counter(output.position for output, _ in outputs_with_sources)
    rows = [_build_row(output, source, output_counts[output.position] == 1) for output, source in outputs_with_sources]
    deletes = hash_uris([output.uri for output in final_outputs if not output.document])
    return StepOutcome(
        item_keys, rows_to_chunk(rows), processed.failures, deletes, skipped_count=len(processed.skipped_positions)
    )


def to_source_rows(chunk: Chunk) -> list[SourceRow]:
    rows = chunk.rows.drop_columns(["content", "body"]).to_pylist()
    return [(row, chunk.stamps[row["stamp"]]) for row in rows]


def build_source_lookup(inputs: Chunk) -> Callable[[StepOutput], SourceRow | None]:
    rows = to_source_rows(inputs)
    return lambda output: None if output.position is None else rows[output.position]


def _build_row(output: StepOutput, source: SourceRow | None, is_only_output: bool) -> OutputRow:
    assert output.document
    row, stamp = split_envelope(output.document, output.database)
    if source is None:
        return row, stamp
    source_row, source_stamp = source
    has_same_key = hash_uri(output.uri) == source_row["key"]
    row |= {
        # A record id identifies one record, so multiple outputs cannot all inherit it.
        "record_id": source_row["record_id"] if has_same_key or is_only_output else None,
        "file": source_row["file"],
        "line": source_row["line"],
        "parent_key": None if has_same_key else source_row["key"],
    }
    return row, replace(
        stamp,
        source=stamp.source or source_stamp.source,
        file=source_stamp.file,
        parent=source_stamp.id,
        derived=source_stamp.database != output.database,
    )
