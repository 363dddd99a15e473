"""The stored documents that a query selects, in partitions of similar size."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from goldhub.model.database import Database
from goldhub.model.document import Chunk
from goldhub.model.identifiers import Int64Array
from goldhub.model.query import MATCH_ALL, Collections, Query
from goldhub.store import document_reads
from goldhub.store.database import Transaction
from goldhub.store.predicates import QueryParameters, build_readable_condition, compile_query, get_required_collections
from goldhub.store.row_cache import RowCache
from goldhub.store.virtual_documents import NOT_SUPERSEDED, MasteredType, build_stored_scope

PARTITION_ROWS = 50_000
PARTITION_BYTES = 32 << 20


@dataclass(frozen=True)
class StampPartition:
    stamp_ids: Int64Array
    max_row_count: int  # an upper bound


def _build_written_by_condition(step: tuple[str, str], parameters: QueryParameters) -> str:
    """Return a SQL condition that `step`, a (flow, step id), wrote the row of `stamp s`."""
    step_condition = f"flow = {parameters.bind(step[0])} and step_id = {parameters.bind(step[1])}"
    return f"exists (select from revision where id = coalesce(s.origin, s.revision) and {step_condition})"


@dataclass(frozen=True)
class DocumentSelection:
    database: Database
    query: Query = MATCH_ALL
    mastered_types: tuple[MasteredType, ...] = ()  # if set, mastering's collection changes apply
    since: datetime | None = None  # only documents written after this time
    job_id: str | None = None
    excluded_step: tuple[str, str] | None = None  # (flow, step id)
    entity_type: str | None = None
    source: str | None = None

    def _build_stamp_condition(self, tx: Transaction, parameters: QueryParameters) -> str:
        """Return the conditions that can be evaluated on `stamp s` alone."""
        bind = parameters.bind
        conditions = [
            f"s.database = {int(self.database)}",
            "s.format <> 'none'",
            build_readable_condition(tx.access, parameters),
        ]
        if (collections := get_required_collections(self.query)) is not None:
            entity_types = [
                mastered_type.type
                for mastered_type in self.mastered_types
                if mastered_type.affects_collections(collections)
            ]
            collection_condition = f"s.collections && {bind(sorted(collections))}::text[]"
            conditions.append(
                f"({collection_condition} or coalesce(s.entity_type, '') = any({bind(entity_types)}))"
                if entity_types
                else collection_condition
            )
        if self.since:
            parameters["since"] = self.since
            conditions.append(f"s.revision = any(array{document_reads.REVISIONS_SINCE})")
        if self.job_id:
            conditions.append(f"s.revision in (select id from revision where job_id = {bind(self.job_id)})")
        if self.excluded_step:
            conditions.append(f"not {_build_written_by_condition(self.excluded_step, parameters)}")
        if self.entity_type:
            conditions.append(f"s.entity_type = {bind(self.entity_type)}")
        if self.source:
            conditions.append(f"s.source = {bind(self.source)}")
        return " and ".join(conditions)

    def build_from_where(
        self, tx: Transaction, parameters: QueryParameters, stamp_ids: Int64Array | None = None
    ) -> str:
        """Return the FROM and WHERE clauses, over `document d` and `stamp s`."""
        stamp_condition = (
            self._build_stamp_condition(tx, parameters)
            if stamp_ids is None
            else f"d.stamp = any({parameters.bind(stamp_ids)})"
        )
        query_condition = compile_query(self.query, build_stored_scope(self.mastered_types, parameters), parameters)
        query_condition += f" and {NOT_SUPERSEDED}" if self.mastered_types else ""
        return f"""from document d join stamp s on s.id = d.stamp
            where d.database = {int(self.database)} and d.retired_in is null and {stamp_condition}
                and {query_condition}"""

    def list_partitions(self, tx: Transaction) -> list[StampPartition]:
        """Partition the selected stamps. Documents written after this call are in no partition."""
        parameters = QueryParameters()
        query = f"select id, size, weight from stamp s where {self._build_stamp_condition(tx, parameters)} order by id"
        stamp_ids, row_counts, byte_counts = (
            np.array(tx.execute(query, **parameters).fetchall(), np.int64).reshape(-1, 3).T
        )
        fractions = np.maximum(row_counts / PARTITION_ROWS, byte_counts / PARTITION_BYTES)
        boundaries = np.flatnonzero(np.diff(np.floor(np.cumsum(fractions) - fractions + 1e-6))) + 1
        groups = zip(np.split(stamp_ids, boundaries), np.split(row_counts, boundaries), strict=True)
        return [StampPartition(group, int(group_row_counts.sum())) for group, group_row_counts in groups if len(group)]

    def read_partition(self, tx: Transaction, partition: StampPartition, row_cache: RowCache | None = None) -> Chunk:
        selects_whole_stamps = self.query == MATCH_ALL or (
            isinstance(self.query, Collections) and not self.mastered_types
        )
        if row_cache and selects_whole_stamps and (cached_chunk := row_cache.pop_rows(tx, partition.stamp_ids)):
            return cached_chunk
        parameters = QueryParameters()
        return document_reads.read_chunk(tx, self.build_from_where(tx, parameters, partition.stamp_ids), **parameters)

    def iter_chunks(self, tx: Transaction) -> Iterator[Chunk]:
        return filter(len, (self.read_partition(tx, partition) for partition in self.list_partitions(tx)))

    def sample_contents(self, tx: Transaction, sample_size: int) -> list[str]:
        """Return the content of up to `sample_size` documents of each source, from its largest write."""
        parameters = QueryParameters(size=sample_size)
        query = f"""select content from (
                select distinct on (source) id from stamp s where {self._build_stamp_condition(tx, parameters)}
                and exists (select from document where stamp = s.id and retired_in is null)
                order by source, size desc limit 20
            ) s, lateral (
                select content from document where stamp = s.id and retired_in is null and content is not null
                limit %(size)s
            ) d"""
        return tx.fetch_table(query, {"content": pa.string()}, **parameters)["content"].to_pylist()

    def get_keys(self, tx: Transaction) -> Int64Array:
        parameters = QueryParameters()
        return tx.fetch_ints(f"select d.key {self.build_from_where(tx, parameters)}", **parameters)

    def has_documents(self, tx: Transaction) -> bool:
        parameters = QueryParameters()
        return tx.fetch_value(f"select exists (select {self.build_from_where(tx, parameters)})", **parameters)

    def get_deselected_keys(self, tx: Transaction, since: datetime, step: tuple[str, str]) -> Int64Array:
        """Return the keys of the documents that the query selected before an edit after `since`, and no longer selects.

        Documents that `step` itself has overwritten are excluded: they are its outputs.
        """
        parameters = QueryParameters(since=since)
        query_condition = compile_query(self.query, build_stored_scope(self.mastered_types, parameters), parameters)
        versions_query = f"""select d.key from document d join stamp s on s.id = d.stamp + 0
            where d.database = {int(self.database)}"""
        query = f"""with fitted as ({versions_query} and d.retired_in = any(array{document_reads.REVISIONS_SINCE})
            and {query_condition}),
            gone as ({versions_query} and d.key in (table fitted) and d.retired_in is null and not {query_condition})
            table gone except {versions_query} and d.key in (table gone)
                and {_build_written_by_condition(step, parameters)}"""
        return tx.fetch_ints(query, **parameters)

    def read_by_keys(self, tx: Transaction, keys: Int64Array) -> Chunk:
        parameters = QueryParameters()
        from_where = f"{self.build_from_where(tx, parameters)} and d.key = any({parameters.bind(keys)})"
        return document_reads.read_chunk(tx, from_where.replace("s.id = d.stamp", "s.id = d.stamp + 0"), **parameters)
