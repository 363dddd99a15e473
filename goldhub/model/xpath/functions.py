"""The functions that elementpath does not supply: Data Hub's six, a few of MarkLogic's, and the project's."""

import inspect
import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, time
from functools import lru_cache
from typing import Any

import pyarrow as pa
from elementpath import XPathContext
from elementpath.datatypes import Timezone, UntypedAtomic
from elementpath.regex import RegexError, translate_pattern
from elementpath.xpath_nodes import XPathNode

from goldhub.common import exact_json
from goldhub.common.errors import InputError
from goldhub.model import standardization
from goldhub.model.module_loader import describe_user_error
from goldhub.model.xpath.dates import parse_date, parse_date_time
from goldhub.model.xpath.nodes import JsonNode, RootNode, XmlNode, get_string_value
from goldhub.model.xsd import XML_WHITESPACE

Items = list[Any]

_UTC = Timezone.fromstring("Z")
_FLAGS = {"s": re.DOTALL, "m": re.MULTILINE, "i": re.IGNORECASE, "x": re.VERBOSE}


class DictionaryCache:
    """A cache of the documents that `documentLookup` reads."""

    def __init__(self, read: Callable[[str], bytes | None] = lambda uri: None) -> None:
        self._read = read
        self._cache: dict[str, dict[str, Any] | str] = {}

    def get_dictionary(self, uri: str) -> dict[str, Any]:
        if uri not in self._cache:
            self._cache[uri] = self._load(uri)
        if isinstance(entry := self._cache[uri], str):
            raise InputError(entry)
        return entry

    def _load(self, uri: str) -> dict[str, Any] | str:
        if (text := self._read(uri)) is None:
            return f"Dictionary not found at '{uri}'"
        try:
            return _parse_dictionary(text.decode())
        except InputError, UnicodeDecodeError:
            return f"Dictionary at '{uri}' is not a JSON Object"


class EvaluationContext(XPathContext):
    """The state shared by all expressions evaluated on one document."""

    def __init__(
        self,
        root: RootNode,
        uri: str,
        variables: Mapping[str, Any] = {},
        dictionaries: DictionaryCache | None = None,
    ) -> None:
        super().__init__(root, timezone=_UTC)
        self.variables = {**variables, "URI": uri}
        self.root_node, self.uri = root, uri
        self.dictionaries = dictionaries or DictionaryCache()
        self.generated_id_purposes: list[str] = []

    def generate_id(self, purpose: str) -> str:
        """Return a UUID derived from the source URI and `purpose`, so that a rerun writes nothing new.

        Data Hub's is random.
        """
        name = f"{self.uri} {purpose} {self.generated_id_purposes.count(purpose)}"
        self.generated_id_purposes.append(purpose)
        return str(uuid.uuid5(uuid.NAMESPACE_URL, name))


@dataclass(frozen=True)
class XPathFunction:
    call: Callable[..., Any]
    """Takes the scope, then a list of items for each argument."""
    min_arguments: int
    max_arguments: int | None


def to_xpath_items(value: Any) -> Items:
    """Convert a Python `value` to an XPath sequence."""
    if isinstance(value, list | tuple):
        return [item for part in value for item in to_xpath_items(part)]
    if isinstance(value, dict):
        return [RootNode(value)]
    if isinstance(value, date | time):
        return [UntypedAtomic(value.isoformat())]
    if hasattr(value, "itertext"):
        return RootNode([value], is_xml=True).children
    return [] if value is None else [value]


def to_python_value(items: Items) -> Any:
    """Convert `items` to the form that user code receives: None, one value, or a list."""
    values = [_to_python_item(item) for item in items]
    return values if len(values) > 1 else next(iter(values), None)


