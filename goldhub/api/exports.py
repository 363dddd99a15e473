"""Exports of entities and records, to a file or a frame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldhub.api.base import HubBase
from goldhub.common.errors import UsageError
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.common.timestamps import format_timestamp
from goldhub.io.data_sources import parse_database_input
from goldhub.io.object_storage import parse_path
from goldhub.model.export_request import ExportRequest, Expression, parse_export_time, validate_model
from goldhub.model.export_request import parse_predicate as parse_predicate
from goldhub.tasks.export import read_lineage, step
from goldhub.tasks.export.database_export import DatabaseExport
from goldhub.tasks.export.table_export import TableExport
from goldhub.tasks.export.type_casting import to_data_frame

if TYPE_CHECKING:
    import pandas as pd


def build_export_request(
    type: str = "entity",
    *,
    since: str | datetime | None = None,
    include_deletes: bool = False,
    joins: bool = False,
    where: Sequence[Mapping[str, Any]] = (),
    entities: Sequence[str] = (),
    sources: Sequence[str] = (),
    attributes: Sequence[str] = (),
    exclude_attributes: Sequence[str] = (),
    limit: int | None = None,
) -> ExportRequest:
    """Build an export request. `where` holds Match 360 expressions, such as {"property": "city", "value": "Leeds"}."""
    return ExportRequest(
        type,
        since=None if since is None else parse_export_time(since),
        include_deletes=include_deletes,
        joins=joins,
        where=list(validate_model(Expression, {"expressions": where}, "where").iter_conjuncts()),
        types=[entities] if entities else [],
        sources=[sources] if sources else [],
        include={"": attributes} if attributes else {},
        exclude={"": exclude_attributes},
        limit=limit,
    )


class Exports(HubBase):
    def export(
        self,
        path: str | Path,
        type: str = "entity",
        *,
        raw: bool = False,
        remember: str | None = None,
        restart: bool = False,
        table: str | None = None,
        progress: ProgressCallback = discard_progress,
        **selection: Any,
    ) -> dict[str, Any]:
        """Write the file `path` in a job and return the job document, whose summary has `nextSince`.

        `selection` takes the keywords of `build_export_request`. With `remember`, the file holds only the changes since
        the previous export of that name; with `restart` too, it holds everything and begins the series again.
        If `path` is a database URL, `table` is made equal to a full export.
        """
        from goldhub.flows.run import run_as_flow

        request = build_export_request(type, **selection)
        step_function: DatabaseExport | step.FileExport
        if database_url := parse_database_input(path):
            request = replace(request, include_deletes=request.include_deletes or bool(remember or restart))
            step_function = DatabaseExport(request, database_url, table, self.session.access)
        elif table:
            raise UsageError("`table=` applies only when the output is a database URL.")
        else:
            step_function = step.FileExport(request, parse_path(path), raw, remember, self.session.access, restart)
        return run_as_flow(
            self.session.create_job_context(progress=progress),
            step.EXPORT_FLOW_NAME,
            [step.build_export_step(request, remember)],
            step_function,
        )

    def export_frame(self, type: str = "entity", **selection: Any) -> pd.DataFrame:
        """Return the rows of `export` without a job. `frame.attrs["nextSince"]` is the next call's `since`."""
        with self.session.snapshot() as tx:
            rows = TableExport(tx, build_export_request(type, **selection), "parquet")
            with closing(rows.iter_tables()) as keyed_tables:
                frame = to_data_frame(table for _, table in keyed_tables)
        read_lineage.report_export(self.store, rows, read_lineage.get_frame_dataset("export_frame"))
        frame.attrs["nextSince"] = rows.next_since and format_timestamp(rows.next_since)
        return frame
