"""Flow execution for remote callers. Request options are validated, and a request may continue a job."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import orjson

from goldhub.api.datahub.documents import DocumentService
from goldhub.api.service import HubService
from goldhub.common.errors import InputError, NotFound, UsageError
from goldhub.documents import document_reader, editing
from goldhub.documents.editing import MetadataFields, WriteResult
from goldhub.jobs.client_write_lineage import record_put, report_on_failure
from goldhub.jobs.inline_jobs import CallRequest, record_flow_error, run_call
from goldhub.model.database import Database
from goldhub.model.document import Chunk, Document
from goldhub.model.envelope import documents_to_chunk, rows_to_chunk, split_envelope
from goldhub.model.identifiers import hash_uris
from goldhub.model.option_types import Strings, parse_value
from goldhub.model.request_options import check_request_options
from goldhub.model.step import Step
from goldhub.store import job_documents, jobs, visibility
from goldhub.store.database import Author, Transaction
from goldhub.tasks.registry import get_implementation

_UNLIMITED_BATCH_SIZE = 1_000_000_000


class RemoteCallService(HubService):
    def get_step_numbers(self, flow: str) -> list[str]:
        """Return the step numbers of `flow`."""
        try:
            return self.session.get_cached(
                ("numbers", flow), lambda: list(self.session.project.load_flow(flow).entries)
            )
        except NotFound as error:
            raise NotFound(f"flow with name '{flow}' not found") from error

    def get_call_steps(self, call: CallRequest) -> list[Step]:
        """Return the steps that `call` selects. Raises if it sets an option that requests may not set."""
        return self.get_cached_for_call("steps", call, lambda steps: steps)

    def get_cached_for_call[Result](
        self, cache_name: str, call: CallRequest, compute: Callable[[list[Step]], Result]
    ) -> Result:
        """Return `compute(steps)` for the steps of `call`, cached until the project's files change."""
        if not (flow := call.flow):
            raise UsageError("A flow name must be provided.")
        self.check_options(call.options)

        def compute_from_steps() -> Result:
            self.get_step_numbers(flow)  # raises Data Hub's message for a missing flow
            return compute(self.session.project.load_steps(flow, call.steps, call.options))

        return self.session.get_cached(
            (cache_name, flow, tuple(call.steps), orjson.dumps(call.options)), compute_from_steps
        )

    def check_options(self, options: dict[str, Any], *, reads_files: bool = False) -> None:
        def has_full_visibility() -> bool:
            with self.session.snapshot() as tx:
                return visibility.can_read_all_values(tx)

        check_request_options(options, has_full_visibility, reads_files=reads_files)

    def write_documents(
        self,
        documents_with_metadata: Sequence[tuple[Document, MetadataFields]],
        database: str = "staging",
        ingestion: CallRequest | None = None,
        metadata_updates: dict[str, MetadataFields] | None = None,
    ) -> WriteResult:
        """Write documents in one transaction, subject to their permissions, through the `ingestion` step if given."""
        from goldhub.tasks.ingest.posted_documents import PostedIngestion

        target_database, access = Database.from_name(database), self.session.access

        def write_chunk(tx: Transaction, chunk: Chunk, metadata_list: Sequence[MetadataFields]) -> WriteResult:
            write_result = editing.write_with_metadata(tx, access, target_database, chunk, metadata_list)
            if metadata_updates:
                metadata_counts = editing.set_metadata(tx, access, target_database, metadata_updates)
                return replace(write_result, counts=write_result.counts + metadata_counts)
            return write_result

        def put_documents(tx: Transaction) -> WriteResult:
            write_result = write_chunk(tx, chunk, metadata_list)
            collections = [
                metadata.get("collections", ()) for metadata in (*metadata_list, *(metadata_updates or {}).values())
            ]
            record_put(tx, self.session.create_job_context(), target_database, collections, write_result.counts)
            return write_result

        if not (ingestion and documents_with_metadata):
            chunk = rows_to_chunk(_split_document(document, target_database) for document, _ in documents_with_metadata)
            metadata_list = [metadata for _, metadata in documents_with_metadata]
            return self.session.run_edit(Author(self.session.user, step="put"), put_documents)

        def ingest_documents(tx: Transaction) -> WriteResult:
            write_result = write_chunk(tx, posted_documents.chunk, posted_documents.request_metadata)
            posted_documents.record_job(tx, write_result.counts)
            return write_result

        step, context = self._get_ingestion_step(ingestion), self.session.create_job_context(ingestion.job_id)
        with report_on_failure(context, step, target_database):
            posted_documents = PostedIngestion(context, step, target_database, documents_with_metadata)
            return self.session.run_edit(
                Author(self.session.user, context.id, step.flow_name, step.name), ingest_documents
            )

    def _get_ingestion_step(self, call: CallRequest) -> Step:
        from goldhub.tasks.ingest.posted_documents import DEFAULT_STEP_NAME, build_default_step

        if (entity := call.input_flow_entity) is not None:
            if not (flow := self.session.project.find_input_flow_name(entity, call.flow or "")):
                raise NotFound(f"The specified flow {entity}:{call.flow or ''} is missing.")
            return self.get_call_steps(replace(call, flow=flow, steps=["1"]))[0]
        if call.flow is None or call.flow == DEFAULT_STEP_NAME:
            self.check_options(call.options)
            return build_default_step(call.options)
        step_numbers = self.get_step_numbers(call.flow)
        if not call.steps or call.steps[0] not in step_numbers:
            raise NotFound(f"The specified step {''.join(call.steps) or 'null'} is missing in  {call.flow}")
        [step] = self.get_call_steps(call)
        if step.type != "ingestion":
            raise UsageError(f"The step referenced must be an ingestion step. Step type: {step.type}")
        return step

    def run_batch(self, call: CallRequest) -> dict[str, Any]:
        """Implement mlRunFlow: run one step as one batch, on `options.uris` or on all that its query selects."""
        options = {"batchSize": _UNLIMITED_BATCH_SIZE} | call.options
        uris = options.pop("uris", None)
        [step] = self.get_call_steps(replace(call, options=options))
        context = self.session.create_job_context(call.job_id, full=step.type in ("mapping", "custom"))
        if uris is not None:
            requested_uris = list(parse_value(Strings, uris, "options.uris"))
            with self.session.snapshot() as tx:
                hidden_keys = visibility.get_unreadable_keys(tx, keys := hash_uris(requested_uris))
            context.only_uris = [
                uri for uri, key in zip(requested_uris, keys.tolist(), strict=True) if key not in hidden_keys
            ]
        call_result = run_call(context, [step], get_implementation())
        response = call_result.job["stepResponses"][step.number]
        with self.session.snapshot() as tx:
            attempted_uris = job_documents.list_attempted_uris(tx, context.id, step.number, call_result.first_position)
            failures = job_documents.list_failed_items(tx, context.id, step.number)
            errors = [
                job_documents.build_error_object(failure)
                for failure in failures
                if (failure.id or 0) > call_result.last_failure_id
            ]
        failed_uris = dict.fromkeys(error["uri"] for error in errors if "uri" in error)
        batch_response = {
            "jobId": context.id,
            "totalCount": response["totalEvents"],
            "errorCount": response["failedEvents"] or len(errors),
            "completedItems": [uri for uri in attempted_uris if uri not in failed_uris],
            "failedItems": list(failed_uris),
            "errors": errors,
        }
        return batch_response | (
            {"documents": list(self._to_visible_content(call_result.outputs[step.number]).values())}
            if step.full_output
            else {}
        )

    def run_connected_steps(self, call: CallRequest, content: Sequence[Document | str]) -> dict[str, Any]:
        """Pass `content` (documents, or URIs of stored ones) through the steps in memory. Return the job document."""
        from goldhub.tasks.custom.connected_steps import ConnectedSteps

        steps = self.get_call_steps(call)
        if not steps:
            raise UsageError(f'Flow "{call.flow}" has no steps.')
        requested_uris = [item for item in content if isinstance(item, str)]
        source_database = steps[0].source_database
        readable_uris = {
            document.uri
            for document in DocumentService(self.hub).get_documents(
                requested_uris, source_database.name, load_large=False
            )
        }
        if missing_uris := set(requested_uris) - readable_uris:
            raise NotFound(f'There is no document "{min(missing_uris)}" in {source_database.label}.')
        with self.session.store.open_snapshot() as tx:  # unfiltered, so that the steps do not drop PII
            stored_documents = {
                document.uri: document
                for document in document_reader.fetch_documents(tx, source_database, requested_uris)
            }
        input_documents = [stored_documents[item] if isinstance(item, str) else item for item in content]
        documents_to_chunk(input_documents, Database.STAGING)  # raises for a malformed document
        connected_steps = ConnectedSteps(steps, input_documents, self.session.access)
        context = self.session.create_job_context(call.job_id)
        call_result = run_call(context, steps, get_implementation(connected_steps))
        if connected_steps.write_failure:
            record_flow_error(context, connected_steps.write_failure)
        with self.session.snapshot() as tx:
            job = job_documents.build_job_document(tx, jobs.get_job(tx, call_result.job["jobId"]))
        for step_number, output in call_result.outputs.items():
            job["stepResponses"][step_number]["fullOutput"] = self._to_visible_content(output) or None
        return job

    def _to_visible_content(self, output: dict[str, Document]) -> dict[str, Any]:
        from goldhub.jobs.job import to_content_object

        access = self.session.access
        readable_documents = (
            document for document in output.values() if access.has_capability("read", document.permissions)
        )
        return {
            document.uri: to_content_object(access.pii.redact_document(document)) for document in readable_documents
        }


def _split_document(document: Document, database: Database) -> Any:
    try:
        return split_envelope(document, database)
    except InputError as error:
        raise InputError(f"{document.uri[:200]}: {error}") from None
