"""Exports whose file is stored in the hub for download."""

import io
from dataclasses import dataclass
from typing import Any

from goldhub.common.timestamps import format_timestamp
from goldhub.jobs.context import StepStopped
from goldhub.jobs.plan_builder import PlanContext
from goldhub.jobs.step_run import StepRun
from goldhub.lineage.plan import LineagePlan
from goldhub.model.access import Access
from goldhub.model.export_request import ExportRequest
from goldhub.store import exports
from goldhub.store.database import Transaction
from goldhub.store.large_documents import PART_BYTES
from goldhub.store.tables.exports import Export
from goldhub.tasks.export.lineage import REST_EXPORT_DATASET, build_export_plans
from goldhub.tasks.export.output_format import OutputFormat
from goldhub.tasks.export.step import run_export


class _PartWriter(io.RawIOBase):
    def __init__(self, tx: Transaction, export_id: str) -> None:
        self._tx, self._export_id = tx, export_id
        self._part_count = self._size = 0
        self._buffer = bytearray()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        self._buffer += view
        self._size += len(view)
        self.flush_parts(PART_BYTES)
        return len(view)

    def flush_parts(self, min_bytes: int) -> None:
        while len(self._buffer) >= min_bytes:
            exports.add_part(self._tx, self._export_id, self._part_count, bytes(self._buffer[:PART_BYTES]))
            del self._buffer[:PART_BYTES]
            self._part_count += 1


@dataclass(frozen=True)
class StoredExport:
    """The file and the status `succeeded` commit together, so a stopped or failed export stores nothing."""

    request: ExportRequest
    output_format: OutputFormat
    access: Access

    def build_plans(self, plan_context: PlanContext) -> list[LineagePlan]:
        return build_export_plans(plan_context, self.request, REST_EXPORT_DATASET, append=True)

    def __call__(self, run: StepRun) -> None:
        export_id = run.job.id
        if not run.store.run_transaction(None, lambda tx: exports.start_export(tx, export_id)):
            raise _cancel_job(run)
        with run.store.begin_transaction() as tx:
            part_writer: Any = _PartWriter(tx, export_id)
            table_export = run_export(run, self.request, self.access, part_writer, self.output_format)
            part_writer.flush_parts(1)
            info = {"row_count": str(table_export.row_count), "deleted_count": str(table_export.deleted_count)}
            info |= {"next_since": format_timestamp(table_export.next_since)} if table_export.next_since else {}
            if not exports.finish_export(tx, export_id, "succeeded", info, part_writer.tell()):
                raise _cancel_job(run)


def _cancel_job(run: StepRun) -> StepStopped:
    run.job.canceled.set()
    return StepStopped("The export was stopped.")


def describe_export(export: Export) -> dict[str, Any]:
    """Return `export` in the response format of Match 360."""
    times = {"start_time": export.started, "end_time": export.ended}
    return {
        "job_id": export.id,
        "job_type": "export",
        "status": export.status,
        **{name: format_timestamp(time)[:-4] + "Z" for name, time in times.items() if time},
        "process_ids": [export.id],
        "export_type": export.type,
        "file_name": export.file_name,
        "file_expired": export.expired,
        "search_criteria": export.criteria,
        "additional_info": export.info,
    }
