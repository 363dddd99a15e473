"""The lineage page: the graph, with the path of one column highlighted."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response

from goldhub.api.views.lineage import DatasetNode, LineageGraph, LineageViews, StepNode
from goldhub.common.errors import NotFound
from goldhub.server.routing import Reader
from goldhub.server.web import graph_layout
from goldhub.server.web.formatting import format_count, shorten_name
from goldhub.server.web.graph_grouping import group_parallel_nodes
from goldhub.server.web.rendering import create_page_router, render_page

ROUTES = create_page_router()

_DATASET_BOX_HEIGHT, _STEP_BOX_HEIGHT = 46, 24
_MIN_BOX_WIDTH, _CHARACTER_WIDTH, _BOX_PADDING = 170, 7.5, 28  # pixels
_MAX_TITLE_LENGTH = 48
# The nouns of the dataset types that each source has its own of.
_GROUP_NOUNS = {"file": "file", "table": "table", "staging": "staged source", "final": "mapped source"}


@dataclass(frozen=True)
class DiagramNode:
    """One box, which stands for one or more datasets, or for one or more steps."""

    title: str
    datasets: list[DatasetNode]
    steps: list[StepNode]


@ROUTES.get("/lineage")
def show_lineage(hub: Reader, request: Request, dataset: str = "", column: str = "") -> Response:
    graph = LineageViews(hub).get_lineage_overview()
    datasets = {node.uri: node for node in graph.datasets}
    if dataset and dataset not in datasets:
        raise NotFound("Lineage has no such dataset any more. Choose one from the graph.")
    selected = datasets.get(dataset) or next((node for node in graph.datasets if node.kind == "golden"), None)
    column_graph = hub.lineage(selected.uri, column=column, indirect=False) if selected and column else None
    nodes, edges = _build_diagram(datasets, graph.steps)
    sizes = {
        node_id: (
            max(_MIN_BOX_WIDTH, _CHARACTER_WIDTH * len(node.title) + _BOX_PADDING),
            _DATASET_BOX_HEIGHT if node.datasets else _STEP_BOX_HEIGHT,
        )
        for node_id, node in nodes.items()
    }
    return render_page(
        request,
        "lineage",
        nodes=nodes,
        layout=graph_layout.compute_layout(sizes, edges),
        selected=selected,
        column=column,
        highlighted=_find_highlighted_nodes(nodes, column_graph) if column_graph else {},
        hops=_list_hops(column_graph) if column_graph else [],
        short_name=_get_short_name,
    )


def _get_short_name(dataset: DatasetNode) -> str:
    return dataset.label.rstrip("/").rpartition("/")[2]


def _build_diagram(
    datasets: dict[str, DatasetNode], steps: list[StepNode]
) -> tuple[dict[str, DiagramNode], list[tuple[str, str]]]:
    """Return the boxes by id and the edges between them. Parallel sources share their boxes."""
    # Steps that read and write the same datasets, such as steward actions, are always one box.
    steps_by_datasets = defaultdict(list)
    for step in steps:
        steps_by_datasets[frozenset(step.reads), frozenset(step.writes)].append(step)
    step_groups = {group[0].id: group for group in steps_by_datasets.values()}
    edges = [(uri, node_id) for node_id, group in step_groups.items() for uri in group[0].reads if uri in datasets]
    edges += [(node_id, uri) for node_id, group in step_groups.items() for uri in group[0].writes if uri in datasets]
    labels: dict[str, Hashable] = {
        uri: node.kind if node.kind in _GROUP_NOUNS else uri for uri, node in datasets.items()
    }
    labels |= {node_id: ("step", group[0].operation) for node_id, group in step_groups.items()}
    groups, nodes = group_parallel_nodes(labels, edges), {}
    for node_id, members in groups.items():
        group_datasets = [datasets[member] for member in members if member in datasets]
        group_steps = [step for member in members for step in step_groups.get(member, ())]
        if group_steps and members[1:]:
            title = f"{len(group_steps)} steps: {group_steps[0].operation}"
        elif group_steps:
            title = group_steps[0].name.split(".", 1)[-1] + (
                f" and {len(group_steps) - 1} more" if group_steps[1:] else ""
            )
        elif group_datasets[1:]:
            title = format_count(len(members), _GROUP_NOUNS[group_datasets[0].kind])
        else:
            title = _get_short_name(group_datasets[0])
        nodes[node_id] = DiagramNode(shorten_name(title, _MAX_TITLE_LENGTH), group_datasets, group_steps)
    group_ids = {member: node_id for node_id, members in groups.items() for member in members}
    return nodes, list(dict.fromkeys((group_ids[source], group_ids[target]) for source, target in edges))


def _find_highlighted_nodes(nodes: dict[str, DiagramNode], column_graph: LineageGraph) -> dict[str, list[str]]:
    """Return the ids of the boxes on the paths of `column_graph`, each with its columns on those paths."""
    columns_by_uri = {dataset.uri: dataset.columns for dataset in column_graph.datasets}
    step_names = {step.id: step.name for step in column_graph.steps}  # a step id is valid only within one graph
    sources_by_step = defaultdict(set)
    for edge in column_graph.links:
        sources_by_step[step_names[edge.step]].add(edge.source)
    return {
        node_id: list(dict.fromkeys(name for dataset in node.datasets for name in columns_by_uri.get(dataset.uri, ())))
        for node_id, node in nodes.items()
        if any(dataset.uri in columns_by_uri for dataset in node.datasets)
        or any(sources_by_step[step.name].intersection([None, *step.reads]) for step in node.steps)
    }


def _list_hops(column_graph: LineageGraph) -> list[dict[str, Any]]:
    """Return the edges of `column_graph`, each with its step and the inputs that feed it, sorted by those inputs."""
    datasets = {dataset.uri: dataset for dataset in column_graph.datasets}
    step_names = {step.id: step.name.split(".", 1)[-1] for step in column_graph.steps}
    predecessors: dict[str, set[str]] = defaultdict(set)
    for edge in column_graph.links:
        predecessors[edge.target].update(filter(None, [edge.source]))

    def find_inputs(uri: str, visited: set[str]) -> set[str]:
        visited.add(uri)
        if not predecessors[uri]:
            return {_get_short_name(datasets[uri])}
        return {name for source in predecessors[uri] - visited for name in find_inputs(source, visited)}

    upstream, downstream = (
        [edge for edge in column_graph.links if edge.direction == direction] for direction in ("upstream", "downstream")
    )
    hops: list[dict[str, Any]] = [
        {
            "edge": edge,
            "step": step_names[edge.step],
            "target": datasets[edge.target],
            "inputs": ", ".join(sorted(find_inputs(edge.source, set()))) if edge.source else "",
        }
        for edge in [*upstream[::-1], *downstream]
    ]
    return sorted(hops, key=lambda hop: (hop["inputs"].count(", "), hop["inputs"]))
