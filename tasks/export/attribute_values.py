"""The exact values of attributes, as columns. Importing this loads Numba."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.json_spans import OPEN_LIST, JsonSpans
from goldhub.model.entity import LeafProperty


def extract_columns(
    contents: pa.ChunkedArray, leaves: Sequence[LeafProperty], types: Sequence[pa.DataType]
) -> list[pa.Array]:
    """Return a column per leaf as JSON, text or a list of texts, according to `types`.

    Several values in a text column become JSON.
    """
    paths = [leaf.keys for leaf in leaves]
    root_keys = list(dict.fromkeys(keys[0] for keys in paths))
    root_values = dict(
        zip(root_keys, JsonSpans.from_texts(contents.combine_chunks()).get_properties(root_keys), strict=True)
    )
    return [
        _build_column(_extract_path(root_values[root_key], keys), data_type)
        for (root_key, *keys), data_type in zip(paths, types, strict=True)
    ]


def _build_column(values: JsonSpans, data_type: pa.DataType) -> pa.Array:
    if pa.types.is_list(data_type):
        rows, items = values.flatten_arrays()
        has_value = values.has_value()[rows]
        offsets = np.searchsorted(rows[has_value], np.arange(len(values) + 1)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, items.take(has_value).to_text(), mask=pa.array(~values.has_value()))
    if data_type == pa.json_():
        return pa.ExtensionArray.from_storage(data_type, pc.if_else(values.has_value(), values.to_json(), None))
    return values.to_text()


def _extract_path(values: JsonSpans, keys: Sequence[str]) -> JsonSpans:
    """Return the values at `keys`.

    Arrays along the path are preserved with their nulls, so that sibling columns stay aligned.
    """
    if not keys:
        return values
    rows, items = values.flatten_arrays()
    nested_values = _extract_path(items.get_properties(keys[:1])[0], keys[1:])
    if items is values:
        return nested_values
    offsets = np.searchsorted(rows, np.arange(len(values) + 1)).astype(np.int32)
    joined = pc.binary_join(pa.ListArray.from_arrays(offsets, nested_values.to_json().fill_null("null")), ",")
    json_texts = pc.if_else(values.starts_with(OPEN_LIST), pc.binary_join_element_wise("[", joined, "]", ""), joined)
    return JsonSpans.from_texts(
        pc.if_else(np.bincount(rows, nested_values.has_value(), len(values)) > 0, json_texts, "")
    )
