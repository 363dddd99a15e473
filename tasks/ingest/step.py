"""The ingestion step, which loads files and tables as documents."""

from collections.abc import Iterator, Sequence

import numpy as np

from goldhub.common.unicode_folding import fold_to_alphanumeric
from goldhub.io.data_sources import read_input_files
from goldhub.io.file_discovery import InputFile, find_input_files
from goldhub.io.header_detection import UNNAMED_COLUMN
from goldhub.io.row_batches import RowBatch
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_run import StepRun
from goldhub.model.identifiers import EMPTY_KEYS
from goldhub.profiling.record_ids import IdAssigner, IdentifiedBatch
from goldhub.tasks.custom.ingestion import apply_step_code
from goldhub.tasks.ingest import file_documents, id_carryover, posted_records, row_documents, snapshot_diff
from goldhub.tasks.ingest.database_history import DatabaseHistory
from goldhub.tasks.ingest.erased_failures import redact_erased_failures
from goldhub.tasks.ingest.lineage import InputTracker
from goldhub.tasks.ingest.load_history import LoadHistory
from goldhub.tasks.ingest.settings import IngestSettings

_MAX_MESSAGES = 20


def run(context: StepRun) -> None:
    settings = IngestSettings.from_step(context.step)
    loader = _InputLoader(context, settings)
    history = LoadHistory(context, settings, loader.input_files) if settings.skip_loaded else None
    selected_files = history.select_files_to_load() if history else loader.input_files
    absent_keys = EMPTY_KEYS
    is_snapshot = settings.mode == "snapshot" and (
        selected_files or loader.database_sources or (settings.reload and loader.input_files)
    )
    loader.plan_carried_ids(loader.input_files if is_snapshot else selected_files)
    if is_snapshot:
        absent_keys = snapshot_diff.find_absent_keys(
            context, settings, apply_step_code(context, loader.iter_outcomes(loader.input_files, report_notes=False))
        )
    posted_keys = EMPTY_KEYS
    if selected_files and not (settings.reload or loader.database_sources):
        new_files = [file for file in selected_files if not (history and history.has_loaded(file))]
        posted_keys = posted_records.find_newer_posted_keys(context, new_files)
    for outcome in apply_step_code(context, loader.iter_outcomes(selected_files, report_notes=not settings.reload)):
        outcome = redact_erased_failures(context, settings, outcome)
        context.writer.commit(posted_records.drop_posted_rows(context, outcome, posted_keys))
    context.writer.flush()
    absent_keys = np.setdiff1d(absent_keys, posted_keys)
    if len(absent_keys) and not context.report.totals.failed_count:
        context.writer.commit(StepOutcome(EMPTY_KEYS, deletes=absent_keys))
    facts = context.report.lineage
    facts.is_snapshot = (
        bool(facts.input_columns) and settings.mode == "snapshot" and not context.report.totals.failed_count
    )
    loader.database_history.record_load()
    if history:
        history.record_load(selected_files)


class _InputLoader:
    def __init__(self, context: StepRun, settings: IngestSettings) -> None:
        self._context, self._settings = context, settings
        self._carried_ids: id_carryover.CarriedIds | None = None
        restore_url = context.job.input_cache.restore_url
        self.database_history = DatabaseHistory(context, settings)
        self.database_sources = self.database_history.select_rows_to_load(
            settings.resolve_databases(context.project, restore_url)
        )
        paths = settings.resolve_paths(context.project, restore_url)
        files_by_path = {
            path: find_input_files(path, settings.accepts_file, settings.format != "binary") for path in paths
        }
        self.input_files = list(
            {
                input_file.name: input_file for input_files in files_by_path.values() for input_file in input_files
            }.values()
        )
        self._lineage_recorder = InputTracker(context.report.lineage, settings, files_by_path)
        if not (self.input_files or self.database_sources):
            context.report.messages.append(f"inputFilePath holds no file of the format {settings.format}.")

    def plan_carried_ids(self, input_files: Sequence[InputFile]) -> None:
        """Decide which rows of `input_files` take a stored record's id in later calls of `iter_outcomes`."""
        if (input_files or self.database_sources) and not self._settings.is_document_per_file:
            batches = self._identify_rows(input_files, report_notes=False)
            self._carried_ids = id_carryover.plan_carried_ids(self._context, self._settings, batches)

    def iter_outcomes(self, input_files: Sequence[InputFile], report_notes: bool) -> Iterator[StepOutcome]:
        """Yield the outcomes for `input_files`.

        With `report_notes`, the readers' notes are added to the step's messages.
        """
        context, settings = self._context, self._settings
        self._lineage_recorder.record_inputs(input_files)
        if settings.is_document_per_file:
            uris = dict(zip(self.input_files, file_documents.build_file_uris(settings, self.input_files), strict=True))
            context.report.expected_item_count = len(input_files)
            yield from file_documents.iter_outcomes(
                context, settings, input_files, [uris[input_file] for input_file in input_files]
            )
            return
        yield from row_documents.iter_outcomes(context, settings, self._identify_rows(input_files, report_notes))

    def _identify_rows(self, input_files: Sequence[InputFile], report_notes: bool) -> Iterator[IdentifiedBatch]:
        """Assign ids sequentially, because they depend on row order."""
        context, settings = self._context, self._settings
        id_assigner = IdAssigner(supersede=settings.skip_loaded and not settings.reload)
        for rows in self._read_batches(input_files, report_notes):
            batch = id_assigner.assign_ids(rows, settings.id_scheme)
            yield self._carried_ids.apply_to_batch(batch) if self._carried_ids and len(batch.ids) else batch
        if report_notes and id_assigner.superseded_count:
            context.report.messages.append(
                f"{id_assigner.superseded_count:,} rows give way to a newer file's row with their id."
            )

    def _read_batches(self, input_files: Sequence[InputFile], report_notes: bool) -> Iterator[RowBatch]:
        messages = self._context.report.messages
        for database_source in (None, *self.database_sources):
            for batch in database_source.read_batches() if database_source else self._read_files(input_files):
                self._lineage_recorder.record_columns(batch, database_source)
                for note in (*batch.notes, *self._describe_unknown_columns(batch)) if report_notes else ():
                    if note not in messages and len(messages) < _MAX_MESSAGES:
                        messages.append(note)
                yield batch

    def _read_files(self, input_files: Sequence[InputFile]) -> Iterator[RowBatch]:
        options, file_format = self._settings.read_options, self._settings.format
        if file_format == "auto" and (batches := self._context.job.input_cache.pop_batches(input_files, options)):
            return batches
        return read_input_files(
            input_files,
            options,
            None if file_format == "auto" else file_format,
            has_other_files=len(self.input_files) > 1,
        )

    def _describe_unknown_columns(self, batch: RowBatch) -> list[str]:
        id_scheme, known_columns = self._settings.id_scheme, self._context.step.options.get("knownColumns")
        key_columns = {
            fold_to_alphanumeric(id_scheme.id_column or ""),
            fold_to_alphanumeric(id_scheme.source_column or ""),
        }
        names = (
            name
            for name in batch.table.column_names
            if fold_to_alphanumeric(name) not in key_columns and not UNNAMED_COLUMN.fullmatch(name)
        )
        new_columns = ", ".join(name for name in names if name not in known_columns) if known_columns else ""
        return [f"These columns are new, and `goldhub master FILE` maps them: {new_columns}."] if new_columns else []
