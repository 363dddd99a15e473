"""The result of a lineage query: datasets, the steps between them, and the edges between their columns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from goldhub.common.timestamps import format_epoch_milliseconds
from goldhub.lineage.dataset_names import DatasetNames
from goldhub.lineage.graph.history import StoredPlan, Timestamps
from goldhub.lineage.graph.traversal import Node, Traversal, TraversalEdge


@dataclass
class DatasetNode:
    uri: str
    label: str
    kind: str  # file, staging, final, matches, golden, table or external
    columns: list[str] = field(default_factory=list)


@dataclass
class StepNode:
    id: str
    name: str
    system: str
    operation: str
    reads: list[str]
    writes: list[str]
    runs: int  # the number of successful runs relevant to the query
    last_run: str | None
    plans: list[str]


@dataclass(frozen=True)
class GraphEdge:
    """An edge from a dataset, through a step, to a dataset. A column of None means the whole dataset."""

    direction: str  # upstream or downstream: the traversal that found it
    step: str
    source: str | None
    source_column: str | None
    target: str
    target_column: str | None
    kind: str | None
    expression: str | None


@dataclass
class LineageGraph:
    subject: dict[str, str | None]  # `dataset` and `column`, or `job`, or nothing for the whole graph
    directions: list[str]
    datasets: list[DatasetNode]
    steps: list[StepNode]
    links: list[GraphEdge]
    truncated: bool = False  # the depth limit was reached

    def to_json(self) -> dict[str, Any]:
        serialized_lists = {
            name: [vars(item) for item in getattr(self, name)] for name in ("datasets", "steps", "links")
        }
        return vars(self) | serialized_lists


def build_graph(
    names: DatasetNames, subject: dict[str, str | None], traversals: Sequence[Traversal], truncated: bool
) -> LineageGraph:
    steps, step_id_by_plan = _build_step_nodes(traversals)
    directions = ["upstream" if traversal.upstream else "downstream" for traversal in traversals]
    links = dict.fromkeys(
        _build_edge(direction, step_id_by_plan[link.plan], link)
        for direction, traversal in zip(directions, traversals, strict=True)
        for link in traversal.edges
    )
    nodes = [Node(subject["dataset"] or "", subject["column"])] if "dataset" in subject else []
    nodes += [
        node for traversal in traversals for link in traversal.edges for node in (link.source, link.target) if node
    ]
    datasets: dict[str, DatasetNode] = {}
    for uri, column in dict.fromkeys(nodes):
        if uri not in datasets:
            datasets[uri] = DatasetNode(uri, *names.describe_dataset(uri))
        datasets[uri].columns += [column] if column else []
    return LineageGraph(subject, directions, list(datasets.values()), steps, list(links), truncated)


def _build_edge(direction: str, step_id: str, link: TraversalEdge) -> GraphEdge:
    source, column = link.source or (None, None)
    return GraphEdge(
        direction,
        step_id,
        source,
        column,
        link.target.dataset,
        link.target.column,
        link.transformation_type,
        link.expression_text,
    )


def _build_step_nodes(traversals: Sequence[Traversal]) -> tuple[list[StepNode], dict[StoredPlan, str]]:
    """Return the step nodes and each plan's step id.

    A step's plans share a node, unless that would link inputs to an output that does not depend on them.
    """
    times_by_plan: dict[StoredPlan, list[Timestamps]] = defaultdict(list)
    for traversal in traversals:
        for plan, executions in traversal.iter_executions():
            times_by_plan[plan].append(executions)
    plans_by_target = defaultdict(list)
    for plan in times_by_plan:
        plans_by_target[plan.system, plan.name, plan.target].append(plan)
    groups: dict[tuple[str, str, tuple[str, ...]], list[StoredPlan]] = defaultdict(list)
    for (system, name, _), plans in plans_by_target.items():
        groups[system, name, tuple(sorted({source for plan in plans for source in plan.sources}))] += plans
    steps: list[StepNode] = []
    step_id_by_plan: dict[StoredPlan, str] = {}
    for (system, name, reads), plans in groups.items():
        run_times = np.sort(np.concatenate([part for plan in plans for part in times_by_plan[plan]]))
        step_id_by_plan |= dict.fromkeys(plans, step_id := f"step-{len(steps) + 1}")
        writes = list(dict.fromkeys(plan.target for plan in plans))
        run_count = int(np.count_nonzero(np.diff(run_times))) + 1 if len(run_times) else 0
        last_run = format_epoch_milliseconds(int(run_times[-1])) if run_count else None
        plan_ids = [str(plan.id) for plan in plans]
        steps.append(
            StepNode(step_id, name, system, plans[-1].operation, list(reads), writes, run_count, last_run, plan_ids)
        )
    return steps, step_id_by_plan
