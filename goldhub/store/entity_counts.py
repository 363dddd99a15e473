"""Exact counts of the records and entities that the user may read.

A scan of a large hub is slow, so the last counts are kept and brought up to date from the entity versions since.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from goldhub.store import stamps
from goldhub.store.database import Transaction
from goldhub.store.document_reads import REVISIONS_SINCE
from goldhub.store.predicates import QueryParameters, build_entity_readable_condition
from goldhub.store.tables.mastering import Mastering
from goldhub.store.visibility import can_read_all_entities

_MAX_CHANGED_VERSIONS = 20_000
# changed_versions: of each entity changed since a time, the current version (+1) and the version at that time (-1).
_CHANGED_VERSIONS = f"""
select stamps, case when retired_in is null then 1 else -1 end from entity
where id = any(array(select id from entity where revision = any(array{REVISIONS_SINCE}) limit %(limit)s))
  and type = %(type)s and (retired_in is null or retired_in in {REVISIONS_SINCE} and revision not in {REVISIONS_SINCE})
"""
_HAS_MANY_CHANGES = f"select true from entity where revision = any(array{REVISIONS_SINCE}) offset %(limit)s limit 1"


@dataclass(frozen=True)
class EntityCounts:
    time: datetime  # of the latest revision that is counted
    records: Counter[tuple[str | None, bool]]  # by source, and by whether they share an entity with another record
    entities: Counter[int]  # by record count


def count_entities(tx: Transaction, state: Mastering) -> EntityCounts:
    """Return the counts of the entity type of `state`."""
    if not can_read_all_entities(tx):
        return _scan_entities(tx, state.type)
    # A restore replaces the table's file, and with it the history from which counts are updated.
    table_file = tx.fetch_value("select pg_relation_filenode('entity')")
    cache: dict[str, EntityCounts] = tx.store.cache.get_or_load("entity counts", table_file, dict)
    counts = cache.get(state.type)
    counts = counts and _update_counts(tx, state.type, counts)
    # Erasure and pruning rewrite old versions, which shows as a difference from the stored totals.
    if not counts or (counts.records.total(), counts.entities.total()) != (state.records, state.entities):
        counts = _scan_entities(tx, state.type)
    cache[state.type] = counts
    return counts


def _scan_entities(tx: Transaction, entity_type: str) -> EntityCounts:
    parameters, can_read_all = QueryParameters(type=entity_type), can_read_all_entities(tx)
    readable_condition = "true" if can_read_all else build_entity_readable_condition(tx.access, parameters)
    entities = f"from entity e where type = %(type)s and retired_in is null and {readable_condition}"
    member_condition = "true" if can_read_all else f"entity in (select id {entities})"
    records_query = f"""select source, merged, count(*) from member
        where type = %(type)s and {member_condition} group by 1, 2"""
    sizes_query = f"select cardinality(keys), count(*) {entities} group by 1"
    return EntityCounts(
        tx.get_latest_revision_time(),
        Counter({(source, is_merged): count for source, is_merged, count in tx.execute(records_query, **parameters)}),
        Counter({size: count for size, count in tx.execute(sizes_query, **parameters) if size}),
    )


def _update_counts(tx: Transaction, entity_type: str, counts: EntityCounts) -> EntityCounts | None:
    """Return `counts` with the later changes applied, or None if there are too many or `tx` is older than `counts`."""
    time = tx.get_latest_revision_time()
    parameters = {"type": entity_type, "since": counts.time, "limit": _MAX_CHANGED_VERSIONS}
    if time < counts.time or tx.fetch_value(_HAS_MANY_CHANGES, **parameters):
        return None
    versions = tx.execute(_CHANGED_VERSIONS, **parameters).fetchall()
    stamps_by_id = stamps.read_stamps(tx, list({stamp_id for stamp_ids, _ in versions for stamp_id in stamp_ids}))
    records, entities = counts.records.copy(), counts.entities.copy()
    for stamp_ids, sign in versions:
        entities[len(stamp_ids)] += sign * bool(stamp_ids)
        for stamp_id in stamp_ids:
            records[stamps_by_id[stamp_id].source, len(stamp_ids) > 1] += sign
    return EntityCounts(time, +records, +entities)
