"""Parsing of expression text to elementpath tokens, and conversion of tokens to terms."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from elementpath import ElementPathError
from elementpath.tdop import Parser
from elementpath.xpath30 import XPath30Parser

from goldhub.common.errors import ProjectError, format_suggestion
from goldhub.model.xpath.functions import BUILTIN_FUNCTIONS, XPathFunction
from goldhub.model.xpath.terms import ANY, Call, ChildStep, Literal, Path, Term, Variable

CUSTOM_CALL_SYMBOL = "goldhub-call"
"""Stands for every function that is not elementpath's. Its first argument is the real name."""
BINDING_KEYWORDS = ("for", "let", "some", "every")
TYPE_OPERATORS = ("cast", "castable", "instance", "treat")

_STRING = r"""'(?:[^']|'')*'|"(?:[^"]|"")*\""""
_NAME = r"[^\d\W][\w.\-]*"
_CALL = re.compile(rf"{_STRING}|\(:.*?:\)|\*:{_NAME}|\$?((?:{_NAME}:)?{_NAME})(\s*\((?!:)\s*(\)|(?:{_STRING})\s*\))?)?")
_JSON_NODE_TESTS = ("node", "text", "object-node", "array-node", "number-node", "boolean-node", "null-node")
# They would read files, the network or the environment.
_FORBIDDEN_FUNCTIONS = re.compile(
    r"doc(-available)?|.*collection|.*environment.*|function-lookup|unparsed-.*|parse-xml.*"
)
_KEYWORDS = ("then", "else", "in", "return", "satisfies", "as", "of")


class _Parser(XPath30Parser):
    """XPath 3.0, because Data Hub's 2.0 has XSLT's format-date and format-number, which 3.0 took over."""


for _symbol in list(filter(_FORBIDDEN_FUNCTIONS.fullmatch, _Parser.symbol_table)):
    _Parser.unregister(_symbol)
_Parser.function(CUSTOM_CALL_SYMBOL, nargs=(1, None))
_Parser.build()


def parse_xpath(
    text: str, namespaces: Mapping[str, str], resolve_function: Callable[[str], XPathFunction]
) -> tuple[Any, dict[str, XPathFunction]]:
    """Return the root token of `text` and the non-elementpath functions that it calls.

    `resolve_function` supplies the project's functions.
    """
    called_functions: dict[str, XPathFunction] = {}

    def rewrite_call(match: re.Match[str]) -> str:
        if match[0].startswith("*:") and match[0][2:] in _Parser.symbol_table:
            return f"*[local-name(.)='{match[0][2:]}']"  # elementpath parses `*:log` as a function
        if not match[2]:
            return " " if match[0].startswith("(:") else match[0]
        name, rest = match[1].removeprefix("fn:"), match[3] or ""
        if name in _JSON_NODE_TESTS and (len(rest) > 1 or name.endswith("-node")):
            return f"*[local-name(.)={rest[:-1]}]" if len(rest) > 1 else "*"
        is_standard = name.removeprefix("xs:").removeprefix("math:") in _Parser.symbol_table
        if match[0].startswith("$") or name in _KEYWORDS or (is_standard and name not in BUILTIN_FUNCTIONS):
            return match[0]
        called_functions[name] = BUILTIN_FUNCTIONS.get(name) or resolve_function(name)
        return f"{CUSTOM_CALL_SYMBOL}('{name}'{'' if rest == ')' else ', '}{rest}"

    try:
        # The base class's parse, since elementpath's own also evaluates whatever needs no document.
        root: Any = Parser.parse(_Parser(dict(namespaces)), _CALL.sub(rewrite_call, text))
    except (ElementPathError, RecursionError) as error:
        cause = getattr(error, "message", "it is nested too deep").replace(CUSTOM_CALL_SYMBOL, "function")
        if (
            text.count("(") == text.count(")")
            and "XPST0017" in (getattr(error, "code", None) or "")
            and (token := getattr(error, "token", None)) is not None
        ):
            raise build_unknown_function_error(token.symbol, f" Cause: {cause}.") from None
        raise ProjectError(f"Invalid XPath expression: '{text}'. Cause: {cause}.") from None
    for token in root.iter(CUSTOM_CALL_SYMBOL):
        function, argument_count = called_functions[token[0].value], len(token) - 1
        if argument_count < function.min_arguments or (
            function.max_arguments is not None and argument_count > function.max_arguments
        ):
            raise build_unknown_function_error(token[0].value, f" Cause: it does not take {argument_count} arguments.")
    return root, called_functions


def build_unknown_function_error(name: str, advice: str = "") -> ProjectError:
    known_names = [*BUILTIN_FUNCTIONS, *(symbol for symbol in _Parser.symbol_table if symbol[0].isalpha())]
    # Suggest only names of similar length, or a user's `remove-hyphens` would be treated as a misspelled `remove`.
    hint = (
        ""
        if name in known_names
        else format_suggestion(name, [known_name for known_name in known_names if abs(len(known_name) - len(name)) < 3])
    )
    return ProjectError(f"Unable to find function: '{name}'.{hint}{advice}")


def is_function(token: Any) -> bool:
    return str(token.label).endswith("function")


def token_to_term(token: Any) -> Term:
    symbol = token.symbol
    if (path := to_simple_path(token)) is not None:
        return path
    if token.label == "literal":
        return Literal(token.value)
    if symbol == "$":
        return Variable(token.value)
    if symbol == ":" and is_function(token[1]):
        prefix = "" if token[0].value == "fn" else f"{token[0].value}:"
        return Call(prefix + token[1].symbol, tuple(map(token_to_term, token[1])))
    if symbol == ":" or (symbol == "*" and not len(token)):
        return Call("node")
    if symbol == CUSTOM_CALL_SYMBOL:
        return Call(token[0].value, tuple(map(token_to_term, token[1:])))
    if symbol in TYPE_OPERATORS:
        return Call(symbol, (token_to_term(token[0]), Literal(token[1].source)))
    if symbol == "(" and len(token) < 2:
        return token_to_term(token[0]) if len(token) else Call(",")
    if symbol == ",":
        return Call(",", tuple(map(token_to_term, token.get_argument_tokens())))
    if symbol in ("/", "//") and len(token) == 1:
        return Call(symbol, (Path(absolute=True), token_to_term(token[0])))
    return Call(symbol, tuple(map(token_to_term, token)))


def to_simple_path(token: Any) -> Path | None:
    if token.symbol == "." or (token.symbol == "/" and not len(token)):
        return Path(absolute=token.symbol == "/")
    if token.symbol != "/":
        return Path((child,)) if (child := _to_child_step(token)) else None
    left = to_simple_path(token[0]) if len(token) == 2 else Path(absolute=True)
    right = to_simple_path(token[-1])
    return Path(left.steps + right.steps, left.absolute) if left and right else None


def _to_child_step(token: Any) -> ChildStep | None:
    if token.symbol == "(name)":
        return ChildStep(token.value)
    if token.symbol == ":" and token[1].symbol == "(name)":
        namespace, _, name = token.name.rpartition("}")
        return ChildStep(name, namespace[1:])
    if token.symbol != "[":
        return None
    selected, predicate = token
    if predicate.symbol == "(integer)" and predicate.value > 0:
        child = _to_child_step(selected)
        return ChildStep(child.name, child.namespace, predicate.value) if child and not child.position else None
    match selected.symbol in ("*", "node") and token_to_term(predicate):
        case Call("=" | "eq", (Call("local-name", () | (Path((), False),)), Literal(str(key)))):
            return ChildStep(key, ANY)
    return None
