"""Bulk reads and writes of entities and their members, for the merge step."""

from datetime import datetime

import pyarrow as pa

from goldhub.model.identifiers import Int64Array
from goldhub.store.database import Transaction

_BIGINT = pa.int64()
MEMBERS_SCHEMA = pa.schema({"key": _BIGINT, "stamp": _BIGINT, "entity": _BIGINT, "born": _BIGINT, "component": _BIGINT})
_MEMBERS_QUERY = """
select k.key, k.stamp, e.id, e.born, e.component
from ({entities}) e, lateral (select unnest(e.keys) as key, unnest(e.stamps) as stamp) k
"""
_LIVE_ENTITIES = "select * from entity where retired_in is null and type = %(type)s"
_COMPONENT_ENTITIES = f"""
with own as materialized (
    {_LIVE_ENTITIES} and id = any(array(select entity from member where key = any(%(keys)s) and type = %(type)s)))
select * from own where component is null
union all {_LIVE_ENTITIES} and component = any(array(select distinct component from own where component is not null))
"""
_PREVIOUS_ENTITY_IDS = """
select unnest(e.keys), e.id from entity e
where e.type = %(type)s
  and e.id = any(array(select id from entity where revision = any(array(
      select id from revision where at >= %(time)s))))
  and (select at from revision where id = e.revision) < %(time)s
  and (select at from revision where id = e.retired_in) >= %(time)s
"""


def read_members(tx: Transaction, entity_type: str, keys: Int64Array | None = None) -> pa.Table:
    """Return the members (MEMBERS_SCHEMA) of every component that contains one of `keys`, or all members if `keys` is
    None.
    """
    if keys is None:
        return tx.fetch_table(_MEMBERS_QUERY.format(entities=_LIVE_ENTITIES), MEMBERS_SCHEMA, type=entity_type)
    return tx.fetch_table(
        _MEMBERS_QUERY.format(entities=_COMPONENT_ENTITIES), MEMBERS_SCHEMA, type=entity_type, keys=keys
    )


def get_member_keys(tx: Transaction, entity_type: str, keys: Int64Array | None, *, selected: bool) -> Int64Array:
    """Return the member keys whose `selected` flag (ever selected by a source query) equals `selected`, limited to
    `keys` if given.
    """
    query = "select key from member where type = %(type)s and selected = %(selected)s"
    key_filter = "" if keys is None else " and key = any(%(keys)s)"
    return tx.fetch_ints(query + key_filter, type=entity_type, selected=selected, keys=keys)


def read_existing_entities(tx: Transaction, entity_ids: Int64Array) -> pa.Table:
    """Return the `entity_ids` that have ever been used, with the revision that created each and whether it has
    members.
    """
    columns = {"id": _BIGINT, "born": _BIGINT, "alive": pa.bool_()}
    if not len(entity_ids) or not tx.fetch_value("select true from entity limit 1"):
        return pa.schema(columns).empty_table()
    query = "select id, born, cardinality(keys) > 0 from entity where id = any(%(ids)s) and retired_in is null"
    return tx.fetch_table(query, columns, ids=entity_ids)


def read_golden_records(tx: Transaction, entity_ids: Int64Array) -> pa.Table:
    query = "select id, golden from entity where id = any(%(ids)s) and retired_in is null"
    return tx.fetch_table(query, {"id": _BIGINT, "golden": pa.string()}, ids=entity_ids)


def read_record_entities(
    tx: Transaction, entity_type: str, *, keys: Int64Array | None = None, limit: int | None = None
) -> pa.Table:
    """Return the key, source and entity of the members with `keys`, of a uniform sample of `limit`, or of all."""
    query = "select key, source, entity from member where type = %(type)s"
    query += ("" if keys is None else " and key = any(%(keys)s)") + (" order by key limit %(limit)s" if limit else "")
    columns = {"key": _BIGINT, "source": pa.string(), "entity": _BIGINT}
    return tx.fetch_table(query, columns, type=entity_type, keys=keys, limit=limit)


def get_keys_of_entities(tx: Transaction, entity_ids: Int64Array) -> Int64Array:
    return tx.fetch_ints(
        "select unnest(keys) from entity where id = any(%(ids)s) and retired_in is null", ids=entity_ids
    )


def get_written_ids(tx: Transaction) -> Int64Array:
    """Return the ids of the entities of which `tx` has written a version."""
    return tx.fetch_ints("select id from entity where revision = %(revision)s", revision=tx.revision)


def read_previous_entity_ids(tx: Transaction, entity_type: str, time: datetime) -> pa.Table:
    """Return each record's entity id just before `time`, for the entities that have changed since."""
    return tx.fetch_table(_PREVIOUS_ENTITY_IDS, {"key": _BIGINT, "entity": _BIGINT}, type=entity_type, time=time)


def add_versions(tx: Transaction, versions: pa.Table, replaced_ids: Int64Array) -> None:
    """Insert `versions`, which has every entity column except `revision`, and retire the current versions of
    `replaced_ids`.
    """
    if len(replaced_ids):
        # A version written by this transaction was never visible, so it is deleted rather than retired.
        live_condition = "id = any(%(ids)s) and retired_in is null"
        parameters = {"ids": replaced_ids, "revision": tx.revision}
        tx.execute(f"delete from entity where {live_condition} and revision = %(revision)s", **parameters)
        tx.execute(f"update entity set retired_in = %(revision)s where {live_condition}", **parameters)
    if len(versions):
        tx.copy_rows("entity", versions.append_column("revision", pa.repeat(tx.revision, len(versions))))


def set_components(tx: Transaction, entity_ids: Int64Array, components: list[int | None]) -> None:
    query = """update entity e set component = n.component
        from unnest(%(ids)s::bigint[], %(components)s::bigint[]) n (id, component)
        where e.id = n.id and e.retired_in is null"""
    if len(entity_ids):
        tx.execute(query, ids=entity_ids, components=components)


def replace_members(tx: Transaction, entity_type: str, removed_keys: Int64Array, added_members: pa.Table) -> None:
    if len(removed_keys):
        tx.execute(
            "delete from member where type = %(type)s and key = any(%(keys)s)", type=entity_type, keys=removed_keys
        )
    tx.copy_rows("member", added_members.append_column("type", pa.repeat(entity_type, len(added_members))))


def mark_unmerged(tx: Transaction, entity_id: int, merge_revision: int | None, keep_audit: bool) -> None:
    """After an unmerge, archive the merged document and audit the unmerge if `keep_audit`; otherwise hide the merge's
    audit.
    """
    if keep_audit:
        parameters = {"id": entity_id, "revision": tx.revision}
        tx.execute("update entity set archived = true where id = %(id)s and retired_in = %(revision)s", **parameters)
        tx.execute("update entity set audit = 'rollback' where id = %(id)s and revision = %(revision)s", **parameters)
    else:
        hide_statement = "update entity set audit = null where id = %(id)s and revision = %(revision)s"
        tx.execute(hide_statement, id=entity_id, revision=merge_revision)
