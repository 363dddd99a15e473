"""Source queries. Data Hub's are JavaScript; only their `cts` calls are parsed, and no code is evaluated."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from goldhub.common.errors import ProjectError, format_suggestion

MAX_NESTING = 50


@dataclass(frozen=True)
class Collections:
    """Matches documents in any of the collections `names`."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class Uris:
    uris: tuple[str, ...]


@dataclass(frozen=True)
class Directories:
    """Matches documents directly in any of `paths`, each ending in a slash, or at any depth if `deep`."""

    paths: tuple[str, ...]
    deep: bool = False


@dataclass(frozen=True)
class PropertyValue:
    """Matches documents in which a JSON property or XML element `name`, at any depth, has one of `values`."""

    name: str
    values: tuple[str | int | float | bool, ...]


@dataclass(frozen=True)
class Phrase:
    """Matches the consecutive words of `text` in any value, or only in the property `within`."""

    text: str
    within: str | None = None


class IndexPartition(IntEnum):
    """The partitions of the word index. The first two have the values of the corresponding Database members."""

    STAGING = 1
    FINAL = 2
    ENTITIES = 3  # golden records, as merged documents
    ENTITY_TERMS = 4  # golden records with their records' values and ids, for ranked search


@dataclass(frozen=True)
class Versions:
    """The result of looking up a phrase in the word index."""

    pairs: Any  # an array of keys and stamps, or of entities' ids and revisions


@dataclass(frozen=True)
class And:
    """Conjunction of `parts`. Matches everything if `parts` is empty."""

    parts: tuple[Query, ...]


@dataclass(frozen=True)
class Or:
    """Disjunction of `parts`. Matches nothing if `parts` is empty."""

    parts: tuple[Query, ...]


@dataclass(frozen=True)
class Not:
    part: Query


Query = Collections | Uris | Directories | PropertyValue | Phrase | Versions | And | Or | Not
MATCH_ALL = And(())


def build_directory_query(paths: Iterable[str], deep: bool = True) -> Directories:
    return Directories(tuple(path.removesuffix("/") + "/" for path in paths), deep)


def parse_query(text: str) -> Query:
    parser = _QueryParser(text)
    value = parser.parse_value(0)
    parser.check_end()
    if not isinstance(value, Query):
        raise ProjectError("The query must be a call such as cts.collectionQuery('name').")
    return value


def _as_typed_tuple(value: Any, item_type: Any) -> tuple[Any, ...]:
    items = tuple(value) if isinstance(value, list) else () if value is None else (value,)
    if not all(isinstance(item, item_type) for item in items):
        raise TypeError
    return items


def _build_disjunction(parts: list[Query]) -> Query:
    return parts[0] if len(parts) == 1 else Or(tuple(parts))


def _build_value_query(names: Any, values: Any, options: Any = None, weight: Any = None) -> Query:
    # Values are compared exactly, so only options that are consistent with exact comparison are accepted.
    for option in _as_typed_tuple(options, str):
        if option not in ("exact", "unstemmed", "unwildcarded") and not option.endswith("-sensitive"):
            raise ProjectError(f'The query option "{option}" is not supported: values are compared exactly.')
    expected_values = _as_typed_tuple(values, str | int | float)
    return _build_disjunction([PropertyValue(name, expected_values) for name in _as_typed_tuple(names, str)])


def _as_single_query(query: Any) -> Query:
    return _build_disjunction(list(_as_typed_tuple(query, Query)))


def _build_uris_query(start: Any = None, options: Any = None, query: Any = None) -> Query:
    if start or set(_as_typed_tuple(options, str)) - {"document", "score-zero", "concurrent", "eager", "item-order"}:
        raise ProjectError("cts.uris takes no start or options here. To cap the items, set sourceQueryLimit.")
    return MATCH_ALL if query is None else _as_single_query(query)


