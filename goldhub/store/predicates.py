"""Compilation of source queries to SQL conditions, over stored and virtual documents."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any
from unicodedata import category

import orjson

from goldhub.model.access import Access
from goldhub.model.identifiers import Int64Array, hash_uris
from goldhub.model.query import And, Collections, Directories, Not, Or, Phrase, PropertyValue, Query, Uris, Versions
from goldhub.model.xml import format_scalar

# RFC 3629's grammar in hexadecimal, excluding NUL. T is a continuation byte.
_UTF8_HEX_PATTERN = (
    "^(?:0[1-9a-f]|[1-7].|(?:c[2-9a-f]|d.)T|(?:e0[ab].|ed[89].|e[1-9a-cef]T)T|(?:f0[9ab].|f[1-3]T|f48.)TT)*$"
).replace("T", "[89ab].")


class QueryParameters(dict[str, Any]):
    """The bound parameters of a query."""

    def bind(self, value: Any) -> str:
        self[name := f"v{len(self)}"] = value
        return f"%({name})s"


@dataclass(frozen=True)
class SqlScope:
    """The SQL expressions for the fields of one class of documents."""

    uri: str
    build_collection_condition: Callable[[str], str]
    contents: Sequence[str] = ()  # JSON texts; the first is searched for words
    key: str | None = None
    version: tuple[str, str] | None = None  # the columns that identify a version in the word index
    text: str | None = None  # the bytes of a text document


def compile_query(query: Query, scope: SqlScope, parameters: QueryParameters) -> str:
    """Return `query` as a SQL condition. It is never null, so that it can be negated."""
    match query:
        case And(parts):
            return "(" + (" and ".join(compile_query(part, scope, parameters) for part in parts) or "true") + ")"
        case Or(parts):
            return _join_with_or([compile_query(part, scope, parameters) for part in parts])
        case Not(part):
            return f"not {compile_query(part, scope, parameters)}"
        case Collections(names):
            return _join_with_or([scope.build_collection_condition(name) for name in names])
        case Uris(uris) if scope.key:
            return f"({scope.key} = any({parameters.bind(hash_uris(uris))}))"
        case Uris(uris):
            return f"({scope.uri} = any({parameters.bind(list(uris))}::text[]))"
        case Directories(paths, recursive):
            conditions = [f"starts_with({scope.uri}, {parameters.bind(path)})" for path in paths]
            depth_conditions = [f" and strpos(substr({scope.uri}, {len(path) + 1}), '/') = 0" for path in paths]
            return _join_with_or(
                conditions if recursive else list(map(str.__add__, conditions, depth_conditions, strict=False))
            )
        case PropertyValue(name, expected_values):
            # In XML every value is text.
            choices = [
                orjson.dumps(value).decode() for value in (*expected_values, *map(format_scalar, expected_values))
            ]
            filter_expression = " || ".join(f"@ == {choice}" for choice in dict.fromkeys(choices))
            path = parameters.bind(f"lax $.**.{orjson.dumps(name).decode()} ? ({filter_expression})")
            conditions = [f"{build_nul_safe_json(text, 'jsonb')} @? {path}::jsonpath" for text in scope.contents]
            return f"coalesce({_join_with_or(conditions if expected_values else [])}, false)"
        case Versions(pairs):
            return build_versions_condition(scope.version, pairs, parameters) if scope.version else "false"
        case Phrase(text):
            return _build_phrase_condition(text, scope, parameters)


def _build_phrase_condition(phrase: str, scope: SqlScope, parameters: QueryParameters) -> str:
    # Use a regular expression, because a tsvector is limited to 1 MB and loses most word positions of a long text. It
    # lists letters and their cases explicitly, since [:alnum:] and ~* depend on the database locale.
    separator = _build_separator_pattern()
    if not (
        words := ["".join(map(_build_case_insensitive_pattern, word)) for word in re.split(separator, phrase) if word]
    ):
        return "false"
    pattern = parameters.bind(f"(^|{separator}){f'{separator}+'.join(words)}($|{separator})")
    conditions = [
        f"""exists (select from jsonb_path_query({build_nul_safe_json(text, "jsonb")}, 'strict $.**') part
            where jsonb_typeof(part) in ('string', 'number') and part #>> '{{}}' ~ {pattern})"""
        for text in scope.contents[:1]
    ]
    if scope.text:
        conditions.append(f"coalesce({_build_decode_expression(scope.text)} ~ {pattern}, false)")
    return _join_with_or(conditions)


@cache
def _build_separator_pattern() -> str:
    """Return a pattern for a character that is not a letter, digit or mark."""
    categories = "".join(category(chr(code_point))[0] for code_point in range(sys.maxunicode + 1))
    ranges = (f"{chr(run.start())}-{chr(run.end() - 1)}" for run in re.finditer("[LNM]+", categories))
    return f"[^{''.join(ranges)}]"


