"""Uniform samples of an entity type's records. Keys are hashes, so a prefix of the key index is a random sample."""

import pyarrow as pa

from goldhub.model.identifiers import Int64Array
from goldhub.store.database import Transaction
from goldhub.store.predicates import QueryParameters, build_entity_readable_condition, build_readable_condition

_RECORDS = """
select m.key, m.source, m.entity, cardinality(e.keys)::bigint
from (select key, source, entity from member where type = %(type)s order by key limit %(size)s) m,
     lateral (select * from entity where id = m.entity and retired_in is null limit 1) e
where {readable} order by m.key
"""
_COLUMNS = {"key": pa.int64(), "source": pa.string(), "entity": pa.int64(), "size": pa.int64()}


def sample_records(tx: Transaction, entity_type: str, sample_size: int) -> pa.Table:
    """Sample `sample_size` records and return those whose entity the user may read, each with its entity id and entity
    size.
    """
    parameters = QueryParameters(type=entity_type, size=sample_size)
    return tx.fetch_table(
        _RECORDS.format(readable=build_entity_readable_condition(tx.access, parameters)), _COLUMNS, **parameters
    )


def read_golden_records(tx: Transaction, entity_ids: Int64Array) -> pa.ChunkedArray:
    """Return the golden records in the order of `entity_ids`. PII is not redacted."""
    query = """select golden from unnest(%(ids)s::bigint[]) with ordinality requested (id, position)
        join entity using (id) where retired_in is null order by position"""
    return tx.fetch_table(query, {"golden": pa.string()}, ids=entity_ids)["golden"]


def read_member_versions(tx: Transaction, entity_ids: Int64Array) -> pa.Table:
    query = "select unnest(keys), unnest(stamps) from entity where id = any(%(ids)s) and retired_in is null"
    return tx.fetch_table(query, {"key": pa.int64(), "stamp": pa.int64()}, ids=entity_ids)


def list_readable_sources(tx: Transaction, entity_type: str | None = None) -> list[str]:
    """Return every source of records that the user may read, without sampling."""
    parameters = QueryParameters()
    query = f"""select distinct source from stamp s
        where source is not null and entity_type = coalesce(%(kind)s, entity_type)
          and {build_readable_condition(tx.access, parameters)} order by 1"""
    return [source for (source,) in tx.execute(query, kind=entity_type, **parameters)]
