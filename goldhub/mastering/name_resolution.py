"""Resolve user-supplied names: an entity by id or merged URI; a record by SOURCE/ID, id or URI."""

from datetime import datetime
from urllib.parse import quote

import numpy as np

from goldhub.common.errors import NotFound, UsageError
from goldhub.model.identifiers import MERGED_URI_PREFIX, format_public_id, hash_uri, parse_public_id
from goldhub.store import entity_versions, mastering, record_lookup, visibility
from goldhub.store.database import Transaction
from goldhub.store.entity_versions import EntityVersion
from goldhub.store.record_lookup import RecordIdentity


def parse_entity_id(text: str) -> int | None:
    return parse_public_id(
        "e", text.removeprefix(MERGED_URI_PREFIX).partition(".")[0] if text.startswith(MERGED_URI_PREFIX) else text
    )


def resolve_record(tx: Transaction, text: str) -> RecordIdentity:
    """Return the readable record that `text` identifies, preferring a live record to a deleted one."""
    if "\0" in text:
        raise NotFound("No record has a NUL in its name.")
    record_key = parse_public_id("r", text)
    candidates = record_lookup.find_by_keys(
        tx, np.array([hash_uri(text), *filter(None, [record_key])])
    ) or _find_records_by_id(tx, text)
    unreadable_keys = visibility.get_unreadable_keys(
        tx, np.array([candidate.key for candidate in candidates], np.int64)
    )
    candidates = [candidate for candidate in candidates if candidate.key not in unreadable_keys]
    candidates = [candidate for candidate in candidates if candidate.live] or candidates
    candidates = [candidate for candidate in candidates if candidate.type] or candidates
    if not candidates:
        raise NotFound(f'There is no record "{text}". Name one as SOURCE/ID, by its id, or by its URI.')
    if len(candidates) > 1:
        choices = (
            [str(candidate) for candidate in candidates]
            if len(set(map(str, candidates))) > 1
            else [candidate.uri for candidate in candidates]
        )
        raise UsageError(f'"{text}" could be any of: {", ".join(sorted(choices)[:10])}. Name one of those.')
    return candidates[0]


def _find_records_by_id(tx: Transaction, text: str) -> list[RecordIdentity]:
    sources = record_lookup.list_sources(tx)
    source_id_pairs = [
        (source, text[len(source) + 1 :]) for source in sources if text.startswith((f"{source}/", f"{source}:"))
    ]
    for lookup_pairs in (source_id_pairs, [(source, text) for source in sources]):
        # Try the URIs that `goldhub master` assigns first, to avoid a table scan.
        uris = [
            f"/{entity_type}/{quote(source, safe='')}/{quote(record_id, safe='')}.json"
            for entity_type in mastering.list_mastered_types(tx)
            for source, record_id in lookup_pairs
        ]
        if candidates := record_lookup.find_by_keys(tx, np.array([hash_uri(uri) for uri in uris], np.int64)):
            return candidates
    candidates = record_lookup.find_by_record_ids(tx, [text, *(record_id for _, record_id in source_id_pairs)])
    return [candidate for candidate in candidates if (candidate.source, candidate.id) in source_id_pairs] or [
        record for record in candidates if record.id == text
    ]


def resolve_entity(tx: Transaction, text: str, time: datetime | None = None) -> EntityVersion:
    """Return the readable version of the entity or record named `text`, following merges. The entity may have ended."""
    if not entity_versions.is_readable(tx, version := _find_entity_version(tx, text, time)):
        raise NotFound(f'There is no entity "{text}" that your roles may read.')
    return version


def check_visible(tx: Transaction, text: str) -> None:
    """Raise NotFound unless the user may read the record named `text`, and its entity if it has one."""
    if parse_entity_id(text) is not None or entity_versions.get_entity_id(tx, resolve_record(tx, text).key) is not None:
        resolve_entity(tx, text)


def _find_entity_version(tx: Transaction, text: str, time: datetime | None) -> EntityVersion:
    entity_id = parse_entity_id(text)
    if entity_id is not None and (followed_version := entity_versions.resolve_redirects(tx, entity_id, time)):
        return followed_version
    if entity_id is not None and entity_versions.get_versions_as_of(tx, [entity_id]):
        raise NotFound(f"The entity {text} did not exist at that time.")
    try:
        record = resolve_record(tx, text)
    except NotFound:
        raise NotFound(f'There is no entity or record "{text}". Name a record as SOURCE/ID.') from None
    if time:
        ids = [version.id for version in entity_versions.find_versions_containing(tx, np.array([record.key]))]
        holding_versions = [
            version
            for version in entity_versions.get_versions_as_of(tx, ids, time).values()
            if record.key in version.keys
        ]
    else:
        entity_id = entity_versions.get_entity_id(tx, record.key)
        holding_versions = (
            [] if entity_id is None else list(entity_versions.get_versions_as_of(tx, [entity_id]).values())
        )
    if holding_versions:
        return holding_versions[0]
    if time or record.live:
        cause = "at that time" if time else "until a flow matches and merges it"
        raise NotFound(f"The record {record} has no entity {cause}.")
    former_versions = [
        past_version
        for past_version in entity_versions.find_versions_containing(tx, np.array([record.key]))[-1:]
        if entity_versions.is_readable(tx, past_version)
    ]
    hint = (
        f" For its past, see `goldhub history {format_public_id('e', former_versions[0].id)}`."
        if former_versions
        else ""
    )
    raise NotFound(f"The record {record} has no entity since it was deleted.{hint}")
