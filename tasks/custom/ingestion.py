"""Run the project's code on the records of an ingestion step before they are stored."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from goldhub.jobs.content import Content, to_content
from goldhub.jobs.outcome import StepOutcome, iter_batch_aligned_indices
from goldhub.jobs.step_run import StepRun
from goldhub.model.document import Chunk, Document, Stamp, WriteInfo
from goldhub.model.envelope import resolve_stamp_headers, rows_to_chunk
from goldhub.tasks.custom.output_rows import OutputRow, build_outcome, build_source_lookup
from goldhub.tasks.custom.step_code import StepCode


def apply_step_code(context: StepRun, outcomes: Iterable[StepOutcome]) -> Iterator[StepOutcome]:
    """Yield the readers' `outcomes` after the step's module, hook and interceptors have processed them."""
    if not context.step.runs_user_code:
        yield from outcomes
        return
    code = StepCode(context)
    for outcome in outcomes:
        if outcome.failures:
            failed_positions = outcome.failed_indices
            failures = [
                replace(failure, position=int(np.searchsorted(failed_positions, failure.position)))
                for failure in outcome.failures
            ]
            yield StepOutcome(outcome.items[failed_positions], failures=failures)
        if chunk := outcome.documents:
            for positions in iter_batch_aligned_indices(len(chunk), context.step.batch_size):
                yield _process_chunk(code, chunk.take(positions))


def _process_chunk(code: StepCode, chunk: Chunk) -> StepOutcome:
    written = WriteInfo(0, code.worker_context.start_time, code.worker_context.user)
    contents = [
        _build_raw_content(row, replace(chunk.stamps[row["stamp"]], written=written)) for row in chunk.rows.to_pylist()
    ]
    outcome = build_outcome(chunk.keys, code.process_in_batches(contents), build_source_lookup(chunk))
    assert outcome.documents is not None
    output_chunk, now = outcome.documents, code.context.now
    rows = (
        _restore_header_placeholders(row, output_chunk.stamps[row["stamp"]], now)
        for row in output_chunk.rows.to_pylist()
    )
    return replace(outcome, documents=rows_to_chunk(rows))


def _build_raw_content(row: dict[str, Any], stamp: Stamp) -> Content:
    """Return the record as read, with its envelope's headers in the content's context."""
    if row["body"] is None:
        document = Document(row["uri"], row["content"].encode())
    else:
        document = Document(row["uri"], row["body"], stamp.format)
    content = to_content(document)
    content["context"]["headers"] = resolve_stamp_headers(stamp, row["file"] or stamp.file)
    return content


def _restore_header_placeholders(row: dict[str, Any], stamp: Stamp, now: str) -> OutputRow:
    """Replace the run time `now` in a JSON envelope's headers with its placeholder, so that a reload changes
    nothing.
    """
    if stamp.format != "json" or stamp.info or row["body"] is None:
        return row, stamp
    body = orjson.loads(row["body"])
    parts = body["envelope"]
    headers, triples = parts.get("headers"), parts.get("triples")
    is_standard_envelope = len(body) == 1 and set(parts) <= {"headers", "triples", "instance", "attachments"}
    if not (is_standard_envelope and isinstance(headers, dict) and isinstance(triples, list)) or parts.get(
        "attachments"
    ):
        return row, stamp
    headers = {name: "currentDateTime" if value == now else value for name, value in headers.items()}
    if headers.get("createdUsingFile") == (row["file"] or stamp.file or ""):
        headers["createdUsingFile"] = ""
    return row | {"body": None}, replace(stamp, shape="ingested", headers=headers, triples=triples)
