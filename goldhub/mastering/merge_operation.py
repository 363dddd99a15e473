"""Apply pending clusters in one transaction: write entities, golden records, members and notifications."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.arrays import BoolArray
from goldhub.common.map_function import MapFunction
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.mastering import households, pin_assignment, record_inputs
from goldhub.mastering.custom_actions import schedule_actions
from goldhub.mastering.entity_layout import EntityLayout, build_entity_layout
from goldhub.mastering.entity_type_session import EntityTypeSession, get_module_project
from goldhub.mastering.pending_clusters import PendingClusters
from goldhub.mastering.pin_assignment import PinAssignment
from goldhub.mastering.stored_rules import MergeConfig
from goldhub.model.document import Chunk
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array, find_key_indices, hash_uris
from goldhub.model.references import build_household_leaf, list_reference_properties
from goldhub.store import decisions, documents, entities, mastering, notifications, references, views

_PARTITION_RECORD_COUNT = 100_000  # records
_MAX_PENDING_PARTITIONS = 4  # merged partitions that may be queued for writing


def set_merge_config(session: EntityTypeSession, merge_config: MergeConfig) -> bool:
    """Set the entity type's merge rules. Return False if the SQL view could not be updated to the new model."""
    state, previous_config = session.state, session.state.merge_rules and session.merge_config
    if state.merge_rules == merge_config.stored.id:
        return True
    mastering.add_merge_rules(session.tx, merge_config.stored)
    state.merge_rules = merge_config.stored.id
    entity, household_options = merge_config.entity, merge_config.settings.households
    is_same_model = previous_config and previous_config.entity == entity
    if not entity or (previous_config and is_same_model and previous_config.settings.households == household_options):
        return True
    references.set_reference_properties(session.tx, session.type, list_reference_properties(entity))
    return views.create_golden_view(session.tx, entity, build_household_leaf(entity, household_options))


def write_versions(session: EntityTypeSession, versions: pa.Table, changed: BoolArray) -> int:
    """Write new entity `versions`, sorted by id, and return how many differ from the current version.

    The `born` column is null for a new entity. `changed` marks the entities whose records changed.
    """
    entity_ids, should_write = versions["id"].to_numpy(), changed.copy()
    if not changed.all():
        current_goldens = entities.read_golden_records(session.tx, entity_ids[~changed]).sort_by("id")
        should_write[~changed] = pc.not_equal(current_goldens["golden"], versions["golden"].filter(~changed)).to_numpy()
        should_write |= np.isin(entity_ids, references.find_changed_references(session.tx, versions.filter(~changed)))
        versions = versions.filter(should_write)
    if version_count := len(versions):  # accessing tx.revision allocates a revision, so skip it when nothing is written
        columns = dict(zip(versions.column_names, versions.columns, strict=True)) | {
            "born": versions["born"].fill_null(session.tx.revision),
            "type": pa.repeat(session.type, version_count),
            "rules": pa.repeat(session.state.merge_rules, version_count),
        }
        entities.add_versions(
            session.tx, pa.table(columns), entity_ids[should_write][versions["born"].is_valid().to_numpy()]
        )
    return version_count


def _take_rows(table: pa.Table, rows: Int64Array) -> pa.Table:
    """Return `rows` of `table` in table order. Arrow's `take` would first concatenate all chunks."""
    batches, rows = table.to_batches(), np.sort(rows)
    starts = np.cumsum([0, *map(len, batches[:-1])])
    rows_by_batch = zip(batches, starts, np.split(rows, np.searchsorted(rows, starts[1:])), strict=True)
    return pa.Table.from_batches(
        [batch.take(batch_rows - start) for batch, start, batch_rows in rows_by_batch], table.schema
    )


@dataclass(frozen=True)
class MergeResult:
    keys: Int64Array  # the records of the applied clusters
    entity_of_record: Int64Array
    layout: EntityLayout
    counts: dict[str, int]  # entity versions `written`, `merges`, and entities `ended`
    notes: list[str]  # for the user; they hold no record values
    reference_targets: Int64Array  # of the entities whose golden records were computed


def apply_clusters(
    session: EntityTypeSession,
    pending: PendingClusters,
    *,
    id_hints: pa.Table | None = None,
    refresh: bool = False,
    progress: ProgressCallback = discard_progress,
    map_partitions: MapFunction = map,
) -> MergeResult:
    """Write the `pending` clusters as entities.

    `id_hints` has the columns key and entity: former entity ids to restore. With `refresh`, the golden records of
    entities whose records are unchanged are recomputed too.
    """
    layout = build_entity_layout(pending, id_hints, partial(entities.read_existing_entities, session.tx))
    return _EntityWriter(session, pending, layout, progress, map_partitions).write_entities(refresh)


