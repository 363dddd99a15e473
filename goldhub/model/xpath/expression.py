"""Compiled XPath expressions: a fast path for the most common constructs, and elementpath for the rest."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from elementpath import ElementPathError, XPathToken

from goldhub.common import exact_json
from goldhub.common.errors import InputError
from goldhub.model.document import Document
from goldhub.model.xml import parse_xml
from goldhub.model.xpath.coercion import ARITHMETIC_OPERATORS, COMPARISON_OPERATORS, Coercer, as_texts, get_coercer
from goldhub.model.xpath.fast_path import compile_fast_path
from goldhub.model.xpath.functions import EvaluationContext, Items, XPathFunction, to_xpath_items
from goldhub.model.xpath.nodes import RootNode, get_string_value
from goldhub.model.xpath.parser import (
    BINDING_KEYWORDS,
    CUSTOM_CALL_SYMBOL,
    TYPE_OPERATORS,
    build_unknown_function_error,
    is_function,
    parse_xpath,
    token_to_term,
)
from goldhub.model.xpath.path_selectors import Selector

_PLAIN_OPERANDS = (*ARITHMETIC_OPERATORS, *COMPARISON_OPERATORS, "if", "and", "or", "||", "|", "union")


def _raise_unknown_function(name: str) -> XPathFunction:
    raise build_unknown_function_error(name)


class XPathExpression:
    def __init__(
        self,
        text: str,
        namespaces: Mapping[str, str] = {},
        resolve_function: Callable[[str], XPathFunction] = _raise_unknown_function,
    ) -> None:
        token, self._functions = parse_xpath(text, namespaces, resolve_function)
        self.text = text
        self.term = token_to_term(token)
        self._select = self._compile(token)

    def select(self, scope: EvaluationContext, item: Any = None) -> Items:
        """Evaluate the expression with `item` as the context item, by default the root."""
        scope.item = item if item is not None else scope.root_node
        try:
            return self._select(scope)
        except (ElementPathError, ArithmeticError, ValueError, TypeError) as error:
            cause = getattr(error, "message", error)
            raise InputError(f"The expression '{self.text}' failed. Cause: {cause}") from None

    def _compile(self, token: Any) -> Selector:
        if (select := compile_fast_path(token, self._compile)) is not None:
            return select
        if token.label == "literal":
            return _compile_constant([token.value])
        if token.symbol == CUSTOM_CALL_SYMBOL:
            call, arguments = self._functions[token[0].value].call, list(map(self._compile, token[1:]))
            return lambda scope: to_xpath_items(call(scope, *[argument(scope) for argument in arguments]))
        self._replace_operands(token)
        # Copy the scope, because elementpath mutates the context item.
        return lambda scope: list(token.select(scope.__copy__()))

    def _replace_operands(self, token: Any) -> None:
        """Replace the operands below `token` with compiled `_Operand` tokens wherever possible."""
        coercers = [get_coercer(token, index, child) for index, child in enumerate(token)]
        for index, child in enumerate(token):
            has_expected_type = not coercers[index] or (child.symbol == "(string)") == (coercers[index] is as_texts)
            is_ready_literal = child.label == "literal" and has_expected_type
            if child.symbol == CUSTOM_CALL_SYMBOL or (_is_operand(token, index) and not is_ready_literal):
                token[index] = _Operand(token.parser, self._compile(child), coercers[index])
            else:
                self._replace_operands(child)
        if token.symbol in ("format-date", "format-dateTime") and len(token) == 2:
            # Without a language, elementpath returns a month's number instead of its name.
            token.extend(_Operand(token.parser, _compile_constant(items), None) for items in (["en"], [], []))


class _Operand(XPathToken):
    symbol = lookup_name = "(operand)"

    def __init__(self, parser: Any, select: Selector, coerce: Coercer | None) -> None:
        super().__init__(parser)
        self.select_items: Selector = (lambda scope: coerce(select(scope))) if coerce else select

    def select(self, context: Any = None) -> Iterator[Any]:
        yield from self.select_items(context)  # lazy, because `for` binds its variables late

    def evaluate(self, context: Any = None) -> Any:
        items = self.select_items(context)
        return items[0] if len(items) == 1 else items


def parse_document_root(value: bytes, format: str) -> RootNode:
    if format == "xml":
        return RootNode([parse_xml(value)], is_xml=True)
    return RootNode(exact_json.decode_with_decimals(value.decode()) if format == "json" else {})


def select_document_values(document: Document, xpath: str, namespaces: Mapping[str, str] = {}) -> list[str]:
    """Return the string value of each item that `xpath` selects in the whole `document`."""
    expression = _compile_cached(xpath, tuple(namespaces.items()))
    scope = EvaluationContext(parse_document_root(document.value, document.format), document.uri)
    return [get_string_value(item) for item in expression.select(scope)]


@lru_cache(maxsize=256)
def _compile_cached(text: str, namespaces: tuple[tuple[str, str], ...]) -> XPathExpression:
    return XPathExpression(text, dict(namespaces))


def _compile_constant(items: Items) -> Selector:
    return lambda scope: items


def _is_operand(token: Any, index: int) -> bool:
    """Return whether child `index` of `token` is an expression, rather than a name, a type or a node test."""
    if token.symbol in TYPE_OPERATORS:
        return index == 0
    if token.symbol in BINDING_KEYWORDS:
        return index % 2 == 1 or index == len(token) - 1
    takes_expressions = is_function(token) or token.symbol in _PLAIN_OPERANDS or (token.symbol, index) == ("[", 1)
    return takes_expressions and token[index].symbol != "?"
