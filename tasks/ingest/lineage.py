"""The lineage plan of an ingestion step: each column of each input, unchanged."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from goldhub.common.errors import UsageError
from goldhub.io.data_sources import DatabaseSource, parse_database_input
from goldhub.io.file_discovery import InputFile
from goldhub.io.object_storage import FilePath, parse_path
from goldhub.io.row_batches import RowBatch
from goldhub.jobs.plan_builder import PlanContext, parse_declared_columns
from goldhub.jobs.step_report import LineageFacts
from goldhub.lineage.dataset_names import get_table_dataset
from goldhub.lineage.plan import INGEST_OPERATION, Column, ColumnReference, Dataset, LineagePlan, PlanInput, build_union
from goldhub.store import lineage as stored
from goldhub.tasks.ingest.settings import IngestSettings

MAX_FILE_DATASETS = 50  # a directory or glob with more files is one dataset
MAX_TRACKED_COLUMNS = 2000


class InputTracker:
    """Records in a step's `facts` the datasets that it reads, and their columns."""

    def __init__(
        self, facts: LineageFacts, settings: IngestSettings, inputs_by_path: Mapping[FilePath, Sequence[InputFile]]
    ) -> None:
        self._columns = facts.input_columns
        self._datasets: dict[str, Dataset] = {}  # by an input's name
        for path, inputs in inputs_by_path.items():
            # A single-document file may be named after a person, so only its directory is reported.
            has_document_files = settings.is_document_per_file or any(
                input_file.suffix in (".json", ".xml") for input_file in inputs
            )
            directory_dataset = (
                _build_file_dataset(path, settings) if has_document_files or len(inputs) > MAX_FILE_DATASETS else None
            )
            self._datasets |= {
                input_file.name: directory_dataset or _build_file_dataset(input_file.path, settings)
                for input_file in inputs
            }

    def record_inputs(self, inputs: Iterable[InputFile]) -> None:
        for input_file in inputs:
            self._columns.setdefault(self._datasets[input_file.name], {})

    def record_columns(self, rows: RowBatch, server: DatabaseSource | None) -> None:
        # Top-level keys only: nested keys can be data, as in a map from e-mail address to order.
        names = dict.fromkeys(rows.paths.get(name, (name,))[0] for name in rows.table.column_names)
        files = () if server else rows.files.dictionary.to_pylist()
        for dataset in [_build_table_dataset(server)] if server else filter(None, set(map(self._datasets.get, files))):
            known_columns = self._columns.setdefault(dataset, {})
            known_columns |= names if len(known_columns) < MAX_TRACKED_COLUMNS else {}


def build_plans(plan_context: PlanContext) -> list[LineagePlan]:
    step, settings = plan_context.step, IngestSettings.from_step(plan_context.step)
    inputs: Mapping[Dataset, Iterable[str]] = plan_context.report.lineage.input_columns
    unchanged = plan_context.report.status.is_completed and not inputs  # so its files were not opened
    if unchanged and (previous_plans := stored.get_latest_plan_models(plan_context.tx, plan_context.run_name)):
        return [LineagePlan.from_json(text) for text in previous_plans]
    inputs = inputs or dict.fromkeys(_list_input_datasets(plan_context, settings), ())
    reads = [
        PlanInput(dataset, tuple(Column(name, "string") for name in inputs[dataset]))
        for dataset in sorted(inputs, key=lambda dataset: dataset.uri)
    ]
    references_by_column: dict[str, list[ColumnReference]] = {}
    for read in reads:
        for column in read.columns:
            references_by_column.setdefault(column.name, []).append(ColumnReference(read.dataset, column.name))
    root_prefix = "root." if step.target_format == "xml" else ""  # the element that each row is put in
    columns = tuple(
        Column(root_prefix + name, "string", build_union(references))
        for name, references in references_by_column.items()
    )
    return plan_context.build_plans(
        INGEST_OPERATION,
        reads,
        plan_context.get_target_datasets(step.target_database, step.collections),
        columns=parse_declared_columns(step, [read.dataset for read in reads]) if step.module_path else columns,
        copies=not step.module_path,
        params={"format": settings.format},
    )


def _list_input_datasets(plan_context: PlanContext, settings: IngestSettings) -> list[Dataset]:
    root = plan_context.project.root if plan_context.project else Path.cwd()
    return [
        *map(_build_table_dataset, settings.resolve_databases(plan_context.project)),
        *(
            _build_file_dataset(parse_path(path, root), settings)
            for path in settings.paths
            if not parse_database_input(path)
        ),
    ]


def _build_file_dataset(path: FilePath, settings: IngestSettings) -> Dataset:
    label = settings.labels.get(str(path))  # set for a file that holds a frame
    return Dataset("goldhub://frame", label) if label else Dataset.from_file(str(path))


def _build_table_dataset(server: DatabaseSource) -> Dataset:
    try:
        url = server.resolved_url
    except UsageError:  # the step has failed for this reason
        url = server.label
    return get_table_dataset(url, server.options.table or "query")  # a query's text may hold values
