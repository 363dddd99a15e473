"""Read the relationships of one entity, and find the faults of an entity type's references."""

from collections.abc import Sequence
from datetime import datetime
from itertools import starmap
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.mastering.entity_type_session import get_merge_config
from goldhub.mastering.entity_view import EntityView
from goldhub.mastering.link_properties import LinkProperties
from goldhub.mastering.reference_targets import extract_record_targets
from goldhub.model.identifiers import Int64Array, format_public_id
from goldhub.model.references import ReferenceProperty, list_reference_properties
from goldhub.store import document_reads, entity_versions, households, mastering, references
from goldhub.store.database import Transaction
from goldhub.store.entity_versions import EntityVersion

type Json = dict[str, Any]


def list_visible_references(tx: Transaction) -> list[ReferenceProperty]:
    """Return the references of every mastered entity type, except those that would reveal PII to the user."""
    states = (mastering.get_state(tx, entity_type) for entity_type in mastering.list_mastered_types(tx))
    configs = (get_merge_config(tx, state.merge_rules) for state in states if state and state.merge_rules)
    properties = (prop for config in configs for prop in list_reference_properties(config.entity))
    return [prop for prop in properties if not prop.is_hidden(tx.access.pii)]


def describe_relationships(tx: Transaction, version: EntityVersion, time: datetime | None, page: slice) -> Json:
    """Return the links from and to `version` at `time`, its hierarchies and its household.

    Each list of linked entities has its `total`, and the `entities` in `page`.
    """
    link_properties, entity_ids = LinkProperties.for_type(tx, version.type), np.array([version.id])

    def build_listing(total: int, page_ids: list[int]) -> Json:
        return {"total": total, "entities": _describe_entities(tx, page_ids, time)}

    description: Json = {"id": format_public_id("e", version.id), "outgoing": [], "incoming": [], "hierarchies": []}
    outgoing = references.read_relationships(tx, link_properties.references, time, entity_ids).sort_by("ordinal")
    for prop in link_properties.references:
        if ids := outgoing.filter(pc.field("name") == prop.name)["target_entity"].to_pylist():
            listing = build_listing(len(ids), ids[page])
            description["outgoing"].append({"name": prop.name, "type": prop.reference.target_type, **listing})
    inbound_references = [prop for prop in list_visible_references(tx) if prop.reference.target_type == version.type]
    incoming = references.list_incoming(tx, version.id, inbound_references, time, page)
    for prop, listing in zip(inbound_references, starmap(build_listing, incoming), strict=True):
        if listing["total"]:
            description["incoming"].append({"name": prop.name, "type": prop.entity_type, **listing})
        ancestor_ids, has_cycle = _find_ancestors(tx, prop, version.id, time) if prop.is_hierarchy else ([], False)
        if prop.is_hierarchy and (ancestor_ids or listing["total"]):
            ancestors = _describe_entities(tx, ancestor_ids, time)
            hierarchy = {"name": prop.name, "ancestors": ancestors, "cycle": has_cycle, "children": listing}
            description["hierarchies"].append(hierarchy)
    description["household"] = None
    if link_properties.household_leaf:
        for household_id in households.read_household_ids(tx, version.type, time, entity_ids)["household"].to_pylist():
            members = households.list_members(tx, version.type, household_id, time)
            listing = build_listing(len(members), members[page].tolist())
            description["household"] = {"id": format_public_id("h", household_id), **listing}
    return description


def _find_ancestors(
    tx: Transaction, prop: ReferenceProperty, entity_id: int, time: datetime | None
) -> tuple[list[int], bool]:
    """Return the ancestors of `entity_id`, its parent first, and whether they end in a cycle."""
    path = {entity_id: None}
    while parents := references.read_relationships(tx, [prop], time, np.array([entity_id]))[
        "target_entity"
    ].to_pylist():
        if (entity_id := parents[0]) in path:
            return list(path)[1:], True
        path[entity_id] = None
    return list(path)[1:], False


def _describe_entities(tx: Transaction, entity_ids: list[int], time: datetime | None) -> list[Json]:
    versions = entity_versions.get_versions_as_of(tx, entity_ids, time)
    return [
        {
            "id": format_public_id("e", version.id),
            "type": version.type,
            "golden": EntityView(tx, version).golden,
        }
        for version in map(versions.__getitem__, entity_ids)
    ]


