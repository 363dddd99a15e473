"""Keep a record out of the entity of the record that it declares as its parent."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from goldhub.mastering.reference_targets import extract_aliases, extract_record_targets
from goldhub.matching.clustering import find_connected_components
from goldhub.matching.interface import Constraints, Resolution
from goldhub.model.document import Chunk
from goldhub.model.entity import Entity
from goldhub.model.identifiers import Int64Array, find_key_indices
from goldhub.model.references import list_reference_properties


def separate_parents(
    entity: Entity | None,
    rows: Chunk,
    constraints: Constraints,
    resolution: Resolution,
    resolve_subset: Callable[[Int64Array, Constraints], Resolution],
) -> Resolution:
    """Return `resolution` with each component that has a child and its parent clustered again, under cannot-link pairs.

    Constraining only these components keeps a whole hierarchy from becoming one component, which every change would
    have to rematch. `resolve_subset` clusters the given rows of `rows`. A steward's merge overrides the constraint.
    """
    pairs = _find_parent_pairs(entity, rows, resolution.component)
    if len(pairs) and len(constraints.must_link):
        group = find_connected_components(rows.keys, *constraints.must_link.T)
        pairs = pairs[group[pairs[:, 0]] != group[pairs[:, 1]]]
    if not len(pairs):
        return resolution
    is_included = np.isin(resolution.component, resolution.component[pairs[:, 0]])
    subset, subset_index = np.flatnonzero(is_included), np.cumsum(is_included) - 1
    must_link, cannot_link = (
        subset_index[links[is_included[links[:, 0]]]]
        for links in (constraints.must_link, np.concatenate([constraints.cannot_link, pairs]))
    )
    subset_resolution = resolve_subset(subset, replace(constraints, must_link=must_link, cannot_link=cannot_link))
    cluster, subset_pairs = resolution.cluster.copy(), subset_resolution.pairs
    cluster[subset] = subset[subset_resolution.cluster]
    for index, name in enumerate(("left", "right")):
        subset_pairs = subset_pairs.set_column(index, name, pa.array(subset[subset_pairs[name].to_numpy()]))
    other_pairs = resolution.pairs.filter(~is_included[resolution.pairs["left"].to_numpy()])
    return replace(resolution, cluster=cluster, pairs=pa.concat_tables([other_pairs, subset_pairs]))


def _find_parent_pairs(entity: Entity | None, rows: Chunk, component: Int64Array) -> Int64Array:
    """Return the (child row, parent row) pairs that lie within one component."""
    pairs = [np.empty((0, 2), np.int64)]
    for prop in list_reference_properties(entity):
        if not (entity and prop.is_hierarchy):
            continue
        children = extract_record_targets(prop, rows.rows["content"], rows.get_sources())
        if join_property := prop.reference.join_property:
            parent_rows, aliases = extract_aliases(entity, join_property, rows.rows["content"])
            parents = pa.table({"parent": parent_rows, "target": aliases, "component": component[parent_rows]})
            joined = pa.table(
                {"child": children.rows, "target": children.targets, "component": component[children.rows]}
            ).join(parents, ["target", "component"], join_type="inner")
            child_rows, parent_rows = joined["child"].to_numpy(), joined["parent"].to_numpy()
        else:
            child_rows, parent_rows = children.rows, find_key_indices(children.targets, rows.keys)
        is_pair = (parent_rows >= 0) & (parent_rows != child_rows) & (component[parent_rows] == component[child_rows])
        pairs.append(np.stack([child_rows[is_pair], parent_rows[is_pair]], axis=1))
    return np.unique(np.concatenate(pairs), axis=0)
