"""The records that a data quality report reads, and the stored quality of past loads."""

from collections.abc import Iterator

import pyarrow as pa
from sqlmodel import col, select

from goldhub.store.database import Transaction
from goldhub.store.predicates import QueryParameters, build_entity_readable_condition
from goldhub.store.tables.quality import LoadQuality
from goldhub.store.visibility import can_read_all_entities

MEMBER_RECORD_SCHEMA = pa.schema(
    {"entity": pa.int64(), "source": pa.string(), "record_id": pa.string(), "content": pa.string()}
)


def iter_member_records(tx: Transaction, entity_type: str) -> Iterator[pa.Table]:
    """Yield the record versions that the readable entities of `entity_type` were merged from. PII is not redacted."""
    parameters = QueryParameters(type=entity_type)
    readable_condition = "true" if can_read_all_entities(tx) else build_entity_readable_condition(tx.access, parameters)
    query = f"""select e.id, s.source, coalesce(d.record_id, d.uri), coalesce(d.content, '{{}}')
        from entity e, lateral (select unnest(e.keys) as key, unnest(e.stamps) as stamp) k
        join document d on d.key = k.key and d.stamp + 0 = k.stamp join stamp s on s.id = k.stamp
        where e.type = %(type)s and e.retired_in is null and {readable_condition}"""
    return tx.stream_tables(query, MEMBER_RECORD_SCHEMA, **parameters)


def add_load(tx: Transaction, load: LoadQuality) -> None:
    tx.session.add(load)


def list_latest_loads(tx: Transaction, entity_type: str, limit: int) -> list[LoadQuality]:
    """Return the last `limit` loads of `entity_type`, oldest first."""
    query = select(LoadQuality).where(LoadQuality.type == entity_type).order_by(col(LoadQuality.id).desc()).limit(limit)
    return list(tx.session.exec(query))[::-1]
