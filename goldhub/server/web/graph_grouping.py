"""Groups the parallel parts of a graph, such as the files, steps and staging collections of many sources."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

MIN_GROUP_SIZE = 4


def group_parallel_nodes(labels: Mapping[str, Hashable], edges: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    """Return the members of each group by its first node. Every node of `labels` is in one group.

    Nodes are parallel if they have the same label and their successors are parallel (colour refinement). Fewer than
    `MIN_GROUP_SIZE` parallel nodes stay separate.
    """
    successors = defaultdict(set)
    for source, target in edges:
        successors[source].add(target)
    colors = dict(labels)
    while True:
        numbers: dict[Hashable, int] = {}
        refined_colors = {
            node: numbers.setdefault((color, frozenset(map(colors.get, successors[node]))), len(numbers))
            for node, color in colors.items()
        }
        if len(numbers) == len(set(colors.values())):
            break
        colors = dict(refined_colors)
    nodes_by_color = defaultdict(list)
    for node, color in colors.items():
        nodes_by_color[color].append(node)
    return {
        group[0]: group
        for nodes in nodes_by_color.values()
        for group in ([nodes] if len(nodes) >= MIN_GROUP_SIZE else [[node] for node in nodes])
    }
