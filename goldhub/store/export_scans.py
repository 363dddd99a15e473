"""The rows of an export: live and deleted entities or records, either all or those changed since a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from goldhub.common.errors import Conflict
from goldhub.common.timestamps import format_timestamp
from goldhub.model.database import Database
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array, find_key_indices
from goldhub.store import entity_versions, mastering
from goldhub.store.backup import RESTORE_ACTION
from goldhub.store.database import Transaction
from goldhub.store.predicates import QueryParameters, build_entity_readable_condition, build_readable_condition
from goldhub.store.references import TimedIds

_ID, _TIME, _TEXT = pa.int64(), pa.timestamp("us", "UTC"), pa.string()

# The fields that a query can filter on besides attributes and time, each as a JSON array.
LINK_EXPRESSIONS = {
    "entity": {
        "entity_id": "json_build_array(public_id('e', e.id))",
        "record_source": "(select json_agg(source) from stamp where id = any(e.stamps))",
        "record_number": "(select json_agg(public_id('r', k)) from unnest(e.keys) k)",
        "record_id": """(select json_agg(name) from member m,
            unnest(array[m.record_id, public_id('r', m.key)]) name where m.key = any(e.keys))""",
    },
    "record": {
        "entity_id": "(select json_agg(public_id('e', entity)) from member where key = d.key)",
        "record_source": "json_build_array(s.source)",
        "record_number": "json_build_array(public_id('r', d.key))",
        "record_id": "json_build_array(coalesce(d.record_id, d.uri), public_id('r', d.key))",
    },
}

_RECORD_TYPES = """
with recursive found (name) as (
    select min(entity_type) from stamp
    union all select (select min(entity_type) from stamp where entity_type > name) from found
    where name is not null)
select name from found where name is not null
"""
# Follows `merged_into` transitively, since a surviving entity may itself have been merged.
_SURVIVOR = """
case when e.merged_into is not null then (
    with recursive chain (id, depth) as (
        select e.merged_into, 0 union all
        select n.merged_into, depth + 1 from chain c join entity n on n.id = c.id and n.retired_in is null
        where n.merged_into is not null)
    select id from chain order by depth desc limit 1) end