def check_reference(tx: Transaction, prop: ReferenceProperty, limit: int | None) -> Json:
    """Return the number of entities that `prop` links, of those with each problem, and `limit` problems of each type.

    An entity has a *dangling* value if no record has that id, a *conflict* if its records name different entities
    where only one is allowed, and is on a *cycle* if it is its own ancestor.
    """
    rows = references.read_resolved_targets(tx, prop)
    rows = rows.sort_by([("entity", "ascending"), ("ordinal", "ascending"), ("target_entity", "ascending")])
    dangling = rows.filter(pc.field("target_entity").is_null())
    links = rows.filter(pc.field("target_entity") != pc.field("entity"))
    linked_ids, first_rows = np.unique(links["entity"].to_numpy(), return_index=True)
    target_counts = links.group_by("entity").aggregate([("target_entity", "count_distinct")])
    conflicts = target_counts.filter((pc.field("target_entity_count_distinct") > 1) & pc.scalar(not prop.leaf.many))
    parent_ids = links["target_entity"].to_numpy()[first_rows]
    problem_ids = {
        "dangling": np.unique(dangling["entity"].to_numpy()),
        "conflict": np.sort(conflicts["entity"].to_numpy()),
        "cycle": _find_cycle_members(linked_ids, parent_ids) if prop.is_hierarchy else linked_ids[:0],
    }
    problem_rows = {"dangling": dangling, "conflict": links, "cycle": links.take(first_rows)}
    return {
        "type": prop.entity_type,
        "name": prop.name,
        "target_type": prop.reference.target_type,
        "linked": len(linked_ids),
        "self_references": len(rows.filter(pc.field("target_entity") == pc.field("entity"))["entity"].unique()),
        **{problem_type: len(ids) for problem_type, ids in problem_ids.items()},
        "problems": [
            {"problem": problem_type, **problem}
            for problem_type, ids in problem_ids.items()
            for problem in _describe_targets(
                tx, prop, problem_rows[problem_type].filter(pc.field("entity").isin(pa.array(ids[:limit])))
            )
        ],
    }


def _find_cycle_members(child_ids: Int64Array, parent_ids: Int64Array) -> Int64Array:
    """Return the sorted `child_ids` that are their own ancestor, by pointer doubling."""
    root = len(child_ids)  # stands for every entity without a parent, and is its own ancestor
    indices = np.searchsorted(child_ids, parent_ids)
    ancestors = np.append(np.where(np.append(child_ids, 0)[indices] == parent_ids, indices, root), root)
    for _ in range(root.bit_length()):
        ancestors = ancestors[ancestors]
    return child_ids[np.setdiff1d(ancestors, [root])]


def _describe_targets(tx: Transaction, prop: ReferenceProperty, rows: pa.Table) -> list[Json]:
    """Return an entry for each of `rows`, with the record and the value that its target was computed from."""
    versions = entity_versions.get_versions_as_of(tx, np.unique(rows["entity"].to_numpy()))
    origins = _find_target_origins(tx, prop, list(versions.values())) if versions else {}
    return [
        {
            "entity_id": format_public_id("e", row["entity"]),
            # Only a pinned value has no record.
            **origins.get((row["entity"], row["target"]), {"record": None, "value": None}),
            "to_entity_id": None if row["target_entity"] is None else format_public_id("e", row["target_entity"]),
        }
        for row in rows.to_pylist()
    ]


def _find_target_origins(
    tx: Transaction, prop: ReferenceProperty, versions: Sequence[EntityVersion]
) -> dict[tuple[int, int], Json]:
    entity_of_key = {key: version.id for version in versions for key in version.keys}
    stamps = np.array([stamp for version in versions for stamp in version.stamps], np.int64)
    records = document_reads.read_versions(tx, np.array(list(entity_of_key), np.int64), stamps)
    sources = records.get_sources()
    names = pc.coalesce(pc.binary_join_element_wise(sources, records.rows["record_id"], "/"), records.rows["uri"])
    found = extract_record_targets(prop, records.rows["content"], sources)
    columns = (records.keys[found.rows].tolist(), found.targets.tolist(), names.take(found.rows).to_pylist())
    return {
        (entity_of_key[key], target): {"record": name, "value": value}
        for key, target, name, value in zip(*columns, found.values.to_pylist(), strict=True)
    }
