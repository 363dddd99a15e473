"""Reads of entity versions: current, as of a time, and the full history."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from goldhub.common.errors import Conflict
from goldhub.common.timestamps import format_timestamp
from goldhub.model.identifiers import Int64Array
from goldhub.store.database import Transaction
from goldhub.store.predicates import QueryParameters, build_entity_readable_condition
from goldhub.store.visibility import can_read_all_entities, can_read_version

_VERSIONS = """
select e.id, e.type, e.revision, e.retired_in, e.merged_into, e.split_from, e.audit, e.archived, e.rules,
       e.keys, e.stamps, e.golden, coalesce(r.at, now()), r."user", r.job_id, r.step
from entity e join revision r on r.id = e.revision where {where} order by r.at, e.id
"""
_AS_OF = """e.revision in (select id from revision where at <= %(time)s)
    and (e.retired_in is null or e.retired_in in (select id from revision where at > %(time)s))"""
_CROSSWALK_AS_OF = f"""
select s.source, coalesce(d.record_id, d.uri), e.id
from entity e, lateral (select unnest(e.keys) as key, unnest(e.stamps) as stamp) k
join document d on d.key = k.key and d.stamp + 0 = k.stamp join stamp s on s.id = k.stamp
where e.type = %(type)s and {_AS_OF}
"""


@dataclass(frozen=True)
class EntityVersion:
    id: int
    type: str
    revision: int
    retired_in: int | None
    merged_into: int | None
    split_from: int | None
    audit: str | None
    archived: bool | None
    rules: str | None
    keys: list[int]  # empty if the entity was deleted or merged
    stamps: list[int]
    golden: str | None
    at: datetime
    user: str
    job_id: str | None
    step: str | None


def _select_versions(tx: Transaction, where: str, **parameters: object) -> list[EntityVersion]:
    return [EntityVersion(*row) for row in tx.execute(_VERSIONS.format(where=where), **parameters)]


def is_readable(tx: Transaction, version: EntityVersion) -> bool:
    """Return whether the transaction's user may read `version`."""
    return can_read_version(tx, version.keys, version.stamps, version.rules)


def get_prune_horizon(tx: Transaction) -> datetime | None:
    """Return the time before which history has been pruned, or None."""
    return tx.fetch_value("select value::timestamptz from setting where name = 'pruned_before'")


def build_as_of_condition(tx: Transaction, time: datetime | None) -> str:
    """Return a SQL condition that the versioned row `e` was current at the parameter `time`, by default now."""
    if time and (prune_horizon := get_prune_horizon(tx)) and time < prune_horizon:
        raise Conflict(f"History before {format_timestamp(prune_horizon)} has been pruned. Ask for that time or later.")
    return _AS_OF if time else "e.retired_in is null"


def build_visible_id_condition(
    tx: Transaction, id_expression: str, time: datetime | None, parameters: QueryParameters
) -> str:
    """Return a SQL condition that the user may read the entity `id_expression` as of the parameter `time`."""
    as_of_condition = build_as_of_condition(tx, time)
    if can_read_all_entities(tx):
        return "true"
    readable_condition = build_entity_readable_condition(tx.access, parameters)
    return f"exists (select from entity e where e.id = {id_expression} and {as_of_condition} and {readable_condition})"


def get_versions_as_of(
    tx: Transaction, entity_ids: Int64Array | list[int], time: datetime | None = None
) -> dict[int, EntityVersion]:
    versions = _select_versions(
        tx, f"e.id = any(%(ids)s) and {build_as_of_condition(tx, time)}", ids=np.array(entity_ids, np.int64), time=time
    )
    return {version.id: version for version in versions}


def resolve_redirects(tx: Transaction, entity_id: int, time: datetime | None = None) -> EntityVersion | None:
    """Return the version of `entity_id` at `time`, following merge redirects."""
    version = get_versions_as_of(tx, [entity_id], time).get(entity_id)
    while version and version.merged_into is not None:
        version = get_versions_as_of(tx, [version.merged_into], time).get(version.merged_into)
    return version


def list_versions(tx: Transaction, entity_ids: Int64Array | list[int]) -> list[EntityVersion]:
    """Return every version of `entity_ids`, oldest first."""
    return _select_versions(tx, "e.id = any(%(ids)s)", ids=np.array(entity_ids, np.int64))


def list_absorbed_versions(tx: Transaction, entity_id: int) -> list[EntityVersion]:
    """Return the last versions of the entities merged into `entity_id`. `retired_in` is the revision of the merge."""
    redirects_query = "select id, revision from entity where merged_into = %(id)s"
    return _select_versions(tx, f"(e.id, e.retired_in) in ({redirects_query})", id=entity_id)


def find_versions_containing(tx: Transaction, keys: Int64Array) -> list[EntityVersion]:
    """Return every version that contains any of the records `keys`. Scans the whole table."""
    overlap_condition = (
        "e.keys && %(keys)s" if len(keys) < 20 else "exists (select from unnest(e.keys) k where k = any(%(keys)s))"
    )
    return _select_versions(tx, overlap_condition, keys=keys)


def get_entity_id(tx: Transaction, key: int) -> int | None:
    return tx.fetch_value("select entity from member where key = %(key)s", key=key)


def get_entity_ids_by_key(tx: Transaction, entity_type: str, keys: Int64Array) -> dict[int, int]:
    query = "select key, entity from member where type = %(type)s and key = any(%(keys)s)"
    return dict(tx.execute(query, type=entity_type, keys=keys).fetchall())


def iter_golden_records(tx: Transaction, entity_type: str, time: datetime | None = None) -> Iterator[pa.Table]:
    """Yield the golden records that the user may read. PII is not redacted."""
    parameters = QueryParameters(type=entity_type, time=time)
    readable_condition = build_entity_readable_condition(tx.access, parameters)
    where = f"type = %(type)s and golden is not null and {build_as_of_condition(tx, time)} and {readable_condition}"
    return tx.stream_tables(
        f"select id, golden from entity e where {where}", {"id": pa.int64(), "golden": pa.string()}, **parameters
    )


def iter_crosswalk(tx: Transaction, entity_type: str, time: datetime | None = None) -> Iterator[pa.Table]:
    build_as_of_condition(tx, time)
    parameters = QueryParameters(type=entity_type, time=time)
    readable_condition = build_entity_readable_condition(tx.access, parameters)
    query = "select source, record_id, entity from member where type = %(type)s"
    if time:
        query = f"{_CROSSWALK_AS_OF} and {readable_condition}"
    elif not can_read_all_entities(tx):
        query += f" and entity in (select id from entity e where retired_in is null and {readable_condition})"
    return tx.stream_tables(query, {"source": pa.string(), "id": pa.string(), "entity": pa.int64()}, **parameters)
