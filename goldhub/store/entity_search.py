"""Filtered search over live entities."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from goldhub.model.identifiers import Int64Array
from goldhub.model.query import MATCH_ALL, Query, Versions
from goldhub.store.database import Transaction
from goldhub.store.predicates import QueryParameters, SqlScope, build_entity_readable_condition, compile_query
from goldhub.store.visibility import can_read_all_entities

_MAX_IN_MEMORY_SORT_ROWS = 20_000
_SCOPE = SqlScope("''", lambda _: "false", ("e.golden",), version=("e.id", "e.revision"))
_SUMMARIES = """
select e.id, e.type, cardinality(e.keys) as size, e.golden,
       array(select distinct source from stamp
             where id = any(e.stamps) and source is not null order by 1) as sources
from unnest(%(ids)s::bigint[]) with ordinality requested (id, position) join entity e using (id)
where e.retired_in is null order by position
"""


@dataclass(frozen=True)
class EntityFilter:
    type: str | None = None
    source: str | None = None  # matches if any member record has this source
    min_size: int | None = None
    max_size: int | None = None

    def _build_from_where(self, tx: Transaction, query: Query, parameters: QueryParameters) -> str:
        bind = parameters.bind
        conditions = [f"cardinality(e.keys) >= {bind(max(self.min_size or 1, 1))}"]
        if self.max_size is not None:
            conditions.append(f"cardinality(e.keys) <= {bind(self.max_size)}")
        if self.type:
            conditions.append(f"e.type = {bind(self.type)}")
        if self.source:
            source_condition = f"source = {bind(self.source)} and entity_type is not null"
            conditions.append(f"e.stamps && array(select id from stamp where {source_condition})")
        conditions += [build_entity_readable_condition(tx.access, parameters), compile_query(query, _SCOPE, parameters)]
        return f"from entity e where e.retired_in is null and {' and '.join(conditions)}"

    def find_ids(self, tx: Transaction, query: Query = MATCH_ALL, limit: int | None = None) -> Int64Array:
        """Return the sorted ids of the matching entities. With `limit`, the subset is arbitrary."""
        parameters = QueryParameters(limit=limit)
        return np.sort(
            tx.fetch_ints(f"select e.id {self._build_from_where(tx, query, parameters)} limit %(limit)s", **parameters)
        )

    def select_live_versions(self, tx: Transaction, versions: Int64Array) -> np.ndarray:
        """Return a boolean mask of the `versions`, pairs of id and revision, that are live and match the filter."""
        parameters = QueryParameters()
        query = f"select e.id # e.revision {self._build_from_where(tx, Versions(versions), parameters)}"
        return np.isin(versions[:, 0] ^ versions[:, 1], tx.fetch_ints(query, **parameters))

    def get_page(self, tx: Transaction, offset: int, limit: int) -> tuple[int, Int64Array]:
        """Return the total count of matching entities and up to `limit` ids from `offset`."""
        # A single scan is fastest for a selective filter. An ordered index scan is faster only when many rows match.
        if len(first_ids := self.find_ids(tx, limit=_MAX_IN_MEMORY_SORT_ROWS)) < _MAX_IN_MEMORY_SORT_ROWS:
            return len(first_ids), first_ids[offset : offset + limit]
        parameters = QueryParameters(start=offset, limit=limit)
        from_where = self._build_from_where(tx, MATCH_ALL, parameters)
        stored_count_query = "select sum(entities)::bigint from mastering where type = coalesce(%(type)s, type)"
        if self == EntityFilter(self.type) and can_read_all_entities(tx):
            total_count = tx.fetch_value(stored_count_query, type=self.type or None)
        else:
            total_count = tx.fetch_value(f"select count(*) {from_where}", **parameters)
        tx.execute("set local enable_sort = off")
        ids = tx.fetch_ints(f"select e.id {from_where} order by e.id offset %(start)s limit %(limit)s", **parameters)
        tx.execute("set local enable_sort = on")
        return total_count, ids


def get_summaries(tx: Transaction, ids: Int64Array) -> list[dict[str, Any]]:
    return tx.fetch_rows(_SUMMARIES, ids=ids)


def read_records(tx: Transaction, ids: Int64Array, limit: int) -> list[tuple[int, str | None, str | None, str, str]]:
    """Return the index in `ids`, source, record id, URI and content of up to `limit` records of each entity."""
    query = """select position - 1, s.source, d.record_id, d.uri, d.content
        from unnest(%(ids)s::bigint[]) with ordinality requested (id, position) join entity e using (id),
            unnest(e.keys[:%(limit)s], e.stamps[:%(limit)s]) m (key, stamp)
        join document d on d.key = m.key and d.stamp + 0 = m.stamp join stamp s on s.id = m.stamp + 0
        where e.retired_in is null order by position, d.uri"""
    return tx.execute(query, ids=ids, limit=limit).fetchall()
