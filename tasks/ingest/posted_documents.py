"""Documents that a client sends through an ingestion step: Data Hub's mlRunIngest."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import orjson

from goldhub.common.errors import InputError
from goldhub.common.job_status import StepStatus
from goldhub.common.timestamps import format_timestamp
from goldhub.documents.document_reader import DocumentReader
from goldhub.documents.editing import MetadataFields
from goldhub.jobs import inline_jobs
from goldhub.jobs.client_write_lineage import build_document_plans
from goldhub.jobs.context import JobContext
from goldhub.jobs.job import compute_final_status
from goldhub.jobs.outcome import StepTotals
from goldhub.jobs.step_report import StepReport
from goldhub.lineage import runs
from goldhub.model.access import Access
from goldhub.model.database import Database
from goldhub.model.document import Chunk, Document, Stamp
from goldhub.model.envelope import add_step_run, check_uri, get_source_name, parse_json, rows_to_chunk, split_envelope
from goldhub.model.flow_definition import normalize_options
from goldhub.model.options.steps import FileLocations
from goldhub.model.step import Step, group_permissions_by_role
from goldhub.store.database import Transaction
from goldhub.store.documents import WriteCounts

DEFAULT_STEP_NAME = "default-ingestion"


def build_default_step(options: dict[str, Any]) -> Step:
    return Step(
        DEFAULT_STEP_NAME,
        "1",
        DEFAULT_STEP_NAME,
        "ingestion",
        DEFAULT_STEP_NAME,
        normalize_options(options, "trans:options"),
        builtin=DEFAULT_STEP_NAME,
    )


class PostedIngestion:
    """The rows that the step produces from posted documents, each with the metadata from the request."""

    def __init__(
        self, context: JobContext, step: Step, database: Database, documents: Sequence[tuple[Document, MetadataFields]]
    ) -> None:
        self._context, self._step, self._database = context, step, database
        self._start_time, self._document_count = format_timestamp(datetime.now(UTC)), len(documents)
        self._is_csv = step.parse_options(FileLocations).input_file_type.lower() == "csv"
        self._columns: dict[str, None] = {}
        prepared = [self._prepare_document(document) for document, _ in documents]
        is_all_json = step.target_format == "json" and all(document.format == "json" for document, _ in prepared)
        is_plain_json = is_all_json and not step.runs_user_code
        self.request_metadata = [metadata for _, metadata in documents]
        chunk = self._wrap_in_envelopes(prepared) if is_plain_json else self._run_user_code(prepared)
        # A request without permissions is readable by every user, unless the step's permissions restrict reading.
        step_permissions = group_permissions_by_role(step.permissions)
        default_permissions = (
            {} if Access.from_role_names(["reader"]).has_capability("read", step_permissions) else step_permissions
        )
        stamps = {
            name: add_step_run(
                replace(stamp, permissions=stamp.permissions or default_permissions), None, context.id, step.name
            )
            for name, stamp in chunk.stamps.items()
        }
        self.chunk = Chunk(chunk.rows, stamps)

    def _prepare_document(self, document: Document) -> tuple[Document, str | None]:
        """Return the validated document as the step receives it, and its source file name."""
        try:
            check_uri(document.uri)
            if self._is_csv and document.value.startswith(b"{"):  # its URI may still end in .csv
                document = replace(document, format="json")
            if document.format != "json":
                split_envelope(document, self._database)
                return document, None
            value, file = parse_json(document.value), None
            if self._is_csv and isinstance(value, dict) and value.keys() - {"file"} == {"content"}:
                value, file = value["content"], value.get("file") and str(value["file"])
                document = replace(document, value=orjson.dumps(value))
        except InputError as error:
            raise InputError(f"{document.uri[:200]}: {error}") from None
        if isinstance(value, dict) and not self._columns:
            self._columns = dict.fromkeys(value)
        return document, file

    def _wrap_in_envelopes(self, prepared: list[tuple[Document, str | None]]) -> Chunk:
        # The time and the user stay placeholders, so that repeating a request changes nothing.
        headers = self._step.resolve_headers("currentDateTime", "currentUser")
        headers |= {"createdUsingFile": ""} if any(file for _, file in prepared) else {}
        return Chunk.from_columns(
            Stamp(self._database, "ingested", headers=headers, source=get_source_name(headers)),
            uri=[document.uri for document, _ in prepared],
            content=[document.value.decode() for document, _ in prepared],
            file=[file for _, file in prepared],
        )

    def _run_user_code(self, prepared: list[tuple[Document, str | None]]) -> Chunk:
        from goldhub.jobs.content import to_content
        from goldhub.jobs.worker_context import WorkerContext
        from goldhub.tasks.custom.step_code import StepCode

        step, job = replace(self._step, options=self._step.options | {"batchSize": len(prepared)}), self._context
        worker_context = WorkerContext(
            step, job.project, DocumentReader(job.store), job.id, job.user, datetime.now(UTC)
        )
        contents = [to_content(document) for document, _ in prepared]
        for content, (_, file) in zip(contents, prepared, strict=True):
            content["context"]["headers"] = {"createdUsingFile": file} if file else {}
        processed = StepCode(worker_context).process_in_batches(contents)
        for failure in processed.failures:
            raise InputError(f"{failure.item}: {failure.kind}: {failure.message}")
        outputs = [(output.document, output.position) for output in processed.outputs if output.document]
        self.request_metadata = [{} if position is None else self.request_metadata[position] for _, position in outputs]
        for document, _ in outputs:  # as in Data Hub, the request's collections and permissions apply, not the step's
            document.collections = [name for name in document.collections if name not in step.collections]
            document.permissions = (
                {} if document.permissions == group_permissions_by_role(step.permissions) else document.permissions
            )
        return rows_to_chunk(split_envelope(document, self._database) for document, _ in outputs)

    def record_job(self, tx: Transaction, write_counts: WriteCounts) -> None:
        """Record the job and its lineage in `tx`, the transaction that stored the documents."""
        context, step = self._context, self._step
        inline_jobs.lock_job(tx, context.id)
        job = inline_jobs.open_job(tx, context, [step])
        totals = StepTotals(item_count=self._document_count, batch_count=1, write_counts=write_counts)
        response = StepReport(StepStatus.COMPLETED, totals=totals).build_response(step, self._start_time)
        response["targetDatabase"] = self._database.label
        job.step_responses = job.step_responses | {
            step.number: inline_jobs.merge_step_responses(step.number, job.step_responses.get(step.number), response)
        }
        job.last_attempted_step = job.last_completed_step = step.number
        job.status, job.ended = compute_final_status(job), datetime.now(UTC)
        collections = {name for metadata in self.request_metadata for name in metadata.get("collections", ())}
        plans = build_document_plans(tx, context, step, self._database, collections, self._columns)
        outcome = runs.RunOutcome(read=self._document_count, written=write_counts.new + write_counts.changed)
        runs.record_action(tx, plans, outcome, context.id)
