"""The step that imports Flux and MLCP archives."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from goldhub.common.errors import InputError
from goldhub.common.urls import redact_url
from goldhub.documents.document_reader import fetch_documents
from goldhub.io.limits import MIB
from goldhub.io.object_storage import FilePath
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.plan_builder import PlanContext
from goldhub.jobs.step_run import StepRun
from goldhub.lineage.plan import LineagePlan
from goldhub.model.document import Document, Failure, Stamp
from goldhub.model.envelope import check_uri, rows_to_chunk, split_envelope
from goldhub.model.identifiers import EMPTY_KEYS, MASTERING_URI_PREFIX, Int64Array, hash_uri, parse_record_id
from goldhub.model.metadata_xml import serialize_metadata
from goldhub.model.project import Project
from goldhub.store import documents, large_documents
from goldhub.store.database import Transaction
from goldhub.tasks.archives.document_transform import DocumentTransform
from goldhub.tasks.archives.entry_reader import ArchiveEntry, EntryReader
from goldhub.tasks.archives.lineage import build_import_plans
from goldhub.tasks.archives.options import ImportOptions
from goldhub.tasks.archives.zip_archives import ArchiveWriter, Damaged, find_archives

_ROWS_PER_COMMIT = 10_000
_BYTES_PER_COMMIT = 8 * MIB


def preview_import(options: ImportOptions) -> Iterator[Document]:
    """Yield the documents that an import would read, before any transform.

    Errors for corrupt archives are raised after the other files are read.
    """
    reader, read_errors = EntryReader(options), []

    def iter_documents(file: FilePath) -> Iterator[Document]:
        try:
            yield from (entry.document for entry in reader.iter_entries(file))
        except Damaged as error:
            if options.abort_on_read_failure:
                raise
            read_errors.append(str(error))

    yield from islice(chain.from_iterable(map(iter_documents, find_archives(options))), options.limit)
    if read_errors:
        raise Damaged("\n".join(read_errors))


class ArchiveImport:
    """The import step. The constructor validates the options, so that no job starts with invalid ones."""

    def __init__(self, options: ImportOptions, project: Project | None) -> None:
        self.options = options
        self.reader = EntryReader(options)
        params = options.params
        self.transform = DocumentTransform(project, options.transform, params) if options.transform else None
        self.files = find_archives(options)
        if not self.files:
            raise InputError(
                f"There are no files to import in {', '.join(redact_url(str(path)) for path in options.paths)}."
            )

    def build_plans(self, plan_context: PlanContext) -> list[LineagePlan]:
        return build_import_plans(plan_context, self.options)

    def __call__(self, run: StepRun) -> None:
        options = self.options
        self.reader = EntryReader(options)  # resets the counters when the step is retried
        run.report.messages += options.warnings
        self._damaged_archive_count = run.report.summary["damagedArchives"] = 0
        failed_directory = None if options.abort_on_write_failure else options.failed_documents_path
        with (
            ArchiveWriter(options.parse_path(failed_directory)) if failed_directory else nullcontext() as failed_writer
        ):
            loader = _DocumentLoader(run, self.transform, failed_writer)
            try:
                for file in self.files:
                    self._load_archive(run, loader, file)
            except InputError:
                loader.commit_batch()
                raise
            loader.commit_batch()
        run.writer.flush()
        run.report.totals.write_counts += documents.WriteCounts(unchanged=loader.unchanged_count)
        counts = {
            "had the URI of a later one, which replaced them": loader.count_duplicate_uris(),
            "had been erased, and were not loaded again": run.report.totals.write_counts.erased,
            "had spaces in their URIs, which `streaming=True` writes as %20": self.reader.uri_rewriter.escaped_count,
            "lacked a field of `uri_template=`, and are named UNRESOLVED": self.reader.uri_rewriter.unresolved_count,
        }
        run.report.messages += [
            f"Documents that {description}: {count:,}." for description, count in counts.items() if count
        ]
        run.report.messages += [
            f"The failed documents are in {file}." for file in (failed_writer.files if failed_writer else ())
        ]

    def _load_archive(self, run: StepRun, loader: _DocumentLoader, file: FilePath) -> None:
        remaining_count = None if self.options.limit is None else self.options.limit - loader.entry_count
        absolute_path = str(file.absolute() if isinstance(file, Path) else file)
        try:
            for entry in islice(self.reader.iter_entries(file), remaining_count):
                loader.add_entry(entry, absolute_path)
        except Damaged as error:
            self._damaged_archive_count += 1
            run.report.summary["damagedArchives"] = self._damaged_archive_count
            if self.options.abort_on_read_failure:
                raise
            loader.report_corrupt_archive(file, error)


class _DocumentLoader:
    """Buffers documents and commits them in whole batches where memory allows."""

    def __init__(self, run: StepRun, transform: DocumentTransform | None, failed_writer: ArchiveWriter | None) -> None:
        self.run, self.transform, self.failed_writer = run, transform, failed_writer
        self.entry_count = self.unchanged_count = 0
        self._database = run.step.target_database
        self._rows_per_commit = max(_ROWS_PER_COMMIT // run.step.batch_size, 1) * run.step.batch_size
        self._written_keys: list[Int64Array] = [EMPTY_KEYS]
        self._collections = run.report.lineage.target_collections
        self._reset_batch()

    def _reset_batch(self) -> None:
        self._keys: list[int] = []
        self._rows: list[tuple[dict[str, Any], Stamp]] = []
        self._generated_documents: dict[str, Document] = {}
        self._failures: list[Failure] = []
        self._batch_bytes = 0

    def add_entry(self, entry: ArchiveEntry, file: str) -> None:
        document = entry.document
        try:
            if entry.error:
                raise entry.error
            if self.transform and entry.needs_transform:
                document = self.transform(document)
            row, stamp = split_envelope(document, self._database)
        except InputError as error:
            self._reject_entry(entry, error)
        else:
            row |= {"key": hash_uri(document.uri), "file": file}
            self._collections.update(stamp.collections)
            if stamp.info:
                row["record_id"] = parse_record_id(document.uri, stamp.info["title"], stamp.source)
            if entry.is_loaded:
                if "datahubCreatedOn" in document.metadata or document.uri.startswith(MASTERING_URI_PREFIX):
                    self._generated_documents[document.uri] = document
                else:  # it replaces an earlier entry of its URI
                    self._generated_documents.pop(document.uri, None)
                self._rows.append((row, stamp))
                self._keys.append(row["key"])
                self._batch_bytes += len(document.value)
            else:
                self._add_large_document(entry, row, stamp)
        self.entry_count += 1
        if len(self._keys) >= self._rows_per_commit or self._batch_bytes >= _BYTES_PER_COMMIT:
            self.commit_batch()

    def _add_large_document(self, entry: ArchiveEntry, row: dict[str, Any], stamp: Stamp) -> None:
        """Read the entry twice: first to detect corruption and compute the hash that shows whether it is already
        stored.
        """
        keys, digest = np.array([row["key"]], np.int64), sha256()
        for part in self._iter_parts(entry, "check a large document"):
            digest.update(part)
        chunk = rows_to_chunk([(row | {"body": digest.digest()}, replace(stamp, large=True))])

        def store_document(tx: Transaction) -> StepOutcome:
            if not documents.get_erased_mask(tx, keys).any():
                large_documents.add_content(
                    tx, row["key"], digest.digest(), self._iter_parts(entry, "store a large document")
                )
            return StepOutcome(keys, chunk, verbatim=True)

        self.commit_batch()
        self.run.writer.flush()
        self.run.writer.commit_now(store_document)
        self._written_keys.append(keys)

    def _iter_parts(self, entry: ArchiveEntry, label: str) -> Iterator[bytes]:
        assert entry.pair.content
        for number, part in enumerate(entry.iter_content(), 1):
            self.run.report_progress(
                f"{label} (MiB)", number, -(-entry.pair.content.file_size // large_documents.PART_BYTES)
            )
            yield part

    def _reject_entry(self, entry: ArchiveEntry, error: InputError) -> None:
        document = entry.document
        message = f"Entry {entry.pair.uri} in file {entry.archive.file}: {error}"
        if "UTF-8" in str(error) or "encoding" in str(error).lower():
            message += " If the archive is in another encoding, name it with `encoding=`."
        self._failures.append(Failure(len(self._keys), document.uri, type(error).__name__, message))
        self._keys.append(hash_uri(document.uri))
        if self.failed_writer:
            try:
                check_uri(name := document.uri)
            except InputError:  # the URI is also invalid as a ZIP entry name
                name = entry.pair.uri.replace("\0", "%00")
            content = document.value if entry.is_loaded else entry.iter_content()
            self.failed_writer.add_document(name, None, serialize_metadata(document), content)

    def report_corrupt_archive(self, file: FilePath, error: Damaged) -> None:
        """Record `error` as a separate failed item, which does not trigger --abort-on-write-failure."""
        self.commit_batch()
        self.run.writer.flush()
        failure = Failure(0, str(file), type(error).__name__, str(error))
        self.run.writer.commit_now(lambda _: StepOutcome(np.array([hash_uri(str(file))], np.int64), failures=[failure]))

    def commit_batch(self) -> None:
        if self._keys:
            unchanged_uris = self._find_unchanged_uris()
            rows = [(row, stamp) for row, stamp in self._rows if row["uri"] not in unchanged_uris]
            self.unchanged_count += len(self._rows) - len(rows)
            chunk = rows_to_chunk(rows) if rows else None
            outcome = StepOutcome(np.array(self._keys, np.int64), chunk, self._failures, verbatim=True)
            self._written_keys.append(np.delete(outcome.items, outcome.failed_indices))
            self._reset_batch()
            self.run.writer.commit(outcome)

    def _find_unchanged_uris(self) -> set[str]:
        """Return the URIs of step-generated documents that equal the stored ones.

        Rewriting them would lose their provenance.
        """
        if not (imported_documents := self._generated_documents):
            return set()
        self.run.writer.flush()
        with self.run.store.open_snapshot() as tx:
            return {
                stored_document.uri
                for stored_document in fetch_documents(tx, self._database, list(imported_documents))
                if stored_document == imported_documents[stored_document.uri]
            }

    def count_duplicate_uris(self) -> int:
        keys = np.concatenate(self._written_keys)
        return len(keys) - len(np.unique(keys))
