"""Storage of the word index: its segments, and the rows that are not yet indexed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from goldhub.model.identifiers import Int64Array
from goldhub.model.query import IndexPartition
from goldhub.store.database import ERASURE_LOCK, MIN_REVISION_TIME, Transaction
from goldhub.store.document_reads import REVISIONS_SINCE
from goldhub.store.predicates import PLAIN_TEXT_EXPRESSION, QueryParameters, build_versions_condition

_TEXT_COLUMNS = {
    "key": pa.int64(),
    "version": pa.int64(),
    "type": pa.string(),
    "json": pa.string(),
    "text": pa.binary(),
}
_ENTITY_PARTITIONS = (IndexPartition.ENTITIES, IndexPartition.ENTITY_TERMS)
# A JSON array with [source, record id, content] for each record of the entity `e`.
_MEMBERS_JSON = """(
    select convert_to('[' || string_agg(concat('[', coalesce(to_json(s.source), 'null'), ',',
        coalesce(to_json(d.record_id), 'null'), ',', coalesce(d.content, 'null'), ']'), ',') || ']', 'UTF8')
    from unnest(e.keys, e.stamps) m (key, stamp)
    join document d on d.key = m.key and d.stamp + 0 = m.stamp join stamp s on s.id = m.stamp + 0)"""


@dataclass(frozen=True)
class _PartitionSql:
    """The SQL fragments that select the live rows of an index partition."""

    version_columns: tuple[str, str]
    text_columns: str
    from_where: str
    unindexed_condition: str

    @classmethod
    def from_partition(cls, partition: IndexPartition) -> _PartitionSql:
        if partition in _ENTITY_PARTITIONS:
            from_where = "from entity e where e.retired_in is null and e.golden is not null"
            unindexed_condition = f"e.revision = any(array{REVISIONS_SINCE})"
            text = _MEMBERS_JSON if partition == IndexPartition.ENTITY_TERMS else "null::bytea"
            return cls(("e.id", "e.revision"), f"e.type, e.golden, {text}", from_where, unindexed_condition)
        text_columns = f"s.entity_type, d.content, {PLAIN_TEXT_EXPRESSION}"
        from_where = f"""from document d join stamp s on s.id = d.stamp + 0
            where d.database = {int(partition)} and d.retired_in is null"""
        stamps_query = (
            f"select id from stamp where revision = any(array{REVISIONS_SINCE}) and database = {int(partition)}"
        )
        return cls(("d.key", "d.stamp"), text_columns, from_where, f"d.stamp = any(array({stamps_query}))")


def lock_partition(tx: Transaction, partition: IndexPartition) -> None:
    """Lock `partition` for adding segments, excluding other index writers and erasure."""
    tx.acquire_lock(ERASURE_LOCK, shared=True)
    tx.acquire_lock(f"words {partition.name}")


def get_watermark(tx: Transaction, partition: IndexPartition) -> datetime:
    text = tx.fetch_value("select value from setting where name = %(name)s", name=f"words {partition.name}")
    return datetime.fromisoformat(text) if text else MIN_REVISION_TIME


def set_watermark(tx: Transaction, partition: IndexPartition, time: datetime) -> None:
    query = "insert into setting values (%(name)s, %(time)s) on conflict (name) do update set value = %(time)s"
    tx.execute(query, name=f"words {partition.name}", time=time.isoformat())


def count_unindexed_rows(tx: Transaction, partition: IndexPartition, limit: int) -> int:
    partition_sql = _PartitionSql.from_partition(partition)
    query = (
        f"select count(*) from (select {partition_sql.from_where} "
        f"and {partition_sql.unindexed_condition} limit %(most)s) found"
    )
    return tx.fetch_value(query, since=get_watermark(tx, partition), most=limit)


def iter_unindexed_rows(tx: Transaction, partition: IndexPartition) -> Iterator[pa.Table]:
    """Yield the live rows that were written after the last segment."""
    partition_sql = _PartitionSql.from_partition(partition)
    query = (
        f"select {', '.join(partition_sql.version_columns)}, "
        f"{partition_sql.text_columns} {partition_sql.from_where} and {partition_sql.unindexed_condition}"
    )
    return tx.stream_tables(query, _TEXT_COLUMNS, since=get_watermark(tx, partition))


def iter_live_rows(tx: Transaction, partition: IndexPartition, versions: Int64Array) -> Iterator[pa.Table]:
    partition_sql, parameters = _PartitionSql.from_partition(partition), QueryParameters()
    versions_condition = build_versions_condition(partition_sql.version_columns, versions, parameters)
    query = (
        f"select {', '.join(partition_sql.version_columns)}, "
        f"{partition_sql.text_columns} {partition_sql.from_where} and {versions_condition}"
    )
    return tx.stream_tables(query, _TEXT_COLUMNS, **parameters)


def list_segments(tx: Transaction, partition: IndexPartition) -> list[dict[str, Any]]:
    query = "select id, xmin::text, size, buckets from word_segment where shelf = %(shelf)s order by id"
    return tx.fetch_rows(query, shelf=int(partition))


def read_segment(tx: Transaction, segment_id: int) -> tuple[Int64Array, list[list[str | None]]]:
    """Return the versions and fields of a segment."""
    cursor = tx.driver_connection.execute(
        "select versions, fields from word_segment where id = %s", [segment_id], binary=True
    )
    versions, fields = cursor.fetchall()[0]
    return np.frombuffer(versions, "<i8").reshape(-1, 2), fields or []


def read_buckets(tx: Transaction, addresses: Sequence[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
    """Return the buckets at `addresses`, which are pairs of segment id and bucket number."""
    query = """select segment, bucket, entries from unnest(%s::bigint[], %s::int[]) address (segment, bucket)
        join word_bucket using (segment, bucket)"""
    columns = [[address[index] for address in addresses] for index in (0, 1)]
    rows = tx.driver_connection.execute(query, columns, binary=True).fetchall()
    return {(segment_id, bucket_number): entries for segment_id, bucket_number, entries in rows}


def add_segment(
    tx: Transaction, partition: IndexPartition, versions: Int64Array, fields: Sequence[Any], packed_buckets: pa.Array
) -> None:
    segment_id = tx.fetch_value(
        """insert into word_segment (shelf, size, versions, fields, buckets)
        values (%(shelf)s, %(size)s, %(versions)s, %(fields)s, %(buckets)s) returning id""",
        shelf=int(partition),
        size=len(versions),
        versions=versions.astype("<i8").tobytes(),
        fields=orjson.dumps(fields).decode(),
        buckets=len(packed_buckets),
    )
    bucket_numbers = np.arange(len(packed_buckets), dtype=np.int32)
    tx.copy_rows(
        "word_bucket",
        pa.table(
            {"segment": np.full(len(packed_buckets), segment_id), "bucket": bucket_numbers, "entries": packed_buckets}
        ),
    )


def delete_segments(tx: Transaction, segment_ids: Sequence[int]) -> None:
    tx.execute("delete from word_segment where id = any(%(ids)s)", ids=list(segment_ids))


def erase_from_segments(tx: Transaction, keys: Int64Array, entity_ids: Int64Array) -> None:
    """Empty the segments that contain any version of `keys` or `entity_ids`.

    The next search rebuilds them from the remaining rows.
    """
    for partition in IndexPartition:
        lock_partition(tx, partition)
        erased_ids = entity_ids if partition in _ENTITY_PARTITIONS else keys
        segment_ids = [row["id"] for row in list_segments(tx, partition) if len(erased_ids)]
        affected_segment_ids = [
            segment_id for segment_id in segment_ids if np.isin(read_segment(tx, segment_id)[0][:, 0], erased_ids).any()
        ]
        tx.execute("delete from word_bucket where segment = any(%(ids)s)", ids=affected_segment_ids)
        tx.execute(
            "update word_segment set buckets = 0, fields = null where id = any(%(ids)s)", ids=affected_segment_ids
        )


def clear_index(tx: Transaction) -> None:
    """Delete all segments. Called when history is pruned, since segments also contain the words of old versions."""
    for partition in IndexPartition:
        lock_partition(tx, partition)
        set_watermark(tx, partition, MIN_REVISION_TIME)
    tx.execute("delete from word_segment")
