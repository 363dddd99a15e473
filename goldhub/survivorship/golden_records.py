"""Compute golden records and the origin of each of their values. Both use the same ObjectMerger.

`members` has a row for each record: `entity` (int64), `uri`, `source`, `time` (timestamp), `content` (the instance's
properties as JSON text), and each of `settings.columns` (string or list of strings). An optional
`posted_time` (timestamp) overrides every other time of a record.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common import exact_json
from goldhub.common.arrays import IntArray
from goldhub.common.duckdb_engine import build_timestamp_sql, connect_duckdb
from goldhub.common.errors import ProjectError
from goldhub.common.kernels import parallel_map
from goldhub.model.entity import Entity
from goldhub.model.merge_settings import MergeSettings, MergeStrategy
from goldhub.model.project import Project
from goldhub.model.rule_target import KeyPath, to_key_path
from goldhub.survivorship import json_columns
from goldhub.survivorship.json_columns import encode_json
from goldhub.survivorship.object_merger import MergePlan, ObjectMerger
from goldhub.survivorship.property_grading import find_property_gradings, remove_flags_from_groups
from goldhub.survivorship.ranking import Members
from goldhub.survivorship.sorted_runs import Runs
from goldhub.survivorship.value_origins import ValueOrigin, explain_merge

Pin = tuple[int, str, Any]  # entity, dotted path, value

GOLDEN_SCHEMA = pa.schema({"entity": pa.int64(), "golden": pa.string()})

_BATCH_BYTES = 2 << 20  # of content, so that a batch's arrays stay in the processor's cache
_get_pin_entity = itemgetter(0)


def build_golden_records(
    members: pa.Table, entity: Entity | None, settings: MergeSettings, pins: Sequence[Pin], project: Project
) -> pa.Table:
    """Return a GOLDEN_SCHEMA table sorted by entity. A singleton's golden record is its own content."""
    plan, entity_ids = _build_plan(entity, settings, project), members["entity"].to_numpy()
    contents = members["content"].cast(json_columns.TEXT).combine_chunks()
    members = members.drop_columns("content").combine_chunks().append_column("content", contents)
    members, pins = _resolve_member_times(members, entity, settings), sorted(pins, key=_get_pin_entity)

    def merge_batch(rows: IntArray) -> pa.RecordBatch:
        runs = Runs(entity_ids[rows])
        ids, is_singleton = entity_ids[rows[runs.starts]], runs.sizes == 1
        golden = contents.take(rows[runs.starts[is_singleton]])
        if not is_singleton.all():
            ordered, texts = _sort_members(members.take(rows[~runs.expand_to_rows(is_singleton)]))
            position = np.where(is_singleton, np.cumsum(is_singleton), len(golden) + np.cumsum(~is_singleton)) - 1
            golden = pa.concat_arrays([golden, ObjectMerger(ordered, plan).merge(texts)]).take(position)
        batch_pins = pins[
            bisect_left(pins, ids[0], key=_get_pin_entity) : bisect_right(pins, ids[-1], key=_get_pin_entity)
        ]
        return pa.record_batch(
            [ids, _apply_pins(ids, golden, batch_pins, entity).cast(pa.string())], schema=GOLDEN_SCHEMA
        )

    batches = _split_batches(entity_ids, contents.nbytes / max(len(contents), 1))
    use_threads = len(batches) > 1 and not settings.functions  # a project's code need not be thread-safe
    return pa.Table.from_batches(parallel_map(merge_batch, batches, use_threads), GOLDEN_SCHEMA)


def compute_value_origins(
    members: pa.Table, entity: Entity | None, settings: MergeSettings, pins: Sequence[Pin], project: Project
) -> list[ValueOrigin]:
    """Return the origin and deciding rule of each value that `build_golden_records` selects for one entity's
    `members`.
    """
    plan = _build_plan(entity, settings, project)
    if len(members) == 1:
        plan = replace(plan, rules={}, groups=(), gradings={}, default=MergeStrategy(retain_duplicates=True))
    ordered, texts = prepare_members(members, entity, settings)
    merger = ObjectMerger(ordered, plan)
    merger.merge(texts)
    entity_id = members["entity"][0].as_py()
    return explain_merge(merger, [(path, value) for pin_entity_id, path, value in pins if pin_entity_id == entity_id])


