"""Direct evaluation of the most common XPath constructs, five times faster than elementpath."""

import math
import operator
from collections.abc import Callable
from typing import Any

from goldhub.model.xpath import path_selectors
from goldhub.model.xpath.coercion import as_boolean_operand, as_numbers
from goldhub.model.xpath.functions import Items, get_single_text, normalize_space
from goldhub.model.xpath.nodes import get_string_value
from goldhub.model.xpath.parser import is_function, to_simple_path
from goldhub.model.xpath.path_selectors import Selector
from goldhub.model.xpath.terms import Path

TokenCompiler = Callable[[Any], Selector]

_STRING_RESULT_FUNCTIONS: dict[str, Callable[..., str]] = {
    "string": str,
    "concat": lambda *texts: "".join(texts),
    "normalize-space": normalize_space,
    "upper-case": str.upper,
    "lower-case": str.lower,
}
_STRING_FUNCTIONS: dict[str, Callable[..., Any]] = _STRING_RESULT_FUNCTIONS | {
    "string-length": len,
    "contains": operator.contains,
    "starts-with": str.startswith,
    "ends-with": str.endswith,
}
_SEQUENCE_FUNCTIONS: dict[str, Callable[[Items], Any]] = {"count": len, "exists": bool, "empty": operator.not_}
_ARITHMETIC_FUNCTIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_COMPARISON_NAMES = {"=": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_INTEGER_OPERATORS = _ARITHMETIC_FUNCTIONS | {
    word: getattr(operator, both[1]) for both in _COMPARISON_NAMES.items() for word in both
}


def compile_fast_path(token: Any, compile_token: TokenCompiler) -> Selector | None:
    """Return a selector for `token`, or None if elementpath must evaluate it. `compile_token` compiles its operands."""
    if token.symbol == ":" and token[0].value == "fn" and is_function(token[1]):
        token = token[1]
    return (
        _compile_path(token, compile_token)
        or _compile_operator(token, compile_token)
        or _compile_function(token, compile_token)
    )


def _compile_path(token: Any, compile_token: TokenCompiler) -> Selector | None:
    if (path := to_simple_path(token)) is not None:
        return path_selectors.compile_simple_path(path)
    match token.symbol, list(token):
        case "*", []:
            return path_selectors.select_child_elements
        case "/" | "//", [*left, right]:
            start = compile_token(left[0]) if left else path_selectors.compile_simple_path(Path(absolute=True))
            if token.symbol == "//":
                start = path_selectors.compile_descendants(start, _strip_predicates(right).symbol == "(name)")
            return path_selectors.compile_path_step(start, compile_token(right))
        case "[", [left, condition] if not getattr(_strip_predicates(left), "reverse_axis", False):
            return path_selectors.compile_predicate(
                compile_token(left), compile_token(condition), _get_boolean_evaluator(token)
            )
        case "|" | "union", [left, right]:
            return path_selectors.compile_union(compile_token(left), compile_token(right))
    return None


def _compile_operator(token: Any, compile_token: TokenCompiler) -> Selector | None:
    symbol, to_boolean = token.symbol, _get_boolean_evaluator(token)
    match symbol, list(token):
        case "(", [inner]:
            return compile_token(inner)
        case ",", _:
            parts = list(map(compile_token, token.get_argument_tokens()))
            return lambda scope: [item for part in parts for item in part(scope)]
        case "$", _ if token.value.isidentifier():
            return _compile_variable(token.value)
        case "for", [variable, items, body]:
            return _compile_for(variable[0].value, compile_token(items), compile_token(body))
        case "if", _:
            condition, then_branch, else_branch = map(compile_token, token)
            return lambda scope: then_branch(scope) if to_boolean(condition(scope)) else else_branch(scope)
        case "and" | "or", _:
            parts, combine = list(map(compile_token, token)), all if symbol == "and" else any
            return lambda scope: [combine(to_boolean(part(scope)) for part in parts)]
        case "=" | "!=", [left, right] if right.symbol == "(string)" and (to_simple_path(left) or _is_text(left)):
            select_left, text, equal = compile_token(left), right.value, symbol == "="
            return lambda scope: [equal in [get_string_value(item) == text for item in select_left(scope)]]
        case _, [left, right] if symbol in _INTEGER_OPERATORS and _is_integer(left) and _is_integer(right):
            apply, a, b = _INTEGER_OPERATORS[symbol], compile_token(left), compile_token(right)
            return lambda scope: [apply(a(scope)[0], b(scope)[0])]
    return None


def _compile_function(token: Any, compile_token: TokenCompiler) -> Selector | None:
    match is_function(token) and token.symbol, list(token):
        case _, operands if any(operand.symbol == "?" for operand in operands):
            return None
        case "position", []:
            return lambda scope: [scope.position]
        case "last", []:
            return lambda scope: [scope.size]
        case "normalize-space", []:
            return lambda scope: [normalize_space(get_string_value(scope.item))]
        case "not", [operand]:
            condition, to_boolean = compile_token(operand), _get_boolean_evaluator(token)
            return lambda scope: [not to_boolean(condition(scope))]
        case "string-join", [operand, separator] if _is_text(separator):
            items, select_separator = compile_token(operand), compile_token(separator)
            return lambda scope: [select_separator(scope)[0].join(map(get_string_value, items(scope)))]
        case "substring", _:
            text, *bounds = map(compile_token, token)
            return lambda scope: [
                _get_substring(get_single_text(text(scope)), *[_round_half_up(bound(scope)) for bound in bounds])
            ]
        case name, [operand] if name in _SEQUENCE_FUNCTIONS:
            aggregate, items = _SEQUENCE_FUNCTIONS[name], compile_token(operand)
            return lambda scope: [aggregate(items(scope))]
        case name, [_, *_] if name in _STRING_FUNCTIONS:
            apply, texts = _STRING_FUNCTIONS[name], list(map(compile_token, token))
            if len(texts) < 3 or name == "concat":  # a third argument names a collation
                return lambda scope: [apply(*[get_single_text(select_text(scope)) for select_text in texts])]
    return None


def _strip_predicates(token: Any) -> Any:
    """Return the path step `token` without its predicates."""
    return _strip_predicates(token[0]) if token.symbol == "[" else token


def _get_boolean_evaluator(token: Any) -> Callable[[Items], bool]:
    return lambda items: token.boolean_value(as_boolean_operand(items))


def _is_text(token: Any) -> bool:
    """Return whether `token` always evaluates to one string."""
    return token.symbol == "(string)" or (
        is_function(token) and token.symbol in (*_STRING_RESULT_FUNCTIONS, "substring")
    )


def _is_integer(token: Any) -> bool:
    """Return whether `token` always evaluates to one integer."""
    if is_function(token):
        return token.symbol in ("count", "string-length", "position", "last")
    summed = token.symbol in _ARITHMETIC_FUNCTIONS and len(token) == 2 and all(map(_is_integer, token))
    return summed or token.symbol == "(integer)"


def _compile_variable(name: str) -> Selector:
    def select(scope: Any) -> Items:
        if name not in scope.variables:
            raise ValueError(f"unknown variable '{name}'")
        return value if isinstance(value := scope.variables[name], list) else [value]

    return select


def _compile_for(name: str, items: Selector, body: Selector) -> Selector:
    def select(scope: Any) -> Items:
        outer_variables, results = scope.variables, []
        for item in items(scope):
            scope.variables = outer_variables | {name: item}
            results += body(scope)
        scope.variables = outer_variables
        return results

    return select


def _round_half_up(items: Items) -> float:
    """Round the single number in `items` half up. elementpath would round half to even."""
    if len(numbers := as_numbers(items)) != 1:
        raise ValueError("a start or a length must be one number")
    return math.floor(number + 0.5) if math.isfinite(number := float(numbers[0])) else number


def _get_substring(text: str, start: float, length: float | None = None) -> str:
    stop = math.inf if length is None else start + length
    if not (start < stop > 1 and start <= len(text)):  # also where either is NaN
        return ""
    return text[int(max(start, 1)) - 1 : int(min(stop, len(text) + 1)) - 1]
