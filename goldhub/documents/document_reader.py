"""Full documents, stored and virtual, as clients and project code see them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from goldhub.model.database import Database
from goldhub.model.document import Chunk, Document
from goldhub.model.identifiers import MASTERING_URI_PREFIX, hash_uri, hash_uris
from goldhub.model.query import Directories, Query
from goldhub.store import document_reads, large_documents, uri_search, virtual_documents
from goldhub.store.database import Store, Transaction
from goldhub.store.predicates import get_required_collections
from goldhub.store.selection import DocumentSelection

_VIRTUAL_BATCH_SIZE = 1000


def render_visible_documents(tx: Transaction, chunk: Chunk, load_large: bool = True) -> list[Document]:
    """Return the stored rows of `chunk` as documents, with mastering's collection changes applied.

    Documents that the transaction's user may not read are omitted, and PII is redacted. Without `load_large`, a large
    document's value is its content digest.
    """
    chunk = document_reads.filter_readable(tx, chunk)
    documents = document_reads.render_documents(tx, chunk, load_large)
    databases = {stamp.database for stamp in chunk.stamps.values()}
    mastered_types = {
        (database, mastered_type.type): mastered_type
        for database in databases
        for mastered_type in virtual_documents.get_mastered_types(tx, database)
    }
    if mastered_types:
        merge_states = virtual_documents.get_merge_states(tx, chunk.keys)
        for document, key, stamp_id in zip(
            documents, chunk.keys.tolist(), chunk.rows["stamp"].to_pylist(), strict=True
        ):
            stamp = chunk.stamps[stamp_id]
            mastered_type = mastered_types.get((stamp.database, stamp.entity_type or ""))
            if mastered_type and (is_merged := merge_states.get((key, mastered_type.type))) is not None:
                document.collections = mastered_type.apply_events(
                    document.collections, "onArchive" if is_merged else "onNoMatch"
                )
    return list(map(tx.access.pii.redact_document, documents))


def stream_documents(tx: Transaction, chunk: Chunk) -> Iterator[tuple[Document, Iterable[bytes] | None]]:
    """Like `render_visible_documents`, but yield a large document with an empty value and an iterator of its parts."""
    chunk = document_reads.filter_readable(tx, chunk)
    stamp_ids = chunk.rows["stamp"].to_pylist()
    for document, key, stamp_id in zip(
        render_visible_documents(tx, chunk, False), chunk.keys.tolist(), stamp_ids, strict=True
    ):
        if chunk.stamps[stamp_id].large:
            yield replace(document, value=b""), large_documents.iter_parts(tx, key, document.value)
        else:
            yield document, None


def fetch_documents(
    tx: Transaction, database: Database, uris: Sequence[str], load_large: bool = True
) -> list[Document]:
    """Return the documents at `uris` in that order, omitting those that do not exist."""
    chunk = document_reads.read_live(tx, database, hash_uris(uris))
    documents_by_uri = {document.uri: document for document in render_visible_documents(tx, chunk, load_large)}
    if virtual_uris := [uri for uri in uris if uri.startswith(MASTERING_URI_PREFIX)]:
        from goldhub.mastering.datahub_documents import build_virtual_documents

        readable_documents = [
            virtual_document
            for virtual_document in build_virtual_documents(tx, database, virtual_uris)
            if tx.access.has_capability("read", virtual_document.permissions)
        ]
        documents_by_uri |= {document.uri: tx.access.pii.redact_document(document) for document in readable_documents}
    return [documents_by_uri[uri] for uri in uris if uri in documents_by_uri]


def read_deployed_artifacts(tx: Transaction) -> list[dict[str, Any]]:
    """Return the project's files as the last job stored them, for a hub used without its project directory."""
    # Deployed artifacts have no permissions; only an admin can write such a document.
    documents = search_documents(
        tx, Database.FINAL, Directories(("/entities/", "/flows/", "/steps/", "/mappings/"), True)
    )
    artifacts = [
        orjson.loads(document.value) for document in documents if document.format == "json" and not document.permissions
    ]
    return [artifact for artifact in artifacts if isinstance(artifact, dict)]


def iter_virtual_batches(tx: Transaction, database: Database, query: Query) -> Iterator[list[Document]]:
    uris = uri_search.list_virtual_uris(tx, database, query)
    for start in range(0, len(uris), _VIRTUAL_BATCH_SIZE):
        yield fetch_documents(tx, database, uris[start : start + _VIRTUAL_BATCH_SIZE])


def search_documents(tx: Transaction, database: Database, query: Query) -> Iterator[Document]:
    """Yield every document that `query` selects, in bounded memory."""
    for chunk in DocumentSelection(database, query, virtual_documents.get_mastered_types(tx, database)).iter_chunks(tx):
        yield from render_visible_documents(tx, chunk.take(chunk.rows["uri"].to_numpy().argsort()))
    for documents in iter_virtual_batches(tx, database, query):
        yield from documents


@dataclass
class DocumentReader:
    """Performs a step's lookups and records them in `reads`, so that a change to them reruns the step.

    It can be pickled to another process, whose `reads` are then returned in the StepOutcome.
    """

    store: Store
    # A database, and a document's key or a collection ("" for any). Never a URI or a value.
    reads: set[tuple[int, int | str]] = field(default_factory=set)

    def read_document(self, uri: str, database: Database) -> Document | None:
        self.reads.add((int(database), hash_uri(uri)))
        with self.store.open_snapshot() as tx:
            return next(iter(fetch_documents(tx, database, [uri])), None)

    def search_documents(self, query: Query, database: Database) -> Iterator[Document]:
        collections = get_required_collections(query)
        self.reads.update((int(database), collection) for collection in ([""] if collections is None else collections))
        with self.store.open_snapshot() as tx:
            yield from search_documents(tx, database, query)

    def render_documents(self, chunk: Chunk) -> list[Document]:
        """Return a chunk of the step's inputs as documents."""
        with self.store.open_snapshot() as tx:
            return render_visible_documents(tx, chunk)
