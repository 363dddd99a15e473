"""The custom step. It also runs mapping steps whose documents must pass through the project's code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from goldhub.documents.document_reader import fetch_documents
from goldhub.jobs.content import Content, encode_value, to_content
from goldhub.jobs.outcome import StepOutcome, iter_batch_aligned_indices
from goldhub.jobs.step_run import StepRun
from goldhub.jobs.worker_context import RemoteChunkProcessor, WorkerContext
from goldhub.model.database import Database
from goldhub.model.document import Chunk
from goldhub.model.identifiers import MASTERING_URI_PREFIX, Int64Array, hash_uri, hash_uris
from goldhub.model.module_loader import wrap_with_argument_binding
from goldhub.model.step import Step
from goldhub.store import document_reads, jobs, provenance
from goldhub.tasks.custom.batch import BatchOutputs, StepOutput
from goldhub.tasks.custom.legacy_plugins import LegacyPlugins
from goldhub.tasks.custom.output_rows import SourceRow, build_outcome, build_source_lookup, to_source_rows
from goldhub.tasks.custom.step_code import StepCode

_MERGED_NOT_EDITED_MESSAGE = (
    "Merged documents were left as they are: each is the merge of its records. "
    "To change those records, select their mapping step's collection."
)


@dataclass(frozen=True)
class _BatchResult:
    outcome: StepOutcome
    custom_provenance: dict[tuple[Database, int], str]
    """The provenance that the code gave for its documents."""
    has_merged_edits: bool


def run(context: StepRun) -> None:
    step, code = context.step, StepCode(context)
    if step.collects_ids:
        ids = _collect_ids(context, code)
        context.report.expected_item_count = len(ids)
        for positions in iter_batch_aligned_indices(len(ids), step.batch_size):
            _commit_result(context, _process_ids(code, [ids[position] for position in positions]))
        return
    if step.source_module:  # of a built-in mapping, whose items must be documents
        keys = hash_uris(_collect_ids(context, code))
        for positions in iter_batch_aligned_indices(len(keys), step.batch_size):
            with context.store.open_snapshot() as tx:
                chunk = document_reads.read_live(tx, step.source_database, keys[positions])
            _commit_result(context, _process_chunk(code, chunk))
        return
    if _has_derived_outputs(step):
        context.inputs.retire_deselected_outputs()
    chunks = context.inputs.iter_chunks(incremental=_is_incremental(step), propagate_deletes=_has_derived_outputs(step))
    batches = (
        chunk.take(batch_indices)
        for chunk in chunks
        for batch_indices in iter_batch_aligned_indices(len(chunk), step.batch_size)
    )
    process_batch = (
        partial(_process_chunk, code)
        if context.map is map
        else RemoteChunkProcessor(code.worker_context, _build_chunk_processor)
    )
    for result in context.map(process_batch, batches):
        _commit_result(context, result)


def _is_incremental(step: Step) -> bool:
    """Return whether `step` may skip unchanged items. Custom code can depend on anything, so it must opt in."""
    is_incremental = step.settings.incremental
    return bool(step.builtin) and not step.may_repeat_uris if is_incremental is None else is_incremental


def _has_derived_outputs(step: Step) -> bool:
    """Return whether outputs are deleted with their inputs.

    Within one database, an output may be the only remaining copy.
    """
    return step.source_database != step.target_database


def _build_chunk_processor(worker_context: WorkerContext) -> Callable[[Chunk], _BatchResult]:
    return partial(_process_chunk, StepCode(worker_context))


def _process_chunk(code: StepCode, chunk: Chunk) -> _BatchResult:
    step, reader = code.worker_context.step, code.worker_context.reader
    processed = code.process_in_batches(list(map(to_content, reader.render_documents(chunk))))
    result = _build_batch_result(step, chunk.keys, processed, build_source_lookup(chunk))
    replaces = _is_incremental(step) and _has_derived_outputs(step)
    return replace(result, outcome=replace(result.outcome, replaces=replaces, reads=set(reader.reads)))


def _build_batch_result(
    step: Step, item_keys: Int64Array, processed: BatchOutputs, get_source: Callable[[StepOutput], SourceRow | None]
) -> _BatchResult:
    def is_virtual(output: StepOutput) -> bool:
        """A stored copy of what mastering implies would be hidden by it, and go stale."""
        if output.database != step.source_database or not output.uri.startswith(MASTERING_URI_PREFIX):
            return False
        source = get_source(output)
        return not (source and source[1].id)

    stored_outputs = [output for output in processed.outputs if not (output.document and is_virtual(output))]
    stored_result = replace(processed, outputs=stored_outputs)
    return _BatchResult(
        build_outcome(item_keys, stored_result, get_source),
        _collect_custom_provenance(step, stored_result),
        len(stored_outputs) < len(processed.outputs),
    )


def _collect_ids(context: StepRun, code: StepCode) -> list[str]:
    step, step_context = context.step, code.context
    if context.job.only_uris is not None:
        ids = context.job.only_uris
    elif step.source_module:
        collect = wrap_with_argument_binding(context.project.load_function(*step.source_module))
        options = step_context.options.get("options") or {}  # where an upgraded Data Hub 4 flow keeps them
        ids = [str(item_id) for item_id in collect((options,), {"context": step_context}) or ()]
    elif step.plugins:
        ids = LegacyPlugins(context.project, step, step_context).collect_ids()
    elif step.needs_collector:
        collect = wrap_with_argument_binding(context.project.load_function(step.module_path or "", "collect"))
        ids = [str(item_id) for item_id in collect((step_context.options,), {"context": step_context}) or ()]
    else:
        ids = step_context.uris(step.settings.source_query)
    if step.exclude_already_processed:
        with context.store.open_snapshot() as tx:
            processed_keys = set(jobs.get_processed_keys(tx, step.flow_name, step.step_id).tolist())
        ids = [item_id for item_id in ids if hash_uri(item_id) not in processed_keys]
    return ids[: step.source_query_limit]


def _process_ids(code: StepCode, ids: list[str]) -> _BatchResult:
    step, store = code.worker_context.step, code.worker_context.reader.store
    with store.open_snapshot() as tx:  # prefetch: an id is usually a URI that the code will read
        code.context.prefetched_documents = {
            document.uri: document for document in fetch_documents(tx, step.source_database, ids)
        }
    processed = code.process_in_batches([Content(uri=item_id, context={"metadata": {}}) for item_id in ids])
    source_uris = [output.source_uri for output in processed.outputs if output.source_uri]
    with store.open_snapshot() as tx:
        stored = document_reads.read_live(tx, step.source_database, hash_uris(ids + source_uris))
    sources = {row["uri"]: (row, stamp) for row, stamp in to_source_rows(stored)}

    def get_source(output: StepOutput) -> SourceRow | None:
        """The document that the id names, or else the first that was read for it."""
        if output.position is None:
            return None
        return sources.get(ids[output.position]) or sources.get(output.source_uri)

    return _build_batch_result(step, hash_uris(ids), processed, get_source)


def _collect_custom_provenance(step: Step, processed: BatchOutputs) -> dict[tuple[Database, int], str]:
    accepted_types = {"off": (), "coarse": (bool,), "fine": (bool, dict)}[
        step.provenance if step.writes_output else "off"
    ]
    return {
        (output.database, hash_uri(output.uri)): encode_value(output.provenance)[0].decode()
        for output in processed.outputs
        if isinstance(output.provenance, accepted_types) and output.provenance is not True
    }


def _commit_result(context: StepRun, result: _BatchResult) -> None:
    context.writer.commit(result.outcome)
    context.writer.flush()  # so that what the code reads next does not depend on timing
    if result.has_merged_edits and _MERGED_NOT_EDITED_MESSAGE not in context.report.messages:
        context.report.messages.append(_MERGED_NOT_EDITED_MESSAGE)
    if result.custom_provenance:
        step = context.step
        context.store.run_transaction(
            None,
            lambda tx: provenance.save_declared_provenance(tx, step.flow_name, step.name, result.custom_provenance),
        )
