"""Virtual documents and collections, derived from the entities at query time and never stored.

Merging changes the collections of records, and produces merged, notification and audit documents.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from goldhub.model.database import Database
from goldhub.model.identifiers import (
    AUDIT_URI_PREFIX,
    MASTERING_URI_PREFIX,
    MERGED_URI_PREFIX,
    NOTIFICATION_URI_PREFIX,
    Int64Array,
)
from goldhub.model.merge_settings import ALL_OTHER_COLLECTIONS
from goldhub.model.query import Query
from goldhub.store import notifications
from goldhub.store.database import Transaction
from goldhub.store.predicates import (
    PLAIN_TEXT_EXPRESSION,
    QueryParameters,
    SqlScope,
    build_entity_readable_condition,
    build_nul_safe_json,
    compile_query,
)
from goldhub.store.visibility import EVENT_PERMISSIONS_SQL

_MASTERED_TYPES = f"""
select m.type, r.format, r.collections, r.permissions, r.info, {EVENT_PERMISSIONS_SQL} from mastering m
join merge_rules r on r.id = m.merge_rules where m.database = %(database)s order by m.type
"""
_ARCHIVED_CONDITION = """e.archived and e.revision = (
    select max(revision) from entity o where o.id = e.id and cardinality(o.keys) > 1)"""

# A stored copy of a virtual document, imported from an archive, is superseded by the hub's own version.
_ID_FROM_URI = "('x' || substring(d.uri from '/[en]([0-9a-f]{16})[.-]'))::bit(64)::bigint"
NOT_SUPERSEDED = f"""case when starts_with(d.uri, '{MASTERING_URI_PREFIX}') then not exists (
    select from entity where id = {_ID_FROM_URI} union all select from notification where id = {_ID_FROM_URI}
) else true end"""


@dataclass(frozen=True)
class MasteredType:
    """The merge settings of an entity type, as of its last merge."""

    type: str
    format: str
    events: dict[str, list[list[str]]]  # by event, such as onMerge: [collections to add, collections to remove]
    permissions: dict[str, list[str]]
    info: dict[str, Any]
    permissions_by_event: dict[str, dict[str, list[str]]] | None = None  # None if `permissions` apply to all events

    def get_permissions(self, event: str) -> dict[str, list[str]]:
        return self.permissions_by_event[event] if self.permissions_by_event else self.permissions

    def get_membership(self, collection: str, *events: str) -> bool | None:
        """Return whether a document is in `collection` after `events`, or None if the events do not affect it."""
        for event in reversed(events):
            added, removed = self.events[event]
            if collection in added or collection in removed or ALL_OTHER_COLLECTIONS in removed:
                return collection in added
        return None

    def apply_events(self, collections: Iterable[str], *events: str) -> list[str]:
        collection_names = dict.fromkeys(
            [*collections, *(collection for event in events for collection in self.events[event][0])]
        )
        return [collection for collection in collection_names if self.get_membership(collection, *events) is not False]

    def affects_collections(self, collection_names: Collection[str]) -> bool:
        return any(self.get_membership(collection, *self.events) is not None for collection in collection_names)


def get_mastered_types(tx: Transaction, database: Database) -> tuple[MasteredType, ...]:
    return tuple(MasteredType(*row) for row in tx.fetch_prepared(_MASTERED_TYPES, database=int(database)))


def build_stored_scope(mastered_types: Sequence[MasteredType], parameters: QueryParameters) -> SqlScope:
    def build_collection_condition(collection: str) -> str:
        stored_condition = f"s.collections @> array[{parameters.bind(collection)}::text]"
        cases = []
        for mastered_type in mastered_types:
            if mastered_type.affects_collections([collection]):
                if_merged, if_unmerged = (
                    _to_sql_boolean(mastered_type.get_membership(collection, event))
                    for event in ("onArchive", "onNoMatch")
                )
                type_placeholder = parameters.bind(mastered_type.type)
                # For many documents PostgreSQL turns each EXISTS into one hash table.
                member_query = f"select from member m where m.key = d.key and m.type = {type_placeholder}"
                membership = f"""case when exists ({member_query} and m.merged) then {if_merged}
                    when exists ({member_query} and not m.merged) then {if_unmerged} end"""
                cases.append(f"when {type_placeholder} then {membership}")
        return (
            f"coalesce(case coalesce(s.entity_type, '') {' '.join(cases)} end, {stored_condition})"
            if cases
            else stored_condition
        )

    json_body = "case when s.format = 'json' then convert_from(d.body, 'UTF8') end"
    return SqlScope(
        "d.uri",
        build_collection_condition,
        ("d.content", json_body, f"({build_nul_safe_json('s.shared')} -> 'headers')"),
        "d.key",
        ("d.key", "d.stamp"),
        PLAIN_TEXT_EXPRESSION,
    )


def _to_sql_boolean(membership: bool | None) -> str:
    return "null::boolean" if membership is None else str(membership).lower()


def build_virtual_uri_queries(
    tx: Transaction, mastered_type: MasteredType, query: Query, parameters: QueryParameters
) -> list[str]:
    """Return SQL queries for the URIs of the merged, notification and audit documents of `mastered_type` that `query`
    selects.
    """
    type_placeholder = parameters.bind(mastered_type.type)

    def build_query(uri: str, table: str, where: str, events: tuple[str, ...]) -> str:
        merged = events[0] == "onMerge"

        def build_collection_condition(collection: str) -> str:
            if (membership := mastered_type.get_membership(collection, *events)) is not None or not merged:
                return _to_sql_boolean(bool(membership))
            stamps_query = f"select id from stamp where collections @> array[{parameters.bind(collection)}::text]"
            return f"e.stamps && array({stamps_query} and coalesce(entity_type, '') = {type_placeholder})"

        version = ("e.id", "e.revision") if events == ("onMerge",) else None
        scope = SqlScope(uri, build_collection_condition, ("e.golden",) if merged else (), version=version)
        visible_condition = (
            notifications.build_visibility_condition(tx, parameters, "e")
            if table == "notification"
            else build_entity_readable_condition(tx.access, parameters)
        )
        selection_condition = f"{compile_query(query, scope, parameters)} and {visible_condition}"
        return (
            f"select {uri} as uri from {table} e where e.type = {type_placeholder} and {where} "
            f"and {selection_condition}"
        )

    merged = f"('{MERGED_URI_PREFIX}' || public_id('e', e.id) || '.' || {parameters.bind(mastered_type.format)})"
    notification_uri = f"('{NOTIFICATION_URI_PREFIX}' || public_id('n', e.id) || '.xml')"
    audit_uri = f"('{AUDIT_URI_PREFIX}' || public_id('e', e.id) || '-' || e.revision || '.xml')"
    selections = [
        (merged, "entity", "e.retired_in is null and cardinality(e.keys) > 1", ("onMerge",)),
        (merged, "entity", _ARCHIVED_CONDITION, ("onMerge", "onArchive")),
        (notification_uri, "notification", notifications.OPEN_CONDITION, ("onNotification",)),
        (audit_uri, "entity", "e.audit is not null", ("onAuditing",)),
    ]
    return [
        build_query(uri, table, where, events)
        for uri, table, where, events in selections
        if tx.access.has_capability("read", mastered_type.get_permissions(events[0]))
    ]


def get_merge_states(tx: Transaction, keys: Int64Array) -> dict[tuple[int, str], bool]:
    """Return, by (key, entity type), whether each mastered record is merged with other records."""
    rows = tx.execute("select key, type, merged from member where key = any(%(keys)s)", keys=keys)
    return {(key, entity_type): is_merged for key, entity_type, is_merged in rows}
