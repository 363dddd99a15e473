"""The step that exports documents to Flux archives, in the layout of Flux 2.1."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from goldhub.common.errors import InputError, UsageError
from goldhub.documents import document_reader
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.plan_builder import PlanContext
from goldhub.jobs.step_run import StepRun
from goldhub.lineage.plan import LineagePlan
from goldhub.model.access import FULL_ACCESS, Access
from goldhub.model.database import Database
from goldhub.model.document import Document, Failure
from goldhub.model.identifiers import hash_uri
from goldhub.model.metadata_xml import Metadata, serialize_metadata
from goldhub.model.project import Project
from goldhub.store import uri_search, virtual_documents
from goldhub.store.database import Transaction
from goldhub.store.selection import DocumentSelection
from goldhub.tasks.archives.document_transform import DocumentTransform
from goldhub.tasks.archives.lineage import build_archive_export_plans
from goldhub.tasks.archives.options import ExportOptions
from goldhub.tasks.archives.zip_archives import ArchiveWriter

DOCUMENTS_PER_FILE = 100_000  # both writer and reader hold a ZIP's central directory in memory
_RENDER_BATCH_SIZE = 2_000


def iter_selected_documents(
    tx: Transaction, options: ExportOptions
) -> Iterator[tuple[Document, Iterable[bytes] | None]]:
    database, query = Database.from_name(options.database), options.selection

    def iter_all_documents() -> Iterator[tuple[Document, Iterable[bytes] | None]]:
        for rows in DocumentSelection(database, query, virtual_documents.get_mastered_types(tx, database)).iter_chunks(
            tx
        ):
            order = rows.rows["uri"].to_numpy().argsort()
            for start in range(0, len(order), _RENDER_BATCH_SIZE):
                yield from document_reader.stream_documents(tx, rows.take(order[start : start + _RENDER_BATCH_SIZE]))
        for documents in document_reader.iter_virtual_batches(tx, database, query):
            yield from ((document, None) for document in documents)

    return islice(iter_all_documents(), options.limit)


class ArchiveExport:
    """The export step. The constructor validates the options, so that no job starts with invalid ones."""

    def __init__(self, options: ExportOptions, project: Project | None, access: Access = FULL_ACCESS) -> None:
        self.access = access
        self.options, self.query, params = options, options.selection, options.params
        # consecutive documents usually have the same metadata
        self._cached_metadata: tuple[Metadata | None, bytes] = None, b""
        self.transform = DocumentTransform(project, options.transform, params) if options.transform else None
        self._directory = options.parse_path(options.path)
        if isinstance(self._directory, Path) and self._directory.exists() and not self._directory.is_dir():
            raise UsageError(f"`path={options.path}` must be a folder.")

    def build_plans(self, plan_context: PlanContext) -> list[LineagePlan]:
        return build_archive_export_plans(plan_context, self.options, self.query)

    def __call__(self, run: StepRun) -> None:
        options = self.options
        run.report.messages += options.warnings
        if isinstance(self._directory, Path):
            self._directory.mkdir(parents=True, exist_ok=True)
        with run.store.open_snapshot(self.access) as tx, ArchiveWriter(self._directory) as writer:
            document_count = uri_search.count_uris(tx, Database.from_name(options.database), self.query)
            document_count = run.report.expected_item_count = (
                document_count if options.limit is None else min(document_count, options.limit)
            )
            file_count = options.file_count or -(-document_count // DOCUMENTS_PER_FILE)
            keys: list[int] = []
            failures: list[Failure] = []
            for number, (document, parts) in enumerate(iter_selected_documents(tx, options), 1):
                try:
                    self._add_document(writer, document, parts)
                except InputError as error:
                    message = f"{document.uri}: {error}"
                    failures.append(Failure(len(keys), document.uri, type(error).__name__, message))
                keys.append(hash_uri(document.uri))
                if number * file_count // document_count > (number - 1) * file_count // document_count:
                    writer.close_current_file()
                if len(keys) == 10 * options.batch_size or parts:
                    run.writer.commit(StepOutcome(np.array(keys, np.int64), failures=failures))
                    keys, failures = [], []
            run.writer.commit(StepOutcome(np.array(keys, np.int64), failures=failures))
            run.writer.flush()
        run.report.lineage.written_count = run.report.totals.succeeded_count
        run.report.summary["files"] = [str(file) for file in writer.files]
        if not document_count:
            run.report.messages.append(f"The selection holds no documents in {options.database}.")

    def _add_document(self, writer: ArchiveWriter, document: Document, parts: Iterable[bytes] | None) -> None:
        if parts and (self.transform or (self.options.encoding and document.format != "binary")):
            document, parts = replace(document, value=b"".join(parts)), None
        if self.transform:
            document = self.transform(document)
        if (metadata := Metadata.from_document(document)) != self._cached_metadata[0]:
            self._cached_metadata = (
                metadata,
                self._transcode_output(serialize_metadata(metadata, self.options.selected_categories)),
            )
        content = parts or (document.value if document.format == "binary" else self._transcode_output(document.value))
        writer.add_document(document.uri, document.format, self._cached_metadata[1], content)

    def _transcode_output(self, data: bytes) -> bytes:
        try:
            return data.decode().encode(self.options.encoding) if self.options.encoding else data
        except UnicodeError:
            raise InputError(f"It cannot be written in {self.options.encoding}. Drop `encoding=`.") from None