def wrap_user_function(function: Callable[..., Any]) -> XPathFunction:
    def call(scope: EvaluationContext, *arguments: Items) -> Any:
        try:
            return function(*map(to_python_value, arguments))
        except Exception as error:
            raise InputError(describe_user_error(error)) from error

    parameters = inspect.signature(function).parameters.values()
    positional_parameters = [
        parameter
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    is_variadic = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
    return XPathFunction(
        call,
        sum(parameter.default is parameter.empty for parameter in positional_parameters),
        None if is_variadic else len(positional_parameters),
    )


@lru_cache(maxsize=512)
def compile_regex(pattern: str, flags: str = "") -> re.Pattern[str]:
    """Compile and cache an XPath regular expression. elementpath translates it on every call, which can take
    milliseconds.
    """
    try:
        regex_flags = sum({_FLAGS[character] for character in flags.replace("q", "")})
        return re.compile(re.escape(pattern) if "q" in flags else translate_pattern(pattern, regex_flags), regex_flags)
    except KeyError, re.error, RegexError, OverflowError:
        raise InputError(f"The regular expression '{pattern}' or its flags are invalid.") from None


def replace_pattern(text: str, pattern: str, replacement: str, flags: str = "") -> str:
    return _compile_nonempty_regex(pattern, flags).sub(_convert_replacement(pattern, replacement, flags), text)


def has_match(text: str, pattern: str, flags: str = "") -> bool:
    return compile_regex(pattern, flags).search(text) is not None


def tokenize_text(text: str, pattern: str, flags: str = "") -> list[str]:
    splitter = _compile_nonempty_regex(pattern, flags)
    return splitter.split(text)[:: splitter.groups + 1] if text else []


def translate_characters(text: str, old: str, new: str) -> str:
    return text.translate(_build_translation_table(old, new))


@lru_cache(maxsize=256)
def _build_translation_table(old: str, new: str) -> dict[int, str]:
    """Map each character of `old` to that of `new`.

    The first occurrence of a repeated character wins; elementpath uses the last.
    """
    return {ord(character): new[index : index + 1] for index, character in reversed(list(enumerate(old)))}


def lookup_in_memory(key: str, dictionary: str) -> Any:
    return _parse_dictionary_cached(dictionary).get(key.lower())


def _compile_nonempty_regex(pattern: str, flags: str) -> re.Pattern[str]:
    if (compiled := compile_regex(pattern, flags)).search(""):
        raise InputError(f"The regular expression '{pattern}' matches the empty string.")
    return compiled


@lru_cache(maxsize=512)
def _convert_replacement(pattern: str, replacement: str, flags: str) -> str:
    """Convert XPath's `$1` and escaped dollar signs in `replacement` to Python's template syntax."""
    if "q" in flags:
        return replacement.replace("\\", "\\\\")

    def convert_escape(match: re.Match[str]) -> str:
        if match[1]:
            return f"\\g<{match[1]}>" if int(match[1]) <= compile_regex(pattern, flags).groups else ""
        if not match[2]:
            raise InputError(f"The replacement '{replacement}' must write $ as \\$, and \\ as \\\\.")
        return "$" if match[2] == "$" else "\\\\"

    two_digits = "?" if compile_regex(pattern, flags).groups > 9 else "{0}"
    return re.sub(rf"\$([0-9][0-9]{two_digits})|\\([\\$])|[\\$]", convert_escape, replacement)


def _parse_dictionary(text: str) -> dict[str, Any]:
    try:
        return {key.lower(): value for key, value in exact_json.decode_with_decimals(text).items()}
    except ValueError, AttributeError:
        raise InputError("The dictionary of memoryLookup is not a JSON object.") from None


_parse_dictionary_cached = lru_cache(maxsize=256)(_parse_dictionary)


def _to_python_item(item: Any) -> Any:
    if isinstance(item, JsonNode | RootNode) or (isinstance(item, XmlNode) and len(item.data)):
        return item.data
    return (
        get_string_value(item)
        if isinstance(item, XPathNode) or type(item).__module__.startswith("elementpath")
        else item
    )


def normalize_space(text: str) -> str:
    """Collapse XML's four whitespace characters in `text`. elementpath would also collapse no-break spaces."""
    return re.sub(f"[{XML_WHITESPACE}]+", " ", text).strip(" ")


def get_single_text(items: Items) -> str:
    if len(items) > 1:
        raise InputError(f"A function that takes one value was given {len(items)}.")
    return get_string_value(items[0]) if items else ""


def _wrap_text_function(function: Callable[..., Any], min_arguments: int, max_arguments: int) -> XPathFunction:
    return XPathFunction(
        lambda scope, *arguments: function(*map(get_single_text, arguments)), min_arguments, max_arguments
    )


def _wrap_per_item_function(function: Callable[[str, str], Any]) -> XPathFunction:
    """Wrap `function` to apply to each item of its first argument, as in MarkLogic's function mapping."""
    return XPathFunction(
        lambda scope, items, other: [function(get_string_value(i), get_single_text(other)) for i in items], 2, 2
    )


def _wrap_untyped_result(parse: Callable[[str, str], str | None]) -> Callable[[str, str], UntypedAtomic | None]:
    return lambda value, pattern: UntypedAtomic(text) if (text := parse(value, pattern)) else None


def _lookup_in_document(scope: EvaluationContext, keys: Items, uri: Items) -> Any:
    dictionary = scope.dictionaries.get_dictionary(get_single_text(uri))
    return [dictionary.get(get_string_value(key).lower()) for key in keys]


def _lookup_in_parameter(scope: EvaluationContext, keys: Items, maps: Items) -> Any:
    if not isinstance(dictionary := to_python_value(maps) or {}, dict):
        raise InputError("The second argument of lookup must be a parameter whose value is a dict.")
    return [dictionary.get(get_string_value(key)) for key in keys]


def _generate_hub_uri(scope: EvaluationContext, entity_type: Items) -> str:
    if not (title := get_single_text(entity_type).strip()):
        raise InputError("Unable to generate a URI: hubURI needs an entity type.")
    return f"/{title}/{scope.generate_id(title)}.json"


def _generate_id(scope: EvaluationContext, nodes: Items | None = None) -> str:
    positions = [getattr(node, "position", "") for node in ([scope.item] if nodes is None else nodes)]
    return "n" + uuid.uuid5(uuid.NAMESPACE_URL, f"{scope.uri} {positions}").hex[:16] if positions else ""


def _wrap_standardizer(function: Callable[..., pa.Array], max_arguments: int, min_arguments: int = 1) -> XPathFunction:
    def call(scope: EvaluationContext, items: Items, *options: Items) -> Any:
        texts = pa.array(map(get_string_value, items), pa.string())
        try:
            return function(texts, *map(get_single_text, options)).to_pylist()
        except KeyError as error:
            raise InputError(f"The order of a date must be YMD, DMY or MDY, not {error}.") from None

    return XPathFunction(call, min_arguments, max_arguments)


def _join_words(scope: EvaluationContext, *arguments: Items) -> str:
    return standardization.join_words(pa.array([" ".join(get_string_value(i) for items in arguments for i in items)]))[
        0
    ].as_py()


BUILTIN_FUNCTIONS = {
    "parseDate": _wrap_per_item_function(_wrap_untyped_result(parse_date)),
    "parseDateTime": _wrap_per_item_function(_wrap_untyped_result(parse_date_time)),
    "memoryLookup": _wrap_per_item_function(lookup_in_memory),
    "documentLookup": XPathFunction(_lookup_in_document, 2, 2),
    "lookup": XPathFunction(_lookup_in_parameter, 2, 2),
    "hubURI": XPathFunction(_generate_hub_uri, 1, 1),
    "isoDate": _wrap_standardizer(standardization.standardize_dates, 2),
    "givenNames": _wrap_standardizer(standardization.extract_given_names, 1),
    "familyName": _wrap_standardizer(standardization.extract_family_name, 1),
    "invertFlag": _wrap_standardizer(standardization.invert_flags, 1),
    **{
        name: _wrap_standardizer(function, max_arguments, min_arguments)
        for name, (function, min_arguments, max_arguments) in standardization.FORMAT_STANDARDIZERS.items()
    },
    "joinWords": XPathFunction(_join_words, 1, None),
    "generate-id": XPathFunction(_generate_id, 0, 1),
    "sem:uuid-string": XPathFunction(lambda scope: scope.generate_id(""), 0, 0),
    "sem:uuid": XPathFunction(lambda scope: "urn:uuid:" + scope.generate_id(""), 0, 0),
    "sem:iri": _wrap_text_function(str, 1, 1),
    "replace": _wrap_text_function(replace_pattern, 3, 4),
    "translate": _wrap_text_function(translate_characters, 3, 3),
    "matches": _wrap_text_function(has_match, 2, 3),
    "tokenize": _wrap_text_function(tokenize_text, 2, 3),
}
