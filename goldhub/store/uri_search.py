"""The URIs that a query selects, among both stored and virtual documents."""

from collections.abc import Iterator

import pyarrow as pa

from goldhub.model.database import Database
from goldhub.model.query import IndexPartition, Query
from goldhub.store.database import Transaction
from goldhub.store.predicates import QueryParameters
from goldhub.store.selection import DocumentSelection
from goldhub.store.virtual_documents import build_virtual_uri_queries, get_mastered_types

_URI_COLUMNS = {"uri": pa.string()}


def _build_union_query(
    tx: Transaction, database: Database, query: Query, parameters: QueryParameters, include_stored: bool = True
) -> str:
    mastered_entity_types = get_mastered_types(tx, database)
    stored_query = (
        f"select d.uri {DocumentSelection(database, query, mastered_entity_types).build_from_where(tx, parameters)}"
    )
    virtual_queries = [
        subquery
        for mastered_type in mastered_entity_types
        for subquery in build_virtual_uri_queries(tx, mastered_type, query, parameters)
    ]
    return " union all ".join(
        [stored_query if include_stored else "select ''::text as uri where false", *virtual_queries]
    )


def iter_uris(
    tx: Transaction, database: Database, query: Query, offset: int = 0, limit: int | None = None
) -> Iterator[str]:
    """Yield the selected URIs in sorted order. `tx` is busy until the iterator is exhausted."""
    parameters = QueryParameters(start=offset, limit=limit)
    ordered_query = f"""select uri from ({_build_union_query(tx, database, query, parameters)}) found
        order by uri collate "C" offset %(start)s limit %(limit)s"""
    for table in tx.stream_tables(ordered_query, _URI_COLUMNS, **parameters):
        yield from table["uri"].to_pylist()


def get_uri_page(tx: Transaction, database: Database, query: Query, offset: int, limit: int) -> tuple[int, list[str]]:
    """Return the total count and up to `limit` sorted URIs from `offset`."""
    parameters = QueryParameters(start=offset, limit=limit)
    page_query = f"""with found as materialized ({_build_union_query(tx, database, query, parameters)})
        select (select count(*) from found),
               array(select uri from found order by uri collate "C" offset %(start)s limit %(limit)s)"""
    return tx.execute(page_query, **parameters).fetchall()[0]


def list_partition_uris(tx: Transaction, database: Database, partition: IndexPartition, query: Query) -> list[str]:
    """Return the selected URIs of a word index partition: stored documents in key order, or merged documents."""
    if partition == IndexPartition.ENTITIES:
        return list_virtual_uris(tx, database, query)
    parameters = QueryParameters()
    from_where = DocumentSelection(database, query, get_mastered_types(tx, database)).build_from_where(tx, parameters)
    # The word index has supplied the keys; "+ 0" makes the planner use the index on `key`.
    ordered_query = f"select d.uri {from_where.replace('s.id = d.stamp', 's.id = d.stamp + 0')} order by d.key"
    return tx.fetch_table(ordered_query, _URI_COLUMNS, **parameters)["uri"].to_pylist()


def list_virtual_uris(tx: Transaction, database: Database, query: Query) -> list[str]:
    parameters = QueryParameters()
    return sorted(
        tx.fetch_table(_build_union_query(tx, database, query, parameters, False), _URI_COLUMNS, **parameters)[
            "uri"
        ].to_pylist()
    )


def count_uris(tx: Transaction, database: Database, query: Query) -> int:
    parameters = QueryParameters()
    return tx.fetch_value(
        f"select count(*) from ({_build_union_query(tx, database, query, parameters)}) found", **parameters
    )