def prepare_members(members: pa.Table, entity: Entity | None, settings: MergeSettings) -> tuple[Members, pa.Array]:
    """Return `members` in the deterministic tie-breaking order, and their contents."""
    return _sort_members(_resolve_member_times(members, entity, settings))


def _resolve_member_times(members: pa.Table, entity: Entity | None, settings: MergeSettings) -> pa.Table:
    """Return `members` with `time` in microseconds, taken from the record's last-updated value if it has one."""
    time = members["time"].cast(pa.int64()).to_numpy() * settings.use_load_time
    if settings.last_updated:
        rows, updated_times = _parse_updated_times(members, entity, settings)
        time[rows] = updated_times
    if "posted_time" in members.column_names:
        time = pc.coalesce(members["posted_time"].cast(pa.int64()), pa.array(time)).to_numpy()
    return members.drop_columns("time").append_column("time", [time])


def _sort_members(members: pa.Table) -> tuple[Members, pa.Array]:
    members = members.sort_by([("entity", "ascending"), ("uri", "ascending")])
    uri, source = (members[name].cast(pa.string()).combine_chunks() for name in ("uri", "source"))
    ordered = Members(Runs(members["entity"].to_numpy()).run_index, uri, source, members["time"].to_numpy())
    return ordered, members["content"].cast(json_columns.TEXT).combine_chunks()


def _build_plan(entity: Entity | None, settings: MergeSettings, project: Project) -> MergePlan:
    if errors := settings.find_errors(entity):
        raise ProjectError("\n".join(errors))
    gradings = find_property_gradings(entity, settings)
    flag_paths = {keys for keys, grading in gradings.items() if grading.flag_type}
    flag_strategy = MergeStrategy(max_values=1) if settings.default.code else settings.default
    rules = settings.get_instance_strategies(entity) | dict.fromkeys(flag_paths, flag_strategy)
    groups = remove_flags_from_groups(settings.groups, flag_paths)
    return MergePlan(rules, settings.default, entity, project, groups, gradings)


def _split_batches(entity_ids: IntArray, row_bytes: float) -> list[IntArray]:
    """Return batches of row indices sorted by entity, split only at entity boundaries."""
    order = np.argsort(entity_ids)
    starts = Runs(entity_ids[order]).starts
    return np.split(order, starts[Runs(starts * row_bytes // _BATCH_BYTES).starts])[1:]


def _parse_updated_times(
    members: pa.Table, entity: Entity | None, settings: MergeSettings
) -> tuple[IntArray, IntArray]:
    """Return the rows that have an ISO 8601 time at `lastUpdatedLocation`, and those times in microseconds."""
    if keys := settings.get_timestamp_key_path(entity):
        rows, texts = json_columns.find_values(members["content"].combine_chunks(), keys)
        texts = pc.utf8_trim(texts, '"')
    else:
        rows, texts = np.arange(len(members)), members[settings.columns[0]].combine_chunks()
        if pa.types.is_list(texts.type):
            rows, texts = pc.list_parent_indices(texts).to_numpy(), texts.flatten()
    relation = connect_duckdb().from_arrow(pa.table({"text": texts.cast(pa.string())}))
    times = relation.select(f"epoch_us({build_timestamp_sql('text')})").to_arrow_table().column(0)
    return rows[times.is_valid().to_numpy()], times.drop_null().to_numpy()


def _apply_pins(ids: IntArray, golden: pa.Array, pins: Sequence[Pin], entity: Entity | None) -> pa.Array:
    changed: dict[int, Any] = {}
    for entity_id, path, value in pins:
        row = int(np.searchsorted(ids, entity_id))
        if ids[row] == entity_id:
            record = changed[row] if row in changed else exact_json.decode_with_fragments(golden[row].as_py())
            changed[row] = _set_value(record, to_key_path(entity, path), value)
    if not changed:
        return golden
    texts = pa.array([encode_json(changed[row]) for row in sorted(changed)], json_columns.TEXT)
    return pc.replace_with_mask(golden, np.isin(np.arange(len(ids)), list(changed)), texts)


def _set_value(container: Any, keys: KeyPath, value: Any) -> Any:
    if not keys:
        return value
    if isinstance(container, list) and container:
        return [_set_value(item, keys, value) for item in container]
    container = container if isinstance(container, dict) else {}
    return container | {keys[0]: _set_value(container.get(keys[0]), keys[1:], value)}
