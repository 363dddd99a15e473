"""Build the virtual merged, notification and audit documents of entities, in Data Hub's formats."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow.compute as pc
from lxml.builder import ElementMaker

from goldhub.common import exact_json
from goldhub.common.errors import ProjectError
from goldhub.common.timestamps import format_timestamp
from goldhub.mastering.entity_type_session import get_module_project
from goldhub.mastering.entity_view import EntityView
from goldhub.mastering.name_resolution import parse_entity_id
from goldhub.model.database import Database
from goldhub.model.document import Document, DocumentFormat, Stamp
from goldhub.model.envelope import build_envelope, decode_document, parse_envelope_parts, resolve_stamp_headers
from goldhub.model.identifiers import (
    AUDIT_URI_PREFIX,
    MERGED_URI_PREFIX,
    NOTIFICATION_URI_PREFIX,
    format_public_id,
    parse_public_id,
)
from goldhub.model.interceptor_chain import InterceptorChain
from goldhub.model.xml import parse_xml, serialize_xml
from goldhub.model.xsd import to_json
from goldhub.store import document_reads, notifications, virtual_documents, visibility
from goldhub.store import entity_versions as store_entity_versions
from goldhub.store.database import Transaction
from goldhub.store.entity_versions import EntityVersion
from goldhub.store.notifications import Notification
from goldhub.store.virtual_documents import MasteredType
from goldhub.survivorship.headers import build_audit_headers, merge_headers, merge_triples

_SM_NAMESPACE, _PROV_NAMESPACE = "http://marklogic.com/smart-mastering", "http://www.w3.org/ns/prov#"
_SM = ElementMaker(namespace=_SM_NAMESPACE, nsmap={"sm": _SM_NAMESPACE})
_PROV = ElementMaker(namespace=_PROV_NAMESPACE, nsmap={"prov": _PROV_NAMESPACE})


@dataclass(frozen=True)
class Audit:
    uri: str
    type: str  # merge or rollback
    user: str
    time: datetime
    merged_uri: str
    records: list[str]  # URIs of the records that were merged or unmerged


def build_merged_uri(entity_id: int, document_format: str) -> str:
    return f"{MERGED_URI_PREFIX}{format_public_id('e', entity_id)}.{document_format}"


def build_notification_uri(notification_id: int) -> str:
    return f"{NOTIFICATION_URI_PREFIX}{format_public_id('n', notification_id)}.xml"


def parse_notification_id(text: str) -> int | None:
    """Return the numeric id in a notification's public id or URI, or None."""
    return parse_public_id("n", text.removeprefix(NOTIFICATION_URI_PREFIX).removesuffix(".xml"))


def get_notified_uris(tx: Transaction, notification: Notification, document_format: str) -> list[str]:
    """Return the URI of each side of `notification`: its merged document, or its only record."""
    entity_versions = store_entity_versions.get_versions_as_of(
        tx, [notification.left_entity, notification.right_entity]
    )
    uris = document_reads.get_uris(tx, np.array([notification.left_key, notification.right_key]))
    pairs = ((notification.left_entity, notification.left_key), (notification.right_entity, notification.right_key))
    return sorted(
        build_merged_uri(entity_id, document_format) if len(entity_versions[entity_id].keys) > 1 else uris[key]
        for entity_id, key in pairs
    )


def list_audits(tx: Transaction, entity_ids: Sequence[int], document_format: str) -> list[Audit]:
    """Return the merge and rollback audits of `entity_ids`, newest first."""
    history, audit_entries = store_entity_versions.list_versions(tx, list(entity_ids)), []
    retired_versions = {(version.id, version.retired_in): version for version in history}
    restricted_types = visibility.get_restricted_types(tx, "onAuditing")
    for version in reversed(history):
        if version.audit and version.type not in restricted_types and store_entity_versions.is_readable(tx, version):
            keys = version.keys
            if version.audit == "rollback" and (
                previous_version := retired_versions.get((version.id, version.revision))
            ):
                keys = sorted(set(previous_version.keys) - set(keys if len(keys) > 1 else ()))
            uri = f"{AUDIT_URI_PREFIX}{format_public_id('e', version.id)}-{version.revision}.xml"
            readable_keys = np.array(list(set(keys) - visibility.get_unreadable_keys(tx, np.array(keys))), np.int64)
            record_uris = sorted(document_reads.get_uris(tx, readable_keys).values())
            audit_entries.append(
                Audit(
                    uri,
                    version.audit,
                    version.user,
                    version.at,
                    build_merged_uri(version.id, document_format),
                    record_uris,
                )
            )
    return audit_entries


