"""Static resolution of a merge rule's `documentXPath` to key paths in an envelope."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from goldhub.common.errors import ProjectError
from goldhub.model.rule_target import KeyPath

_ANY, _ANY_DEPTH = "*", ""


@lru_cache(maxsize=256)
def parse_xpath_patterns(xpath: str) -> tuple[KeyPath, ...]:
    """Return the local names from the root for each alternative of `xpath`; empty if it is invalid or has predicates or
    functions.
    """
    from goldhub.model.xpath.expression import XPathExpression
    from goldhub.model.xpath.origins import (
        FunctionApplication,
        Origin,
        SourceColumn,
        collect_source_columns,
        resolve_origin,
    )
    from goldhub.model.xpath.terms import Path, walk_terms

    def is_pure_selection(origin: Origin) -> bool:
        if isinstance(origin, FunctionApplication):
            return origin.name in ("|", "union", ",") and all(map(is_pure_selection, origin.arguments))
        return isinstance(origin, SourceColumn)

    # A golden record's properties have no namespace, so a prefix need not be declared.
    prefixes = {prefix: prefix for prefix in re.findall(r"([^\W\d][\w.-]*):", xpath)}
    try:
        term = XPathExpression(xpath, prefixes).term
    except ProjectError:
        return ()
    has_position_predicate = any(
        step.position for part in walk_terms(term) if isinstance(part, Path) for step in part.steps
    )
    if has_position_predicate or not is_pure_selection(origin := resolve_origin(term, SourceColumn())):
        return ()
    return tuple(column.steps for column in collect_source_columns(origin))


def resolve_key_paths(xpath: str, parent_keys: KeyPath, known_key_paths: Iterable[KeyPath]) -> list[KeyPath]:
    """Return the key paths below `parent_keys` that `xpath` names explicitly, and the `known_key_paths` that its
    wildcards match.
    """
    patterns = parse_xpath_patterns(xpath)
    explicit_paths = [
        pattern[len(parent_keys) :]
        for pattern in patterns
        if _is_pattern_match(pattern[: len(parent_keys)], parent_keys)
        and {_ANY, _ANY_DEPTH}.isdisjoint(pattern[len(parent_keys) :])
    ]
    wildcard_matches = [
        keys
        for keys in known_key_paths
        if any(_is_pattern_match(pattern, (*parent_keys, *keys)) for pattern in patterns)
    ]
    return list(dict.fromkeys(filter(None, [*explicit_paths, *wildcard_matches])))


def iter_key_paths(value: Any) -> Iterator[KeyPath]:
    """Yield the key path of every nested member of the JSON `value`."""
    for item in value if isinstance(value, list) else ():
        yield from iter_key_paths(item)
    for key, item in value.items() if isinstance(value, dict) else ():
        yield (key,)
        yield from ((key, *child_keys) for child_keys in iter_key_paths(item))


def _is_pattern_match(pattern: KeyPath, keys: KeyPath) -> bool:
    """Return whether `pattern` matches `keys`. `*` on either side matches any one name."""
    if not (pattern and keys):
        return pattern == keys
    if pattern[0] == _ANY_DEPTH:
        return any(_is_pattern_match(pattern[1:], keys[start:]) for start in range(len(keys)))
    return (pattern[0] == keys[0] or _ANY in (pattern[0], keys[0])) and _is_pattern_match(pattern[1:], keys[1:])
