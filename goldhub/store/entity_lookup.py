"""The current entities of records, as far as the user may read them."""

import numpy as np

from goldhub.model.identifiers import Int64Array
from goldhub.store.database import Transaction
from goldhub.store.predicates import QueryParameters, build_entity_readable_condition

_MAX_PREPARED_KEYS = 200


def read_entity_ids(tx: Transaction, entity_type: str, keys: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return those of the record `keys` that are in an entity which the user may read, and the id of each entity."""
    parameters = QueryParameters(type=entity_type, keys=keys)
    query = "select m.key, m.entity from member m where m.key = any(%(keys)s) and m.type = %(type)s"
    if not tx.access.is_admin:
        readable_condition = build_entity_readable_condition(tx.access, parameters)
        query += (
            f" and exists (select from entity e where id = m.entity and retired_in is null and {readable_condition})"
        )
    use_prepared = tx.access.is_admin and len(keys) <= _MAX_PREPARED_KEYS
    rows = tx.fetch_prepared(query, **parameters) if use_prepared else tx.execute(query, **parameters).fetchall()
    member_keys, entity_ids = np.array(rows, np.int64).reshape(-1, 2).T
    return member_keys, entity_ids


def read_goldens(tx: Transaction, entity_ids: Int64Array) -> dict[int, str]:
    """Return the golden records of `entity_ids` as JSON text. Neither permissions nor PII are checked."""
    query = "select id, golden from entity where id = any(%(ids)s) and retired_in is null"
    return dict((tx.fetch_prepared if len(entity_ids) <= _MAX_PREPARED_KEYS else tx.execute)(query, ids=entity_ids))
