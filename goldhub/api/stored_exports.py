"""Match 360-style exports, which run in the background and are stored in the hub for download."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson

from goldhub.api.service import HubService
from goldhub.common.errors import Conflict, GoldhubError, NotFound
from goldhub.common.job_status import JobStatus
from goldhub.jobs.context import JobContext
from goldhub.jobs.recovery import fail_dead_jobs
from goldhub.model.export_request import CaseInsensitive as CaseInsensitive
from goldhub.model.match360 import Payload as Payload
from goldhub.store import exports, runners
from goldhub.store.database import Transaction
from goldhub.store.tables.exports import Export
from goldhub.tasks.export import step
from goldhub.tasks.export.output_format import OutputFormat
from goldhub.tasks.export.stored_export import StoredExport, describe_export
from goldhub.tasks.export.table_export import TableExport

_EXPORT_SEMAPHORE = threading.Semaphore(2)  # limits concurrent exports, so that they cannot exhaust the connection pool


class StoredExportService(HubService):
    """A user can access their own exports, and an admin can access all."""

    def start_export(
        self, payload: Payload, compression: str | None = None, limit: int | None = None
    ) -> dict[str, Any]:
        """Validate the request, start the export in a thread, and return its description."""
        request, file_format = payload.to_export_request(limit), "jsonl" if payload.format == "json" else payload.format
        with self.session.snapshot() as tx:
            TableExport(tx, request, file_format)
        packing = OutputFormat(file_format, f"{payload.file_name}.{payload.format}", compression, payload.raw)
        context = self.session.create_job_context()
        export = Export(
            id=context.id,
            user=self.session.user,
            type=request.type,
            file_name=payload.file_name,
            extension=compression or payload.format,
            criteria=payload.search_criteria.model_dump(mode="json", exclude_unset=True, exclude_none=True),
            started=datetime.now(UTC),
        )
        description = describe_export(export)
        self._sweep_exports()
        self.session.store.run_transaction(None, lambda tx: exports.create_export(tx, export))
        threading.Thread(
            target=_run_export, args=(context, StoredExport(request, packing, self.session.access)), daemon=True
        ).start()
        return description

    def get_stored_export(self, export_id: str) -> dict[str, Any]:
        self._sweep_exports()
        with self.session.store.open_snapshot() as tx:
            return describe_export(self._get_accessible_export(tx, export_id))

    def list_stored_exports(
        self, offset: int = 0, limit: int = 50, include_expired: bool = False
    ) -> tuple[int, list[dict[str, Any]]]:
        """Return the total count and a page of exports, newest first."""
        self._sweep_exports()
        with self.session.store.open_snapshot() as tx:
            user = None if self.session.access.is_admin else self.session.user
            total, export_rows = exports.get_export_page(tx, user, include_expired, offset, limit)
            return total, list(map(describe_export, export_rows))

    def download_export(self, export_id: str) -> tuple[str, int, Iterator[bytes]]:
        """Return the export file's name, size in bytes and content."""
        self._sweep_exports()
        with self.session.store.open_snapshot() as tx:
            export = self._get_accessible_export(tx, export_id)
        if export.expired:
            raise NotFound("The export's file has expired. Ask for a new export.")
        if export.status != "succeeded":
            raise Conflict(f"The export has no file: its status is {export.status}.")
        return f"{export.file_name}.{export.extension}", export.size, self._iter_file_parts(export)

    def _iter_file_parts(self, export: Export) -> Iterator[bytes]:
        """Yield the file's parts, each read in its own transaction so that a slow client holds no connection."""
        sent_bytes = part_index = 0
        while sent_bytes < export.size:
            with self.session.store.open_snapshot() as tx:
                part = exports.read_part(tx, export.id, part_index)
            if part is None:
                raise NotFound("The export's file expired during the download.")
            sent_bytes, part_index = sent_bytes + len(part), part_index + 1
            yield part

    def stop_export(self, export_id: str) -> dict[str, Any]:
        """Cancel an export and return its description. An export that has ended is unchanged."""

        def cancel_export(tx: Transaction) -> None:
            if exports.finish_export(tx, self._get_accessible_export(tx, export_id).id, "canceled", {}):
                runners.request_cancellation(tx, export_id)

        self.session.store.run_transaction(None, cancel_export)
        return self.get_stored_export(export_id)

    def clean_up_export(self, export_id: str) -> None:
        """Delete the file of an export that has ended."""

        def expire_export(tx: Transaction) -> None:
            if not self._get_accessible_export(tx, export_id).ended:
                raise Conflict("The export has not ended. Stop it first.")
            exports.expire_export(tx, export_id)

        self.session.store.run_transaction(None, expire_export)

    def _get_accessible_export(self, tx: Transaction, export_id: str) -> Export:
        export = exports.find_export(tx, export_id)
        if export and (export.user == self.session.user or self.session.access.is_admin):
            return export
        raise NotFound(f'You have no export "{export_id}".')

    def _sweep_exports(self) -> None:
        fail_dead_jobs(self.session.store)
        self.session.store.run_transaction(None, exports.clean_up_exports)


def _run_export(context: JobContext, stored_export: StoredExport) -> None:
    from goldhub.flows.run import run_as_flow

    status, error_message = "failed", f"See the job {context.id}."
    try:
        with _EXPORT_SEMAPHORE:
            job = run_as_flow(
                context, step.EXPORT_FLOW_NAME, [step.build_export_step(stored_export.request)], stored_export
            )
        status = "canceled" if job["jobStatus"] == JobStatus.CANCELED else status
        error_message = next(
            (
                orjson.loads(error_json)["message"]
                for error_json in job["stepResponses"].get("1", {}).get("stepOutput") or ()
            ),
            error_message,
        )
    except GoldhubError as error:
        error_message = str(error)
    finally:
        with suppress(GoldhubError):  # if the database is unreachable, a later request marks the export as abandoned
            context.store.run_transaction(
                None, lambda tx: exports.finish_export(tx, context.id, status, {"error": error_message})
            )
