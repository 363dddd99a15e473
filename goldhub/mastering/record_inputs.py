"""Convert stored rows to the inputs of the matcher and of survivorship."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common import exact_json
from goldhub.common.arrays import BoolArray
from goldhub.mastering.entity_type_session import EntityTypeSession, get_merge_config, get_module_project
from goldhub.mastering.match_interceptors import compute_interceptor_columns
from goldhub.mastering.pin_assignment import SerializedPin
from goldhub.mastering.reference_targets import compute_reference_columns
from goldhub.mastering.stored_rules import MergeConfig
from goldhub.matching.interface import FILTER_COLUMN, SOURCE_COLUMN, Records
from goldhub.model import instance_columns
from goldhub.model.document import Chunk, Stamp
from goldhub.model.entity import Entity, LeafProperty
from goldhub.model.identifiers import Int64Array, find_key_indices
from goldhub.model.merge_settings import MergeSettings
from goldhub.model.posted_values import POSTED_TIME_HEADER
from goldhub.model.project import Project
from goldhub.model.query import MATCH_ALL, Collections, Query
from goldhub.model.rule_target import RuleTarget, to_key_path
from goldhub.store import decisions, document_reads, entities, mastering, stamps
from goldhub.store.database import Transaction
from goldhub.store.entity_versions import EntityVersion
from goldhub.store.selection import DocumentSelection
from goldhub.survivorship.golden_records import build_golden_records


@dataclass(frozen=True)
class MatchInput:
    """Records that take part in matching."""

    rows: Chunk
    selected: BoolArray  # by a match step's query, now or earlier; unselected records can only be match candidates


def evaluate_query(session: EntityTypeSession, query: Query, rows: Chunk, job_id: str | None = None) -> BoolArray:
    """Return a mask of the `rows` that `query` selects, using their collections as written."""
    if job_id is None and (isinstance(query, Collections) or query == MATCH_ALL):
        collection_names = set(query.names) if isinstance(query, Collections) else None
        matching_stamps = [
            stamp_name
            for stamp_name, stamp in rows.stamps.items()
            if collection_names is None or collection_names.intersection(stamp.collections)
        ]
        return np.isin(rows.stamp_ids, matching_stamps)
    selection = DocumentSelection(session.database, query, job_id=job_id, entity_type=session.type)
    selected_keys = (
        selection.read_by_keys(session.tx, rows.keys).keys if len(rows) < 50_000 else selection.get_keys(session.tx)
    )
    return find_key_indices(rows.keys, selected_keys) >= 0


def evaluate_source_query(session: EntityTypeSession, rows: Chunk) -> BoolArray:
    """Return a mask of the `rows` that the match step's source query selects."""
    stored = session.rules.stored
    selected = evaluate_query(session, session.rules.query, rows, stored.get("job"))
    if limit := stored.get("limit"):
        order = pc.sort_indices(rows.rows["uri"]).to_numpy()
        selected[order[selected[order]][limit:]] = False
    return selected


def build_match_input(session: EntityTypeSession, rows: Chunk) -> MatchInput:
    """Return the `rows` that take part in matching. As in Data Hub, only a record of the same format can match one."""
    selected = evaluate_source_query(session, rows)
    if not selected.all():
        unselected_indices = np.flatnonzero(~selected)
        previously_selected_keys = entities.get_member_keys(
            session.tx, session.type, rows.keys[unselected_indices], selected=True
        )
        selected[unselected_indices] = find_key_indices(rows.keys[unselected_indices], previously_selected_keys) >= 0
    formats = session.rules.stored.get("formats", ())
    is_eligible = selected | np.isin(
        rows.stamp_ids, [stamp_name for stamp_name, stamp in rows.stamps.items() if stamp.format in formats]
    )
    return MatchInput(rows if is_eligible.all() else rows.filter(is_eligible), selected[is_eligible])


def _extract_xpath_columns(tx: Transaction, rows: Chunk, targets: Mapping[str, RuleTarget]) -> dict[str, pa.Array]:
    if not targets:
        return {}
    from goldhub.model.xpath.expression import select_document_values

    values_by_column: dict[str, list[list[str]]] = {name: [] for name in targets}
    for start in range(0, len(rows), 5000):
        for document in document_reads.render_documents(tx, Chunk(rows.rows.slice(start, 5000), rows.stamps)):
            for name, target in targets.items():
                values_by_column[name].append(select_document_values(document, target.xpath, target.namespaces))
    return {name: pa.array(values, pa.list_(pa.string())) for name, values in values_by_column.items()}


def to_match_records(
    session: EntityTypeSession, rows: Chunk, column_names: list[str], focus: BoolArray | None = None
) -> Records:
    rules = session.rules
    derived_columns = _extract_xpath_columns(session.tx, rows, rules.xpaths) | {SOURCE_COLUMN: rows.get_sources()}
    if rules.settings.filter_query:
        passes_filter = evaluate_query(session, rules.settings.filter_query, rows)
        derived_columns[FILTER_COLUMN] = pa.array(np.full(len(rows), "x"), pa.string(), mask=~passes_filter)
    derived_columns |= compute_interceptor_columns(session, rows, lambda query: evaluate_query(session, query, rows))
    property_paths = [name for name in column_names if name not in derived_columns]
    leaves = [
        rules.leaves.get(name) or LeafProperty(name, tuple(name.split(".")), "string", True) for name in property_paths
    ]
    table = instance_columns.extract_columns(rows.rows["content"], leaves)
    for name, column in derived_columns.items():
        table = table.append_column(name, column)
    return Records(table, rows.keys, None if focus is None or focus.all() else focus)


