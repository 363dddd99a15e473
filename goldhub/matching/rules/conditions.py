"""The match types. Each defines a record's probe tokens and stored tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from metaphone import doublemetaphone
from rapidfuzz.distance import Levenshtein

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.errors import ProjectError
from goldhub.matching.rules.tokens import FieldValues, HashArray, Tokens, hash_words
from goldhub.model.module_loader import describe_user_error
from goldhub.model.xml import format_scalar
from goldhub.model.xsd import FRACTION_TYPES

# The cost of one edit on the scale of `distanceThreshold`. MarkLogic's own measure is not public.
DISTANCE_PER_EDIT = 25

_DIGITS_TO_LETTERS = str.maketrans("0123456789", "abcdfghlmn")
_WILDCARD_TOKEN = "\x7f"  # stored for every record that has a value, so that a predicate sees them all

PairPredicate = Callable[[IntArray, IntArray], BoolArray]


@dataclass(frozen=True)
class RuleField:
    """The columns that a rule reads, with their datatype and excluded values."""

    columns: tuple[str, ...]
    datatype: str = "string"
    is_multivalued: bool = False
    excluded_values: tuple[str, ...] = ()

    def read_values(self, table: pa.Table) -> FieldValues:
        return FieldValues.from_table(table, self.columns, self.excluded_values)

    def hash_values(self, texts: pa.Array) -> HashArray:
        """Return hashes that are equal for values that an exact rule treats as equal."""
        if self.datatype in FRACTION_TYPES:
            texts = pc.replace_substring_regex(texts, r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0+)$", r"\1\2")
        return hash_words(texts, keep_punctuation=self.datatype != "string")

    def tokenize_lists(self, value_lists: list[list[str]]) -> Tokens:
        return Tokens.from_lists(value_lists, self.hash_values)


@dataclass(frozen=True)
class ConditionEvaluator:
    """A condition bound to one table: two rows must share a token and satisfy `predicate`, if set."""

    probe_tokens: Tokens
    stored_tokens: Tokens
    predicate: PairPredicate | None = None

    def evaluate_pairs(self, left: IntArray, right: IntArray) -> BoolArray:
        is_satisfied = self.probe_tokens.has_shared_token(self.stored_tokens, left, right)
        if self.predicate and is_satisfied.any():
            pair_indexes = np.flatnonzero(is_satisfied)
            is_satisfied[pair_indexes] = self.predicate(left[pair_indexes], right[pair_indexes])
        return is_satisfied


@dataclass(frozen=True, eq=False)
class Condition(ABC):
    field: RuleField

    expands_values: ClassVar[bool] = False  # its probe tokens differ from its stored tokens
    is_symmetric: ClassVar[bool] = False  # it is satisfied in both directions or in neither
    is_selective: ClassVar[bool] = True  # its tokens distinguish records

    @property
    def fields(self) -> tuple[RuleField, ...]:
        return (self.field,)

    @abstractmethod
    def build_evaluator(self, table: pa.Table) -> ConditionEvaluator: ...


class ExactCondition(Condition):
    is_symmetric = True

    def build_evaluator(self, table: pa.Table) -> ConditionEvaluator:
        values = self.field.read_values(table)
        tokens = values.map_to_tokens(self.field.hash_values(values.distinct_values))
        return ConditionEvaluator(tokens, tokens)


@dataclass(frozen=True, eq=False)
class SynonymCondition(Condition):
    thesaurus: dict[str, list[str]]

    expands_values = True

    def build_evaluator(self, table: pa.Table) -> ConditionEvaluator:
        values = self.field.read_values(table)
        synonyms = [self.thesaurus.get(text.strip().casefold(), []) for text in values.distinct_values.to_pylist()]
        stored_tokens = values.map_to_tokens(self.field.hash_values(values.distinct_values))
        return ConditionEvaluator(values.expand_to_tokens(self.field.tokenize_lists(synonyms)), stored_tokens)


class ZipCondition(Condition):
    """Two different ZIP+4 codes do not match, though each matches its first five digits."""

    is_symmetric = True

    def build_evaluator(self, table: pa.Table) -> ConditionEvaluator:
        values = self.field.read_values(table)
        codes = pc.utf8_trim_whitespace(values.distinct_values)
        full_tokens = values.map_to_tokens(hash_words(codes))
        prefix_tokens = values.map_to_tokens(hash_words(pc.utf8_slice_codeunits(codes, 0, 5)))

        def is_compatible(left: IntArray, right: IntArray) -> BoolArray:
            return (
                full_tokens.has_shared_token(full_tokens, left, right)
                | full_tokens.has_shared_token(prefix_tokens, left, right)
                | prefix_tokens.has_shared_token(full_tokens, left, right)
            )

        return ConditionEvaluator(prefix_tokens, prefix_tokens, is_compatible)


class FuzzyCondition(Condition):
    is_symmetric = True

    def build_evaluator(self, table: pa.Table) -> ConditionEvaluator:
        values = self.field.read_values(table)
        phonetic_codes = [
            sorted(_compute_phonetic_codes(text.translate(_DIGITS_TO_LETTERS)))
            for text in values.distinct_values.to_pylist()
        ]
        tokens = values.expand_to_tokens(Tokens.from_lists(phonetic_codes, hash_words))
        return ConditionEvaluator(tokens, tokens)


@dataclass(frozen=True, eq=False)
class MetaphoneCondition(Condition):
    """Requires a shared phonetic code within `max_distance`, and the other record's word to be in `dictionary`, if
    set.
    """

    dictionary: set[str] | None
    max_distance: float

    def build_evaluator(self, table: pa.Table) -> ConditionEvaluator:
        values = self.field.read_values(table)
        codes_by_text = {text: _compute_phonetic_codes(text) for text in values.distinct_values.to_pylist()}
        tokens = values.expand_to_tokens(
            Tokens.from_lists([sorted(phonetic_codes) for phonetic_codes in codes_by_text.values()], hash_words)
        )

        def is_suggestion(text: str, other_text: str) -> bool:
            word, suggestion = text.strip().casefold(), other_text.strip().casefold()
            return (
                (self.dictionary is None or suggestion in self.dictionary)
                and not codes_by_text[text].isdisjoint(codes_by_text[other_text])
                and Levenshtein.distance(word, suggestion) * DISTANCE_PER_EDIT <= self.max_distance
            )

        def has_suggestion(texts: tuple[str, ...], other_texts: tuple[str, ...]) -> bool:
            return any(is_suggestion(text, other_text) for text in texts for other_text in other_texts)

        return ConditionEvaluator(tokens, tokens, _build_pair_predicate(values, has_suggestion))


@dataclass(frozen=True, eq=False)
class CustomCondition(Condition):
    """`function(values, rule, step)` returns the values to search for, or a predicate on the other record's values."""

    function: Callable[..., Any]
    rule: dict[str, Any]
    step: dict[str, Any]

    expands_values = True

    def build_evaluator(self, table: pa.Table) -> ConditionEvaluator:
        values = self.field.read_values(table)
        value_lists, list_indexes = values.value_lists
        expansions: dict[tuple[str, ...], Any] = {
            texts: self._call_user_function(self._expand_values, texts) if texts else [] for texts in value_lists
        }
        probe_lists = [[_WILDCARD_TOKEN] if callable(expansion) else expansion for expansion in expansions.values()]
        stored_lists = [[*texts, _WILDCARD_TOKEN] if texts else [] for texts in value_lists]
        probe_tokens, stored_tokens = (
            Tokens.from_rows(*self.field.tokenize_lists(token_lists).select_rows(list_indexes), len(table))
            for token_lists in (probe_lists, stored_lists)
        )

        def evaluate_predicate(texts: tuple[str, ...], other_texts: tuple[str, ...]) -> bool:
            return not callable(expansions[texts]) or bool(
                self._call_user_function(expansions[texts], list(other_texts))
            )

        return ConditionEvaluator(
            probe_tokens,
            stored_tokens,
            _build_pair_predicate(values, evaluate_predicate) if any(map(callable, expansions.values())) else None,
        )

    def _expand_values(self, texts: tuple[str, ...]) -> Any:
        result = self.function(list(texts), self.rule, self.step)
        if callable(result):
            return result
        items = list(result) if isinstance(result, Iterable) and not isinstance(result, str | dict) else [result]
        if any(isinstance(item, dict | list) for item in items):
            raise ProjectError("It must return values, or a function of the other record's values.")
        return [item.isoformat() if hasattr(item, "isoformat") else format_scalar(item) for item in items]

    def _call_user_function(self, function: Callable[..., Any], argument: Any) -> Any:
        try:
            return function(argument)
        except Exception as error:
            name = self.function.__name__
            raise ProjectError(f"The match function {name} failed: {describe_user_error(error)}") from None


def _compute_phonetic_codes(text: str) -> set[str]:
    # Double Metaphone ignores non-Latin scripts, so there only identical words match.
    is_latin = all(char < "\u0250" or "\u1e00" <= char < "\u1f00" or not char.isalpha() for char in text)
    codes = set(doublemetaphone(text.strip())) - {""} if is_latin else set()
    return codes or ({"=" + text.strip().casefold()} if any(map(str.isalnum, text)) else set())


def _build_pair_predicate(
    values: FieldValues, predicate: Callable[[tuple[str, ...], tuple[str, ...]], bool]
) -> PairPredicate:
    """Return a predicate on row pairs that calls `predicate` once for each distinct pair of value lists."""

    def evaluate_pairs(left: IntArray, right: IntArray) -> BoolArray:
        value_lists, list_indexes = values.value_lists
        pairs, inverse = np.unique(list_indexes[left] * len(value_lists) + list_indexes[right], return_inverse=True)
        results = [
            predicate(value_lists[pair // len(value_lists)], value_lists[pair % len(value_lists)])
            for pair in pairs.tolist()
        ]
        return np.array(results, bool)[inverse]

    return evaluate_pairs
