"""Notifications: pairs of entities that are possible matches."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.model.identifiers import Int64Array, find_key_indices
from goldhub.store.database import Transaction
from goldhub.store.predicates import QueryParameters, build_entity_readable_condition
from goldhub.store.visibility import can_read_all_entities, get_restricted_types

_BIGINT = pa.int64()
PAIRS_SCHEMA = pa.schema(
    {
        "id": _BIGINT,
        "left_entity": _BIGINT,
        "right_entity": _BIGINT,
        "left_key": _BIGINT,
        "right_key": _BIGINT,
        "score": pa.float64(),
        "label": pa.string(),
        "action": pa.string(),
    }
)
OPEN_CONDITION = "action = 'notify' and status <> 'dismissed'"
ACTION_PENDING, ACTION_CALLED = "pending", "called"  # the statuses of a pair with a custom action
_SELECT = """
select n.id, n.type, n.left_entity, n.right_entity, n.left_key, n.right_key, n.score, n.label, n.status,
       r.at, r."user"
from (select * from notification n where {where} order by score desc, id offset %(start)s limit %(limit)s) n
join revision r on r.id = n.revision order by n.score desc, n.id
"""
_RANKING_WINDOW_SIZE = 2000  # most uncertain pairs first: looking up the entity sizes of all pairs is slow
_BY_PRIORITY = """
select id from (
    select id, left_entity, right_entity,
           greatest(1 - abs(score - %(midpoint_score)s) / %(score_radius)s, 0) uncertainty
    from notification n where {where} order by uncertainty desc, id offset %(before)s limit %(window_size)s
) n
order by (0.1 + uncertainty) * ln(
    (select cardinality(keys) from entity where id = left_entity and retired_in is null)
    + (select cardinality(keys) from entity where id = right_entity and retired_in is null)) desc, id
