"""Hooks and interceptors around a match or merge step.

They can read documents, fail the step and write other documents. They cannot edit their inputs: a golden record is
always the merge of its records, so an edit would be lost at the next change.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps
from itertools import islice

from goldhub.common.errors import ProjectError
from goldhub.documents import document_reader
from goldhub.jobs.content import to_content
from goldhub.jobs.step_context import StepContext
from goldhub.jobs.step_run import StepRun
from goldhub.jobs.worker_context import WorkerContext
from goldhub.model.document import Document
from goldhub.model.identifiers import EMPTY_KEYS, MERGED_URI_PREFIX
from goldhub.model.query import Directories
from goldhub.store.selection import DocumentSelection
from goldhub.tasks.custom.batch import BatchRunner, Extensions
from goldhub.tasks.custom.output_rows import build_outcome


def wrap_with_extensions(run_step: Callable[[StepRun], None]) -> Callable[[StepRun], None]:
    @wraps(run_step)
    def run_with_extensions(context: StepRun) -> None:
        if not context.step.runs_user_code:
            run_step(context)
            return
        step_context = StepContext(worker_context := WorkerContext.from_run(context))
        extensions = Extensions(worker_context, step_context)
        _run_extensions(context, step_context, extensions, _iter_input_records(context), before=True)
        run_step(context)
        output_documents = (
            _iter_input_records(context) if context.step.type == "matching" else _iter_merged_documents(context)
        )
        _run_extensions(context, step_context, extensions, output_documents, before=False)

    return run_with_extensions


def _iter_input_records(context: StepRun) -> Iterator[Document]:
    step = context.step
    selection = DocumentSelection(step.source_database, entity_type=step.entity_type)
    if step.type != "merging":  # a merge step's query selects Data Hub's match summaries, not records
        selection = replace(selection, query=step.source_query)
    with context.store.open_snapshot() as tx:
        for rows in selection.iter_chunks(tx):
            yield from document_reader.render_visible_documents(tx, rows)


def _iter_merged_documents(context: StepRun) -> Iterator[Document]:
    with context.store.open_snapshot() as tx:
        for document in document_reader.search_documents(
            tx, context.step.source_database, Directories((MERGED_URI_PREFIX,))
        ):
            if document.metadata.get("datahubCreatedByJob") == context.job.id:
                yield document


def _run_extensions(
    context: StepRun, step_context: StepContext, extensions: Extensions, documents: Iterator[Document], before: bool
) -> None:
    step = context.step
    while extensions.has_calls(before=before) and (batch := list(islice(documents, step.batch_size))):
        context.report_progress(f"{step.name}: hooks", 0, None)
        processed = BatchRunner(
            WorkerContext.from_run(context), step_context, list(map(to_content, batch))
        ).run_extensions(extensions, before=before)
        if processed.failures:
            raise ProjectError(f"{step.format_location()}: {processed.failures[0].message}")
        if processed.outputs:
            context.writer.commit(build_outcome(EMPTY_KEYS, processed, lambda output: None))
            context.writer.flush()
