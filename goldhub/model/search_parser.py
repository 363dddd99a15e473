"""Parsers for search strings and for MarkLogic's structured queries."""

import re
from typing import Any

from goldhub.common.errors import UsageError
from goldhub.model.query import (
    MATCH_ALL,
    MAX_NESTING,
    And,
    Collections,
    Not,
    Or,
    Phrase,
    PropertyValue,
    Query,
    Uris,
    build_directory_query,
)

MAX_TERMS = 200
MAX_SEARCH_TEXT_LENGTH = 4_000
_TOKEN = re.compile(r'-?"[^"]*"?|-?\(|\)|[^\s()"]+')


def parse_search_text(text: str) -> Query:
    """Parse `text` as a conjunction of words, with `"a phrase"`, `OR`, `-word` and parentheses.

    Syntax errors are tolerated.
    """
    tokens = _TOKEN.findall(text)[::-1] if len(text) <= MAX_SEARCH_TEXT_LENGTH else None
    if tokens is None or len(tokens) > MAX_TERMS:
        raise UsageError(f"A search may have {MAX_TERMS} terms and {MAX_SEARCH_TEXT_LENGTH:,} characters at most.")

    def parse_group(depth: int) -> Query:
        if depth > MAX_NESTING:
            raise UsageError(f"The search is nested more than {MAX_NESTING} deep.")
        alternatives: list[list[Query]] = [[]]
        while tokens and ((token := tokens.pop()) != ")" or not depth):
            if token == "OR":
                alternatives.append([])
            elif token.endswith("(") or (token != "AND" and any(map(str.isalnum, token))):
                term = parse_group(depth + 1) if token in ("(", "-(") else Phrase(token.removeprefix("-"))
                alternatives[-1].append(Not(term) if token.startswith("-") else term)
        return Or(tuple(And(tuple(terms)) for terms in alternatives if terms))

    return parse_group(0) if text.strip() else MATCH_ALL


def parse_structured_query(body: Any) -> Query:
    """Parse a combined or structured query of MarkLogic's search API."""
    match body:
        case {"search": dict(search)} if set(search) <= {"qtext", "query", "options"}:
            return And(
                (
                    parse_search_text(str(search.get("qtext") or "")),
                    _StructuredQueryParser().parse_conjunction(search.get("query")),
                )
            )
        case {"query": query}:
            return _StructuredQueryParser().parse_conjunction(query)
    raise UsageError('The body must be {"search": {"qtext": ..., "query": ...}} or {"query": ...}.')


class _StructuredQueryParser:
    def __init__(self) -> None:
        self._term_count = 0

    def parse_conjunction(self, container: Any) -> Query:
        return And(self._parse_subqueries(container))

    def _parse_subqueries(self, container: Any) -> tuple[Query, ...]:
        """Parse `container`: `{"queries": [...]}`, a list of queries, or queries by name."""
        if isinstance(container, list):
            return tuple(map(self.parse_conjunction, container))
        if not isinstance(container, dict | None):
            raise UsageError("A query is a JSON object.")
        queries: list[Query] = []
        for name, arguments in (container or {}).items():
            queries += self._parse_subqueries(arguments) if name == "queries" else [self._parse_query(name, arguments)]
        return tuple(queries)

    def _parse_query(self, name: str, arguments: Any) -> Query:
        self._count_terms(1)
        match name, arguments:
            case "qtext", str():
                query = parse_search_text(arguments)
                self._count_terms(len(_TOKEN.findall(arguments)))
                return query
            case "and-query", _:
                return self.parse_conjunction(arguments)
            case "or-query", _:
                return Or(self._parse_subqueries(arguments))
            case "not-query", _:
                return Not(self.parse_conjunction(arguments))
            case "and-not-query", {"positive-query": positive, "negative-query": negative}:
                return And((self.parse_conjunction(positive), Not(self.parse_conjunction(negative))))
            case "true-query" | "false-query", _:
                return MATCH_ALL if name == "true-query" else Or(())
            case "collection-query", {"uri": names}:
                return Collections(self._parse_texts(names))
            case "document-query", {"uri": uris}:
                return Uris(tuple(map(str, _as_scalar_list(uris))))
            case "directory-query", {"uri": paths}:
                return build_directory_query(self._parse_texts(paths), bool(arguments.get("infinite", True)))
            case "term-query", {"text": texts}:
                return Or(tuple(map(Phrase, self._parse_texts(texts))))
            case "word-query", {"text": texts}:
                return Or(tuple(Phrase(text, _get_property_name(arguments)) for text in self._parse_texts(texts)))
            case "value-query", {"text": texts}:
                self._parse_texts(texts)
                return PropertyValue(_get_property_name(arguments), tuple(_as_scalar_list(texts)))
        raise UsageError(
            f'"{name}" is not a supported query, or lacks a part. Supported: the and, or, not, and-not, '
            "collection, directory, document, term, word and value queries."
        )

    def _parse_texts(self, value: Any) -> tuple[str, ...]:
        texts = tuple(map(str, _as_scalar_list(value)))
        self._count_terms(sum(len(re.findall(r"\w+", text)) or 1 for text in texts))
        return texts

    def _count_terms(self, term_count: int) -> None:
        self._term_count += term_count
        if self._term_count > MAX_TERMS:
            raise UsageError(f"A search may have {MAX_TERMS} terms at most.")


def _as_scalar_list(value: Any) -> list[str | int | float | bool]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | int | float) and len(str(item)) <= MAX_SEARCH_TEXT_LENGTH for item in items):
        raise UsageError(
            f"A query's text or uri must be numbers, or texts of up to {MAX_SEARCH_TEXT_LENGTH:,} characters."
        )
    return items


def _get_property_name(arguments: dict[str, Any]) -> str:
    match arguments:
        case {"json-property": str(name)} | {"element": {"name": str(name)}}:
            return name
    raise UsageError('A word or value query must name one "json-property" or "element".')