def build_merged_document(view: EntityView, mastered: MasteredType) -> Document:
    version, merge_config, rows = view.version, view.merge_config, view.rows
    headers, triples = [], []
    for row_index, (stamp_name, file) in enumerate(
        zip(rows.stamp_ids.tolist(), rows.rows["file"].to_pylist(), strict=True)
    ):
        stamp = rows.stamps[stamp_name]
        parts = {"headers": resolve_stamp_headers(stamp, file or stamp.file), "triples": stamp.triples}
        if stamp.shape == "plain":
            parts = parse_envelope_parts(document_reads.render_documents(view.tx, rows.take([row_index]))[0])
        headers.append(item if isinstance(item := parts.get("headers"), dict) else {})
        triples.append(item if isinstance(item := parts.get("triples"), list) else [])
    uri, time = build_merged_uri(version.id, mastered.format), format_timestamp(version.at)
    combined_headers = merge_headers(
        view.member_table, headers, merge_config.entity, merge_config.settings, get_module_project(view.tx)
    )
    audit_headers = build_audit_headers(
        uri, time, view.member_table, view.origins, merge_config.entity, merge_config.settings
    )
    document_format: DocumentFormat = "xml" if mastered.format == "xml" else "json"
    stamp = Stamp(
        view.session.database,
        "mapped",
        document_format,
        triples=_run_triple_merge(view) if merge_config.settings.triple_merge else merge_triples(triples),
        info=merge_config.stored.info or None,
    )
    events = ("onMerge", "onArchive") if version.archived else ("onMerge",)
    collections = mastered.apply_events(
        (stamp_name for item in rows.stamps.values() for stamp_name in item.collections), *events
    )
    metadata = {
        "datahubCreatedOn": time,
        "datahubCreatedBy": version.user,
        "datahubCreatedByStep": version.step or "",
    }
    metadata |= {"datahubCreatedByJob": version.job_id} if version.job_id else {}
    if document_format == "xml":
        value = _add_xml_merge_headers(build_envelope(stamp, combined_headers, version.golden or "{}"), audit_headers)
    else:
        value = build_envelope(stamp, combined_headers | audit_headers, version.golden or "{}")
    return Document(uri, value, document_format, collections, mastered.permissions, metadata)


def _run_triple_merge(view: EntityView) -> list[Any]:
    """Return the result of `function(options, documents, sources, tripleMerge)` for the entity's records."""
    settings, rows = view.merge_config.settings, view.rows.take(pc.sort_indices(view.rows.rows["uri"]))
    assert settings.triple_merge
    documents = document_reads.render_documents(view.tx, rows)
    sources = [
        {"documentUri": document.uri, "name": name}
        for document, name in zip(documents, rows.get_sources().to_pylist(), strict=True)
    ]
    options = deepcopy(settings.options)
    chain = InterceptorChain(get_module_project(view.tx), "tripleMerge", [settings.triple_merge])
    triples = chain.apply(options, list(map(decode_document, documents)), sources, options["tripleMerge"])
    try:
        return exact_json.loads(to_json(list(triples or ())))
    except TypeError:
        raise ProjectError("tripleMerge must return a list of triples as JSON values.") from None


def _add_xml_merge_headers(xml: bytes, audit_headers: dict[str, Any]) -> bytes:
    """Add `audit_headers` to an XML envelope, where they have their own namespace and structure."""
    root = parse_xml(xml)
    merges = (
        _SM("document-uri", entry["document-uri"], {"last-merge": entry["last-merge"]})
        for entry in audit_headers["merges"]
    )
    options = _SM("merge-options", _SM.value(audit_headers["merge-options"]["value"]))
    next(root.iterchildren("{*}headers")).extend([_SM.id(audit_headers["id"]), _SM.merges(*merges), options])
    return serialize_xml(root).encode()


