"""Notifications and merge histories in the response formats of Data Hub's REST resources."""

from collections.abc import Iterator, Sequence
from hashlib import md5
from typing import Any

import numpy as np
import orjson

from goldhub.common.errors import NotFound
from goldhub.common.timestamps import format_timestamp
from goldhub.mastering import name_resolution
from goldhub.mastering.datahub_documents import build_merged_uri, build_notification_uri, list_audits
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.entity_view import EntityView
from goldhub.model.identifiers import MERGED_URI_PREFIX, hash_uri
from goldhub.model.xml import format_scalar
from goldhub.store import document_reads, notifications, visibility
from goldhub.store import entity_versions as store_entity_versions
from goldhub.store.database import Transaction
from goldhub.store.notifications import Notification


def get_notification_page(
    tx: Transaction, start: int, limit: int, extract: dict[str, str]
) -> tuple[int, list[dict[str, Any]]]:
    page_notifications = notifications.list_notifications(tx, offset=start, limit=limit)
    entity_versions = store_entity_versions.get_versions_as_of(
        tx,
        [
            entity
            for notification in page_notifications
            for entity in (notification.left_entity, notification.right_entity)
        ],
    )
    views = {entity_id: EntityView(tx, version) for entity_id, version in entity_versions.items()}
    uris = document_reads.get_uris(tx, np.array([version.keys[0] for version in entity_versions.values()], np.int64))
    sessions = {
        entity_type: EntityTypeSession.open_for_read(tx, entity_type)
        for entity_type in {notification.type for notification in page_notifications}
    }
    entity_uris = {}
    for entity_id, view in views.items():
        view.session, keys = sessions[view.version.type], view.version.keys
        entity_uris[entity_id] = (
            build_merged_uri(entity_id, view.merge_config.stored.format) if len(keys) > 1 else uris[keys[0]]
        )
    items = [
        _format_notification(
            notification,
            {entity_uris[side]: views[side] for side in (notification.left_entity, notification.right_entity)},
            extract,
        )
        for notification in page_notifications
    ]
    return notifications.count_notifications(tx), items


def _format_notification(
    notification: Notification, sides: dict[str, EntityView], extract: dict[str, str]
) -> dict[str, Any]:
    values = {uri: sides[uri].golden for uri in sorted(sides)}
    rules = next(iter(sides.values())).session.rules
    primary_key = rules.entity.primary_key if rules.entity else None
    return {
        "meta": {
            "dateTime": format_timestamp(notification.at),
            "user": notification.user,
            "uri": build_notification_uri(notification.id),
            "status": notification.status,
            "entityName": notification.type,
            "matchStepName": rules.stored.get("name", ""),
            "matchStepFlow": rules.stored.get("flow", ""),
            "label": ", ".join(
                (primary_key and _get_first_value(golden, primary_key)) or "undefined" for golden in values.values()
            ),
        },
        "thresholdLabel": notification.label,
        "uris": [{"uri": uri} for uri in values],
        "extractions": {
            uri: {name: _get_first_value(golden, property_name) for name, property_name in extract.items()}
            for uri, golden in values.items()
            if extract
        },
    }


def _get_first_value(values: dict[str, Any], name: str) -> str:
    """Return the first value of the property with name or path `name`, at any depth, as text."""
    value = values.get(name, next((item for path, item in values.items() if f".{name}." in f".{path}."), None))
    return format_scalar(value[0] if isinstance(value, list) else value)


def list_activities(tx: Transaction, uri: str) -> list[dict[str, Any]]:
    if (entity_id := name_resolution.parse_entity_id(uri)) is not None:
        ids = [entity_id]
    else:
        keys = np.array([hash_uri(uri)])
        ids = (
            []
            if visibility.get_unreadable_keys(tx, keys)
            else list({version.id for version in store_entity_versions.find_versions_containing(tx, keys)})
        )
    entity_versions = store_entity_versions.get_versions_as_of(tx, ids).values()
    document_format = (
        EntityTypeSession.open_for_read(tx, next(iter(entity_versions)).type).merge_config.stored.format
        if entity_versions
        else ""
    )
    return [
        {
            "auditUri": audit.uri,
            "type": audit.type,
            "label": f"{audit.type} by {audit.user}",
            "resultUri": audit.merged_uri,
            "wasDerivedFromUris": audit.records,
            "time": format_timestamp(audit.time),
        }
        for audit in list_audits(tx, ids, document_format)
        if entity_id is not None or uri in audit.records
    ]


def get_property_origins(tx: Transaction, uri: str, paths: Sequence[str]) -> dict[str, Any]:
    try:
        view = EntityView(tx, name_resolution.resolve_entity(tx, uri)) if uri.startswith(MERGED_URI_PREFIX) else None
    except NotFound:
        view = None
    details_by_path: dict[str, Any] = {}
    for origin in view.origins if view else ():
        for path, value in _iter_requested_values(origin.path, origin.value, paths):
            text = orjson.dumps(value).decode() if isinstance(value, dict) else format_scalar(value)
            details = details_by_path.setdefault(path, {}).setdefault(text, [])
            details += [_build_origin_detail(path, text, source, origin.rule) for source in origin.uris]
    return {
        path: {
            text: {
                "count": len(value_details),
                "details": value_details[0] if len(value_details) == 1 else value_details,
            }
            for text, value_details in values.items()
        }
        for path, values in details_by_path.items()
    }


def _iter_requested_values(path: str, value: Any, requested_paths: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Yield `value` if `path` is in `requested_paths`; otherwise yield its requested nested values."""
    if isinstance(value, list):
        for item in value:
            yield from _iter_requested_values(path, item, requested_paths)
    elif not requested_paths or any(f"{path}.".startswith(f"{name}.") for name in requested_paths):
        yield path, value
    elif isinstance(value, dict):
        # A structured value is wrapped in its type name, which paths omit.
        unwrapped = next(iter(value.values())) if len(value) == 1 else None
        for name, item in (unwrapped if isinstance(unwrapped, dict) else value).items():
            yield from _iter_requested_values(f"{path}.{name}", item, requested_paths)


def _build_origin_detail(path: str, text: str, source: str, rule: str) -> dict[str, Any]:
    return {
        "propertyID": md5(f"{source} {path} {text}".encode(), usedforsecurity=False).hexdigest(),
        "sourceName": source,
        "sourceLocation": source,
        "influencers": {"algorithm": "standard", "options": rule},
    }
