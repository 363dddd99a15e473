"""Stage, map, match and merge a single posted record immediately, without a flow."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from goldhub.common import exact_json
from goldhub.common.errors import Conflict, NotFound, UsageError, format_suggestion
from goldhub.documents import editing
from goldhub.mastering.entity_type_session import EntityTypeSession, resolve_entity_type
from goldhub.mastering.pinning import cast_property_value
from goldhub.mastering.realtime_matching import master_records
from goldhub.model.access import Access
from goldhub.model.database import Database
from goldhub.model.document import Chunk, Stamp
from goldhub.model.entity import Entity
from goldhub.model.identifiers import build_record_uris, format_public_id, hash_uris
from goldhub.model.posted_values import POSTED_COLLECTION, POSTED_TIME_HEADER, PostedValues, override_properties
from goldhub.model.xsd import to_json
from goldhub.profiling.data_quality import find_rejected_records
from goldhub.store import document_reads, documents, entity_versions, record_lookup, stamps
from goldhub.store.database import Transaction
from goldhub.store.predicates import get_required_collections


def upsert_record(
    tx: Transaction,
    access: Access,
    entity_type: str | None,
    source: str,
    record_id: str,
    values: dict[str, Any],
    *,
    is_partial: bool = False,
) -> dict[str, Any]:
    """Create or replace the record `source`/`record_id`. With `is_partial`, change only `values` of a stored one."""
    session = EntityTypeSession.open_for_update(tx, resolve_entity_type(tx, entity_type))
    if not (entity := session.rules.entity):
        raise UsageError("This needs an entity type that a flow has matched.")
    changes = _cast_values(entity, values)
    writer = _RecordWriter(session, access, entity, source, record_id)
    stored_values = writer.stored_values
    if is_partial and stored_values is None:
        raise NotFound(f'There is no {entity.title} record "{source}/{record_id}". Post it first.')
    if is_partial:
        for name in changes:
            if access.pii.is_property_hidden(entity.title, name):
                access.require_pii(f"{name} is pii.")
    else:
        if stored_values is not None and access.pii.paths.get(entity.title):
            access.require_pii("Replacing a record would drop its pii.")
        _check_not_mostly_omitted(stored_values or {}, changes)
        changes = dict.fromkeys(entity.properties) | changes
    new_values = override_properties(entity, stored_values or {}, changes)
    if not new_values:
        raise UsageError('"values" leaves the record with no value. To remove a record, delete it.')
    if message := find_rejected_records(pa.array([to_json(new_values).decode()]), entity).get(0):
        raise UsageError(message)
    if stored_values is None or to_json(new_values) != to_json(override_properties(entity, stored_values, {})):
        last_updated = session.merge_config.settings.last_updated if session.state.merge_rules else None
        writer.write_record(new_values, changes, has_own_time=bool(last_updated and changes.get(last_updated.path)))
    keys = hash_uris([writer.uri])
    master_records(session, keys)
    entity_id = entity_versions.get_entity_id(tx, int(keys[0]))
    entity_name = entity_id and format_public_id("e", entity_id)
    return {"uri": writer.uri, "entity": entity_name, "created": stored_values is None}


def _cast_values(entity: Entity, values: dict[str, Any]) -> dict[str, Any]:
    for name in values.keys() - entity.properties.keys():
        raise UsageError(f'{entity.title} has no property "{name}".{format_suggestion(name, entity.properties)}')
    if not values:
        raise UsageError(f'"values" is empty. Give at least one property of {entity.title}.')
    return {name: cast_property_value(entity.properties[name], value) for name, value in values.items()}


def _check_not_mostly_omitted(stored_values: dict[str, Any], values: dict[str, Any]) -> None:
    """Raise Conflict if a replacement omits most stored properties, since the caller probably meant an update."""
    omitted_names = [name for name in stored_values if name not in values]
    if 2 * len(omitted_names) > len(stored_values):
        raise Conflict(
            f"This would replace the whole record and clear {', '.join(omitted_names)}. To change only the given "
            "properties, use PATCH or Hub.update_record. To clear the others, set each to null."
        )


class _RecordWriter:
    """Writes one record to staging and to final, with the metadata of its source's other records."""

    def __init__(self, session: EntityTypeSession, access: Access, entity: Entity, source: str, record_id: str) -> None:
        self._session, self._tx, self._access = session, session.tx, access
        self._entity, self._source, self._record_id = entity, source, record_id
        self._template = stamps.get_latest_stamp(self._tx, entity.title, source)
        self.uri = self._find_uri()
        keys = hash_uris([self.uri])
        editing.get_updatable_stamps(self._tx, access, session.database, keys)
        self._stored = document_reads.read_live(self._tx, session.database, keys)
        self.stored_values = _decode_content(self._stored) if len(self._stored) else None

    def _find_uri(self) -> str:
        """Return the default URI, unless the source's steps assign other URIs and the record has one."""
        template_id = self._template and self._template.id
        sample = record_lookup.get_sample_record(self._tx, template_id) if template_id else None
        if sample and sample.id and sample.uri != self._build_default_uri(sample.id):
            for record in record_lookup.find_by_record_ids(self._tx, [self._record_id]):
                if record.live and (record.type, record.source) == (self._entity.title, self._source):
                    return record.uri
        return self._build_default_uri(self._record_id)

    def _build_default_uri(self, record_id: str) -> str:
        return build_record_uris(self._entity.title, pa.array([self._source]), pa.array([record_id]))[0].as_py()

    def write_record(self, values: dict[str, Any], changes: dict[str, Any], has_own_time: bool) -> None:
        """Store the record with `values`, of which the caller gave `changes`."""
        stamp, columns = self._build_record_stamp(), {"uri": [self.uri], "record_id": [self._record_id]}
        if self._session.database != Database.STAGING:
            staged = self._write_staged_row(values, changes, stamp, has_own_time)
            stamp = replace(stamp, parent=int(staged.stamp_ids[0]))
            if staged.rows["uri"][0].as_py() != self.uri:
                columns["parent_key"] = staged.keys.tolist()
        self._write_row(Chunk.from_columns(stamp, content=[to_json(values).decode()], **columns))

    def _build_record_stamp(self) -> Stamp:
        entity, session = self._entity, self._session
        template = next(iter(self._stored.stamps.values()), self._template)
        # The record needs a collection that the match step reads.
        default_collections = sorted({entity.title, *sorted(get_required_collections(session.rules.query) or ())[:1]})
        return Stamp(
            session.database,
            "mapped",
            collections=template.collections if template and len(self._stored) else default_collections,
            permissions=template.permissions if template else session.merge_config.stored.permissions,
            headers=self._build_headers(),
            info=entity.info,
            source=self._source,
        )

    def _build_headers(self) -> dict[str, Any]:
        return {"sources": [{"name": self._source}], "createdOn": "currentDateTime", "createdBy": "currentUser"}

    def _write_staged_row(
        self, values: dict[str, Any], changes: dict[str, Any], record_stamp: Stamp, has_own_time: bool
    ) -> Chunk:
        """Write the staging row from which the mapping step derives `values`, and return it."""
        stored_stamp = next(iter(self._stored.stamps.values()), None)
        keys = self._stored.get_parent_keys() if stored_stamp else hash_uris([self.uri])
        editing.get_updatable_stamps(self._tx, self._access, Database.STAGING, keys)
        staged = document_reads.read_live(self._tx, Database.STAGING, keys)
        if staged_stamp := next(iter(staged.stamps.values()), None):
            instance = _decode_content(staged)
            if not _is_mapped_json_row(staged_stamp, stored_stamp) or not isinstance(instance, dict):
                raise Conflict(
                    f'The record "{self._source}/{self._record_id}" is derived from an XML or whole document, or by '
                    f"custom code, so the next run would revert this change. Change {staged.rows['uri'][0]} in staging."
                )
            row = staged.rows.select(["uri", "file", "line"]).to_pydict()
        else:
            instance, row = {}, {"uri": [self.uri]}
            staged_stamp = self._build_staged_stamp(record_stamp)
        source_columns, previous = PostedValues.split_instance(instance)
        is_derived = bool(source_columns and stored_stamp and stored_stamp.parent)
        names = {*(previous.values if previous else ()), *changes} if is_derived else self._entity.properties.keys()
        posted_values = {name: values.get(name) for name in self._entity.properties if name in names}
        headers = {name: value for name, value in staged_stamp.headers.items() if name != POSTED_TIME_HEADER}
        stamp = Stamp(
            Database.STAGING,
            "ingested",
            collections=list(dict.fromkeys([*staged_stamp.collections, POSTED_COLLECTION])),
            permissions=staged_stamp.permissions,
            headers=headers if has_own_time else headers | {POSTED_TIME_HEADER: "currentDateTime"},
            triples=staged_stamp.triples,
            metadata=staged_stamp.metadata,
            source=self._source,
            file=staged_stamp.file,
        )
        content = to_json(PostedValues(self._entity.title, posted_values, source_columns).to_instance()).decode()
        self._write_row(chunk := Chunk.from_columns(stamp, record_id=[self._record_id], content=[content], **row))
        return document_reads.read_live(self._tx, Database.STAGING, chunk.keys)

    def _build_staged_stamp(self, record_stamp: Stamp) -> Stamp:
        """Return the stamp of a new staging row: in its source's collections, if a mapping step reads those."""
        parent_id = self._template and self._template.parent
        sibling = stamps.read_stamps(self._tx, [parent_id]).get(parent_id) if parent_id else None
        is_mapped = sibling and _is_mapped_json_row(sibling, self._template)
        return Stamp(
            Database.STAGING,
            collections=sibling.collections if sibling and is_mapped else (),
            permissions=(sibling or record_stamp).permissions,
            headers=self._build_headers(),
        )

    def _write_row(self, chunk: Chunk) -> None:
        if documents.write_documents(self._tx, chunk).erased:
            raise Conflict("This record was erased, so it cannot be stored again.")


def _is_mapped_json_row(staged_stamp: Stamp, record_stamp: Stamp | None) -> bool:
    """Return whether a row with `staged_stamp` can hold posted values that a built-in mapping step applies."""
    is_mapped = record_stamp is None or (record_stamp.shape, record_stamp.format) == ("mapped", "json")
    return is_mapped and (staged_stamp.shape, staged_stamp.format) == ("ingested", "json")


def _decode_content(row: Chunk) -> Any:
    return exact_json.decode(row.rows["content"][0].as_py() or "null")
