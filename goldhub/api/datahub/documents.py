"""MarkLogic's document operations: bulk reads, search and deletion."""

from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from goldhub.api.service import HubService
from goldhub.common.errors import Conflict
from goldhub.documents import document_reader, editing
from goldhub.documents.search.pagination import ResultPage
from goldhub.jobs.client_write_lineage import record_delete
from goldhub.model import search_parser
from goldhub.model.access import Role
from goldhub.model.database import Database
from goldhub.model.document import Document
from goldhub.model.envelope import infer_document_format
from goldhub.model.identifiers import MASTERING_URI_PREFIX, Int64Array, hash_uris
from goldhub.model.query import MATCH_ALL, And, Collections, Query, Uris, build_directory_query
from goldhub.model.search_parser import parse_search_text
from goldhub.store import documents, job_documents, uri_search, virtual_documents
from goldhub.store.database import Author, Transaction
from goldhub.store.selection import DocumentSelection

JOBS_DATABASE = "JOBS"
MAX_QUERY_TERMS = search_parser.MAX_TERMS


def parse_database_name(name: str) -> str:
    """Return STAGING, FINAL or JOBS for a database `name` such as `data-hub-FINAL`."""
    return JOBS_DATABASE if name.upper().rpartition("-")[2] == JOBS_DATABASE else Database.from_name(name).name


def build_scope_query(collections: Sequence[str] | None, directory: str | None) -> And:
    """Return the query for documents in any of `collections` and below `directory`. Either may be omitted."""
    collection_queries = [Collections(tuple(collections))] if collections else []
    return And((*collection_queries, *([build_directory_query((directory,))] if directory else [])))


def build_search_query(scope: Query, search_text: str, structured_queries: Iterable[dict[str, Any]]) -> And:
    """Return the conjunction of `scope`, `search_text` and MarkLogic's `structured_queries`."""
    return And((scope, parse_search_text(search_text), *map(search_parser.parse_structured_query, structured_queries)))


def build_document(uri: str, value: Any) -> Document:
    """Return a document for a `value` in a request body: text as it is, anything else as JSON."""
    if isinstance(value, str):
        document_format = "xml" if value.lstrip().startswith("<") else infer_document_format(uri)
        return Document(uri, value.encode(), "text" if document_format == "binary" else document_format)
    return Document(uri, orjson.dumps(value))


class DocumentService(HubService):
    def get_documents(self, uris: Sequence[str], database: str = "final", *, load_large: bool = True) -> list[Document]:
        """Return the documents that exist, in the order of `uris`. `database` may also be "jobs".

        Pass `load_large=False` if only metadata is needed.
        """
        with self.session.snapshot() as tx:
            if database.upper() == JOBS_DATABASE:
                return job_documents.read_job_documents(tx, uris)
            return document_reader.fetch_documents(
                tx, Database.from_name(database), list(dict.fromkeys(uris)), load_large
            )

    def search_documents(
        self,
        query: str | Query,
        database: str = "final",
        start: int = 0,
        limit: int = 10,
        *,
        load_large: bool = True,
    ) -> ResultPage[Document]:
        """Return a page of documents.

        A text `query` requires all words, and supports `"a phrase"`, `OR`, `-word` and parentheses.
        """
        from goldhub.documents.search import document_search

        target_database, query = (
            Database.from_name(database),
            parse_search_text(query) if isinstance(query, str) else query,
        )
        document_search.prepare_indexes(
            self.session.store, query, document_search.get_index_partitions(target_database)
        )
        with self.session.snapshot() as tx:
            page = document_search.find_documents(tx, target_database, query, start, limit)
            return ResultPage(
                page.total, document_reader.fetch_documents(tx, target_database, page.items, load_large), page.exact
            )

    def remove_documents(self, uris: Sequence[str], database: str = "staging") -> int:
        """Delete documents and return the count. History keeps them, and the next flow run propagates the deletion."""
        if any(uri.startswith(MASTERING_URI_PREFIX) for uri in uris):
            with self.session.snapshot() as tx:
                if uri_search.list_virtual_uris(tx, Database.from_name(database), Uris(tuple(uris))):
                    raise Conflict("What mastering made follows from its records. Unmerge or delete those.")
        return self._remove_by_keys(hash_uris(uris), Database.from_name(database))

    def remove_documents_by_query(self, query: Query, database: str = "staging") -> int:
        """Delete the stored documents that `query` selects. Selecting everything requires the admin role."""
        target_database = Database.from_name(database)
        if query == MATCH_ALL:
            self.session.require_role(Role.ADMIN)
        with self.session.snapshot() as tx:
            keys = DocumentSelection(
                target_database, query, virtual_documents.get_mastered_types(tx, target_database)
            ).get_keys(tx)
        return self._remove_by_keys(keys, target_database)

    def _remove_by_keys(self, keys: Int64Array, database: Database) -> int:
        access, context = self.session.access, self.session.create_job_context()

        def delete_documents(tx: Transaction) -> int:
            deleted_documents = editing.get_updatable_stamps(tx, access, database, keys)
            deleted_count = documents.delete_documents(tx, database, keys)
            record_delete(tx, context, database, deleted_documents.values())
            return deleted_count

        return self.session.run_edit(Author(self.session.user, step="delete"), delete_documents)
