"""Conversion of entity instances from JSON text to Arrow columns."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from goldhub.common.json_spans import JsonSpans
from goldhub.common.kernels import parallel_map
from goldhub.model.entity import LeafProperty
from goldhub.model.identifiers import Int64Array

_BATCH_ROWS = 20_000


def extract_columns(contents: pa.Array | pa.ChunkedArray, leaves: Sequence[LeafProperty]) -> pa.Table:
    """Return a text column for each of `leaves`, named by its path; a list column if the model allows several values.

    If the model allows one value and the instance has several, the first is used.
    """
    if not leaves:
        return pa.table({"": pa.nulls(len(contents))}).select([])

    def extract_batch(start: int) -> pa.Table:
        texts = contents.slice(start, _BATCH_ROWS)
        texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
        values_by_leaf = dict(_iter_leaf_values(np.arange(len(texts)), JsonSpans.from_texts(texts), leaves, 0))
        return pa.table({leaf.path: build_column(*values_by_leaf[leaf], len(texts), leaf.many) for leaf in leaves})

    starts = range(0, len(contents) or 1, _BATCH_ROWS)
    return pa.concat_tables(parallel_map(extract_batch, starts, len(starts) > 1))


def _iter_leaf_values(
    rows: Int64Array, objects: JsonSpans, leaves: Sequence[LeafProperty], depth: int
) -> Iterator[tuple[LeafProperty, tuple[Int64Array, JsonSpans]]]:
    """Yield each leaf with the row indices and values found below `objects`."""
    leaves_by_key: dict[str, list[LeafProperty]] = {}
    for leaf in leaves:
        leaves_by_key.setdefault(leaf.keys[depth], []).append(leaf)
    for key_leaves, property_values in zip(
        leaves_by_key.values(), objects.get_properties(list(leaves_by_key)), strict=True
    ):
        object_indices, values = property_values.flatten_arrays()
        yield from ((leaf, (rows[object_indices], values)) for leaf in key_leaves if len(leaf.keys) == depth + 1)
        if nested_leaves := [leaf for leaf in key_leaves if len(leaf.keys) > depth + 1]:
            yield from _iter_leaf_values(rows[object_indices], values, nested_leaves, depth + 1)


def build_column(rows: Int64Array, values: JsonSpans, row_count: int, is_multivalued: bool) -> pa.Array:
    """Return the text of each row's first value, or a list of all if `is_multivalued`. `rows` must be sorted."""
    if not is_multivalued and len(rows) == row_count and (rows == np.arange(row_count)).all():
        return values.to_text()
    has_value = values.has_value()
    offsets = np.searchsorted(rows[has_value], np.arange(row_count + 1)).astype(np.int32)
    texts, is_empty = values.take(has_value).to_text(), offsets[1:] == offsets[:-1]
    if is_multivalued:
        return pa.ListArray.from_arrays(offsets, texts, mask=pa.array(is_empty))
    return texts.take(pa.array(offsets[:-1], mask=is_empty))
