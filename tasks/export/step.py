"""The export step, and exports to a file."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import IO

import pyarrow as pa

from goldhub.common.errors import Conflict, UsageError
from goldhub.common.timestamps import format_timestamp
from goldhub.io.object_storage import FilePath
from goldhub.io.table_writer import open_atomic, write_stream
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.plan_builder import PlanContext
from goldhub.jobs.step_run import StepRun
from goldhub.lineage.plan import Dataset, LineagePlan
from goldhub.model.access import FULL_ACCESS, Access
from goldhub.model.export_request import ExportRequest, parse_export_time
from goldhub.model.identifiers import Int64Array
from goldhub.model.step import Step
from goldhub.store import export_scans
from goldhub.tasks.export.lineage import build_export_plans
from goldhub.tasks.export.output_format import OutputFormat
from goldhub.tasks.export.table_export import ID_COLUMNS, TableExport

EXPORT_FLOW_NAME = "export"

_BATCH_SIZE = 10_000


def build_export_step(request: ExportRequest, remember: str | None = None) -> Step:
    """Return the export step. Its options appear in the job, so they exclude the query."""
    options = {"exportType": request.type, "includeDeletes": request.include_deletes, "batchSize": _BATCH_SIZE}
    step_id = f"{request.type}/{remember}" if remember else EXPORT_FLOW_NAME
    return Step(EXPORT_FLOW_NAME, "1", EXPORT_FLOW_NAME, "export", EXPORT_FLOW_NAME, options, step_id)


def write_export(
    table_export: TableExport,
    stream: IO[bytes],
    output_format: OutputFormat,
    on_batch: Callable[[Int64Array], None] = lambda _: None,
) -> None:
    with closing(table_export.iter_tables()) as batches, output_format.wrap_stream(stream) as output_stream:

        def iter_tables() -> Iterator[pa.Table]:
            for ids, table in batches:
                on_batch(ids)
                yield table

        write_stream(
            output_stream, output_format.file_format, iter_tables(), id_columns=ID_COLUMNS, raw=output_format.raw
        )


def run_export(
    run: StepRun,
    request: ExportRequest,
    access: Access,
    stream: IO[bytes],
    output_format: OutputFormat,
    *,
    is_initial: bool = False,
) -> TableExport:
    """Write one snapshot's rows, with a batch document for them and a summary."""
    with run.store.open_snapshot(access) as tx:
        table_export = TableExport(tx, request, output_format.file_format, is_initial=is_initial)
        run.report.lineage = table_export.lineage_facts
        write_export(
            table_export, stream, output_format, lambda ids: run.writer.commit(StepOutcome(ids)) if len(ids) else None
        )
    run.writer.flush()
    run.report.lineage.written_count = table_export.row_count
    run.report.summary |= {"rows": table_export.row_count, "deleted": table_export.deleted_count}
    if table_export.next_since:
        run.report.summary["nextSince"] = format_timestamp(table_export.next_since)
    if not table_export.row_count and not request.since:
        run.report.messages.append(f"No {request.type} is selected, so the file has no rows.")
    return table_export


@dataclass(frozen=True)
class FileExport:
    """With `remember`, the first run exports everything and each later one what changed since."""

    request: ExportRequest
    path: FilePath  # {time} in the file name is replaced with a timestamp
    raw: bool = False
    remember: str | None = None
    access: Access = FULL_ACCESS
    restart: bool = False  # export everything, as the first run does

    def __post_init__(self) -> None:
        if self.restart and (not self.remember or self.request.since):
            raise UsageError('"restart" needs "remember", and cannot be combined with "since".')
        OutputFormat.from_path(self.path, self.raw)
        if self.remember:
            replace(self.request, include_deletes=True)  # raises for conditions that cannot apply to deletions
            if self.path.is_file():
                raise UsageError(
                    f"{self.path} may hold changes that no one has read yet. Move it away, or put {{time}} in the name."
                )

    def build_plans(self, plan_context: PlanContext) -> list[LineagePlan]:
        series_glob = self.path.with_name(self.path.name.replace("{time}", "*"))
        return build_export_plans(
            plan_context, self.request, Dataset.from_file(str(series_glob)), append=series_glob != self.path
        )

    def __call__(self, run: StepRun) -> None:
        request, timestamp = self.request, f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}"
        path = self.path.with_name(self.path.name.replace("{time}", timestamp))
        if self.remember:
            stored_since = None if self.restart else run.checkpoint.notes.get("nextSince")
            since = request.since or (stored_since and self._parse_stored_since(run, stored_since))
            request = replace(request, include_deletes=True, since=since)
        is_initial = self.restart or (
            bool(self.remember) and not request.since and "nextSince" not in run.checkpoint.notes
        )
        with open_atomic(path) as stream:
            table_export = run_export(
                run, request, self.access, stream, OutputFormat.from_path(path, self.raw), is_initial=is_initial
            )
        run.report.summary["file"] = str(path)
        if self.remember:
            run.checkpoint.notes["nextSince"] = (
                format_timestamp(table_export.next_since) if table_export.next_since else stored_since
            )

    def _parse_stored_since(self, run: StepRun, stored_since: str) -> datetime:
        """Return `stored_since` as a time. Raise Conflict after a restore, which rewinds it but not its reader."""
        since = parse_export_time(stored_since)
        with run.store.open_snapshot() as tx:
            if restore_time := export_scans.get_next_restore_time(tx, since):
                raise Conflict(
                    f'The hub was restored at {format_timestamp(restore_time)}, so the export "{self.remember}" cannot '
                    "continue. Add `restart=True` for a full export, and replace the copy with it."
                )
        return since
