"""Document search. The word index narrows a query to candidate versions, and SQL filters them."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce

import numpy as np

from goldhub.documents.search.pagination import ResultPage
from goldhub.documents.search.tokenizer import hash_words
from goldhub.documents.search.word_index import WordIndex, sort_unique, update_index
from goldhub.model.database import Database
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array
from goldhub.model.query import And, IndexPartition, Not, Or, Phrase, PropertyValue, Query, Versions
from goldhub.model.xml import format_scalar
from goldhub.store import uri_search, virtual_documents
from goldhub.store.database import Store, Transaction

HIT_WINDOW_SIZE = 5_000  # if a partition has more hits, only as many windows are checked as the page needs


def get_index_partitions(database: Database) -> list[IndexPartition]:
    """Return the index partitions to search for `database`. Merged documents are in the entities partition."""
    return [IndexPartition(database), IndexPartition.ENTITIES]


def prepare_indexes(store: Store, query: Query, partitions: Sequence[IndexPartition]) -> None:
    """Update the indexes of `partitions` if `query` needs them. Call it before the transaction that searches."""
    for partition in partitions if _has_text_terms(query) else ():
        update_index(store, partition)


def find_documents(tx: Transaction, database: Database, query: Query, start: int, limit: int) -> ResultPage[str]:
    """Return up to `limit` matching URIs from the zero-based offset `start`, in a stable order."""
    if not _has_text_terms(query):
        return ResultPage(*uri_search.get_uri_page(tx, database, query, start, limit))
    partitions = (
        get_index_partitions(database)
        if virtual_documents.get_mastered_types(tx, database)
        else get_index_partitions(database)[:1]
    )
    uris: list[str] = []
    total, exact = 0, True
    for partition in partitions:
        filter_candidates = partial(uri_search.list_partition_uris, tx, database, partition)
        page = IndexQueryPlanner(tx, partition).find_first_results(query, filter_candidates, start + limit - len(uris))
        uris, total, exact = uris + page.items, total + page.total, exact and page.exact
    return ResultPage(total, uris[start : start + limit], exact)


class IndexQueryPlanner:
    """Replaces a query's text terms with the versions that the index finds for them."""

    def __init__(self, tx: Transaction, partition: IndexPartition) -> None:
        self.partition, self._pii, self._index = partition, tx.access.pii, WordIndex(tx, partition)
        self._find_phrase = cache(self._index.find_phrase)

    def find_first_results[Item](
        self, query: Query, filter_candidates: Callable[[Query], list[Item]], min_count: int | None
    ) -> ResultPage[Item]:
        """Return at least `min_count` results that pass `filter_candidates`, if there are that many."""
        query = self._add_value_phrases(query)
        hits = self._find_candidate_hits(query)
        if hits is None:
            results = filter_candidates(self._resolve_phrases(query, None))
            return ResultPage(len(results), results)
        # Sort by key, which is a hash, so that the first hits are an unbiased sample regardless of the segments.
        hits = hits[np.argsort(self._index.get_versions(hits)[:, 0])]
        results, checked_count = [], 0
        while checked_count < len(hits) and (min_count is None or len(results) < min_count or not checked_count):
            window = np.sort(hits[checked_count : checked_count + HIT_WINDOW_SIZE])
            results += filter_candidates(
                And((self._build_versions_query(window), self._resolve_phrases(query, window)))
            )
            checked_count += len(window)
        return ResultPage(
            checked_count and round(len(results) * len(hits) / checked_count), results, checked_count == len(hits)
        )

    def _add_value_phrases(self, query: Query) -> Query:
        """Add a phrase query to each value query, since the index supports only phrases."""
        match query:
            case And(parts) | Or(parts):
                return type(query)(tuple(map(self._add_value_phrases, parts)))
            case Not(part):
                return Not(self._add_value_phrases(part))
            case PropertyValue(name, _) if self._pii.is_key_path_hidden(None, [name]):
                return Or(())
            case PropertyValue(name, values):
                # SQL would also search hidden properties, so with PII restrictions the index must confirm each value.
                # Otherwise SQL alone tests a value without words, or a float: 1.5 may be written 1.50.
                texts = list(map(format_scalar, values))
                if self._pii or (float not in map(type, values) and all(map(hash_words, texts))):
                    return And((Or(tuple(Phrase(text, name) for text in texts)), query))
        return query

    def _find_candidate_hits(self, query: Query) -> Int64Array | None:
        """Return a superset of the hits that `query` selects, or None if its text terms do not restrict it."""
        match query:
            case Phrase(text, property_name):
                return self._find_phrase(text, property_name)
            case And(parts):
                candidate_sets = [
                    candidates for candidates in map(self._find_candidate_hits, parts) if candidates is not None
                ]
                return reduce(_intersect_hits, candidate_sets) if candidate_sets else None
            case Or(parts):
                candidate_sets = [
                    candidates for candidates in map(self._find_candidate_hits, parts) if candidates is not None
                ]
                return (
                    sort_unique(np.concatenate([EMPTY_KEYS, *candidate_sets]))
                    if len(candidate_sets) == len(parts)
                    else None
                )
        return None

    def _resolve_phrases(self, query: Query, window: Int64Array | None) -> Query:
        match query:
            case And(parts) | Or(parts):
                return type(query)(tuple(self._resolve_phrases(part, window) for part in parts))
            case Not(part):
                return Not(self._resolve_phrases(part, window))
            case Phrase(text, property_name):
                hits = self._find_phrase(text, property_name)
                if window is None:
                    return self._build_versions_query(hits)
                hits = _intersect_hits(window, hits)
                return And(()) if len(hits) == len(window) else self._build_versions_query(hits)
        return query

    def _build_versions_query(self, hits: Int64Array) -> Versions:
        return Versions(self._index.get_versions(hits))


def _intersect_hits(left: Int64Array, right: Int64Array) -> Int64Array:
    return np.intersect1d(left, right, assume_unique=True)


def _has_text_terms(query: Query) -> bool:
    match query:
        case And(parts) | Or(parts):
            return any(map(_has_text_terms, parts))
        case Not(part):
            return _has_text_terms(part)
    return isinstance(query, Phrase | PropertyValue)