def _build_case_insensitive_pattern(letter: str) -> str:
    return f"[{''.join(case for case in (letter, letter.lower(), letter.upper()) if len(case) == 1)}]"


def _build_decode_expression(data: str) -> str:
    """Return SQL that decodes the bytes `data` as text.

    If they are invalid UTF-8 or contain NUL, only ASCII is kept.
    """
    return rf"""case when encode({data}, 'hex') ~ '{_UTF8_HEX_PATTERN}' then convert_from({data}, 'UTF8')
        else regexp_replace(encode({data}, 'escape'), '\\(\\|\d\d\d)', ' ', 'g') end"""


def build_versions_condition(columns: tuple[str, str], pairs: Int64Array, parameters: QueryParameters) -> str:
    # Keys are 64-bit hashes, so key XOR version identifies the pair as a single hashable value.
    keys, pair_hashes = parameters.bind(pairs[:, 0]), parameters.bind(pairs[:, 0] ^ pairs[:, 1])
    return f"({columns[0]} = any({keys}) and ({' # '.join(columns)}) = any({pair_hashes}))"


def build_readable_condition(access: Access, parameters: QueryParameters, table_alias: str = "s") -> str:
    """Return a SQL condition that `access` may read a row of `stamp` or `merge_rules`."""
    if access.is_admin:
        return "true"
    permission_condition = f"({build_nul_safe_json(f'{table_alias}.permissions')} -> held)::jsonb ? 'read'"
    return (
        f"exists (select from unnest({parameters.bind(sorted(access.role_names))}::text[]) held "
        f"where {permission_condition})"
    )


def build_entity_readable_condition(
    access: Access, parameters: QueryParameters, table_alias: str = "e", *, as_merged: bool = False
) -> str:
    """Return a SQL condition that `access` may read each record of an `entity` row and the output of its merge step.

    A record that has become unreadable since the last merge hides the entity immediately, unless `as_merged`.
    """
    if access.is_admin:
        return "true"
    unreadable_stamps = f"from stamp c where not {build_readable_condition(access, parameters, 'c')}"
    recent_unreadable_stamps = f"""select c.id {unreadable_stamps} and exists (
        select from mastering m join revision v on v.at > m.merged_at
        where v.id = c.revision and m.database = c.database and m.type in (c.entity_type, ''))"""
    live_documents = f"select from document d where d.key = any({table_alias}.keys) and d.retired_in is null"
    recent_condition = (
        f" or exists ({recent_unreadable_stamps}) and exists ({live_documents} "
        f"and d.stamp + 0 = any(array({recent_unreadable_stamps})))"
    )
    unreadable_member_condition = (
        f"({table_alias}.stamps && array(select c.id {unreadable_stamps}){'' if as_merged else recent_condition})"
    )
    readable_rules = f"array(select r.id from merge_rules r where {build_readable_condition(access, parameters, 'r')})"
    return (
        f"(not {unreadable_member_condition} and (cardinality({table_alias}.keys) < 2 "
        f"or {table_alias}.rules = any({readable_rules})))"
    )


def _join_with_or(conditions: Sequence[str]) -> str:
    return "(" + (" or ".join(conditions) or "false") + ")"


def build_nul_safe_json(json_expression: str, sql_type: str = "json") -> str:
    """Return SQL that replaces each NUL in `json_expression` with U+FFFD. jsonb cannot store NUL, and json operators
    fail on it.
    """
    # Escaped backslashes are rewritten first, so that none is mistaken for the start of an escape sequence.
    sanitized = rf"replace(replace({json_expression}::text, '\\', '\u005c'), '\u0000', '\ufffd')"
    return (
        rf"(case when strpos({json_expression}::text, "
        rf"'\u0000') > 0 then {sanitized}::{sql_type} else {json_expression}::{sql_type} end)"
    )


# The body of a large document holds only the reference to its parts.
PLAIN_TEXT_EXPRESSION = (
    f"case when s.format = 'text' and {build_nul_safe_json('s.shared')} -> 'large' is null then d.body end"
)


def get_required_collections(query: Query) -> frozenset[str] | None:
    """Return collections such that every document that `query` selects is in at least one, or None if there is no such
    set.
    """
    match query:
        case Collections(names):
            return frozenset(names)
        case And(parts):
            bounds = [bound for part in parts if (bound := get_required_collections(part)) is not None]
            return min(bounds, key=len, default=None)
        case Or(parts):
            collections_by_part = [get_required_collections(part) for part in parts]
            return None if None in collections_by_part else frozenset().union(*filter(None, collections_by_part))
    return None


def get_referenced_collections(query: Query) -> frozenset[str]:
    match query:
        case Collections(names):
            return frozenset(names)
        case And(parts) | Or(parts):
            return frozenset().union(*map(get_referenced_collections, parts))
        case Not(part):
            return get_referenced_collections(part)
    return frozenset()
