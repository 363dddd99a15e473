"""Renders a lineage graph as an indented tree or a Mermaid flowchart."""

import re
from collections import defaultdict
from collections.abc import Iterator

from goldhub.lineage.graph.result import GraphEdge, LineageGraph
from goldhub.lineage.graph.traversal import UNKNOWN_TRANSFORMATION, Node
from goldhub.lineage.plan import DIRECT_TRANSFORMATION_TYPES

_MAX_TREE_DEPTH = 200


def render_tree(graph: LineageGraph) -> list[str]:
    """Return the lines of the tree. Names are not escaped, so the caller must escape them for display."""
    lines = [line for direction in graph.directions for line in (*_TreeRenderer(graph, direction).iter_lines(), "")]
    return [*lines, "There is more: raise the depth."] if graph.truncated else lines[:-1]


def render_mermaid(graph: LineageGraph) -> str:
    labels = {dataset.uri: dataset.label for dataset in graph.datasets}
    nodes: dict[Node, str] = {}
    arrows: dict[str, None] = {}
    for edge in _select_relevant_edges(graph):
        source, target = _get_edge_nodes(edge)
        arrow = "-->" if edge.kind is None or edge.kind in DIRECT_TRANSFORMATION_TYPES else "-.->"
        if source:
            arrows[f"{nodes.setdefault(source, f'data{len(nodes)}')} {arrow} {_to_mermaid_id(edge.step)}"] = None
        arrows[f"{_to_mermaid_id(edge.step)} {arrow} {nodes.setdefault(target, f'data{len(nodes)}')}"] = None
    lines = [f'{name}[("{_escape_mermaid(_format_label(labels, node))}")]' for node, name in nodes.items()]
    lines += [f'{_to_mermaid_id(step.id)}["{_escape_mermaid(step.name)}"]' for step in graph.steps]
    return "\n    ".join(["flowchart LR", *lines, *arrows])


class _TreeRenderer:
    def __init__(self, graph: LineageGraph, direction: str) -> None:
        self._graph, self._direction = graph, direction
        self._labels = {dataset.uri: dataset.label for dataset in graph.datasets}
        self._step_names = {step.id: step.name for step in graph.steps}
        self._children: dict[Node, list[tuple[Node | None, GraphEdge]]] = defaultdict(list)
        self._visited: set[Node] = set()
        for edge in _select_relevant_edges(graph):
            source, target = _get_edge_nodes(edge)
            parent, child = (target, source) if direction == "upstream" else (source, target)
            if parent and edge.direction == direction:
                self._children[parent].append((child, edge))

    def iter_lines(self) -> Iterator[str]:
        subject = self._graph.subject
        if dataset := subject.get("dataset"):
            root = Node(dataset, subject["column"])
            yield f"{self._direction.capitalize()} of {_format_label(self._labels, root)}"
            yield from self._iter_subtree_lines(root, "") if root in self._children else ["└─ nothing"]
            return
        if job := subject.get("job"):
            yield f"{self._direction.capitalize()} of job {job}"
        non_roots = {child for parent, children in self._children.items() for child, _ in children if child != parent}
        for root in sorted(self._children, key=non_roots.__contains__):  # non-roots remain unvisited only in a cycle
            if root not in self._visited:
                yield _format_label(self._labels, root)
                yield from self._iter_subtree_lines(root, "")

    def _iter_subtree_lines(self, node: Node, indent: str) -> Iterator[str]:
        self._visited.add(node)
        children = self._children.get(node, [])
        for number, (child, edge) in enumerate(children, start=1):
            is_last = number == len(children)
            is_repeated = child in self._visited and child in self._children
            name = _format_label(self._labels, child) if child else "(made by the step)"
            notes = "; ".join(filter(None, (self._step_names[edge.step], _describe_transformation(edge))))
            yield f"{indent}{'└─' if is_last else '├─'} {name}  [{notes}]{' (see above)' if is_repeated else ''}"
            if child and not is_repeated and len(indent) < 3 * _MAX_TREE_DEPTH:
                yield from self._iter_subtree_lines(child, indent + ("   " if is_last else "│  "))


def _select_relevant_edges(graph: LineageGraph) -> list[GraphEdge]:
    """Return the edges to display.

    A step writes each document to all its collections: if one is read downstream, the unread ones are omitted.
    """
    step_names = {step.id: step.name for step in graph.steps}
    read_datasets = {edge.source for edge in graph.links} | {graph.subject.get("dataset")}
    unread_collections = {
        dataset.uri for dataset in graph.datasets if dataset.kind in ("staging", "final")
    } - read_datasets
    steps_with_readers = {step_names[edge.step] for edge in graph.links if edge.target in read_datasets}
    return [
        edge
        for edge in graph.links
        if not (edge.target in unread_collections and step_names[edge.step] in steps_with_readers)
    ]


def _describe_transformation(edge: GraphEdge) -> str | None:
    if edge.kind == UNKNOWN_TRANSFORMATION:
        return "columns not declared"
    if edge.kind and edge.kind not in DIRECT_TRANSFORMATION_TYPES:
        return f"decides rows: {edge.kind.lower().replace('_', ' ')}"
    return edge.expression if edge.kind != "IDENTITY" else None


def _get_edge_nodes(edge: GraphEdge) -> tuple[Node | None, Node]:
    source = Node(edge.source, edge.source_column) if edge.source else None
    return source, Node(edge.target, edge.target_column)


def _format_label(labels: dict[str, str], node: Node) -> str:
    return labels[node.dataset] + (f".{node.column}" if node.column else "")


def _to_mermaid_id(step_id: str) -> str:
    return step_id.replace("-", "")


def _escape_mermaid(text: str) -> str:
    """Replace characters that could end a label or be parsed as markup with Mermaid entity codes."""
    return re.sub(r"[^\w ./:,@-]", lambda character_match: f"#{ord(character_match[0])};", text) or " "