def get_root_stamps(tx: Transaction, stamps_by_name: Mapping[int, Stamp]) -> dict[int, Stamp]:
    """Map each stamp to the stamp of the document it was originally derived from, usually the ingested one."""
    root_stamps = dict(stamps_by_name)
    while parents := stamps.read_stamps(tx, {stamp.parent for stamp in root_stamps.values() if stamp.parent}):
        root_stamps = {name: parents.get(stamp.parent or 0, stamp) for name, stamp in root_stamps.items()}
    return root_stamps


def get_load_times(tx: Transaction, rows: Chunk) -> dict[int, datetime]:
    """Return, by stamp, when its records were first loaded into a hub. Remapping does not change that time."""
    root_stamps = get_root_stamps(tx, rows.stamps)
    revisions = {name: stamp.written.revision for name, stamp in root_stamps.items() if stamp.written}
    start_times = mastering.get_step_start_times(tx, sorted(set(revisions.values())))
    load_times = {name: start_times[revision] for name, revision in revisions.items()}
    for name, stamp in root_stamps.items():
        with suppress(KeyError, ValueError):  # an imported document has its creation time in its metadata
            created_on = datetime.fromisoformat(stamp.metadata["datahubCreatedOn"])
            load_times[name] = created_on if created_on.tzinfo else created_on.replace(tzinfo=UTC)
    return load_times


def to_member_table(
    tx: Transaction, rows: Chunk, entity_ids: Int64Array, targets: Mapping[str, RuleTarget]
) -> pa.Table:
    columns = {"entity": entity_ids, "uri": rows.rows["uri"], "source": rows.get_sources()}
    columns["time"] = rows.expand_stamp_values(get_load_times(tx, rows), pa.timestamp("us", "UTC"))
    posted_times = {
        name: stamp.written.timestamp if stamp.written and POSTED_TIME_HEADER in stamp.headers else None
        for name, stamp in get_root_stamps(tx, rows.stamps).items()
    }
    if any(posted_times.values()):
        columns["posted_time"] = rows.expand_stamp_values(posted_times, pa.timestamp("us", "UTC"))
    return pa.table(columns | {"content": rows.rows["content"]} | _extract_xpath_columns(tx, rows, targets))


def compute_golden_records(
    members: pa.Table,
    entity: Entity | None,
    settings: MergeSettings,
    pins: Sequence[SerializedPin],
    project: Project,
) -> pa.Table:
    """Return the columns of a new version of each entity, in order of id: `golden` as JSON text, and its references.

    Values in `pins` are JSON text, because an exact number cannot be pickled and this may run on a cluster.
    """
    decoded_pins = [(entity_id, path, exact_json.decode_with_fragments(text)) for entity_id, path, text in pins]
    golden = build_golden_records(members, entity, settings, decoded_pins, project)["golden"]
    return pa.table({"golden": golden, **compute_reference_columns(entity, members, golden, pins)})


def compute_golden_record(
    tx: Transaction, merge_config: MergeConfig, entity_id: int, rows: Chunk, pins: Sequence[SerializedPin]
) -> pa.Table:
    members = to_member_table(tx, rows, np.full(len(rows), entity_id), merge_config.settings.xpaths)
    return compute_golden_records(members, merge_config.entity, merge_config.settings, pins, get_module_project(tx))


def get_applied_pins(tx: Transaction, version: EntityVersion) -> list[SerializedPin]:
    """Return the pins whose values appear in the golden record of `version`."""
    assert version.rules
    entity, golden = get_merge_config(tx, version.rules).entity, orjson.loads(version.golden or "{}")
    applied_pins: dict[str, str] = {}
    for pin in decisions.find_decisions(tx, version.type, np.array(version.keys), include_undone=True):
        end_revision = min(filter(None, (pin.lifted_in, pin.undone_in)), default=None)
        retired_revision = version.retired_in or math.inf
        if (
            pin.kind == "pin"
            and pin.path
            and pin.revision < retired_revision
            and (end_revision is None or end_revision >= retired_revision)
        ):
            text = pin.value or "null"
            # otherwise it went to another entity in a split
            if _has_value_at(golden, to_key_path(entity, pin.path), orjson.loads(text)):
                applied_pins.setdefault(pin.path, text)
    return [(version.id, path, text) for path, text in applied_pins.items()]


def _has_value_at(container: Any, keys: Sequence[str], value: Any) -> bool:
    if keys and isinstance(container, list):
        return all(_has_value_at(item, keys, value) for item in container)
    return (
        _has_value_at(container.get(keys[0]), keys[1:], value)
        if keys and isinstance(container, dict)
        else container == value
    )
