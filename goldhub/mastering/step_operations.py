"""Match, merge and unmerge documents using the settings of a step that the caller names."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from goldhub.common import exact_json
from goldhub.common.errors import Conflict, GoldhubError, NotFound, UsageError, format_suggestion
from goldhub.mastering import name_resolution, realtime_matching
from goldhub.mastering.datahub_documents import build_merged_document
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.entity_view import EntityView
from goldhub.mastering.merge_operation import set_merge_config
from goldhub.mastering.stewardship import Steward
from goldhub.mastering.stored_rules import MatchRules
from goldhub.model.database import Database
from goldhub.model.document import Chunk, Document
from goldhub.model.envelope import rows_to_chunk, split_envelope
from goldhub.model.identifiers import hash_uris
from goldhub.model.step import Step
from goldhub.model.xsd import to_json
from goldhub.store import document_reads, entity_versions, mastering, virtual_documents
from goldhub.store.database import Transaction

MatchRequest = tuple[str | Document, range]  # a record, and the indices of the matches to explain

_UNSAVED_URI = "/an unsaved document"


def match_documents(
    tx: Transaction, step: Step, requests: Sequence[MatchRequest], get_rules: Callable[[str], MatchRules]
) -> list[list[realtime_matching.Match]]:
    probe_groups: dict[tuple[str, str], dict[int, realtime_matching.Probe]] = {}
    for request_index, (record, explained_indices) in enumerate(requests):
        probe = replace(_build_probe(tx, step, record), explained_indices=explained_indices)
        [stamp] = probe.row.stamps.values()
        entity_type = step.entity_type or stamp.entity_type or ""
        if isinstance(record, Document):
            _check_property_names(record, get_rules(entity_type))
        probe_groups.setdefault((entity_type, stamp.format), {})[request_index] = probe
    matches_by_index: dict[int, list[realtime_matching.Match]] = {}
    for (entity_type, _), probes in probe_groups.items():
        session = realtime_matching.create_step_session(tx, step, get_rules(entity_type))
        matches_by_index |= zip(probes, realtime_matching.find_matches(session, list(probes.values())), strict=True)
    return [matches_by_index[request_index] for request_index in range(len(requests))]


def _check_property_names(document: Document, rules: MatchRules) -> None:
    """Raise UsageError for a misspelt property in the unsaved `document`, or if it has no property of the model.

    Other undeclared properties are allowed, as they are in a stored record.
    """
    if not (entity := rules.entity):
        return
    row, _ = split_envelope(replace(document, uri=_UNSAVED_URI), Database.FINAL)
    values = _unwrap_instance(exact_json.decode(row["content"]), entity.title)
    names = list(values) if isinstance(values, dict) else []
    absent_names = [name for name in entity.properties if name not in names]
    has_no_input = len(absent_names) == len(entity.properties) and not rules.xpaths
    for name in names:
        is_read = name in entity.properties or any(name in xpath for xpath in rules.xpaths)
        suggestion = "" if is_read else format_suggestion(name, absent_names)
        if suggestion or has_no_input:
            raise UsageError(f'{entity.title} has no property "{name}".{suggestion}')


def _unwrap_instance(values: Any, entity_type: str) -> Any:
    return values[entity_type] if isinstance(values, dict) and isinstance(values.get(entity_type), dict) else values


def _build_probe(tx: Transaction, step: Step, record: str | Document) -> realtime_matching.Probe:
    if isinstance(record, Document):
        return realtime_matching.Probe(_build_unsaved_row(tx, step, record))
    if name_resolution.parse_entity_id(record) is not None:
        version = name_resolution.resolve_entity(tx, record)
        golden = Document(_UNSAVED_URI, (version.golden or "{}").encode())
        return realtime_matching.Probe(_build_unsaved_row(tx, step, golden, version.type), excluded_keys=version.keys)
    if not len(
        row := document_reads.filter_readable(
            tx, document_reads.read_live(tx, step.source_database, hash_uris([record]))
        )
    ):
        raise NotFound(f'There is no document "{record}" in {step.source_database.label}.')
    return realtime_matching.Probe(row)


def _build_unsaved_row(tx: Transaction, step: Step, document: Document, entity_type: str | None = None) -> Chunk:
    """Convert `document`, an envelope or an entity's bare properties, to a one-row chunk."""
    row, stamp = split_envelope(replace(document, uri=document.uri or _UNSAVED_URI), step.source_database)
    values, entity_type = exact_json.decode(row["content"]), entity_type or stamp.entity_type or step.entity_type
    if not stamp.info and entity_type:
        values = _unwrap_instance(values, entity_type)
        stamp = replace(stamp, info={"title": entity_type})
    # Redact PII, or a user could test guesses of a hidden value by what they match.
    row["content"] = to_json(tx.access.pii.redact(entity_type, values)).decode()
    row["body"] = tx.access.pii.redact_document(document).value
    return rows_to_chunk([(row, stamp)])


def warm_up_matchers(tx: Transaction) -> None:
    """Warm up each entity type by matching one record and explaining its golden record."""
    for entity_type in mastering.list_mastered_types(tx):
        session = EntityTypeSession.open_for_read(tx, entity_type)
        with suppress(GoldhubError):  # a later request for this type reports the error
            if len(
                probe := document_reads.read_live(tx, session.database, mastering.get_any_member_key(tx, entity_type))
            ):
                realtime_matching.find_matches(session, [realtime_matching.Probe(probe, range(1))])
                _ = EntityView(tx, name_resolution.resolve_entity(tx, probe.rows["uri"][0].as_py())).origins


def merge_documents(tx: Transaction, uris: Sequence[str], step: Step | None) -> Document:
    """Merge `uris` with the rules of `step`, then restore the type's rules from its last flow."""
    steward = Steward(tx, uris, step)
    session, original_config = steward.session, steward.session.merge_config
    if step:
        set_merge_config(session, steward.build_merge_config(step))
    [entity_id] = steward.merge().entities
    tx.session.flush()
    [mastered] = (
        mastered_type
        for mastered_type in virtual_documents.get_mastered_types(tx, session.database)
        if mastered_type.type == session.type
    )
    document = build_merged_document(EntityView(tx, name_resolution.resolve_entity(tx, entity_id)), mastered)
    set_merge_config(session, original_config)
    return document


def unmerge_document(tx: Transaction, uri: str, remove: Sequence[str], block: bool, keep_audit: bool) -> list[str]:
    steward, entity_id = Steward(tx, [uri]), name_resolution.parse_entity_id(uri)
    assert entity_id is not None
    # An old id redirects to the entity that absorbed it, which the caller does not intend to unmerge.
    if len(entity_versions.get_versions_as_of(tx, [entity_id])[entity_id].keys) < 2:
        raise Conflict(f"{uri} is not a merged document now.")
    return steward.unmerge(remove, is_permanent=block, keep_audit=keep_audit).records
