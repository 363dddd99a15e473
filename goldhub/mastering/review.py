"""The review queue: notifications of entity pairs that need a steward's decision."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from goldhub.common.errors import Conflict, NotFound
from goldhub.mastering.datahub_documents import parse_notification_id
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.record_display import display_live_records
from goldhub.mastering.stewardship import ActionResult, Steward
from goldhub.model.identifiers import format_public_id
from goldhub.store import notifications, record_lookup
from goldhub.store.database import Transaction
from goldhub.store.notifications import Notification


@dataclass(frozen=True)
class ReviewPair:
    id: str
    type: str
    score: float
    label: str
    status: str
    time: datetime
    left_entity: str
    right_entity: str
    left_record: str  # the two closest records, as SOURCE/ID
    right_record: str
    left_values: dict[str, str]  # of those records, without PII
    right_values: dict[str, str]


def build_review_pairs(tx: Transaction, pending_notifications: list[Notification]) -> list[ReviewPair]:
    keys = np.array(
        [key for notification in pending_notifications for key in (notification.left_key, notification.right_key)],
        np.int64,
    )
    record_names = {record.key: str(record) for record in record_lookup.find_by_keys(tx, keys)}
    values = {
        key: record.values
        for entity_type in {notification.type for notification in pending_notifications}
        for key, record in display_live_records(EntityTypeSession.open_for_read(tx, entity_type), keys).items()
    }
    return [
        ReviewPair(
            format_public_id("n", notification.id),
            notification.type,
            notification.score,
            notification.label,
            notification.status,
            notification.at,
            format_public_id("e", notification.left_entity),
            format_public_id("e", notification.right_entity),
            record_names[notification.left_key],
            record_names[notification.right_key],
            values.get(notification.left_key, {}),
            values.get(notification.right_key, {}),
        )
        for notification in pending_notifications
    ]


def get_notification(tx: Transaction, name: str) -> Notification:
    """Return the notification whose public id or URI is `name`."""
    notification_id = parse_notification_id(name)
    for notification in notifications.get_notifications(tx, [] if notification_id is None else [notification_id]):
        return notification
    raise NotFound(f"No notification available at URI {name}. Someone may have settled it. See `goldhub decisions`.")


def resolve_notification(tx: Transaction, name: str, *, is_match: bool) -> ActionResult:
    EntityTypeSession.open_for_update(tx, get_notification(tx, name).type)
    try:
        notification = get_notification(tx, name)
    except NotFound:
        raise Conflict("Someone else has just settled this pair. See `goldhub decisions`.") from None
    steward = Steward(
        tx, [format_public_id("e", notification.left_entity), format_public_id("e", notification.right_entity)]
    )
    return steward.merge() if is_match else steward.mark_not_same()
