"""Traverses from writes to the reads that saw them, or from reads back to the writes that they saw."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from goldhub.lineage.graph.history import MAX_TIMESTAMP, StoredPlan, Timestamps, WriteHistory
from goldhub.lineage.plan import ALL_COLUMNS, DIRECT_TRANSFORMATION_TYPES

UNKNOWN_TRANSFORMATION = "UNKNOWN"  # the step declares no column lineage

Mask = NDArray[np.bool_]


class Node(NamedTuple):
    dataset: str
    column: str | None = None  # None is the dataset as a whole


class TraversalEdge(NamedTuple):
    """A data flow from `source` to `target` through `plan`. A plan that reads nothing has no source."""

    plan: StoredPlan
    source: Node | None
    target: Node
    transformation_type: str | None = None
    expression_text: str | None = None


@dataclass
class Traversal:
    """A traversal in one direction. Each execution is visited once for each node, so cycles terminate."""

    history: WriteHistory
    upstream: bool
    indirect: bool = False  # also follow columns that only affect rows
    skip_superseded: bool = True  # leave out plans that their step has since replaced
    edges: dict[TraversalEdge, None] = field(default_factory=dict)
    _visited: dict[tuple[Node, StoredPlan], Mask] = field(default_factory=dict)
    # Upstream: the times at which each node was read. Downstream: the intervals in which its data was visible.
    _frontier: dict[Node, list[tuple[Timestamps, Timestamps]]] = field(default_factory=lambda: defaultdict(list))

    def start_at_node(self, node: Node) -> None:
        """Start from the current contents of `node` (upstream), or from all reads of it (downstream)."""
        self._frontier[node].append(
            (np.array([MAX_TIMESTAMP if self.upstream else -MAX_TIMESTAMP]), np.array([MAX_TIMESTAMP]))
        )

    def start_at_plan(self, plan: StoredPlan, executions: Mask) -> None:
        self._visit_executions(Node(plan.target), plan, executions, self._get_upstream_edges(Node(plan.target), plan))

    def expand_to_depth(self, depth: int) -> bool:
        """Traverse up to `depth` steps, and return whether more edges lie beyond."""
        get_edges = self._get_upstream_edges if self.upstream else self._get_downstream_edges
        for _ in range(depth):
            for node, plan, executions in list(self._consume_frontier()):
                self._visit_executions(node, plan, executions, get_edges(node, plan))
        return any(
            edge not in self.edges for node, plan, _ in self._consume_frontier() for edge in get_edges(node, plan)
        )

    def iter_executions(self) -> Iterator[tuple[StoredPlan, Timestamps]]:
        return ((plan, plan.write_times[visited_mask]) for (_, plan), visited_mask in self._visited.items())

    def _consume_frontier(self) -> Iterator[tuple[Node, StoredPlan, Mask]]:
        frontier, self._frontier = self._frontier, defaultdict(list)
        if not frontier:
            return
        load_plans = self.history.load_writers if self.upstream else self.history.load_readers
        load_plans(node.dataset for node in frontier)
        plans = self.history.writers if self.upstream else self.history.readers
        for node, intervals in frontier.items():
            select_visible = self._build_visibility_filter(intervals) if plans[node.dataset] else None
            for plan in plans[node.dataset]:
                if select_visible and not (self.skip_superseded and plan.is_superseded and not self.upstream):
                    executions = select_visible(plan) & ~self._visited.get((node, plan), np.False_)
                    if executions.any():
                        yield node, plan, executions

    def _build_visibility_filter(self, intervals: list[tuple[Timestamps, Timestamps]]) -> Callable[[StoredPlan], Mask]:
        starts, ends = map(np.concatenate, zip(*intervals, strict=True))
        order = np.argsort(starts, kind="stable")
        starts = starts[order]
        if self.upstream:  # writes whose next read, if there is one, came before they were overwritten
            return lambda plan: (
                (plan.write_times < starts[-1])
                & (starts.take(starts.searchsorted(plan.write_times, "right"), mode="clip") <= plan.valid_until)
            )
        max_ends = np.concatenate([[-MAX_TIMESTAMP], np.maximum.accumulate(ends[order])])
        return lambda plan: plan.write_times <= max_ends[starts.searchsorted(plan.write_times, "left")]

    def _visit_executions(self, node: Node, plan: StoredPlan, executions: Mask, edges: list[TraversalEdge]) -> None:
        if not edges:
            return
        self._visited[node, plan] = self._visited.get((node, plan), np.False_) | executions
        self.edges |= dict.fromkeys(edges)
        interval = plan.write_times[executions], plan.valid_until[executions]
        for neighbour in dict.fromkeys(edge.source if self.upstream else edge.target for edge in edges):
            if neighbour:
                self._frontier[neighbour].append(interval)

    def _get_upstream_edges(self, node: Node, plan: StoredPlan) -> list[TraversalEdge]:
        if node.column is None or plan.outline["opaque"]:
            if node.column and plan.outline["writes"] and not _has_any_overlap(node.column, plan.outline["writes"]):
                return []
            transformation_type = UNKNOWN_TRANSFORMATION if node.column else None
            traversal_edges = [TraversalEdge(plan, Node(source), node, transformation_type) for source in plan.sources]
            return traversal_edges or [TraversalEdge(plan, None, node)]
        traversal_edges = []
        for edge in plan.edges:
            if edge.kind in DIRECT_TRANSFORMATION_TYPES or self.indirect:
                if edge.column is None:
                    traversal_edges.append(TraversalEdge(plan, Node(edge.source, edge.source_column), node, edge.kind))
                elif column := _map_column(node.column, edge.column, edge.source_column, edge.kind):
                    traversal_edges.append(TraversalEdge(plan, Node(edge.source, column), node, edge.kind, edge.text))
        if not traversal_edges and _has_any_overlap(node.column, plan.outline["writes"]):
            return [TraversalEdge(plan, None, node)]  # the step derives it from no input column
        return traversal_edges

    def _get_downstream_edges(self, node: Node, plan: StoredPlan) -> list[TraversalEdge]:
        if node.column is None or plan.outline["opaque"]:
            return [TraversalEdge(plan, node, Node(plan.target), UNKNOWN_TRANSFORMATION if node.column else None)]
        traversal_edges = []
        for edge in plan.edges:
            if edge.source == node.dataset and (edge.kind in DIRECT_TRANSFORMATION_TYPES or self.indirect):
                column = _map_column(node.column, edge.source_column, edge.column or ALL_COLUMNS, edge.kind)
                if column:
                    target = Node(plan.target, column if edge.column else None)
                    traversal_edges.append(TraversalEdge(plan, node, target, edge.kind, edge.text))
        return traversal_edges


def has_path_overlap(column: str, other: str) -> bool:
    """Return whether the two columns are equal, or one is nested in the other."""
    return column == other or column.startswith(other + ".") or other.startswith(column + ".")


def _has_any_overlap(column: str, others: list[str]) -> bool:
    return any(has_path_overlap(column, other) for other in others)


def _map_column(column: str, from_column: str, to_column: str, transformation_type: str) -> str | None:
    """Map `column` across an edge from `from_column` to `to_column`.

    Return None if it does not overlap `from_column`.
    """
    if from_column == ALL_COLUMNS:
        return column
    if not has_path_overlap(column, from_column):
        return None
    # a copied object keeps its nested paths
    return to_column + column[len(from_column) :] if transformation_type == "IDENTITY" else to_column