def _get_merged_version(tx: Transaction, entity_id: int) -> EntityVersion | None:
    """Return the current version if it is a merge; otherwise the last merged version, if an unmerge archived it."""
    version = store_entity_versions.get_versions_as_of(tx, [entity_id]).get(entity_id)
    if version and len(version.keys) < 2:
        merged_versions = [
            past_version
            for past_version in store_entity_versions.list_versions(tx, [entity_id])
            if len(past_version.keys) > 1
        ]
        return merged_versions[-1] if merged_versions and merged_versions[-1].archived else None
    return version


def _build_notification_document(tx: Transaction, notification: Notification, mastered: MasteredType) -> Document:
    meta = (
        _SM.dateTime(format_timestamp(notification.at)),
        _SM.user(notification.user),
        _SM.status(notification.status),
        _SM.entityName(notification.type),
    )
    uris = (_SM("document-uri", uri) for uri in get_notified_uris(tx, notification, mastered.format))
    root = _SM.notification(_SM.meta(*meta), _SM("threshold-label", notification.label), _SM("document-uris", *uris))
    collections = mastered.apply_events((), "onNotification")
    return Document(
        build_notification_uri(notification.id),
        serialize_xml(root).encode(),
        "xml",
        collections,
        mastered.get_permissions("onNotification"),
    )


def _build_audit_document(audit: Audit, mastered: MasteredType) -> Document:
    def build_attribute(attribute: str, value: str) -> dict[str, str]:
        return {f"{{{_PROV_NAMESPACE}}}{attribute}": value}

    start_time = _PROV.startTime(format_timestamp(audit.time))
    activity = _PROV.activity(
        build_attribute("id", audit.uri),
        start_time,
        _PROV.type(audit.type),
        _PROV.label(f"{audit.type} by {audit.user}"),
    )
    entities = (
        _PROV.entity(build_attribute("id", uri), _PROV.label(uri)) for uri in (audit.merged_uri, *audit.records)
    )
    merged_reference = build_attribute("ref", audit.merged_uri)
    links = (
        _PROV.wasDerivedFrom(_PROV.generatedEntity(merged_reference), _PROV.usedEntity(build_attribute("ref", uri)))
        for uri in audit.records
    )
    root = _PROV.document(activity, _PROV.agent(build_attribute("id", audit.user)), *entities, *links)
    return Document(
        audit.uri,
        serialize_xml(root).encode(),
        "xml",
        mastered.apply_events((), "onAuditing"),
        mastered.get_permissions("onAuditing"),
    )


def build_virtual_documents(tx: Transaction, database: Database, uris: Sequence[str]) -> list[Document]:
    """Return the virtual documents that `uris` identify. Other URIs are ignored."""
    mastered = {items.type: items for items in virtual_documents.get_mastered_types(tx, database)}
    items = []
    for uri in uris:
        if uri.startswith(MERGED_URI_PREFIX) and (numeric_id := parse_entity_id(uri)) is not None:
            version = _get_merged_version(tx, numeric_id)
            if version and version.type in mastered and store_entity_versions.is_readable(tx, version):
                items.append(build_merged_document(EntityView(tx, version), mastered[version.type]))
        elif (numeric_id := parse_notification_id(uri)) is not None:
            matching_notifications = notifications.get_notifications(tx, [numeric_id])
            items += [
                _build_notification_document(tx, notification, mastered[notification.type])
                for notification in matching_notifications
                if notification.type in mastered
            ]
        elif (numeric_id := parse_public_id("e", uri.removeprefix(AUDIT_URI_PREFIX).partition("-")[0])) is not None:
            mastered_types = [
                mastered[entity_version.type]
                for entity_version in store_entity_versions.get_versions_as_of(tx, [numeric_id]).values()
                if entity_version.type in mastered
            ]
            items += [
                _build_audit_document(audit, mastered_type)
                for mastered_type in mastered_types
                for audit in list_audits(tx, [numeric_id], mastered_type.format)
                if audit.uri == uri
            ]
    return [document for document in items if document.uri in uris]
