"""References between entities.

An entity version stores the *targets* of its references: a record key, or an *alias*, which is the hash of a join
property's value. Targets are resolved on read, by the SQL functions `resolve_references` and `resolve_relationships`,
so no change to the referenced entity rewrites the entities that reference it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from goldhub.model.identifiers import EMPTY_KEYS, Int64Array
from goldhub.model.references import ReferenceProperty
from goldhub.store.database import Transaction
from goldhub.store.entity_versions import build_as_of_condition, build_visible_id_condition
from goldhub.store.predicates import QueryParameters
from goldhub.store.visibility import can_read_all_entities

REFERENCE_COLUMNS = ("reference_properties", "reference_targets", "aliases")

_BIGINT, _TEXT = pa.int64(), pa.string()
_RELATIONSHIP_SCHEMA = pa.schema(
    {"entity": _BIGINT, "type": _TEXT, "name": _TEXT, "ordinal": _BIGINT, "target_entity": _BIGINT}
)
_MAX_ARRAY_INDEX = 2**30
_MAX_INDEXED_TARGETS = 200  # for more, one hashed scan is faster than the GIN index

_UPSERT_PROPERTY = """
insert into reference_property (id, type, name, target_type, is_array, by_alias, is_current)
values (%(id)s, %(type)s, %(name)s, %(target_type)s, %(is_array)s, %(by_alias)s, true)
on conflict (id) do update set is_current = true
"""
# A first target that no other entity shares is certain to be the link, which spares most rows the full resolution.
_INCOMING = """
with target as (select e.keys || e.aliases as targets, e.aliases from entity e where e.id = %(id)s and {as_of}),
candidate as materialized (
    select e.id, r.property,
           (r.property = any(%(array_ids)s::bigint[]) or r.ordinal = array_position(e.reference_properties, r.property))
           and not exists (select from entity e where e.aliases && (select aliases from target)
                           and e.id <> %(id)s and {as_of}) as is_certain
    from entity e, lateral (select unnest(e.reference_properties) as property, unnest(e.reference_targets) as target,
                                   generate_series(1, cardinality(e.reference_targets)) as ordinal) r
    where e.reference_targets && (select targets from target) and {as_of} and e.id <> %(id)s
    and r.target = any((select targets from target)::bigint[]) and r.property = any(%(property_ids)s::bigint[])),
incoming (entity, property) as (
    select id, property from candidate where is_certain
    union all
    select r.entity, p.id from resolve_relationships(%(time)s::timestamptz) r
    join reference_property p using (type, name)
    where r.entity = any(array(select id from candidate where not is_certain)) and r.target_entity = %(id)s
    and p.id = any(%(property_ids)s::bigint[]))
select property, cardinality(ids), ids[%(start)s::int + 1 : %(stop)s::int] from (
    select property, array_agg(distinct entity order by entity) as ids from incoming i
    where {visible} group by 1) sorted
"""
_PROPERTY_NAMES = "select * from unnest(%(types)s::text[], %(names)s::text[])"
_CHANGED_REVISIONS = "any(array(select id from revision where at > %(since)s))"
# The targets that resolve to other entities now than at `since`, with the time of the latest change.
_MOVED_TARGETS = f"""
with past as (
    select e.id, unnest(e.keys || e.aliases) as target, r.at
    from entity e join revision r on r.id = e.retired_in
    where e.type = any(%(target_types)s)
    and e.id = any(array(select id from entity where revision = {_CHANGED_REVISIONS}))
    and r.at > %(since)s and (select at from revision where id = e.revision) <= %(since)s),
present as (
    select e.id, unnest(e.keys || e.aliases) as target, r.at from entity e join revision r on r.id = e.revision
    where e.type = any(%(target_types)s) and e.retired_in is null and e.revision = {_CHANGED_REVISIONS})
