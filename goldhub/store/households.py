"""Household membership. A person has a row for each household it has been in; only the live row has its addresses."""

from datetime import datetime

import numpy as np
import pyarrow as pa

from goldhub.model.identifiers import Int64Array
from goldhub.store.database import Transaction
from goldhub.store.entity_versions import build_as_of_condition, build_visible_id_condition
from goldhub.store.predicates import QueryParameters
from goldhub.store.references import TimedIds

_BIGINT = pa.int64()
_MEMBER_SCHEMA = pa.schema({"entity": _BIGINT, "household": _BIGINT})
_LIVE = "type = %(type)s and retired_in is null"
# The index on `household` omits each person whose entity id is the household's id.
_IN_HOUSEHOLDS = """(household = any(%(households)s) and household <> entity
    or entity = any(%(households)s) and household = entity)"""
_NEIGHBORS = f"""
select h.entity from unnest(%(addresses)s::bigint[]) address, lateral (
    select entity from household_member where addresses @> array[address] and {_LIVE} offset 0) h
union select entity from household_member where {_LIVE} and {_IN_HOUSEHOLDS}
"""


def read_memberships(tx: Transaction, entity_type: str, entity_ids: Int64Array | None) -> pa.Table:
    """Return the live `entity`, `household` and `address` rows of `entity_ids`, or of all entities if it is None.

    A person has a row for each address, or one with a null address.
    """
    query = f"""select entity, household, address from household_member left join unnest(addresses) address on true
        where {_LIVE} and {"true" if entity_ids is None else "entity = any(%(ids)s)"}"""
    return tx.fetch_table(query, _MEMBER_SCHEMA.append(pa.field("address", _BIGINT)), type=entity_type, ids=entity_ids)


def find_neighbors(tx: Transaction, entity_type: str, addresses: Int64Array, household_ids: Int64Array) -> Int64Array:
    """Return the entities that live at one of `addresses` or are in one of `household_ids`."""
    return tx.fetch_ints(_NEIGHBORS, type=entity_type, addresses=addresses, households=household_ids)


def find_used_ids(tx: Transaction, entity_type: str, household_ids: Int64Array) -> Int64Array:
    query = f"select distinct household from household_member where {_LIVE} and {_IN_HOUSEHOLDS}"
    return tx.fetch_ints(query, type=entity_type, households=household_ids)


def replace_memberships(tx: Transaction, entity_type: str, retired_ids: Int64Array, added: pa.Table) -> None:
    """Retire the live rows of `retired_ids`, and insert `added`, which has `entity`, `household` and `addresses`."""
    if len(retired_ids):
        # A row written by this transaction was never visible, so it is deleted rather than retired.
        condition = f"{_LIVE} and entity = any(%(ids)s)"
        parameters = {"type": entity_type, "ids": retired_ids, "revision": tx.revision}
        tx.execute(f"delete from household_member where {condition} and revision = %(revision)s", **parameters)
        tx.execute(
            f"update household_member set retired_in = %(revision)s, addresses = null where {condition}", **parameters
        )
    if len(added):
        added = added.append_column("type", pa.repeat(entity_type, len(added)))
        tx.copy_rows("household_member", added.append_column("revision", pa.repeat(tx.revision, len(added))))
        tx.execute("select gin_clean_pending_list('household_member_addresses')")  # every lookup would scan it


def read_household_ids(
    tx: Transaction, entity_type: str, time: datetime | None = None, entity_ids: Int64Array | None = None
) -> pa.Table:
    """Return the `entity` and `household` at `time` of `entity_ids`, or of all entities of `entity_type`."""
    query = f"""select entity, household from household_member e where type = %(type)s
        and {build_as_of_condition(tx, time)} and {"true" if entity_ids is None else "entity = any(%(ids)s)"}"""
    return tx.fetch_table(query, _MEMBER_SCHEMA, type=entity_type, time=time, ids=entity_ids)


def list_members(tx: Transaction, entity_type: str, household_id: int, time: datetime | None = None) -> Int64Array:
    """Return the entities in `household_id` at `time` that the user may read, in order of id."""
    parameters = QueryParameters(type=entity_type, time=time, households=np.array([household_id]))
    query = f"""select entity from (select entity from household_member e
            where type = %(type)s and {build_as_of_condition(tx, time)} and {_IN_HOUSEHOLDS}) h
        where {build_visible_id_condition(tx, "h.entity", time, parameters)} order by entity"""
    return tx.fetch_ints(query, **parameters)


def find_moved_entities(tx: Transaction, entity_type: str, since: datetime) -> TimedIds:
    """Return the entities whose household was written after `since`."""
    query = f"""select entity, at from household_member join revision on revision.id = household_member.revision
        where {_LIVE} and at > %(since)s"""
    rows = tx.fetch_table(query, {"id": _BIGINT, "time": pa.timestamp("us", "UTC")}, type=entity_type, since=since)
    return TimedIds(rows["id"].to_numpy(), rows["time"].cast(_BIGINT).to_numpy())


def has_households(tx: Transaction, entity_type: str) -> bool:
    return tx.fetch_value(f"select exists (select from household_member where {_LIVE})", type=entity_type)
