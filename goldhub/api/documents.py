"""Reading and writing documents in the staging and final databases."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from goldhub.api.base import HubBase
from goldhub.common.errors import NotFound
from goldhub.documents import document_reader, editing
from goldhub.jobs.client_write_lineage import PYTHON_PUT_DATASET, record_put
from goldhub.model.database import Database
from goldhub.model.document import Document
from goldhub.model.envelope import documents_to_chunk
from goldhub.model.identifiers import hash_uris
from goldhub.model.query import MATCH_ALL, And, Collections, Query, parse_query
from goldhub.store import document_reads, documents, uri_search
from goldhub.store.database import Author, Transaction
from goldhub.store.documents import WriteCounts


class Documents(HubBase):
    def uris(
        self, collection: str | None = None, database: str = "final", *, query: str | None = None
    ) -> Iterator[str]:
        """Yield URIs in order: all of them, or those in `collection` and matching the `cts` query `query`."""
        selection_query: Query = parse_query(query) if query else MATCH_ALL
        if collection:
            selection_query = And((selection_query, Collections((collection,))))
        with self.session.snapshot() as tx:
            yield from uri_search.iter_uris(tx, Database.from_name(database), selection_query)

    def document(self, uri: str, database: str = "final") -> Document:
        target_database = Database.from_name(database)
        with self.session.snapshot() as tx:
            for document in document_reader.fetch_documents(tx, target_database, [uri]):
                return document
        raise NotFound(f'There is no document "{uri}" in {target_database.name.lower()}. See `goldhub docs list`.')

    @contextmanager
    def stream_document(self, uri: str, database: str = "final") -> Iterator[tuple[Document, Iterable[bytes]]]:
        """Yield a document's metadata and its content in chunks, so that memory use is constant."""
        with self.session.snapshot() as tx:
            rows = document_reads.read_live(tx, Database.from_name(database), hash_uris([uri]))
            document, content_chunks = next(document_reader.stream_documents(tx, rows), None) or (
                self.document(uri, database),
                None,
            )
            yield document, content_chunks or [document.value]

    def put(self, written: Sequence[Document], database: str = "staging") -> WriteCounts:
        """Store whole documents unmodified."""
        target_database, access, context = (
            Database.from_name(database),
            self.session.access,
            self.session.create_job_context(),
        )
        chunk = documents_to_chunk(written, target_database)

        def put_documents(tx: Transaction) -> WriteCounts:
            editing.get_updatable_stamps(tx, access, target_database, chunk.keys)
            counts = documents.write_documents(tx, chunk)
            record_put(
                tx, context, target_database, [document.collections for document in written], counts, PYTHON_PUT_DATASET
            )
            return counts

        return self.session.run_edit(Author(self.user, step="put"), put_documents)

    def add_record(self, source: str, id: str, values: dict[str, Any], entity: str | None = None) -> dict[str, Any]:
        """Create or replace one record, match and merge it immediately, and return its `uri` and `entity`."""
        return self._upsert_record(source, id, values, entity, is_partial=False)

    def update_record(self, source: str, id: str, values: dict[str, Any], entity: str | None = None) -> dict[str, Any]:
        """Like `add_record`, but change only the properties in `values` of a stored record. None clears one."""
        return self._upsert_record(source, id, values, entity, is_partial=True)

    def _upsert_record(
        self, source: str, record_id: str, values: dict[str, Any], entity: str | None, is_partial: bool
    ) -> dict[str, Any]:
        from goldhub.documents.realtime_upsert import upsert_record

        access = self.session.access
        return self.session.run_action(
            "resolve", lambda tx: upsert_record(tx, access, entity, source, record_id, values, is_partial=is_partial)
        )
