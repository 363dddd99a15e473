"""Queries over steward actions. An action is one revision, which holds one or more decisions."""

from goldhub.store.database import Transaction


def list_latest_action_ids(tx: Transaction, entity_type: str, limit: int) -> list[int]:
    """Return the first decision id of each of the latest `limit` actions, newest first."""
    query = "select min(id) from decision where type = %(type)s group by revision order by 1 desc limit %(limit)s"
    return [decision_id for (decision_id,) in tx.execute(query, type=entity_type, limit=limit)]


def get_revision_user(tx: Transaction, revision: int) -> str:
    return tx.fetch_value('select "user" from revision where id = %(id)s', id=revision)


def list_previous_members(tx: Transaction, revision: int) -> list[list[int]]:
    """Return the record keys of each entity version that `revision` replaced, largest first."""
    query = """select keys from entity
        where id in (select id from entity where revision = %(revision)s) and retired_in = %(revision)s
        order by cardinality(keys) desc, id"""
    return [keys for (keys,) in tx.execute(query, revision=revision)]
