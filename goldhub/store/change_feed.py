"""Entity versions in commit order."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from goldhub.store.database import Transaction
from goldhub.store.predicates import QueryParameters, build_entity_readable_condition, build_readable_condition
from goldhub.store.visibility import can_read_all_entities

MAX_ENTITY_ID = 2**63 - 1


class FeedPosition(NamedTuple):
    """A position in the feed. The events of one revision are in the order of their entity ids."""

    time: datetime
    entity_id: int = MAX_ENTITY_ID  # the default is the end of the revision


@dataclass(frozen=True)
class FeedVersion:
    """The version that an entity had at a feed position."""

    entity_id: int
    time: datetime  # of the position
    type: str
    is_current: bool
    is_own_revision: bool  # false if the version is older than the position
    is_visible: bool  # it has records, and the user may read it
    was_visible: bool  # the previous version had records, and the user could read it
    has_readable_predecessor: bool  # unlike `was_visible`, also true if an erasure has emptied the previous version
    merged_into: int | None  # this and `split_from` are None if the user may not read that entity
    split_from: int | None
    golden: str | None


_REVISIONS = """
select id, at from revision r
where at >= %(time)s and (select true from entity where revision = r.id limit 1) order by at limit %(limit)s
"""
# A version with records and no golden record has been pruned.
_VERSIONS = """
select e.id, position.at, e.type, e.retired_in is null, created.at = position.at,
       cardinality(e.keys) > 0 and {is_readable},
       coalesce(cardinality(previous.keys) > 0 and {was_readable}, false),
       previous.id is not null and {was_readable},
       {merged_into}, {split_from}, case when %(with_golden)s then e.golden end
from unnest(%(times)s::timestamptz[], %(ids)s::bigint[]) position (at, id)
cross join lateral (
    select v.* from entity v join revision r on r.id = v.revision
    where v.id = position.id and r.at <= position.at order by r.at desc limit 1) e
join revision created on created.id = e.revision
left join lateral (select * from entity where id = e.id and retired_in = e.revision limit 1) previous on true
where e.golden is not null or cardinality(e.keys) = 0
order by position.at, position.id
"""


def has_revision_at(tx: Transaction, time: datetime) -> bool:
    return tx.fetch_value("select exists (select from revision where at = %(time)s)", time=time)


def list_version_positions(tx: Transaction, after: FeedPosition, limit: int) -> list[FeedPosition]:
    """Return the positions of the first `limit` entity versions after `after`."""
    positions: list[FeedPosition] = []
    for revision, time in tx.execute(_REVISIONS, time=after.time, limit=limit + 1).fetchall():
        # With `revision` as a literal, the planner reads a large revision in the order of the id index, not sorting it.
        id_condition = "and id > %(id)s" if time == after.time else ""
        query = f"select id from entity where revision = {revision:d} {id_condition} order by id limit %(limit)s"
        rows = tx.execute(query, id=after.entity_id, limit=limit - len(positions))
        positions += [FeedPosition(time, entity_id) for (entity_id,) in rows]
        if len(positions) == limit:
            break
    return positions


def count_versions(tx: Transaction, after: FeedPosition) -> int:
    query = """select count(*) from entity e join revision r on r.id = e.revision
        where r.at >= %(time)s and (r.at, e.id) > (%(time)s, %(id)s)"""
    return tx.fetch_value(query, time=after.time, id=after.entity_id)


def read_versions(tx: Transaction, positions: Sequence[FeedPosition], *, with_golden: bool) -> list[FeedVersion]:
    """Return the version at each of `positions`, except those that have been pruned."""
    parameters = QueryParameters(
        times=[position.time for position in positions],
        ids=np.array([position.entity_id for position in positions], np.int64),
        with_golden=with_golden,
    )
    expressions = {name: f"e.{name}" for name in ("merged_into", "split_from")}
    is_readable = was_readable = "true"
    if not can_read_all_entities(tx):
        is_readable = _build_readable_now_condition(tx, parameters, "e")
        was_readable = build_entity_readable_condition(tx.access, parameters, "previous", as_merged=True)
        expressions = {
            name: f"""(select other.id from entity other where other.id = {column} and other.revision + 0 = e.revision
                and {_build_readable_now_condition(tx, parameters, "other")})"""
            for name, column in expressions.items()
        }
    query = _VERSIONS.format(is_readable=is_readable, was_readable=was_readable, **expressions)
    return [FeedVersion(*row) for row in tx.execute(query, **parameters)]


def _build_readable_now_condition(tx: Transaction, parameters: QueryParameters, alias: str) -> str:
    """Return a SQL condition that the user may read the version `alias`, and its records as they are now."""
    return f"""({build_entity_readable_condition(tx.access, parameters, alias, as_merged=True)} and not exists (
        select from document d join stamp s on s.id = d.stamp + 0
        where d.key = any({alias}.keys) and d.retired_in is null
        and d.database = (select database from stamp where id = {alias}.stamps[1])
        and not {build_readable_condition(tx.access, parameters)}))"""
