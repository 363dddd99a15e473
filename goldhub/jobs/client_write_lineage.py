"""Lineage of client writes and deletes, which run in one transaction outside any flow."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from goldhub.common.errors import ServiceError
from goldhub.jobs.context import JobContext
from goldhub.jobs.plan_builder import PlanContext
from goldhub.lineage import delivery, runs
from goldhub.lineage.dataset_names import DatasetNames
from goldhub.lineage.plan import (
    INGEST_OPERATION,
    Column,
    ColumnReference,
    Dataset,
    IndirectDependency,
    LineagePlan,
    PlanInput,
)
from goldhub.model.database import Database
from goldhub.model.document import Stamp
from goldhub.model.step import Step
from goldhub.store import lineage as stored
from goldhub.store.database import Transaction
from goldhub.store.documents import WriteCounts

REST_DOCUMENTS_DATASET = Dataset("goldhub://rest", "/v1/documents")
REST_RECORDS_DATASET = Dataset("goldhub://rest", "/api/v1/records")
PYTHON_PUT_DATASET = Dataset("goldhub://python", "put")
CLIENT_DELETE_DATASET = Dataset("goldhub://client", "delete")
_MAX_TRACKED_COLUMNS = 500
_PUT_STEP = Step("documents", "1", "put", "ingestion", "put", {}, builtin="put")


def build_document_plans(
    tx: Transaction,
    job: JobContext,
    step: Step,
    database: Database,
    collections: Collection[str] = (),
    columns: Collection[str] = (),
    origin: Dataset = REST_DOCUMENTS_DATASET,
) -> list[LineagePlan]:
    """Return the plans of a document write.

    Columns accumulate across calls; otherwise each combination of optional properties would be a separate plan.
    """
    plan_context = PlanContext(tx, DatasetNames.from_transaction(tx), job.project, job.id, step)
    targets = plan_context.get_target_datasets(database, sorted(collections))
    known_columns = stored.get_latest_output_columns(tx, plan_context.run_name, targets[0].key)
    new_columns = columns if len(known_columns) < _MAX_TRACKED_COLUMNS else ()
    column_names = () if step.module_path else sorted({*known_columns, *new_columns})
    return plan_context.build_plans(
        INGEST_OPERATION,
        [PlanInput(origin, tuple(Column(name, "string") for name in column_names))],
        targets,
        columns=tuple(Column(name, "string", ColumnReference(origin, name)) for name in column_names),
        copies=not step.module_path,
    )


def record_put(
    tx: Transaction,
    job: JobContext,
    database: Database,
    collections: Sequence[Iterable[str]],
    written: WriteCounts,
    origin: Dataset = REST_DOCUMENTS_DATASET,
) -> None:
    """Record documents that were stored without a step. `collections` has one item for each document."""
    if written_count := written.new + written.changed:
        plans = build_document_plans(tx, job, _PUT_STEP, database, set[str]().union(*collections), origin=origin)
        runs.record_action(tx, plans, runs.RunOutcome(read=len(collections), written=written_count))


def record_delete(tx: Transaction, job: JobContext, database: Database, deleted_stamps: Collection[Stamp]) -> None:
    """Record a delete. `deleted_stamps` has the stamp of each deleted document. URIs are not reported."""
    if deleted_stamps:
        plan_context = PlanContext(
            tx, DatasetNames.from_transaction(tx), job.project, job.id, replace(_PUT_STEP, name="delete")
        )
        targets = plan_context.get_target_datasets(
            database, sorted({name for stamp in deleted_stamps for name in stamp.collections})
        )
        row_dependencies = (IndirectDependency(ColumnReference(CLIENT_DELETE_DATASET, "uri"), "FILTER"),)
        plans = plan_context.build_plans("Delete", [CLIENT_DELETE_DATASET], targets, influences=row_dependencies)
        runs.record_action(tx, plans, runs.RunOutcome(read=len(deleted_stamps)))


@contextmanager
def report_on_failure(job: JobContext, step: Step, database: Database) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(ServiceError), job.store.begin_transaction() as tx:
            outcome = runs.RunOutcome("FAIL", type(error).__name__)
            runs.record_action(tx, build_document_plans(tx, job, step, database), outcome)
        delivery.start_delivery(job.store)
        raise


def build_record_plans(golden_datasets: Sequence[Dataset]) -> list[LineagePlan]:
    """Return the plans of one record that is stored, matched and merged in one call."""
    return [
        LineagePlan("records.resolve", "Resolve", (PlanInput(REST_RECORDS_DATASET),), target, copies=True)
        for target in golden_datasets
    ]
