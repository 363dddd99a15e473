"""Exports to a table of an external database."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field

import pyarrow as pa

from goldhub.common.errors import UsageError
from goldhub.common.urls import redact_url
from goldhub.io.secret_references import resolve_secrets
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.plan_builder import PlanContext
from goldhub.jobs.step_run import StepRun
from goldhub.lineage.dataset_names import get_table_dataset
from goldhub.lineage.plan import LineagePlan
from goldhub.model.access import FULL_ACCESS, Access
from goldhub.model.export_request import ExportRequest
from goldhub.model.fingerprints import compute_digest
from goldhub.store import users
from goldhub.tasks.export.lineage import build_export_plans
from goldhub.tasks.export.table_export import TableExport


@dataclass
class DatabaseExport:
    """Each run makes the table equal to a full export."""

    request: ExportRequest
    url: str = field(repr=False)  # may hold a password, or secret references
    table_name: str | None
    access: Access = FULL_ACCESS

    def __post_init__(self) -> None:
        if not self.table_name:
            raise UsageError(f"Name the table to write in {redact_url(self.url)}, with `table=`.")
        if self.request.since or self.request.includes_deleted_rows:
            raise UsageError(
                "A table is kept equal to a full export, so `since=`, `include_deletes=True`, `joins=True` and "
                "`remember=` do not apply."
            )
        self._resolved_url = self.url

    def build_plans(self, plan_context: PlanContext) -> list[LineagePlan]:
        target = get_table_dataset(self._resolved_url, self.table_name or "")
        return build_export_plans(plan_context, self.request, target, append=False)

    def __call__(self, run: StepRun) -> None:
        from goldhub.io.database_writer import sync_table

        self._resolved_url = resolve_secrets(self.url)
        with run.store.open_snapshot(self.access) as tx:
            # The hub's secret survives a restore. The digest does not reveal it.
            owner = f"goldhub_{compute_digest(users.get_hub_secret(tx), self.request.type, self.table_name)}"
            table_export = TableExport(tx, self.request, "parquet")
            run.report.lineage = table_export.lineage_facts
            with closing(table_export.iter_tables()) as batches:

                def iter_tables() -> Iterator[pa.Table]:
                    for ids, table in batches:
                        if len(ids):
                            run.writer.commit(StepOutcome(ids))
                        yield table

                counts = sync_table(self._resolved_url, self.table_name or "", owner, iter_tables())
        run.writer.flush()
        run.report.lineage.written_count = table_export.row_count
        destination = f"{redact_url(self.url)}#{self.table_name}"
        run.report.summary |= {"file": destination, "rows": table_export.row_count, **vars(counts)}
