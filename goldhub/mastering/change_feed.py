"""The change feed: entity events in commit order, derived from the stored entity versions."""

import base64
import struct
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.common import exact_json
from goldhub.common.errors import Conflict, UsageError
from goldhub.common.timestamps import EPOCH, format_timestamp
from goldhub.mastering.link_properties import LinkProperties
from goldhub.model.identifiers import format_public_id
from goldhub.store import change_feed, entity_versions, export_scans, mastering
from goldhub.store.change_feed import MAX_ENTITY_ID, FeedPosition, FeedVersion
from goldhub.store.database import MIN_REVISION_TIME, Transaction
from goldhub.store.references import TimedIds

_MICROSECOND = timedelta(microseconds=1)
_CURSOR_FORMAT = struct.Struct(">5q")
_MIN_SCAN_SIZE = 1000  # positions read at a time once a scan has met versions that the user may not read


@dataclass(frozen=True)
class FeedCursor:
    position: FeedPosition
    started_at: datetime  # the hub's time at the first page; every page has the links of that time or later
    issued_at: datetime  # the hub's time at the last page; a restore of an earlier backup discards that revision
    prune_horizon: datetime  # as of the last page

    @classmethod
    def create(cls, tx: Transaction, *, at_end: bool) -> FeedCursor:
        """Return a cursor before the first retained event, or with `at_end` after the latest."""
        now = tx.get_latest_revision_time()
        return cls(FeedPosition(now if at_end else MIN_REVISION_TIME), now, now, _get_prune_horizon(tx))

    @classmethod
    def parse(cls, text: str) -> FeedCursor:
        try:
            entity_id, *offsets = _CURSOR_FORMAT.unpack(base64.b64decode(text + "==", b"-_", validate=True))
            time, started_at, issued_at, prune_horizon = (EPOCH + offset * _MICROSECOND for offset in offsets)
            if min(time, started_at) >= EPOCH and max(time, started_at) <= issued_at:
                return cls(FeedPosition(time, entity_id), started_at, issued_at, prune_horizon)
        except ValueError, OverflowError, struct.error:
            pass
        raise UsageError('cursor must be "now" or the cursor of an earlier page.')

    def __str__(self) -> str:
        times = (self.position.time, self.started_at, self.issued_at, self.prune_horizon)
        data = _CURSOR_FORMAT.pack(self.position.entity_id, *map(_to_microseconds, times))
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    @property
    def completed_time(self) -> datetime:
        """The time up to which every event has been read."""
        return self.position.time - _MICROSECOND * (self.position.entity_id != MAX_ENTITY_ID)

    def is_discarded(self, tx: Transaction) -> bool:
        """Return whether the cursor was issued by another hub, or in a history that a restore has discarded."""
        return self.issued_at != MIN_REVISION_TIME and not change_feed.has_revision_at(tx, self.issued_at)

    def check_valid(self, tx: Transaction) -> None:
        """Raise Conflict if a restore or a prune has removed history that the cursor depends on."""
        remedy = "Discard the copy and start again without a cursor."
        if self.is_discarded(tx):
            raise Conflict(f"The cursor is of another hub, or this hub was restored to an earlier backup. {remedy}")
        prune_horizon = _get_prune_horizon(tx)
        if prune_horizon != self.prune_horizon and export_scans.has_pruned_changes(tx, self.completed_time):
            raise Conflict(f"History before {format_timestamp(prune_horizon)} has been pruned. {remedy}")


@dataclass(frozen=True)
class ChangePage:
    events: list[dict[str, Any]]
    cursor: FeedCursor
    has_more: bool


def read_changes(tx: Transaction, cursor: FeedCursor, limit: int, *, with_golden: bool = True) -> ChangePage:
    """Return the first `limit` events after `cursor` that the user of `tx` may see."""
    relinked = _find_relinked_entities(tx, cursor)
    versions: list[FeedVersion] = []
    position, scan_size = cursor.position, limit + 1
    while len(versions) <= limit:
        version_positions = change_feed.list_version_positions(tx, position, scan_size)
        positions = sorted({*version_positions, *_list_positions_after(relinked, position, scan_size)})[:scan_size]
        if not positions:
            break
        versions += filter(_classify_event, change_feed.read_versions(tx, positions, with_golden=with_golden))
        position, scan_size = positions[-1], max(scan_size, _MIN_SCAN_SIZE)
    has_more, versions, now = len(versions) > limit, versions[:limit], tx.get_latest_revision_time()
    events = list(map(_build_event, versions))
    if with_golden:
        for event, golden in zip(events, _read_golden_records(tx, versions), strict=True):
            event["golden"] = golden
    position = FeedPosition(versions[-1].time, versions[-1].entity_id) if has_more else FeedPosition(now)
    next_cursor = replace(cursor, position=position, issued_at=now, prune_horizon=_get_prune_horizon(tx))
    return ChangePage(events, next_cursor, has_more)