offset %(start)s limit 1
"""


@dataclass(frozen=True)
class Notification:
    id: int
    type: str
    left_entity: int
    right_entity: int
    left_key: int
    right_key: int
    score: float
    label: str
    status: str
    at: datetime
    user: str


@dataclass(frozen=True)
class PairFilter:
    """Selects a part of the review queue. Both score bounds are inclusive."""

    min_score: float | None = None
    max_score: float | None = None
    source: str | None = None  # of either of the pair's two closest records

    def build_conditions(self, parameters: QueryParameters) -> list[str]:
        templates = (
            ("n.score >= {}", self.min_score),
            ("n.score <= {}", self.max_score),
            ("exists (select from member m where m.key in (n.left_key, n.right_key) and m.source = {})", self.source),
        )
        return [template.format(parameters.bind(value)) for template, value in templates if value is not None]


ALL_PAIRS = PairFilter()


def replace_notifications(
    tx: Transaction, entity_type: str, entity_ids: Int64Array | None, pairs: pa.Table
) -> pa.Table:
    """Replace the notifications of `entity_ids` (all if None) with `pairs`, and return the new pairs.

    An existing notification keeps its status, and is updated only if it changed.
    """
    entity_filter = "" if entity_ids is None else " and (left_entity = any(%(ids)s) or right_entity = any(%(ids)s))"
    query = f"select id, left_key, right_key, score from notification where type = %(type)s{entity_filter}"
    columns = {name: PAIRS_SCHEMA.field(name).type for name in ("id", "left_key", "right_key", "score")}
    stored_pairs = tx.fetch_table(query, columns, type=entity_type, ids=entity_ids)
    if len(stale_ids := np.setdiff1d(stored_pairs["id"].to_numpy(), pairs["id"].to_numpy())):
        tx.execute("delete from notification where id = any(%(ids)s)", ids=stale_ids)
    indices = find_key_indices(pairs["id"].to_numpy(), stored_pairs["id"].to_numpy())
    retained_pairs, previous_pairs = (
        pairs.filter(indices >= 0).select(list(columns)),
        stored_pairs.take(indices[indices >= 0]),
    )
    changed_pairs = retained_pairs.filter(
        np.any([retained_pairs[name].to_numpy() != previous_pairs[name].to_numpy() for name in columns], axis=0)
    )
    if len(changed_pairs):
        statement = """update notification n set left_key = m.left_key, right_key = m.right_key, score = m.score
            from unnest(%(id)s::bigint[], %(left_key)s::bigint[], %(right_key)s::bigint[],
                        %(score)s::float8[]) m (id, left_key, right_key, score) where n.id = m.id"""
        tx.execute(statement, **changed_pairs.to_pydict())
    if len(new_pairs := pairs.filter(indices < 0)):
        rows = new_pairs.append_column("type", pa.repeat(entity_type, len(new_pairs)))
        tx.copy_rows("notification", rows.append_column("revision", pa.repeat(tx.revision, len(new_pairs))))
    return new_pairs


def build_visibility_condition(tx: Transaction, parameters: QueryParameters, table_alias: str = "n") -> str:
    """Return a SQL condition that the user may read a notification and both of its entities."""
    restricted_types = get_restricted_types(tx, "onNotification")
    type_condition = f"{table_alias}.type <> all({parameters.bind(restricted_types)})" if restricted_types else "true"
    if can_read_all_entities(tx):
        return type_condition
    sides_condition = f"side.id in ({table_alias}.left_entity, {table_alias}.right_entity) and side.retired_in is null"
    readable_condition = build_entity_readable_condition(tx.access, parameters, "side")
    unreadable_sides = f"select from entity side where {sides_condition} and not {readable_condition}"
    return f"{type_condition} and not exists ({unreadable_sides})"


def _build_where_clause(
    tx: Transaction,
    parameters: QueryParameters,
    entity_type: str | None = None,
    status: str | None = None,
    pair_filter: PairFilter = ALL_PAIRS,
) -> str:
    conditions = [OPEN_CONDITION, build_visibility_condition(tx, parameters), *pair_filter.build_conditions(parameters)]
    conditions += [] if entity_type is None else [f"n.type = {parameters.bind(entity_type)}"]
    return " and ".join(conditions + ([f"n.status = {parameters.bind(status)}"] if status else []))


def _select_notifications(tx: Transaction, where: str, parameters: QueryParameters) -> list[Notification]:
    default_parameters: dict[str, Any] = {"start": 0, "limit": None}
    return [Notification(*row) for row in tx.execute(_SELECT.format(where=where), **default_parameters | parameters)]


def list_notifications(
    tx: Transaction,
    entity_type: str | None = None,
    status: str | None = None,
    offset: int = 0,
    limit: int | None = None,
    pair_filter: PairFilter = ALL_PAIRS,
) -> list[Notification]:
    """Return up to `limit` open notifications from `offset`, highest score first."""
    parameters = QueryParameters(start=offset, limit=limit)
    return _select_notifications(tx, _build_where_clause(tx, parameters, entity_type, status, pair_filter), parameters)


def count_notifications(
    tx: Transaction, entity_type: str | None = None, status: str | None = None, pair_filter: PairFilter = ALL_PAIRS
) -> int:
    parameters = QueryParameters()
    where = _build_where_clause(tx, parameters, entity_type, status, pair_filter)
    return tx.fetch_value(f"select count(*) from notification n where {where}", **parameters)


def list_scores(tx: Transaction, entity_type: str) -> list[float]:
    """Return the score of each open notification."""
    parameters = QueryParameters()
    query = f"select score from notification n where {_build_where_clause(tx, parameters, entity_type)}"
    return tx.fetch_table(query, {"score": pa.float64()}, **parameters)["score"].to_pylist()


def get_notifications(tx: Transaction, notification_ids: list[int]) -> list[Notification]:
    parameters = QueryParameters(ids=np.array(notification_ids, np.int64))
    return _select_notifications(tx, f"{_build_where_clause(tx, parameters)} and n.id = any(%(ids)s)", parameters)


def list_entity_notifications(tx: Transaction, entity_id: int) -> list[Notification]:
    parameters = QueryParameters(id=entity_id)
    return _select_notifications(
        tx, f"{_build_where_clause(tx, parameters)} and (n.left_entity = %(id)s or n.right_entity = %(id)s)", parameters
    )


def set_status(tx: Transaction, notification_ids: list[int], status: str) -> None:
    query = "update notification set status = %(status)s where id = any(%(ids)s)"
    tx.execute(query, status=status, ids=np.array(notification_ids, np.int64))


def list_pending_action_pairs(tx: Transaction, entity_type: str) -> list[dict[str, Any]]:
    """Return the pairs whose custom action has not been called, ordered by `left_key` and `label`."""
    query = """select id, left_key, right_key, score, label, action from notification
        where type = %(type)s and status = %(status)s order by left_key, label, score desc, id"""
    return tx.fetch_rows(query, type=entity_type, status=ACTION_PENDING)


def get_by_priority(
    tx: Transaction,
    entity_type: str,
    midpoint_score: float,
    score_radius: float,
    queue_index: int,
    pair_filter: PairFilter = ALL_PAIRS,
) -> Notification | None:
    """Return the pair at `queue_index` in the review queue.

    Uncertainty is 1 at `midpoint_score` and falls to 0 at a distance of `score_radius`. It is weighted by the number of
    records in the two entities.
    """
    window_index, window_offset = divmod(queue_index, _RANKING_WINDOW_SIZE)
    parameters = QueryParameters(
        midpoint_score=midpoint_score,
        score_radius=score_radius,
        before=window_index * _RANKING_WINDOW_SIZE,
        window_size=_RANKING_WINDOW_SIZE,
        start=window_offset,
    )
    notification_id = tx.fetch_value(
        _BY_PRIORITY.format(where=_build_where_clause(tx, parameters, entity_type, pair_filter=pair_filter)),
        **parameters,
    )
    return None if notification_id is None else get_notifications(tx, [notification_id])[0]