@dataclass
class _EntityWriter:
    session: EntityTypeSession
    pending: PendingClusters
    layout: EntityLayout
    progress: ProgressCallback
    map_partitions: MapFunction
    _written_count: int = 0
    _reference_targets: list[Int64Array] = field(default_factory=list)
    _household_features: list[pa.Table] = field(default_factory=list)

    def write_entities(self, refresh: bool) -> MergeResult:
        session, pending, layout = self.session, self.pending, self.layout
        pinned_keys = [key for decision in pending.active_decisions if decision.kind == "pin" for key in decision.keys]
        has_pins = ~layout.reduce_all_by_cluster(~np.isin(layout.keys, np.array(pinned_keys, np.int64)))
        previous_pins = pin_assignment.assign_pins_to_members(pending.active_decisions, pending.previous_members)
        pins = pin_assignment.assign_pins(
            previous_pins.pins, layout.keys, layout.entity_of_record, previous_pins.entity_ids
        )
        self._save_pin_parts(pins)
        computed_clusters = np.flatnonzero(layout.is_changed | refresh | has_pins)
        self._write_clusters(computed_clusters, pins)
        self._write_ended_entities()
        old_components = layout.get_previous_values("component")[layout.cluster_starts]
        component_changed = ~layout.is_changed & (old_components != layout.components.fill_null(0).to_numpy())
        entities.set_components(
            session.tx, layout.entity_ids[component_changed], layout.components.filter(component_changed).to_pylist()
        )
        old_ids = np.unique(pending.previous_members["entity"].to_numpy())
        self._replace_notifications(None if pending.is_full_run else old_ids)
        self._update_state(len(old_ids))
        self._update_households(layout.entity_ids[computed_clusters])
        if self._written_count > 10_000:
            documents.refresh_statistics(
                session.tx, "entity", "member", "notification", "match_bucket", "household_member"
            )
        counts = {
            "written": self._written_count,
            "merges": int(layout.is_merged.sum()),
            "ended": len(layout.id_assignment.ended_entities),
        }
        notes = pin_assignment.describe_newly_overridden_pins(previous_pins, pins)
        return MergeResult(
            layout.keys,
            layout.entity_of_record,
            layout,
            counts,
            notes,
            np.concatenate([EMPTY_KEYS, *self._reference_targets]),
        )

    def _update_households(self, computed_ids: Int64Array) -> None:
        if self.session.merge_config.settings.households:
            ended_ids = self.layout.id_assignment.ended_entities["id"].to_numpy()
            households.update_households(self.session, np.append(computed_ids, ended_ids), self._household_features)
        elif self.pending.is_full_run:
            households.remove_households(self.session)

    def _save_pin_parts(self, assignment: PinAssignment) -> None:
        stored_parts = {decision.id: decision.parts for decision in self.pending.active_decisions}
        for pin in assignment.pins:
            if pin.parts != stored_parts[pin.id]:
                decisions.save_pin_parts(self.session.tx, pin)

    def _write_ended_entities(self) -> None:
        ended_entities = self.layout.id_assignment.ended_entities
        columns = dict(zip(ended_entities.column_names, ended_entities.columns, strict=True))
        columns |= {"type": pa.repeat(self.session.type, len(ended_entities))}
        columns |= dict.fromkeys(("keys", "stamps"), pa.array([[]] * len(ended_entities), pa.list_(pa.int64())))
        entities.add_versions(self.session.tx, pa.table(columns), ended_entities["id"].to_numpy())

    def _update_state(self, previous_entity_count: int) -> None:
        state, pending = self.session.state, self.pending
        state.records += len(self.layout.keys) - len(pending.previous_members)
        state.entities += len(self.layout.entity_ids) - previous_entity_count
        state.version += 1
        if pending.watermark:
            state.merged_at, state.merged_definition = pending.watermark, state.definition
            temporary_ids = [
                decision.id for decision in pending.active_decisions if not decision.lasting and not decision.lifted_in
            ]
            decisions.lift_decisions(self.session.tx, temporary_ids)

    def _write_clusters(self, clusters: Int64Array, pins: PinAssignment) -> None:
        """Compute and write the golden records of `clusters`. One partition is written while the next is merged."""
        session, layout, rows = self.session, self.layout, self.pending.scope.rows
        merge_config, partitions = session.merge_config, self._partition_clusters(clusters)
        members = record_inputs.to_member_table(session.tx, rows, layout.entity_of_row, merge_config.settings.xpaths)
        compute_partition = partial(
            record_inputs.compute_golden_records,
            entity=merge_config.entity,
            settings=merge_config.settings,
            pins=pins.serialize_pins(),
            project=get_module_project(session.tx),
        )
        computed_tables = self.map_partitions(
            compute_partition,
            (_take_rows(members, layout.rows[layout.get_record_indices(partition)]) for partition in partitions),
        )
        writer = ThreadPoolExecutor(1, "merge")
        try:
            writes = [writer.submit(self._write_members)]
            for partition, computed in zip(partitions, computed_tables, strict=True):
                writes.append(writer.submit(self._write_partition, writes[-1], partition, computed))
                self._household_features.append(
                    households.compute_features(merge_config, layout.entity_ids[partition], computed["golden"])
                )
                if "reference_targets" in computed.column_names:
                    self._reference_targets.append(pc.list_flatten(computed["reference_targets"]).to_numpy())
                if len(writes) > _MAX_PENDING_PARTITIONS:
                    writes[-_MAX_PENDING_PARTITIONS - 1].result()
                self.progress("Golden records", len(writes) - 1, len(partitions))
            writes[-1].result()
        finally:
            writer.shutdown(cancel_futures=True)

    def _partition_clusters(self, clusters: Int64Array) -> list[Int64Array]:
        split_indices = (
            np.flatnonzero(np.diff(np.cumsum(self.layout.cluster_sizes[clusters]) // _PARTITION_RECORD_COUNT)) + 1
        )
        return [partition for partition in np.split(clusters, split_indices) if len(partition)]

    def _write_members(self) -> None:
        session, layout, scope = self.session, self.layout, self.pending.scope
        selected, old_keys = scope.selected[layout.rows], layout.previous_members["key"].to_numpy()
        lookup_keys = None if self.pending.is_full_run else old_keys
        unselected_keys = entities.get_member_keys(session.tx, session.type, lookup_keys, selected=False)
        differs = layout.expand_to_records(~layout.has_same_members) | (
            layout.get_previous_values("stamp") != layout.stamps
        )
        changed_indices = np.flatnonzero(differs | (selected == np.isin(layout.keys, unselected_keys)))
        changed_indices = changed_indices[np.argsort(layout.keys[changed_indices])]
        changed_rows = Chunk(
            scope.rows.rows.select(["stamp", "record_id", "uri"]).take(layout.rows[changed_indices]), scope.rows.stamps
        )
        inserted_members = {
            "key": layout.keys[changed_indices],
            "entity": layout.entity_of_record[changed_indices],
            "merged": layout.expand_to_records(layout.cluster_sizes > 1)[changed_indices],
            "selected": selected[changed_indices],
            "source": changed_rows.get_sources(),
            "record_id": pc.coalesce(changed_rows.rows["record_id"], changed_rows.rows["uri"]),
        }
        deleted_keys = old_keys[find_key_indices(old_keys, np.delete(layout.keys, changed_indices)) < 0]
        entities.replace_members(session.tx, session.type, deleted_keys, pa.table(inserted_members))

    def _write_partition(self, previous_write: Future[None], clusters: Int64Array, computed: pa.Table) -> None:
        previous_write.result()  # propagates a failed write through the queue, so nothing is written after it
        layout, id_assignment = self.layout, self.layout.id_assignment
        record_indices, cluster_numbers = layout.get_record_indices(clusters), layout.cluster_order[clusters]
        offsets = np.append(0, np.cumsum(layout.cluster_sizes[clusters])).astype(np.int32)
        versions = {
            "id": layout.entity_ids[clusters],
            "born": pa.array(
                id_assignment.creation_revisions[cluster_numbers], mask=~id_assignment.is_stored[cluster_numbers]
            ),
            "component": layout.components.take(clusters),
            "split_from": id_assignment.split_from.take(cluster_numbers),
            "audit": pc.if_else(layout.is_merged[clusters], "merge", None),
            "keys": pa.ListArray.from_arrays(offsets, layout.keys[record_indices]),
            "stamps": pa.ListArray.from_arrays(offsets, layout.stamps[record_indices]),
            **{name: computed[name] for name in computed.column_names},
        }
        self._written_count += write_versions(self.session, pa.table(versions), layout.is_changed[clusters])

    def _replace_notifications(self, entity_ids: Int64Array | None) -> None:
        session, pairs, rows = self.session, self.pending.resolution.pairs, self.pending.scope.rows
        sides = np.stack([pairs["left"].to_numpy(), pairs["right"].to_numpy()])
        sides = np.take_along_axis(sides, np.argsort(self.layout.entity_of_row[sides], axis=0), axis=0)
        (left, right), (left_key, right_key) = self.layout.entity_of_row[sides], rows.keys[sides]
        entity_id_strings = (pa.array(side).cast(pa.string()) for side in (left, right))
        notification_ids = hash_uris(
            pc.binary_join_element_wise(*entity_id_strings, pairs["action"], pairs["label"], " ")
        )
        columns = [notification_ids, left, right, left_key, right_key, pairs["score"], pairs["label"], pairs["action"]]
        inserted = notifications.replace_notifications(
            session.tx, session.type, entity_ids, pa.table(columns, schema=notifications.PAIRS_SCHEMA)
        )
        custom_action_ids = inserted.filter(pc.equal(inserted["action"], "custom"))["id"].to_numpy()
        if len(custom_action_ids):
            schedule_actions(session, custom_action_ids)
