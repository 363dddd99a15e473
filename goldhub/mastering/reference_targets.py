"""Compute the reference targets and aliases that an entity version stores, from its records, golden record and pins.

`members` has a row for each record, with the columns `entity`, `source` and `content`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.arrays import BoolArray, build_lists
from goldhub.mastering.pin_assignment import SerializedPin
from goldhub.model import instance_columns
from goldhub.model.entity import Entity, LeafProperty
from goldhub.model.identifiers import Int64Array, build_record_uris, hash_uris
from goldhub.model.references import ReferenceProperty, list_reference_properties
from goldhub.profiling.data_quality import flatten_values
from goldhub.survivorship.sorted_runs import Runs

type Texts = pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class RecordTargets:
    """The values of one reference in a list of records, with one entry per value."""

    rows: Int64Array
    values: pa.Array
    targets: Int64Array


def extract_record_targets(prop: ReferenceProperty, contents: Texts, sources: Texts) -> RecordTargets:
    rows, values = _extract_values(contents, prop.leaf)
    return RecordTargets(rows, values, _hash_targets(prop, values, _combine_chunks(sources).take(rows)))


def extract_aliases(entity: Entity, join_property: str, contents: Texts) -> tuple[Int64Array, Int64Array]:
    """Return the row and the alias of each value of `join_property` in `contents`."""
    leaf = next((leaf for leaf in entity.get_leaves() if leaf.path == join_property), None)
    rows, values = _extract_values(contents, leaf) if leaf else (np.empty(0, np.int64), pa.array([], pa.string()))
    return rows, _hash_aliases(entity.title, join_property, values)


def compute_reference_columns(
    entity: Entity | None, members: pa.Table, golden: Texts, pins: Sequence[SerializedPin]
) -> dict[str, pa.Array]:
    """Return those of `REFERENCE_COLUMNS` that `entity` uses, with a row per entity in order of id, as in `golden`."""
    properties = list_reference_properties(entity)
    if not entity or not (properties or entity.join_properties):
        return {}
    entity_ids, entity_of_member = np.unique(members["entity"].to_numpy(), return_inverse=True)
    columns = {}
    if properties:
        parts = [_rank_targets(prop, members, entity_ids, entity_of_member, golden, pins) for prop in properties]
        entity_indices, targets = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        property_ids = np.repeat([prop.id for prop in properties], [len(indices) for indices, _ in parts])
        for name, values in (("reference_properties", property_ids), ("reference_targets", targets)):
            columns[name] = build_lists(entity_indices, values, len(entity_ids))
    if entity.join_properties:
        parts = [extract_aliases(entity, name, members["content"]) for name in entity.join_properties]
        rows, aliases = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        pairs = np.unique(np.stack([entity_of_member[rows], aliases]), axis=1)
        columns["aliases"] = build_lists(pairs[0], pairs[1], len(entity_ids))
    return columns


def _rank_targets(
    prop: ReferenceProperty,
    members: pa.Table,
    entity_ids: Int64Array,
    entity_of_member: Int64Array,
    golden: Texts,
    pins: Sequence[SerializedPin],
) -> tuple[Int64Array, Int64Array]:
    """Return the entity index and the target of each distinct target of `prop`, with each entity's best first.

    A single-valued reference starts with the value that survived. An array keeps the order of its items.
    """
    record_targets = extract_record_targets(prop, members["content"], members["source"])
    entity_indices, targets = entity_of_member[record_targets.rows], record_targets.targets
    ranks = np.arange(len(targets)) - np.searchsorted(record_targets.rows, record_targets.rows)
    is_pinned = np.isin(entity_ids, _find_pinned_entities(prop, pins))
    needs_golden = is_pinned[entity_indices] | (
        (np.bincount(entity_indices, minlength=len(entity_ids))[entity_indices] > 1) & (not prop.leaf.many)
    )
    if needs_golden.any() or is_pinned.any():
        golden_rows = np.union1d(entity_indices[needs_golden], np.flatnonzero(is_pinned))
        rows, golden_values = _extract_values(golden.take(golden_rows), prop.leaf)
        rows = golden_rows[rows]
        is_golden = _find_shared_pairs(entity_indices, record_targets.values, rows, golden_values)
        ranks = np.where(needs_golden & ~is_golden, ranks + len(ranks), ranks)
        is_added = is_pinned[rows] & ~_find_shared_pairs(rows, golden_values, entity_indices, record_targets.values)
        added_targets = [
            _hash_pinned_value(prop, value, members["source"].filter(entity_of_member == row))
            for row, value in zip(rows[is_added].tolist(), golden_values.filter(is_added).to_pylist(), strict=True)
        ]
        is_retained = is_golden | ~is_pinned[entity_indices]
        entity_indices = np.append(entity_indices[is_retained], rows[is_added])
        targets = np.append(targets[is_retained], np.array(added_targets, np.int64))
        ranks = np.append(ranks[is_retained], np.flatnonzero(is_added))
    order = np.lexsort((ranks, targets, entity_indices))
    order = order[Runs(entity_indices[order], targets[order]).starts]
    order = order[np.argsort(ranks[order], kind="stable")]
    return entity_indices[order], targets[order]


def _find_pinned_entities(prop: ReferenceProperty, pins: Sequence[SerializedPin]) -> Int64Array:
    entity_ids = [entity_id for entity_id, path, _ in pins if f"{prop.name}.".startswith(f"{path}.")]
    return np.array(entity_ids, np.int64)


def _find_shared_pairs(rows: Int64Array, values: pa.Array, other_rows: Int64Array, other_values: pa.Array) -> BoolArray:
    """Return whether each (row, value) is also an (other row, other value)."""
    codes = pa.concat_arrays([values, other_values]).dictionary_encode().indices.to_numpy()
    pairs = np.append(rows, other_rows) * len(codes) + codes
    return np.isin(pairs[: len(rows)], pairs[len(rows) :])


def _hash_pinned_value(prop: ReferenceProperty, value: str, member_sources: Texts) -> int:
    """Return the target of a pinned `value` that no member has: SOURCE/ID, or an id as the first source has them."""
    target_source, _, record_id = value.partition("/")
    if prop.reference.join_property or target_source not in prop.reference.sources.values():
        return int(_hash_targets(prop, pa.array([value]), pa.array([pc.min(member_sources).as_py()], pa.string()))[0])
    uris = build_record_uris(prop.reference.target_type, pa.array([target_source]), pa.array([record_id]))
    return int(hash_uris(uris)[0])


def _extract_values(contents: Texts, leaf: LeafProperty) -> tuple[Int64Array, pa.Array]:
    """Return the row and the trimmed text of each non-blank value of `leaf`."""
    return flatten_values(instance_columns.extract_columns(contents, [replace(leaf, many=True)])[0].combine_chunks())


def _hash_targets(prop: ReferenceProperty, values: pa.Array, sources: pa.Array) -> Int64Array:
    reference = prop.reference
    if reference.join_property:
        return _hash_aliases(reference.target_type, reference.join_property, values)
    encoded_sources, encoded_values = sources.fill_null("").dictionary_encode(), values.dictionary_encode()
    target_sources = pa.array(map(prop.get_target_source, encoded_sources.dictionary.to_pylist()), pa.string())
    value_count = max(len(encoded_values.dictionary), 1)
    codes = encoded_sources.indices.to_numpy().astype(np.int64) * value_count + encoded_values.indices.to_numpy()
    distinct_codes, indices = np.unique(codes, return_inverse=True)
    source_indices, value_indices = np.divmod(distinct_codes, value_count)
    uris = build_record_uris(
        reference.target_type, target_sources.take(source_indices), encoded_values.dictionary.take(value_indices)
    )
    return hash_uris(uris)[indices]


def _hash_aliases(entity_type: str, join_property: str, values: pa.Array) -> Int64Array:
    encoded = values.dictionary_encode()
    names = pc.binary_join_element_wise(f"{entity_type}.{join_property}", encoded.dictionary.cast(pa.string()), "=")
    return hash_uris(names)[encoded.indices.to_numpy()]


def _combine_chunks(values: Texts) -> pa.Array:
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
