"""Webhooks and the delivery cursor of each."""

from goldhub.store.database import Transaction
from goldhub.store.tables.webhooks import Webhook

# The delay equals the duration of the outage, so it doubles with each attempt.
_RECORD_FAILURE = """
update webhook set error = %(error)s, failing_since = coalesce(failing_since, clock_timestamp()),
    retry_at = clock_timestamp() + least(greatest(clock_timestamp() - failing_since, '2 seconds'), '5 minutes')
where id = %(id)s
"""


def add_webhook(tx: Transaction, url: str, secret: str, cursor: str) -> int | None:
    """Insert a webhook and return its id, or None if one has this `url`."""
    query = """insert into webhook (url, secret, cursor) values (%(url)s, %(secret)s, %(cursor)s)
        on conflict do nothing returning id"""
    return tx.fetch_value(query, url=url, secret=secret, cursor=cursor)


def remove_webhook(tx: Transaction, webhook_id: int) -> bool:
    return bool(tx.execute("delete from webhook where id = %(id)s", id=webhook_id).rowcount)


def list_webhooks(tx: Transaction) -> list[Webhook]:
    return [Webhook(**row) for row in tx.fetch_rows("select * from webhook order by id")]


def list_due_ids(tx: Transaction) -> list[int]:
    """Return the ids of the webhooks that are not waiting for a retry delay to pass."""
    return [row[0] for row in tx.execute("select id from webhook where retry_at is null or retry_at <= now()")]


def claim_webhook(tx: Transaction, webhook_id: int) -> Webhook | None:
    """Lock delivery to the webhook until the transaction ends, and return it, or None if it has been removed."""
    tx.execute("set local synchronous_commit = off")  # a lost cursor update only redelivers a message
    tx.acquire_lock(f"webhook {webhook_id}")
    rows = tx.fetch_rows("select * from webhook where id = %(id)s", id=webhook_id)
    return Webhook(**rows[0]) if rows else None


def advance_cursor(tx: Transaction, webhook_id: int, cursor: str) -> None:
    query = (
        "update webhook set cursor = %(cursor)s, error = null, failing_since = null, retry_at = null where id = %(id)s"
    )
    tx.execute(query, id=webhook_id, cursor=cursor)


def record_failure(tx: Transaction, webhook_id: int, error: str) -> None:
    tx.execute(_RECORD_FAILURE, id=webhook_id, error=error)