def estimate_event_count(tx: Transaction, cursor: FeedCursor) -> int:
    """Return an upper bound of the number of events after `cursor`, which is exact for types without links."""
    relinked = _find_relinked_entities(tx, cursor)
    relinked_count = len(_list_positions_after(relinked, cursor.position, len(relinked.ids)))
    return change_feed.count_versions(tx, cursor.position) + relinked_count


def _to_microseconds(time: datetime) -> int:
    return (time - EPOCH) // _MICROSECOND


def _get_prune_horizon(tx: Transaction) -> datetime:
    return entity_versions.get_prune_horizon(tx) or MIN_REVISION_TIME


def _find_relinked_entities(tx: Transaction, cursor: FeedCursor) -> TimedIds:
    """Return the entities whose link properties may have changed since `cursor` without a new version."""
    since = max(cursor.started_at, cursor.completed_time)
    entity_types = mastering.list_mastered_types(tx) if since < tx.get_latest_revision_time() else []
    return TimedIds.from_latest([LinkProperties.for_type(tx, name).find_changes(since) for name in entity_types])


def _list_positions_after(changes: TimedIds, after: FeedPosition, limit: int) -> list[FeedPosition]:
    time = _to_microseconds(after.time)
    is_after = (changes.times > time) | (changes.times == time) & (changes.ids > after.entity_id)
    times, ids = changes.times[is_after], changes.ids[is_after]
    return [
        FeedPosition(EPOCH + int(times[index]) * _MICROSECOND, int(ids[index]))
        for index in np.lexsort((ids, times))[:limit]
    ]


def _classify_event(version: FeedVersion) -> str | None:
    """Return the type of the event that `version` is for the user, or None if it is no event."""
    if not version.is_own_revision:
        return "updated" if version.is_visible and version.is_current else None
    if version.is_visible:
        return "updated" if version.was_visible else "created" if version.split_from is None else "split"
    if version.has_readable_predecessor:
        return "deleted" if version.merged_into is None else "merged"
    return None


def _build_event(version: FeedVersion) -> dict[str, Any]:
    event_type, entity_id = _classify_event(version), format_public_id("e", version.entity_id)
    event = {
        "id": f"{_to_microseconds(version.time)}-{entity_id}",
        "type": event_type,
        "time": format_timestamp(version.time),
        "entity_id": entity_id,
        "entity_type": version.type,
    }
    if event_type == "merged" and version.merged_into is not None:
        event["merged_into"] = format_public_id("e", version.merged_into)
    if event_type == "split" and version.split_from is not None:
        event["split_from"] = format_public_id("e", version.split_from)
    return event


def _read_golden_records(tx: Transaction, versions: list[FeedVersion]) -> list[dict[str, Any] | None]:
    """Return the redacted golden record of each visible version. Current versions have their link properties."""
    linked_texts: dict[int, str] = {}
    for entity_type in {version.type for version in versions}:
        texts = {
            version.entity_id: version.golden
            for version in versions
            if version.type == entity_type and version.is_current and version.is_visible
        }
        entity_ids = np.array(list(texts), np.int64)
        link_values = LinkProperties.for_type(tx, entity_type).read_values(None, entity_ids)
        linked = link_values.add_to_golden(entity_ids, pa.array(texts.values(), pa.string()))
        linked_texts |= zip(texts, linked.to_pylist(), strict=True)

    def parse_golden(version: FeedVersion) -> dict[str, Any]:
        text = linked_texts[version.entity_id] if version.is_current else version.golden or "{}"
        return tx.access.pii.redact(version.type, exact_json.loads(text.encode()))

    return [parse_golden(version) if version.is_visible else None for version in versions]
