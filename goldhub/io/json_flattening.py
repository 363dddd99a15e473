"""Flattening of JSON records into one column of scalar values per key path."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from goldhub.common.json_spans import OPEN_LIST, OPEN_OBJECT, JsonSpans
from goldhub.io import limits
from goldhub.model import instance_columns
from goldhub.model.identifiers import Int64Array

KeyPath = tuple[str, ...]


class _LeafValues(NamedTuple):
    rows: Int64Array  # the row index of each value, ascending
    values: JsonSpans


class FlattenedRecords:
    """The scalar values of JSON records by key path. As in mapping paths, arrays add no path segment."""

    def __init__(self, file: str, records: pa.Array) -> None:
        self._file = file
        self._leaves_by_path: dict[KeyPath, list[_LeafValues]] = {}
        spans = JsonSpans.from_texts(records)
        is_object = spans.starts_with(OPEN_OBJECT)
        self.errors = dict.fromkeys(np.flatnonzero(~is_object).tolist(), "a record must be an object with named values")
        self._has_value = np.zeros(len(records), bool)
        self._collect_leaves(spans.take(is_object), np.flatnonzero(is_object), (), 1)
        self._has_value[list(self.errors)] = False

    def iter_batches(self, max_cells: int) -> Iterator[tuple[Int64Array, dict[KeyPath, pa.Array]]]:
        """Yield the indexes and columns of the non-empty, valid records, at most `max_cells` cells at a time."""
        valid_rows, output_indexes = np.flatnonzero(self._has_value), np.cumsum(self._has_value) - 1
        leaves = {path: _concatenate_leaves(parts) for path, parts in self._leaves_by_path.items()}
        if len(valid_rows) < len(output_indexes):
            for path, (rows, values) in leaves.items():
                keep_mask = self._has_value[rows]
                leaves[path] = _LeafValues(output_indexes[rows[keep_mask]], values.take(keep_mask))
        batch_size = max_cells // (len(leaves) or 1)
        for start in range(0, len(valid_rows), batch_size):
            batch_rows = valid_rows[start : start + batch_size]
            yield batch_rows, _build_columns(leaves, start, len(batch_rows))

    def _collect_leaves(self, values: JsonSpans, rows: Int64Array, path: KeyPath, depth: int) -> None:
        if depth > limits.MAX_NESTING_DEPTH:
            self.errors |= dict.fromkeys(rows.tolist(), limits.TOO_DEEP_MESSAGE)
            return
        is_list, is_object = values.starts_with(OPEN_LIST), values.starts_with(OPEN_OBJECT)
        if (is_scalar := values.has_value() & ~is_list & ~is_object).any():
            self._leaves_by_path.setdefault(path, []).append(_LeafValues(rows[is_scalar], values.take(is_scalar)))
            self._has_value[rows[is_scalar]] = True
            limits.check_column_count(self._file, len(self._leaves_by_path))
        if is_list.any():
            parent_indexes, _, items = values.take(is_list).get_children()
            self._collect_leaves(items, rows[is_list][parent_indexes], path, depth + 1)
        if is_object.any():
            rows = rows[is_object]
            for name, parent_indexes, members in _group_members_by_name(values.take(is_object)):
                self._collect_leaves(members, rows[parent_indexes], (*path, name), depth + 1)


def _build_columns(leaves: dict[KeyPath, _LeafValues], start: int, row_count: int) -> dict[KeyPath, pa.Array]:
    """Return columns in order of first occurrence. A column is a list if any row has several values."""
    columns_by_offset = {}
    for path, (rows, values) in leaves.items():
        value_range = slice(*np.searchsorted(rows, [start, start + row_count]))
        if len(row_indexes := rows[value_range] - start):
            column = instance_columns.build_column(
                row_indexes, values.take(value_range), row_count, is_multivalued=not np.diff(row_indexes).all()
            )
            columns_by_offset[values.starts[value_range.start]] = path, column
    return dict(columns_by_offset[offset] for offset in sorted(columns_by_offset))


def _group_members_by_name(objects: JsonSpans) -> Iterator[tuple[str, Int64Array, JsonSpans]]:
    """Yield each member name, the indexes of the objects that have it, and its values.

    For a duplicate key the last value wins.
    """
    parent_indexes, names, values = objects.get_children()
    encoded_names = names.to_text().dictionary_encode()
    codes = encoded_names.indices.to_numpy()
    order = np.argsort(codes.astype(np.min_scalar_type(len(encoded_names.dictionary))), kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(codes)))
    for name, group in zip(encoded_names.dictionary.to_pylist(), groups, strict=False):
        last_indexes = group[np.diff(parent_indexes[group], append=-1) != 0]
        yield name, parent_indexes[last_indexes], values.take(last_indexes)


def _concatenate_leaves(parts: list[_LeafValues]) -> _LeafValues:
    """Merge the parts of one path in document order. There is one part for each nesting of arrays along the path."""
    if len(parts) == 1:
        return parts[0]
    rows, starts, ends = map(
        np.concatenate, zip(*((part.rows, part.values.starts, part.values.ends) for part in parts), strict=True)
    )
    order = np.argsort(starts, kind="stable")
    return _LeafValues(rows[order], JsonSpans(parts[0].values.data, starts[order], ends[order]))
