"""Delivery of the change feed to webhooks: in order, at least once, and signed as Standard Webhooks specifies."""

import base64
import hashlib
import hmac
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import orjson

from goldhub.common.errors import Conflict, GoldhubError
from goldhub.common.timestamps import format_timestamp, parse_timestamp
from goldhub.mastering.change_feed import FeedCursor, estimate_event_count, read_changes
from goldhub.store import webhooks
from goldhub.store.database import Store, Transaction
from goldhub.store.outbox_worker import SendResult, get_worker
from goldhub.store.tables.webhooks import Webhook

if TYPE_CHECKING:
    import httpx

EVENTS_PER_MESSAGE = 100  # keeps a message under the 20 kB that Standard Webhooks recommends
_REQUEST_TIMEOUT_SECONDS = 15
_SECRET_PREFIX = "whsec_"


def generate_secret() -> str:
    return _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def start_delivery(store: Store) -> None:
    """Start sending in the background and return immediately. Call it after the commit."""
    if store.is_dry_run:
        return
    with suppress(GoldhubError), store.begin_transaction() as tx:  # the events stay pending if the database is down
        for webhook_id in webhooks.list_due_ids(tx):
            send_function = partial(send_next_message, webhook_id=webhook_id)
            get_worker(store, ("webhook", webhook_id), send_function).start_sending(store)


def send_next_message(store: Store, webhook_id: int) -> SendResult:
    with store.begin_transaction() as tx:
        if not (webhook := webhooks.claim_webhook(tx, webhook_id)):
            return SendResult.NOTHING_PENDING
        with store.open_snapshot() as snapshot:
            payload, next_cursor = _build_payload(snapshot, FeedCursor.parse(webhook.cursor))
        if not payload:
            return SendResult.NOTHING_PENDING
        if error := _post_message(webhook, orjson.dumps(payload)):
            webhooks.record_failure(tx, webhook_id, error)
            return SendResult.FAILED
        webhooks.advance_cursor(tx, webhook_id, str(next_cursor))
        return SendResult.SENT


def count_pending_events(tx: Transaction, webhook: Webhook) -> int:
    cursor = FeedCursor.parse(webhook.cursor)
    if cursor.is_discarded(tx):
        return 1  # the reset message
    return estimate_event_count(tx, cursor) if read_changes(tx, cursor, 1, with_golden=False).events else 0


def check_delivered(store: Store, before: datetime) -> None:
    """Raise Conflict if a webhook has a pending event from `before` or earlier, which pruning would drop."""
    with store.open_snapshot() as tx:
        for webhook in webhooks.list_webhooks(tx):
            cursor = FeedCursor.parse(webhook.cursor)
            events = [] if cursor.is_discarded(tx) else read_changes(tx, cursor, 1, with_golden=False).events
            if events and parse_timestamp(events[0]["time"]) <= before:
                raise Conflict(
                    f"Webhook {webhook.id} has not received the events since {events[0]['time']}. "
                    "Prune before an earlier time, or run `goldhub webhooks send` or `goldhub webhooks remove` first."
                )


def _build_payload(tx: Transaction, cursor: FeedCursor) -> tuple[dict[str, Any] | None, FeedCursor]:
    """Return the next message after `cursor`, or None, and the cursor after that message."""
    if cursor.is_discarded(tx):
        cursor = FeedCursor.create(tx, at_end=True)
        return {"type": "feed.reset", "timestamp": format_timestamp(cursor.issued_at), "data": {"events": []}}, cursor
    page = read_changes(tx, cursor, EVENTS_PER_MESSAGE, with_golden=False)
    if not page.events:
        return None, cursor
    return {
        "type": "entities.changed",
        "timestamp": page.events[-1]["time"],
        "data": {"events": page.events},
    }, page.cursor


@cache
def _get_http_client() -> httpx.Client:
    import httpx

    return httpx.Client(timeout=_REQUEST_TIMEOUT_SECONDS, follow_redirects=False)


def _post_message(webhook: Webhook, body: bytes) -> str | None:
    """Post `body` and return None, or the HTTP status or class name of the failure, which cannot contain the URL."""
    message_id, timestamp = f"msg_{hashlib.sha256(body).hexdigest()[:32]}", int(datetime.now(UTC).timestamp())
    key = base64.b64decode(webhook.secret.removeprefix(_SECRET_PREFIX))
    signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    try:
        with _get_http_client().stream("POST", webhook.url, content=body, headers=headers) as response:
            return None if response.is_success else f"HTTP {response.status_code}"
    except Exception as error:  # proxy and certificate settings raise exceptions other than httpx's own
        return type(error).__name__
