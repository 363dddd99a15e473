"""Layered graph layout, top to bottom, with barycenter ordering (Sugiyama, Tagawa and Toda, 1981)."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from statistics import fmean

Edge = tuple[Hashable, Hashable]

_HORIZONTAL_GAP, _VERTICAL_GAP, _MARGIN = 24, 26, 16


@dataclass
class Box:
    width: float = 0
    height: float = 0
    x: float = 0  # center
    y: float = 0  # top edge


@dataclass(frozen=True)
class GraphLayout:
    boxes: Mapping[Hashable, Box]
    paths: Mapping[Edge, str]  # SVG path data
    width: float
    height: float


def compute_layout(sizes: Mapping[str, tuple[float, float]], edges: Sequence[Edge]) -> GraphLayout:
    layer_by_node = _assign_layers(list(sizes), edges)
    boxes: dict[Hashable, Box] = {node: Box(*size) for node, size in sizes.items()}
    routes: dict[Edge, list[Hashable]] = {}
    for edge in edges:
        # An edge gets a dummy node in each layer that it crosses, so that it passes between the boxes.
        top, bottom = sorted(edge, key=layer_by_node.__getitem__)
        dummy_nodes = {(edge, layer): layer for layer in range(layer_by_node[top] + 1, layer_by_node[bottom])}
        layer_by_node.update(dummy_nodes.items())
        boxes.update((dummy_node, Box()) for dummy_node in dummy_nodes)
        routes[edge] = [top, *dummy_nodes, bottom]
    layers = _order_layers(layer_by_node, [segment for route in routes.values() for segment in pairwise(route)])
    widths = [sum(boxes[node].width + _HORIZONTAL_GAP for node in layer) - _HORIZONTAL_GAP for layer in layers]
    width, y = max(widths, default=0) + 2 * _MARGIN, float(_MARGIN)
    for layer, layer_width in zip(layers, widths, strict=True):
        x, height = (width - layer_width) / 2, max(boxes[node].height for node in layer)
        for box in map(boxes.__getitem__, layer):
            box.x, box.y, box.height = x + box.width / 2, y, box.height or height
            x += box.width + _HORIZONTAL_GAP
        y += height + _VERTICAL_GAP
    paths = {
        edge: _build_svg_path([boxes[node] for node in route], upward=route[0] != edge[0])
        for edge, route in routes.items()
    }
    return GraphLayout(boxes, paths, width, y - _VERTICAL_GAP + _MARGIN)


def _assign_layers(nodes: Sequence[Hashable], edges: Sequence[Edge]) -> dict[Hashable, int]:
    """Return each node's layer index, which is greater than those of its predecessors.

    A cycle is broken at the edge that closes it.
    """
    predecessors: dict[Hashable, list[Hashable]] = {node: [] for node in nodes}
    for source, target in edges:
        predecessors[target].append(source)
    while True:
        try:
            order = list(TopologicalSorter(predecessors).static_order())
            break
        except CycleError as error:
            *_, source, target = error.args[1]
            predecessors[target].remove(source)
    layer_by_node: dict[Hashable, int] = {}
    for node in order:
        layer_by_node[node] = max((layer_by_node[source] + 1 for source in predecessors[node]), default=0)
    for node in reversed(order):  # then move each node to just above its nearest successor
        successor_layers = [layer_by_node[target] for target in nodes if node in predecessors[target]]
        layer_by_node[node] = min(successor_layers, default=layer_by_node[node] + 1) - 1
    return layer_by_node


def _order_layers(layer_by_node: Mapping[Hashable, int], segments: Sequence[Edge]) -> list[list[Hashable]]:
    """Return the nodes of each layer, sorted by the barycenter of their neighbours.

    Sweeps down and up reduce crossings.
    """
    layers: list[list[Hashable]] = [[] for _ in range(max(layer_by_node.values(), default=-1) + 1)]
    for node, layer_index in layer_by_node.items():
        layers[layer_index].append(node)
    predecessors, successors = defaultdict(list), defaultdict(list)
    for top, bottom in segments:
        predecessors[bottom].append(top)
        successors[top].append(bottom)
    for sweep, neighbours in ((layers, predecessors), (layers[::-1], successors), (layers, predecessors)):
        for previous_layer, layer in pairwise(sweep):
            index_by_node = {node: index for index, node in enumerate(previous_layer)}
            barycenters = {
                node: fmean([index_by_node.get(neighbour, 0) for neighbour in neighbours[node]] or [0])
                for node in layer
            }
            layer.sort(key=barycenters.__getitem__)
    return layers


def _build_svg_path(route: Sequence[Box], upward: bool) -> str:
    points = [(box.x, y) for box in route for y in (box.y, box.y + box.height)][1:-1]
    if upward:  # offset from the edge in the opposite direction
        points = [(x + 24, y) for x, y in reversed(points)]
    curves = (f"C{x:g},{(y + y2) / 2:g} {x2:g},{(y + y2) / 2:g} {x2:g},{y2:g}" for (x, y), (x2, y2) in pairwise(points))
    return f"M{points[0][0]:g},{points[0][1]:g} {' '.join(curves)}"