select target, max(greatest(past.at, present.at)) from past full join present using (id, target)
where past.at is null or present.at is null or %(include_unmoved)s group by target
"""
# Erasure removes a record from past versions too, so only the emptied document shows when it left.
_ERASURES = f"""
select d.key, r.at from document d join stamp s on s.id = d.stamp + 0 join revision r on r.id = d.retired_in
where d.retired_in = {_CHANGED_REVISIONS} and d.uri = '' and s.entity_type = any(%(target_types)s)
"""
_DANGLING_ALIASES = """
select distinct r.target from resolve_references(null) r
where r.type = %(type)s and r.target_entity is null
and r.name in (select name from reference_property where type = %(type)s and by_alias)
"""
_REFERENCING_ENTITIES = """
select e.id, r.target from entity e, unnest(e.reference_targets) r (target)
where e.type = %(type)s and e.retired_in is null and e.reference_targets is not null and {index_condition}
and r.target = any(%(targets)s)
"""
_UNRESOLVED_TARGETS = """
select target from unnest(%(targets)s::bigint[]) target where not exists (select from member where key = target)
and not exists (select from entity where aliases @> array[target] and retired_in is null)
"""


@dataclass(frozen=True)
class TimedIds:
    """Entity ids, each with the time of a change in microseconds since 1970."""

    ids: Int64Array
    times: Int64Array

    @classmethod
    def from_latest(cls, changes: Sequence[TimedIds]) -> TimedIds:
        """Return each id in `changes` once, in ascending order, with its latest time."""
        ids = np.concatenate([EMPTY_KEYS, *(change.ids for change in changes)])
        times = np.concatenate([EMPTY_KEYS, *(change.times for change in changes)])
        order = np.argsort(-times)
        distinct_ids, first_indices = np.unique(ids[order], return_index=True)
        return cls(distinct_ids, times[order][first_indices])


def set_reference_properties(tx: Transaction, entity_type: str, properties: Sequence[ReferenceProperty]) -> None:
    """Make `properties` the current references of `entity_type`. Earlier ones stay, since past versions use them."""
    tx.execute("update reference_property set is_current = false where type = %(type)s", type=entity_type)
    for prop in properties:
        tx.execute(
            _UPSERT_PROPERTY,
            id=prop.id,
            type=entity_type,
            name=prop.name,
            target_type=prop.reference.target_type,
            is_array=prop.leaf.many,
            by_alias=bool(prop.reference.join_property),
        )


def find_changed_references(tx: Transaction, versions: pa.Table) -> Int64Array:
    """Return the ids of the `versions` whose REFERENCE_COLUMNS differ from those of the current version."""
    query = """select id, r.* from entity, lateral (
            select 0::bigint, * from unnest(reference_properties) with ordinality
            union all select 1, * from unnest(reference_targets) with ordinality
            union all select 2, * from unnest(aliases) with ordinality) r
        where id = any(%(ids)s) and retired_in is null"""
    columns = dict.fromkeys(("id", "column_index", "value", "ordinal"), _BIGINT)
    stored = tx.fetch_table(query, columns, ids=versions["id"].to_numpy())
    parts = [stored]
    for column_index, name in enumerate(REFERENCE_COLUMNS):
        if name in versions.column_names:
            lists = versions[name].combine_chunks()
            rows = lists.value_parent_indices().to_numpy()
            ordinals = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
            values = [versions["id"].take(rows), np.full(len(rows), column_index), lists.flatten(), ordinals]
            parts.append(pa.table(values, schema=stored.schema))
    counts = pa.concat_tables(parts).group_by(list(columns)).aggregate([([], "count_all")])
    return np.unique(counts["id"].to_numpy()[counts["count_all"].to_numpy() == 1])


def rewrite_references(tx: Transaction, entity_id: int, revision: int, columns: pa.Table) -> None:
    """Replace the REFERENCE_COLUMNS of one stored version with the single row in `columns`, or null where absent."""
    assignments = ", ".join(f"{name} = %({name})s::bigint[]" for name in REFERENCE_COLUMNS)
    values = {name: columns[name][0].as_py() if name in columns.column_names else None for name in REFERENCE_COLUMNS}
    tx.execute(
        f"update entity set {assignments} where id = %(id)s and revision = %(revision)s",
        id=entity_id,
        revision=revision,
        **values,
    )


def read_relationships(
    tx: Transaction,
    properties: Sequence[ReferenceProperty],
    time: datetime | None = None,
    entity_ids: Int64Array | None = None,
) -> pa.Table:
    """Return the links through `properties` at `time` whose both ends the user may read, from `entity_ids` if given."""
    if not properties:
        return _RELATIONSHIP_SCHEMA.empty_table()
    parameters = QueryParameters(
        time=time,
        ids=entity_ids,
        types=[prop.entity_type for prop in properties],
        names=[prop.name for prop in properties],
    )
    query = f"""select entity, type, name, ordinal, target_entity from resolve_relationships(%(time)s::timestamptz) r
        where type = any(%(types)s) and (type, name) in ({_PROPERTY_NAMES})
        and {"true" if entity_ids is None else "entity = any(%(ids)s)"}
        and {build_visible_id_condition(tx, "r.entity", time, parameters)}
        and {build_visible_id_condition(tx, "r.target_entity", time, parameters)}"""
    return tx.fetch_table(query, _RELATIONSHIP_SCHEMA, **parameters)


def list_incoming(
    tx: Transaction, entity_id: int, properties: Sequence[ReferenceProperty], time: datetime | None, page: slice
) -> list[tuple[int, list[int]]]:
    """Return, for each of `properties`, the number of readable entities that it links to `entity_id`, and the `page`
    of their sorted ids.
    """
    if not properties:
        return []
    parameters = QueryParameters(
        id=entity_id,
        time=time,
        start=min(page.start, _MAX_ARRAY_INDEX),
        stop=min(page.stop, _MAX_ARRAY_INDEX),
        property_ids=np.array([prop.id for prop in properties], np.int64),
        array_ids=np.array([prop.id for prop in properties if prop.leaf.many], np.int64),
    )
    visible_condition = build_visible_id_condition(tx, "i.entity", time, parameters)
    query = _INCOMING.format(as_of=build_as_of_condition(tx, time), visible=visible_condition)
    listings = {property_id: (count, ids) for property_id, count, ids in tx.execute(query, **parameters)}
    return [listings.get(prop.id, (0, [])) for prop in properties]


def read_resolved_targets(tx: Transaction, prop: ReferenceProperty) -> pa.Table:
    """Return each current `target` of `prop`, with its `entity`, `ordinal` and `target_entity`.

    `target_entity` is null if the target is dangling, or the user may not read its entity.
    """
    parameters = QueryParameters(type=prop.entity_type, name=prop.name)
    query = f"""select entity, ordinal, target,
            case when {build_visible_id_condition(tx, "r.target_entity", None, parameters)} then target_entity end
        from resolve_references(null) r
        where type = %(type)s and name = %(name)s and {build_visible_id_condition(tx, "r.entity", None, parameters)}"""
    return tx.fetch_table(query, dict.fromkeys(("entity", "ordinal", "target", "target_entity"), _BIGINT), **parameters)


def list_record_sources(tx: Transaction) -> list[tuple[str, str]]:
    """Return the entity type and the name of up to 200 sources of mapped records."""
    query = """select distinct entity_type, source from stamp where entity_type is not null and source is not null
        order by 1, 2 limit 200"""
    return tx.execute(query).fetchall()


def find_unresolved_targets(tx: Transaction, targets: Int64Array) -> Int64Array:
    return tx.fetch_ints(_UNRESOLVED_TARGETS, targets=targets)


def find_relinked_entities(tx: Transaction, properties: Sequence[ReferenceProperty], since: datetime) -> TimedIds:
    """Return the entities with a target of `properties`, all of one type, that has changed entity after `since`."""
    entity_type, time_type = properties[0].entity_type, pa.timestamp("us", "UTC")
    parameters = {"since": since, "target_types": sorted({prop.reference.target_type for prop in properties})}
    columns = {"target": _BIGINT, "time": time_type}
    # For a restricted user, any new version of the target may have changed whether the link is visible.
    moved = tx.fetch_table(_MOVED_TARGETS, columns, include_unmoved=not can_read_all_entities(tx), **parameters)
    parts = [moved, erased := tx.fetch_table(_ERASURES, columns, **parameters)]
    if len(erased) and any(prop.reference.join_property for prop in properties):
        # The aliases of erased records are not kept, so any dangling alias may have been one of them.
        aliases = tx.fetch_ints(_DANGLING_ALIASES, type=entity_type)
        latest_time = erased.sort_by("time")["time"][-1]
        parts.append(pa.table({"target": aliases, "time": pa.repeat(latest_time, len(aliases))}))
    changes = pa.concat_tables(parts)
    targets = np.unique(changes["target"].to_numpy())
    index_condition = "e.reference_targets && %(targets)s" if len(targets) < _MAX_INDEXED_TARGETS else "true"
    referencing = tx.fetch_table(
        _REFERENCING_ENTITIES.format(index_condition=index_condition),
        {"id": _BIGINT, "target": _BIGINT},
        type=entity_type,
        targets=targets,
    )
    relinked = referencing.join(changes, "target")
    return TimedIds(relinked["id"].to_numpy(), relinked["time"].cast(_BIGINT).to_numpy())
