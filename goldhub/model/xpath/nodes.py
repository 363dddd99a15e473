"""JSON and XML as elementpath nodes.

Children are created lazily, so a mapping pays only for the parts of a document that it reads. Therefore a node's
`position`, which elementpath sorts by, is a tuple that extends its parent's.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from elementpath.datatypes import UntypedAtomic
from elementpath.xpath_nodes import (
    CommentNode,
    DocumentNode,
    ElementNode,
    ProcessingInstructionNode,
    TextAttributeNode,
    TextNode,
    XPathNodeTree,
)
from lxml import etree

from goldhub.model.xml import Element
from goldhub.model.xsd import format_xpath_value


class LazyNode:
    """Mixin of all nodes. It precedes an elementpath class in the bases and fills that class's slots."""

    __slots__ = ()
    data: Any
    position: Any
    _made: list[Any] | None
    _named: dict[str, list[Any]] | None
    xsd_type: Any = None
    xsd_element: Any = None
    _nsmap: Any = None
    is_leaf: Any = False  # true if it has no child element

    def _build_children(self) -> list[Any]:
        raise NotImplementedError

    @property
    def children(self) -> list[Any]:
        if self._made is None:
            self._made = self._build_children()  # type: ignore[misc]
        return self._made

    @property
    def children_by_name(self) -> dict[str, list[Any]]:
        if (index_by_name := self._named) is None:
            index_by_name = self._named = {}  # type: ignore[misc]
            for child in self.children:
                index_by_name.setdefault(child.name, []).append(child)
        return index_by_name

    @property
    def namespace_nodes(self) -> list[Any]:
        return []

    def __iter__(self) -> Iterator[Any]:
        return iter(self.children)

    def __bool__(self) -> bool:
        return True

    def _build_json_children(self) -> list[Any]:
        value, parent_position = self.data, self.position
        if isinstance(value, dict):
            pairs = [(key, item) for key, member in value.items() for item in _flatten_arrays(member)]
        elif isinstance(value, list):  # only at the root: elsewhere an array is flattened into its items
            pairs = [("item", item) for item in _flatten_arrays(value)]
        else:
            return (
                [_create_leaf(TextNode, text, self, (*parent_position, 0))]
                if (text := format_xpath_value(value))
                else []
            )
        return [JsonNode(key, item, self, (*parent_position, index)) for index, (key, item) in enumerate(pairs)]


class _Element(LazyNode, ElementNode):  # type: ignore[misc, override]
    __slots__ = ("_made", "_named", "data")

    def __init__(self, name: str, value: Any, parent: Any, position: tuple[int, ...]) -> None:
        self.name = name
        self.data = value
        self.parent = parent
        self.position = position
        self._made = self._named = None

    @property
    def tree(self) -> XPathNodeTree:  # type: ignore[override]
        return self.parent.tree  # type: ignore[union-attr]

    @property
    def iter_typed_values(self) -> Iterator[Any]:
        yield self.data if isinstance(self.data, int | Decimal) else UntypedAtomic(self.string_value)


class JsonNode(_Element):
    """A key and one of its values. Numbers and booleans keep their type, and text is untyped as in XML."""

    __slots__ = ()
    value = None  # elementpath hashes it, which a dict does not allow
    _build_children = LazyNode._build_json_children

    @property
    def is_leaf(self) -> bool:
        return not isinstance(self.data, dict)

    @property
    def string_value(self) -> str:
        return self.data if type(self.data) is str else _get_json_string_value(self.data)


class XmlNode(_Element):
    __slots__ = ()

    @property
    def value(self) -> Element:  # type: ignore[override]
        return self.data

    @property
    def is_leaf(self) -> bool:
        return not len(self.data)

    def _build_children(self) -> list[Any]:
        return _build_xml_children(self, self.data.text, self.data)

    @property
    def attributes(self) -> list[Any]:
        if not hasattr(self, "_attributes"):
            self._attributes = [
                TextAttributeNode(name, text, self, (*self.position, -1, index))  # type: ignore[arg-type]
                for index, (name, text) in enumerate(self.data.items())
            ]
        return self._attributes

    @property
    def string_value(self) -> str:
        return "".join(self.data.itertext()) if len(self.data) else self.data.text or ""


class RootNode(LazyNode, DocumentNode):  # type: ignore[misc, override]
    """The node that `/` selects: a JSON value, or the top-level XML elements."""

    __slots__ = ("_made", "_named", "data", "is_xml")

    def __init__(self, value: Any, is_xml: bool = False) -> None:
        self.name = self.value = self.parent = self._made = self._named = None
        self.data = value
        self.position = ()
        self.is_xml = is_xml
        self.tree = XPathNodeTree(self)

    def _build_children(self) -> list[Any]:
        if not self.is_xml:
            return self._build_json_children()
        return [XmlNode(element.tag, element, self, (index,)) for index, element in enumerate(self.data)]

    @property
    def string_value(self) -> str:
        return "".join(child.string_value for child in self.children)


def get_string_value(item: Any) -> str:
    """Return the string value of `item`, a node or an atomic value."""
    text = getattr(item, "string_value", None)
    return format_xpath_value(item) if text is None else text


def _flatten_arrays(value: Any) -> Sequence[Any]:
    return [leaf for item in value for leaf in _flatten_arrays(item)] if type(value) is list else (value,)


def _get_json_string_value(value: Any) -> str:
    if isinstance(value, dict | list):
        return "".join(map(_get_json_string_value, value.values() if isinstance(value, dict) else value))
    return format_xpath_value(value)


def _build_xml_children(parent: XmlNode, text: str | None, element: Element) -> list[Any]:
    parent_position = parent.position
    nodes = [_create_leaf(TextNode, text, parent, (*parent_position, 0))] if text else []
    for child in element:
        position, tag = (*parent_position, len(nodes)), child.tag
        if isinstance(tag, str):
            nodes.append(XmlNode(tag, child, parent, position))
        else:
            node_class = CommentNode if tag is etree.Comment else ProcessingInstructionNode
            nodes.append(_create_leaf(node_class, child, parent, position))
        if tail := child.tail:
            nodes.append(_create_leaf(TextNode, tail, parent, (*parent_position, len(nodes))))
    return nodes


def _create_leaf(node_class: Any, content: Any, parent: Any, position: tuple[int, ...]) -> Any:
    node = node_class(content)  # if passed the parent, it would append itself to the children under construction
    node.parent, node.position = parent, position
    return node
