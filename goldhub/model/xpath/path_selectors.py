"""Direct evaluation of paths and predicates, which dominate mappings and are slowest in elementpath."""

from collections.abc import Callable
from decimal import Decimal
from operator import attrgetter
from typing import Any

from elementpath.xpath_nodes import ElementNode, XPathNode

from goldhub.model.xpath.functions import Items
from goldhub.model.xpath.nodes import LazyNode
from goldhub.model.xpath.terms import ANY, ChildStep, Path

Selector = Callable[[Any], Items]


def compile_simple_path(path: Path) -> Selector:
    child_selectors = [_compile_child_step(step) for step in path.steps]

    def select(scope: Any) -> Items:
        nodes = [scope.root_node if path.absolute else scope.item]
        for select_children in child_selectors:
            nodes = (
                select_children(nodes[0])
                if len(nodes) == 1
                else [child for node in nodes for child in select_children(node)]
            )
        return nodes

    return select


def _compile_child_step(step: ChildStep) -> Callable[[Any], Items]:
    name, position_slice = step.name, slice(step.position and step.position - 1, step.position)
    tag = f"{{{step.namespace}}}{name}" if step.namespace else name

    def select_in_any_namespace(node: Any) -> Items:
        children = node.children if isinstance(node, LazyNode) else ()
        return [c for c in children if c.name == name or (c.name or "").endswith("}" + name)][position_slice]

    def select_by_tag(node: Any) -> Items:
        return node.children_by_name.get(tag, [])[position_slice] if isinstance(node, LazyNode) else []

    return select_in_any_namespace if step.namespace == ANY else select_by_tag


def select_child_elements(scope: Any) -> Items:
    return [child for child in getattr(scope.item, "children", None) or () if isinstance(child, ElementNode)]


def compile_descendants(start: Selector, parents_only: bool) -> Selector:
    """Return a selector for the left side of `//`. With `parents_only`, used before a named child, it skips nodes
    without child elements.
    """

    def select(scope: Any) -> Items:
        descendants = []
        pending = _require_nodes(start(scope))[::-1]
        while pending:
            if isinstance(node := pending.pop(), LazyNode):
                if parents_only and node.is_leaf:
                    continue
                pending += node.children[::-1]
            elif parents_only:
                continue
            descendants.append(node)
        return descendants

    return select


def compile_path_step(start: Selector, step: Selector) -> Selector:
    def select(scope: Any) -> Items:
        nodes = _require_nodes(start(scope))
        items = [item for step_items in _evaluate_for_each(scope, nodes, step) for item in step_items]
        return _sort_in_document_order(items) if len(items) > 1 and _is_node_sequence(items) else items

    return select


def compile_union(left: Selector, right: Selector) -> Selector:
    return lambda scope: _sort_in_document_order(_require_nodes(left(scope) + right(scope)))


def compile_predicate(start: Selector, predicate: Selector, to_boolean: Callable[[Items], bool]) -> Selector:
    def select(scope: Any) -> Items:
        items, selected = start(scope), []
        for position, result in enumerate(_evaluate_for_each(scope, items, predicate), 1):
            single_item = result[0] if len(result) == 1 else None
            if isinstance(single_item, bool):
                is_selected = single_item
            else:
                is_selected = (
                    single_item == position if isinstance(single_item, int | float | Decimal) else to_boolean(result)
                )
            if is_selected:
                selected.append(items[position - 1])
        return selected

    return select


def _is_node_sequence(items: Items) -> bool:
    return all(isinstance(item, XPathNode) for item in items)


def _require_nodes(items: Items) -> Items:
    if not _is_node_sequence(items):
        raise TypeError("a path or a union needs nodes")
    return items


def _sort_in_document_order(nodes: Items) -> Items:
    return sorted(set(nodes), key=attrgetter("position"))


def _evaluate_for_each(scope: Any, items: Items, select: Selector) -> list[Items]:
    focus, results = (scope.item, scope.position, scope.size), []
    scope.size = len(items)
    for position, item in enumerate(items, 1):
        scope.item, scope.position = item, position
        results.append(select(scope))
    scope.item, scope.position, scope.size = focus
    return results