"""


def list_entity_types(tx: Transaction, row_type: str) -> list[str]:
    return (
        mastering.list_mastered_types(tx) if row_type == "entity" else [name for (name,) in tx.execute(_RECORD_TYPES)]
    )


def get_next_restore_time(tx: Transaction, since: datetime) -> datetime | None:
    """Return the time of the first restore after `since`, or None."""
    query = "select min(at) from revision where at > %(since)s and step = %(action)s and job_id is null"
    return tx.fetch_value(query, since=since, action=RESTORE_ACTION)


def check_not_discarded(tx: Transaction, since: datetime) -> None:
    """Raise Conflict if `since` lies between a backup and its restore, so that a reader may hold discarded changes."""
    restore_time = get_next_restore_time(tx, since)
    query = "select exists (select from revision where at >= %(since)s and at < %(restore_time)s)"
    if restore_time and not tx.fetch_value(query, since=since, restore_time=restore_time):
        raise Conflict(
            f"The hub was restored at {format_timestamp(restore_time)} to a backup from before "
            f"{format_timestamp(since)}, so the changes since then are not known. Start again from a full export."
        )


def has_pruned_changes(tx: Transaction, since: datetime) -> bool:
    query = "select exists (select from revision where at > %(since)s and at <= %(horizon)s)"
    return tx.fetch_value(query, since=since, horizon=entity_versions.get_prune_horizon(tx))


def check_history_available(tx: Transaction, since: datetime) -> None:
    """Raise Conflict if changes after `since` have been pruned."""
    if (prune_horizon := entity_versions.get_prune_horizon(tx)) and has_pruned_changes(tx, since):
        raise Conflict(
            f"History before {format_timestamp(prune_horizon)} has been pruned, "
            f"so the changes since {format_timestamp(since)} "
            "are no longer all known. Start again from a full export."
        )


def get_linked_ids(tx: Transaction, row_type: str, source_ids: Int64Array) -> Int64Array:
    """Return the entity ids of the records `source_ids` if `row_type` is "entity", else the record keys of those
    entities.
    """
    if row_type == "entity":
        return tx.fetch_ints("select distinct entity from member where key = any(%(ids)s)", ids=source_ids)
    query = "select unnest(keys) from entity where id = any(%(ids)s) and retired_in is null"
    return tx.fetch_ints(query, ids=source_ids)


@dataclass(frozen=True)
class ExportScan:
    """A scan over the rows of one entity type. Every row has `id` and `time`; a live row also has `content`."""

    row_type: str
    entity_type: str
    since: datetime | None = None
    ids: Int64Array | None = None
    links: Sequence[str] = ()
    include_merge_links: bool = False
    relinked: TimedIds | None = None  # further entities that count as changed, because their links did

    def list_changed_ids(self, tx: Transaction) -> Int64Array | None:
        """Return the entity ids to which `since` or `ids` restrict the scan, or None if neither is set."""
        if self.since is None:
            return self.ids
        parameters = QueryParameters(type=self.entity_type)
        batches = self._stream_rows(tx, "e.id", {}, self._build_entities_clause(tx, parameters), parameters)
        return np.concatenate([EMPTY_KEYS, *(rows["id"].to_numpy() for rows in batches)])

    def iter_live_rows(self, tx: Transaction) -> Iterator[pa.Table]:
        parameters = QueryParameters(type=self.entity_type)
        if self.row_type == "record":
            columns = {
                "content": ("d.content", _TEXT),
                "source": ("s.source", _TEXT),
                "source_id": ("coalesce(d.record_id, d.uri)", _TEXT),
            }
            from_where = f"""{self._build_records_clause(tx, parameters)} join revision r on r.id = s.revision
                where d.retired_in is null and {self._build_changed_condition("s.revision", parameters)}"""
            return self._stream_rows(tx, "d.key", columns, from_where, parameters)
        columns = {"content": ("e.golden", _TEXT)}
        if self.include_merge_links:
            columns["split_from"] = (
                f"""(select o.split_from from entity o where o.id = e.id and o.split_from is not null
                and {self._build_changed_condition("o.revision + 0", parameters)} order by o.retired_in desc limit
                    1)""",
                _ID,
            )
        visible_condition = f"cardinality(e.keys) > 0 and {build_entity_readable_condition(tx.access, parameters)}"
        return self._stream_rows(
            tx, "e.id", columns, f"{self._build_entities_clause(tx, parameters)} and {visible_condition}", parameters
        )

    def iter_deleted_rows(self, tx: Transaction) -> Iterator[pa.Table]:
        """Yield the rows that were visible to the user and no longer are.

        A record counts as deleted when it leaves its entity type or its source.
        """
        parameters = QueryParameters(type=self.entity_type)
        if self.row_type == "record":
            same_source_condition = "(t.entity_type, t.source) is not distinct from (s.entity_type, s.source)"
            from_where = f"""{self._build_records_clause(tx, parameters)} join revision r on r.id = d.retired_in
                where {self._build_changed_condition("d.retired_in", parameters)} and not exists (
                    select from document n join stamp t on t.id = n.stamp + 0
                    where (n.key, n.database) = (d.key, d.database) and n.retired_in is null
                    and {same_source_condition} and {build_readable_condition(tx.access, parameters, "t")})"""
            return self._stream_rows(tx, "d.key", {"erased": ("d.uri = ''", pa.bool_())}, from_where, parameters)
        hidden_condition = f"(cardinality(e.keys) = 0 or not {build_entity_readable_condition(tx.access, parameters)})"
        if not tx.access.is_admin:
            hidden_condition += f""" and exists (select from entity o where o.id = e.id
                and ({self._build_changed_condition("o.retired_in", parameters)}
                     or o.retired_in is null and cardinality(o.keys) > 0)
                and {build_entity_readable_condition(tx.access, parameters, "o", as_merged=True)})"""
        columns = {"merged_into": (_SURVIVOR, _ID)} if self.include_merge_links else {}
        return self._stream_rows(
            tx, "e.id", columns, f"{self._build_entities_clause(tx, parameters)} and {hidden_condition}", parameters
        )

    def _build_records_clause(self, tx: Transaction, parameters: QueryParameters) -> str:
        database = tx.fetch_value("select database from mastering where type = %(type)s", type=self.entity_type)
        return f"""from stamp s join document d on d.stamp = s.id and s.entity_type = %(type)s
            and s.database = {database or int(Database.FINAL)} and {build_readable_condition(tx.access, parameters)}"""

    def _build_entities_clause(self, tx: Transaction, parameters: QueryParameters) -> str:
        changed_condition = self._build_changed_condition("e.revision", parameters)
        if self.since and not tx.access.is_admin:
            # A record's new permissions change its entity's visibility before a merge writes a new entity version.
            rewritten_keys_query = (
                f"select key from document where {self._build_changed_condition('retired_in', parameters)}"
            )
            changed_condition = (
                f"({changed_condition} or e.id = any(array(select entity from member "
                f"where key in ({rewritten_keys_query}))))"
            )
        if self.relinked:
            changed_condition = f"({changed_condition} or e.id = any({parameters.bind(self.relinked.ids)}))"
        return f"""from entity e join revision r on r.id = e.revision
            where e.type = %(type)s and e.retired_in is null and {changed_condition}"""

    def _build_changed_condition(self, revision_column: str, parameters: QueryParameters) -> str:
        if self.since is None:
            return f"{revision_column} is not null"
        return f"{revision_column} = any(array(select id from revision where at > {parameters.bind(self.since)}))"

    def _stream_rows(
        self,
        tx: Transaction,
        key_column: str,
        extra_columns: dict[str, tuple[str, pa.DataType]],
        from_where: str,
        parameters: QueryParameters,
    ) -> Iterator[pa.Table]:
        columns = {"id": (key_column, _ID), "time": ("r.at", _TIME), **extra_columns}
        columns |= {name: (f"{LINK_EXPRESSIONS[self.row_type][name]}::text", _TEXT) for name in self.links}
        if self.ids is not None:
            from_where += f" and {key_column} = any({parameters.bind(self.ids)})"
        if self.since:
            # The planner estimates a recent revision to be as large as the initial load, and would scan the whole
            # table.
            tx.execute("set local enable_seqscan = off; set local max_parallel_workers_per_gather = 0")
        query = f"select {', '.join(expression for expression, _ in columns.values())} {from_where}"
        batches = tx.stream_tables(query, {name: arrow_type for name, (_, arrow_type) in columns.items()}, **parameters)
        return (_advance_times(rows, self.relinked) for rows in batches) if self.relinked else batches


def _advance_times(rows: pa.Table, changes: TimedIds) -> pa.Table:
    """Return `rows` with the later of each row's `time` and its time in `changes`."""
    change_times = np.append(changes.times, 0)[find_key_indices(rows["id"].to_numpy(), changes.ids)]
    times = np.maximum(rows["time"].cast(pa.int64()).to_numpy(), change_times)
    return rows.set_column(rows.column_names.index("time"), "time", pa.array(times, _TIME))
