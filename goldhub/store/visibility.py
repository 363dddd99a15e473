"""Read permission checks for a transaction's user. `predicates` has the same rules as SQL conditions."""

from collections.abc import Sequence

import numpy as np

from goldhub.model.identifiers import Int64Array
from goldhub.store import stamps
from goldhub.store.database import Transaction
from goldhub.store.predicates import QueryParameters, build_nul_safe_json, build_readable_condition

# In a merge rule's stored options if the events differ in permissions: the permissions of each, by event name.
EVENT_PERMISSIONS_KEY = "$eventPermissions"
EVENT_PERMISSIONS_SQL = f"{build_nul_safe_json('r.options')} -> '{EVENT_PERMISSIONS_KEY}'"


def get_restricted_types(tx: Transaction, event: str) -> list[str]:
    """Return the entity types whose documents of `event` have permissions of their own that the user lacks."""
    if tx.access.is_admin:
        return []
    query = f"select m.type, {EVENT_PERMISSIONS_SQL} from mastering m join merge_rules r on r.id = m.merge_rules"
    return [
        entity_type
        for entity_type, permissions in tx.fetch_prepared(query)
        if permissions and not tx.access.has_capability("read", permissions[event])
    ]


def can_read_version(tx: Transaction, keys: Sequence[int], stamp_ids: Sequence[int], rules_id: str | None) -> bool:
    """Return whether the user may read an entity version: its records, both as merged and as they are now, and its
    merge output.
    """
    if tx.access.is_admin or not stamp_ids:
        return True
    version_stamps = list(stamps.read_stamps(tx, stamp_ids).values())
    query = """select stamp from document
        where key = any(%(keys)s) and database = %(database)s and retired_in is null"""
    live_rows = tx.fetch_prepared(query, keys=np.array(keys, np.int64), database=int(version_stamps[0].database))
    live_stamps = stamps.read_stamps(tx, [stamp for (stamp,) in live_rows]).values()
    required_permissions = [stamp.permissions for stamp in (*version_stamps, *live_stamps)]
    if len(stamp_ids) > 1:
        required_permissions.append(
            tx.fetch_value("select permissions from merge_rules where id = %(id)s", id=rules_id) or {}
        )
    return all(tx.access.has_capability("read", permissions) for permissions in required_permissions)


def can_read_all_entities(tx: Transaction) -> bool:
    """Return whether the user may read every entity. This is the usual case, and makes per-row checks unnecessary."""
    return _can_read_all_stamps(tx, "s.entity_type is not null or exists (select from mastering where type = '')")


def can_read_all_values(tx: Transaction) -> bool:
    """Return whether the user may read every value in the hub, disregarding deployed project files."""
    stamp_filter = "s.revision not in (select id from revision where step = 'deploy')"
    return not tx.access.pii and _can_read_all_stamps(tx, stamp_filter)


def _can_read_all_stamps(tx: Transaction, stamp_filter: str) -> bool:
    parameters = QueryParameters()
    query = f"""select not exists (
            select from stamp s where ({stamp_filter}) and not {build_readable_condition(tx.access, parameters)})
        and not exists (select from merge_rules r where not {build_readable_condition(tx.access, parameters, "r")})"""
    if not tx.access.is_admin and stamp_filter not in tx.cache:
        tx.cache[stamp_filter] = tx.fetch_value(query, **parameters)
    return tx.cache.get(stamp_filter, True)


def get_unreadable_keys(tx: Transaction, keys: Int64Array) -> set[int]:
    """Return the `keys` whose latest version, in either database, the user may not read."""
    if tx.access.is_admin:
        return set()
    query = """select distinct on (key, database) key, stamp from document where key = any(%(keys)s)
        order by key, database, retired_in desc nulls first"""
    rows = tx.execute(query, keys=np.asarray(keys, np.int64)).fetchall()
    stamps_by_id = stamps.read_stamps(tx, [stamp_id for _, stamp_id in rows])
    return {key for key, stamp_id in rows if not tx.access.has_capability("read", stamps_by_id[stamp_id].permissions)}
