"""XPath sequences for many documents at once, and the paths that select them from JSON."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldhub.common.duckdb_engine import connect_duckdb
from goldhub.common.errors import InputError
from goldhub.common.json_spans import JsonSpans
from goldhub.model.identifiers import Int64Array
from goldhub.model.xpath.terms import ANY, ChildStep, Path

Mask = NDArray[np.bool_]
NodePath = tuple[Any, ...]

NULL = pa.scalar(None, pa.string())


class NotColumnar(Exception):
    """The mapping uses a construct that only the per-document path supports."""


@dataclass(frozen=True)
class ItemColumn:
    """An XPath sequence for each row of a frame. A null in `values` is not an item."""

    values: pa.Array
    row_indices: Int64Array | None = None
    """The row of each value, ascending. None when there is one value for each row."""
    node_path: NodePath | None = None
    """For nodes, whose values are JSON: the way to them from the root. None for text."""

    @property
    def rows(self) -> Int64Array:
        return np.arange(len(self.values)) if self.row_indices is None else self.row_indices

    def with_values(self, values: pa.Array) -> ItemColumn:
        return ItemColumn(values, self.row_indices)

    def mask_items(self, keep_mask: Mask | pa.Array) -> ItemColumn:
        node_path = None if self.node_path is None else (*self.node_path, object())
        return ItemColumn(pc.if_else(keep_mask, self.values, NULL), self.row_indices, node_path)

    def drop_nulls(self) -> ItemColumn:
        return ItemColumn(self.values.drop_null(), self.rows[to_mask(self.values.is_valid())])


def to_mask(flags: pa.Array) -> Mask:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def evaluate_sql(expression: str, **columns: pa.Array) -> pa.Array:
    """Evaluate one DuckDB `expression` over `columns`."""
    with connect_duckdb() as connection:
        result = connection.from_arrow(pa.table(columns)).select(expression).to_arrow_table()
    return result.column(0).combine_chunks()


def join_strings(*parts: pa.Array | str, null_handling: str = "emit_null") -> pa.Array:
    return pc.binary_join_element_wise(*parts, "", null_handling=null_handling)


def patch_values(
    values: pa.Array, patch_mask: Mask, compute: Callable[[pa.Array], pa.Array], source: pa.Array
) -> pa.Array:
    """Return `values` with `compute(source)` where `patch_mask` is true. `compute` receives only those elements."""
    return (
        pc.replace_with_mask(values, pa.array(patch_mask), compute(source.filter(patch_mask)))
        if patch_mask.any()
        else values
    )


def has_matching_byte(values: pa.Array, predicate: Callable[[NDArray[np.uint8]], Mask]) -> bool:
    """Return whether any byte of the data buffer satisfies `predicate`.

    One buffer scan is much faster than a scan per value.
    """
    data = values.buffers()[2]
    return data is not None and bool(predicate(np.frombuffer(data, np.uint8)).any())


class DocumentBatch:
    """The JSON documents of one chunk, and the mask of those that need the per-document fallback."""

    def __init__(self, roots: pa.Array, required_keys: dict[NodePath, list[str]]) -> None:
        self.roots = roots
        self.needs_fallback = to_mask(pc.invert(pc.starts_with(roots, "{"))).copy()
        self._required_keys = required_keys  # shared between chunks, so that one parse extracts every key
        self._extracted: dict[NodePath, dict[str, pa.Array]] = {}

    def extract_member(self, nodes: ItemColumn, key: str) -> pa.Array:
        assert nodes.node_path is not None
        keys = self._required_keys.setdefault(
            tuple(step for step in nodes.node_path if isinstance(step, ChildStep)), []
        )
        keys += [] if key in keys else [key]
        if not len(nodes.values):
            return nodes.values
        if key not in self._extracted.get(nodes.node_path, ()):
            members = JsonSpans.from_texts(nodes.values).get_properties(keys)
            self._extracted[nodes.node_path] = {
                name: member_spans.to_json() for name, member_spans in zip(keys, members, strict=True)
            }
        return self._extracted[nodes.node_path][key]


@dataclass(frozen=True)
class ContextFrame:
    """The context items on which expressions are evaluated, one per row."""

    documents: DocumentBatch
    context_items: ItemColumn
    document_indices: Int64Array
    """The document of each row."""
    active: Mask
    """Rows whose result counts: not those of a branch that is not taken."""

    @classmethod
    def from_documents(cls, documents: DocumentBatch) -> ContextFrame:
        row_count = len(documents.roots)
        return cls(documents, ItemColumn(documents.roots, None, ()), np.arange(row_count), np.ones(row_count, bool))

    def __len__(self) -> int:
        return len(self.document_indices)

    def with_context_items(self, items: ItemColumn) -> ContextFrame:
        active = self.active[items.rows] & to_mask(items.values.is_valid())
        return ContextFrame(self.documents, replace(items, row_indices=None), self.document_indices[items.rows], active)

    def with_condition(self, condition_mask: Mask) -> ContextFrame:
        return replace(self, active=self.active & condition_mask)

    def mark_fallback(self, items: ItemColumn, item_mask: Mask) -> None:
        """Mark the documents of the `items` selected by `item_mask` for the per-document path."""
        rows = items.rows[item_mask]
        self.documents.needs_fallback[self.document_indices[rows[self.active[rows]]]] = True

    def build_constant(self, text: str | None) -> ItemColumn:
        return ItemColumn(pa.repeat(pa.scalar(text, pa.string()), len(self)))

    def select(self, path: Path) -> ItemColumn:
        if path.absolute and self.context_items.node_path != ():
            return self.expand_to_rows(ContextFrame.from_documents(self.documents).select(path))
        nodes = self.context_items
        for step in path.steps:
            nodes = self._select_children(nodes, step)
        return nodes

    def expand_to_rows(self, items: ItemColumn) -> ItemColumn:
        """Convert `items` from one sequence per document to one per row."""
        node_path = None if items.node_path is None else (*items.node_path, object())
        if items.row_indices is None:
            return ItemColumn(items.values.take(self.document_indices), None, node_path)
        starts, ends = (np.searchsorted(items.row_indices, self.document_indices, side) for side in ("left", "right"))
        row_indices = np.repeat(np.arange(len(self)), ends - starts)
        return ItemColumn(
            items.values.take(starts[row_indices] + _rank_within_rows(row_indices)), row_indices, node_path
        )

    def _select_children(self, nodes: ItemColumn, step: ChildStep) -> ItemColumn:
        if nodes.node_path is None or step.namespace not in ("", ANY):
            raise NotColumnar
        values = self.documents.extract_member(nodes, step.name)
        children = ItemColumn(values, nodes.row_indices, (*nodes.node_path, step))
        if not to_mask(pc.starts_with(values, "[")).any():
            return children if step.position in (None, 1) else children.mask_items(np.zeros(len(values), bool))
        parents, items = JsonSpans.from_texts(values).flatten_arrays()
        parents, items = parents[items.ends > items.starts], items.take(items.ends > items.starts)
        children = ItemColumn(items.to_json(), nodes.rows[parents], children.node_path)
        is_nested_array = to_mask(pc.starts_with(children.values, "["))
        # Mark inactive rows too, because all branches share the extracted members.
        self.documents.needs_fallback[self.document_indices[children.rows[is_nested_array]]] = True
        return (
            children if step.position is None else children.mask_items(_rank_within_rows(parents) == step.position - 1)
        )

    def get_string_values(self, items: ItemColumn) -> ItemColumn:
        """Return the string values of `items`."""
        if items.node_path is None:
            return items
        values = items.values
        texts, quoted = JsonSpans.from_texts(values).to_text(), pc.starts_with(values, '"')
        if (is_unquoted := to_mask(pc.invert(quoted))).any():
            texts = pc.if_else(quoted, texts, self._format_unquoted_values(items, is_unquoted))
        return items.with_values(texts)

    def _format_unquoted_values(self, items: ItemColumn, is_unquoted: Mask) -> pa.Array:
        values = items.values
        is_canonical = pc.match_substring_regex(values, r"^(null|true|false|0|-?[1-9][0-9]*)$")
        if (needs_formatting := is_unquoted & ~to_mask(is_canonical)).any():
            is_fraction = to_mask(pc.match_substring_regex(values, r"^(0|-?[1-9][0-9]*)\.[0-9]+$|^-0\.0*[1-9][0-9]*$"))
            self.mark_fallback(items, needs_formatting & ~is_fraction)
            values = patch_values(
                values, is_fraction, lambda subset: pc.replace_substring_regex(subset, r"\.?0+$", ""), values
            )
        return pc.if_else(pc.equal(values, "null"), "", values)

    def get_single_text(self, items: ItemColumn) -> pa.Array:
        """Return the string value of each row's only item, or "", for use as a function argument."""
        texts = self.get_string_values(items)
        if texts.row_indices is not None:
            texts = texts.drop_nulls()
            self.mark_fallback(texts, _rank_within_rows(texts.rows) > 0)
        return self.join_items(texts, "").fill_null("")

    def join_items(self, texts: ItemColumn, separator: str) -> pa.Array:
        """Join each row's `texts` with `separator`. A row without items gives null."""
        if texts.row_indices is None:
            return texts.values
        texts = texts.drop_nulls()
        offsets = np.searchsorted(texts.rows, np.arange(len(self) + 1)).astype(np.int32)
        joined = pc.binary_join(pa.ListArray.from_arrays(offsets, texts.values), separator)
        return pc.if_else(np.diff(offsets) > 0, joined, NULL)

    def has_flagged_item(self, items: ItemColumn, flags: pa.Array) -> Mask:
        """Return the mask of rows with an item for which `flags` is true."""
        return np.bincount(items.rows[to_mask(flags)], minlength=len(self)) > 0

    def apply_to_distinct(self, texts: ItemColumn, function: Callable[[str], str | None]) -> pa.Array:
        """Call `function` once per distinct text. Documents for which it raises InputError are marked for fallback."""
        distinct = texts.values.dictionary_encode()
        results: list[str | None] = []
        failed = np.zeros(len(distinct.dictionary), bool)
        for index, text in enumerate(distinct.dictionary.to_pylist()):
            try:
                results.append(function(text))
            except InputError:
                results.append(None)
                failed[index] = True
        self.mark_fallback(texts, to_mask(pa.array(failed).take(distinct.indices)))
        return pa.array(results, pa.string()).take(distinct.indices)

    def fill_with_fallback(
        self, texts: ItemColumn, kernel_results: pa.Array, function: Callable[[str], str | None]
    ) -> ItemColumn:
        """Return `kernel_results` where they are not null, and the result of `function` for the other `texts`."""
        if kernel_results.null_count == texts.values.null_count:
            return texts.with_values(kernel_results)
        return texts.with_values(
            pc.coalesce(kernel_results, self.apply_to_distinct(texts.mask_items(kernel_results.is_null()), function))
        )


def merge_sequences(parts: list[ItemColumn]) -> ItemColumn:
    """Concatenate the sequences of `parts` within each row."""
    parts = [part.drop_nulls() for part in parts]
    row_indices = np.concatenate([part.rows for part in parts])
    order = np.argsort(row_indices, kind="stable")
    return ItemColumn(pa.concat_arrays([part.values for part in parts]).take(order), row_indices[order])


def select_nth(texts: ItemColumn, position: int) -> ItemColumn:
    dense = texts.drop_nulls()
    return dense.mask_items(_rank_within_rows(dense.rows) == position - 1)


def _rank_within_rows(row_indices: Int64Array) -> Int64Array:
    """Return each item's 0-based index within its row."""
    return np.arange(len(row_indices)) - np.searchsorted(row_indices, row_indices)