_QUERY_BUILDERS: dict[str, Callable[..., Any]] = {
    "cts.collectionQuery": lambda names: Collections(_as_typed_tuple(names, str)),
    "cts.documentQuery": lambda uris: Uris(_as_typed_tuple(uris, str)),
    "cts.directoryQuery": lambda paths, depth="1": build_directory_query(
        _as_typed_tuple(paths, str), depth == "infinity"
    ),
    "cts.jsonPropertyValueQuery": _build_value_query,
    "cts.elementValueQuery": _build_value_query,
    "cts.wordQuery": lambda texts: _build_disjunction([Phrase(text) for text in _as_typed_tuple(texts, str)]),
    "cts.andQuery": lambda parts: And(_as_typed_tuple(parts, Query)),
    "cts.orQuery": lambda parts: Or(_as_typed_tuple(parts, Query)),
    "cts.notQuery": lambda part: Not(_as_single_query(part)),
    "cts.andNotQuery": lambda positive, negative: And((_as_single_query(positive), Not(_as_single_query(negative)))),
    "cts.trueQuery": lambda: MATCH_ALL,
    "cts.falseQuery": lambda: Or(()),
    "cts.uris": _build_uris_query,
    "xs.QName": lambda name: _as_typed_tuple(name, str)[0].rpartition(":")[2],
    "fn.QName": lambda namespace, name: _as_typed_tuple(name, str)[0].rpartition(":")[2],
}
_CONSTANTS = {"null": None, "undefined": None, "true": True, "false": False}
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+(?:\.\d+)?|[\w.$]+|\S""", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)


def _decode_escape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else {"n": "\n", "t": "\t", "r": "\r"}.get(code, code)


class _QueryParser:
    def __init__(self, text: str) -> None:
        self._tokens: Iterator[str] = (match[0] for match in _TOKEN.finditer(text))
        self._lookahead = next(self._tokens, "")

    def parse_value(self, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise ProjectError(f"The query is nested more than {MAX_NESTING} deep.")
        token = self._take_token()
        if token == "[":
            return self._parse_list("]", depth)
        if len(token) > 1 and token[0] in "'\"":
            # Escapes are UTF-16 units, so two of them may make one character.
            units = _ESCAPE.sub(_decode_escape, token[1:-1]).encode("utf-16", "surrogatepass")
            return units.decode("utf-16", "replace")
        if re.fullmatch(r"-?\d+(\.\d+)?", token):
            return float(token) if "." in token else int(token)
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if self._lookahead != "(":
            raise self._build_syntax_error(token)
        return self._parse_call(token, depth)

    def check_end(self) -> None:
        if self._lookahead == ";":
            self._take_token()
        if self._lookahead:
            raise self._build_syntax_error(self._lookahead)

    def _parse_call(self, name: str, depth: int) -> Any:
        if name not in _QUERY_BUILDERS:
            supported_calls = ", ".join(call for call in _QUERY_BUILDERS if call.startswith("cts."))
            raise ProjectError(
                f"{name} is not supported.{format_suggestion(name, _QUERY_BUILDERS)} Supported: {supported_calls}."
            )
        self._take_token()
        arguments = self._parse_list(")", depth)
        try:
            return _QUERY_BUILDERS[name](*arguments)
        except TypeError, IndexError:
            raise ProjectError(f"{name} does not take these arguments.") from None

    def _parse_list(self, closing_token: str, depth: int) -> list[Any]:
        items = []
        while self._lookahead != closing_token:
            items.append(self.parse_value(depth + 1))
            if self._lookahead != closing_token and (token := self._take_token()) != ",":
                raise self._build_syntax_error(token)
        self._take_token()
        return items

    def _take_token(self) -> str:
        token, self._lookahead = self._lookahead, next(self._tokens, "")
        return token

    @staticmethod
    def _build_syntax_error(token: str) -> ProjectError:
        message = f'"{token}" is unexpected' if token else "The query ends too soon"
        return ProjectError(f"{message}: a query is cts calls over literals, not a program.")
