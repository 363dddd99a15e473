"""The change feed and its webhooks."""

from typing import Any
from urllib.parse import urlsplit

from goldhub.api.base import HubBase
from goldhub.common.errors import Conflict, NotFound, UsageError
from goldhub.jobs import webhooks
from goldhub.mastering.change_feed import FeedCursor, read_changes
from goldhub.model.access import Role
from goldhub.store import webhooks as stored_webhooks
from goldhub.store.database import Transaction
from goldhub.store.outbox_worker import SendResult

DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE = 1000, 10_000


class Changes(HubBase):
    def changes(self, cursor: str | None = None, limit: int = DEFAULT_PAGE_SIZE) -> dict[str, Any]:
        """Return up to `limit` entity `events` after `cursor` in commit order, the next `cursor` and `has_more`.

        Without `cursor` the feed starts at the oldest retained event, and with "now" after the latest. Raises Conflict
        if a prune or a restore has invalidated `cursor`.
        """
        if not 1 <= limit <= MAX_PAGE_SIZE:
            raise UsageError(f"limit must be between 1 and {MAX_PAGE_SIZE}, got {limit}.")
        with self.session.snapshot() as tx:
            start = (
                FeedCursor.parse(cursor) if cursor and cursor != "now" else FeedCursor.create(tx, at_end=bool(cursor))
            )
            start.check_valid(tx)
            page = read_changes(tx, start, limit)
        return {"events": page.events, "cursor": str(page.cursor), "has_more": page.has_more}

    def add_webhook(self, url: str) -> dict[str, Any]:
        """Post all later entity events to `url`. Return the webhook's `id` and its signing `secret`."""
        self.session.require_role(Role.ADMIN)
        _validate_url(url)
        secret = webhooks.generate_secret()

        def insert_webhook(tx: Transaction) -> int | None:
            return stored_webhooks.add_webhook(tx, url, secret, str(FeedCursor.create(tx, at_end=True)))

        if not (webhook_id := self.store.run_transaction(None, insert_webhook)):
            raise Conflict("A webhook with this URL exists. To replace its secret, remove it and add it again.")
        return {"id": webhook_id, "secret": secret}

    def webhooks(self) -> list[dict[str, Any]]:
        """Return each webhook's `id`, `url` without credentials and query, `pending` event count and last `error`."""
        self.session.require_role(Role.ADMIN)
        with self.store.open_snapshot() as tx:
            return [
                {
                    "id": webhook.id,
                    "url": _redact_url(webhook.url),
                    "pending": webhooks.count_pending_events(tx, webhook),
                    "error": webhook.error,
                }
                for webhook in stored_webhooks.list_webhooks(tx)
            ]

    def remove_webhook(self, webhook_id: int) -> None:
        self.session.require_role(Role.ADMIN)
        if not self.store.run_transaction(None, lambda tx: stored_webhooks.remove_webhook(tx, webhook_id)):
            raise NotFound(f"There is no webhook {webhook_id}. `goldhub webhooks list` shows the ids.")

    def flush_webhooks(self) -> list[dict[str, Any]]:
        """Send to each webhook until it has all events or a request fails, and return `webhooks()`."""
        for webhook in self.webhooks():
            while webhooks.send_next_message(self.store, webhook["id"]) is SendResult.SENT:
                pass
        return self.webhooks()


def _validate_url(url: str) -> None:
    import httpx

    try:
        parsed_url = httpx.URL(url)
        is_valid = parsed_url.scheme in ("http", "https") and parsed_url.host and urlsplit(url).port != 0
    except httpx.InvalidURL, ValueError:
        is_valid = False
    if not is_valid:
        raise UsageError("A webhook's URL must start with http:// or https://, and have a valid host and port.")


def _redact_url(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
