"""Lineage of rows that leave the hub outside any job: in a DataFrame, a download or a golden file."""

import logging
from collections.abc import Callable, Sequence
from typing import Literal

from goldhub.common.errors import ServiceError
from goldhub.jobs.plan_builder import PlanContext
from goldhub.jobs.step_report import StepReport
from goldhub.lineage import delivery, runs
from goldhub.lineage.dataset_names import DatasetNames
from goldhub.lineage.plan import Column, ColumnReference, Dataset, IndirectDependency, LineagePlan, PlanInput
from goldhub.mastering.entity_type_session import resolve_entity_type
from goldhub.store.database import Store, Transaction
from goldhub.tasks.export.lineage import build_export_plans
from goldhub.tasks.export.step import build_export_step
from goldhub.tasks.export.table_export import TableExport

ListingType = Literal["golden", "crosswalk"]

WEB_DOWNLOAD_DATASET = Dataset("goldhub://web", "download")

log = logging.getLogger(__name__)


def get_frame_dataset(name: str) -> Dataset:
    return Dataset("goldhub://python", name)


def report_listing(
    store: Store,
    listing_type: ListingType,
    entity_type: str | None,
    target: Dataset,
    column_names: Sequence[str],
    row_count: int,
) -> None:
    """Report a read of `row_count` golden records or crosswalk rows into `target`."""

    def build_plans(tx: Transaction) -> list[LineagePlan]:
        golden_dataset = DatasetNames.from_transaction(tx).get_golden_dataset(resolve_entity_type(tx, entity_type))
        is_copy = listing_type == "golden"
        columns = tuple(
            Column(name, None, ColumnReference(golden_dataset, name) if is_copy else None) for name in column_names
        )
        row_dependencies = (
            () if is_copy else (IndirectDependency(ColumnReference(golden_dataset, "entity_id"), "GROUP_BY"),)
        )
        return [
            LineagePlan(
                f"export.{listing_type}",
                "Export",
                (PlanInput(golden_dataset),),
                target,
                columns,
                row_dependencies,
                append=False,
            )
        ]

    _report_read(store, build_plans, row_count)


def report_export(store: Store, rows: TableExport, target: Dataset) -> None:
    def build_plans(tx: Transaction) -> list[LineagePlan]:
        plan_context = PlanContext(
            tx,
            DatasetNames.from_transaction(tx),
            store.project,
            "",
            build_export_step(rows.request),
            StepReport(lineage=rows.lineage_facts),
        )
        return build_export_plans(plan_context, rows.request, target, append=True)

    _report_read(store, build_plans, rows.row_count)


def _report_read(store: Store, build_plans: Callable[[Transaction], list[LineagePlan]], row_count: int) -> None:
    try:
        store.run_transaction(
            None, lambda tx: runs.record_action(tx, build_plans(tx), runs.RunOutcome(read=row_count, written=row_count))
        )
    except ServiceError as error:  # a standby or a read-only role may still read
        log.warning("This read has no lineage. %s", error)
    delivery.start_delivery(store)
