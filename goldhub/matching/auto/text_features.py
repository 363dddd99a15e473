"""Text similarity features of a pair of records. They need no aligned columns, and each lies between 0 and 1."""

from typing import NamedTuple

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import njit_inline, njit_internal
from goldhub.matching.auto.combiner import FeatureArray
from goldhub.matching.auto.comparison_levels import is_similar_word
from goldhub.matching.auto.encoded_records import EncodedRecords, FloatArray
from goldhub.matching.auto.record_comparison import SCRATCH_SIZE
from goldhub.matching.auto.tokens import (
    IN_NAME,
    IN_OTHER,
    IS_CODE,
    IS_FIRST,
    IS_NUMBER,
    IS_WHOLE_NAME,
    TokenVectors,
    Vocabulary,
    create_trigram_scratch,
    get_trigram_bucket,
    mark_trigrams,
)
from goldhub.matching.auto.value_encoding import ByteArray

# Each feature has the direction in which it may move the score; 0 is either.
_PAIR_FEATURES = {
    "name_word_cosine": 1,
    "name_trigram_cosine": 1,
    "record_word_cosine": 1,
    "record_trigram_cosine": 1,
    "same_name": 1,
    "shared_name_weight": 1,
    "shared_other_weight": 1,
    "rarest_shared_token": 1,
    "shared_numbers": 1,
    "only_numbers_differ": -1,
}
# These measure one record against the other. The pair has the minimum and the maximum over its two records.
_RECORD_FEATURES = {
    "name_coverage": 1,  # the share of the name's weight that is found in the other record
    "first_word_coverage": 1,
    "other_coverage": 1,
    "matched_code": 1,
    "unmatched_word": -1,  # the IDF of the rarest one
    "unmatched_frequent_word": -1,  # likewise among words too frequent to be typos
    "unmatched_numbers": -1,
    "unmatched_code": -1,
    "name_length": 0,
    "other_length": 0,
}
TEXT_FEATURES = _PAIR_FEATURES | {
    f"{bound}_{name}": direction for name, direction in _RECORD_FEATURES.items() for bound in ("min", "max")
}
COSINE_COUNT = 4  # the first features
(
    _NAME_WORD_COSINE,
    _NAME_TRIGRAM_COSINE,
    _RECORD_WORD_COSINE,
    _RECORD_TRIGRAM_COSINE,
    _SAME_NAME,
    _SHARED_NAME_WEIGHT,
    _SHARED_OTHER_WEIGHT,
    _RAREST_SHARED_TOKEN,
    _SHARED_NUMBERS,
    _ONLY_NUMBERS_DIFFER,
    _FIRST_RECORD_FEATURE,
) = range(len(_PAIR_FEATURES) + 1)
(
    _NAME_COVERAGE,
    _FIRST_WORD_COVERAGE,
    _OTHER_COVERAGE,
    _MATCHED_CODE,
    _UNMATCHED_WORD,
    _UNMATCHED_FREQUENT_WORD,
    _UNMATCHED_NUMBERS,
    _UNMATCHED_CODE,
    _NAME_LENGTH,
    _OTHER_LENGTH,
) = range(len(_RECORD_FEATURES))
_RIGHT_SHIFT = 2  # of the right record's flags in the trigram marks
_ANY_COLUMN = IN_NAME | IN_OTHER
_FREQUENT_WORD_COUNT = 4
_SIMILAR_WORD_COVERAGE = 0.85  # of a typo or abbreviation


class TextScratch(NamedTuple):
    marks: ByteArray
    marked: IntArray
    masks: IntArray
    trigram_sums: FloatArray  # by combination of marks
    record_features: FloatArray  # [side, feature]


def create_text_scratch() -> TextScratch:
    masks = np.zeros(SCRATCH_SIZE, np.int64)
    return TextScratch(*create_trigram_scratch(), masks, np.zeros(16), np.zeros((2, len(_RECORD_FEATURES))))


@njit_inline
def _compute_cosine(product: float, left_square: float, right_square: float) -> float:
    return product / np.sqrt(left_square * right_square) if product else 0.0


@njit_inline
def _saturate(weight: float) -> float:
    return weight / (weight + 2)


@njit_internal
def _has_similar_word(
    encoded: EncodedRecords, vectors: TokenVectors, index: int, other_row: int, masks: IntArray
) -> bool:
    """Return whether the name of `other_row` has a typo, abbreviation or expansion of token `index`."""
    zero = index * 0  # widens the lengths to int64, so that `is_similar_word` is compiled once
    for other_index in range(vectors.starts[other_row], vectors.starts[other_row + 1]):
        short, long = vectors.tokens[index], vectors.tokens[other_index]
        if long.flags & (IN_NAME | IS_CODE) != IN_NAME or long.length < 2:
            continue
        if short.length > long.length:
            short, long = long, short
        if is_similar_word(encoded.text, short.offset, short.length + zero, long.offset, long.length + zero, masks):
            return True
    return False


@njit_internal
def _measure_record(
    encoded: EncodedRecords, vectors: TokenVectors, row: int, other_row: int, side: int, scratch: TextScratch
) -> float:
    """Write the record features of `row` against `other_row`, whose trigrams must both be marked.

    Return the least coverage of any word of the name.
    """
    tokens, features = vectors.tokens, scratch.record_features[side]
    other, other_stop = vectors.starts[other_row], vectors.starts[other_row + 1]
    other_marks, name_weight, other_weight = _ANY_COLUMN << _RIGHT_SHIFT * (1 - side), 0.0, 0.0
    features[:], min_word_coverage = 0, 1.0
    for index in range(vectors.starts[row], vectors.starts[row + 1]):
        token = tokens[index]
        while other < other_stop and tokens[other].hash < token.hash:
            other += 1
        coverage = 1.0 if other < other_stop and tokens[other].hash == token.hash else 0.0
        is_word = token.flags & (IN_NAME | IS_NUMBER | IS_CODE) == IN_NAME
        if not coverage and (is_word or token.flags & IS_CODE):
            for offset in range(token.offset, token.offset + token.length - 2):
                coverage += scratch.marks[get_trigram_bucket(encoded.text, offset)] & other_marks != 0
            coverage /= max(token.length - 2, 1)
            if is_word and coverage < _SIMILAR_WORD_COVERAGE and token.length > 1:
                is_similar = _has_similar_word(encoded, vectors, index, other_row, scratch.masks)
                coverage = _SIMILAR_WORD_COVERAGE if is_similar else coverage
        if is_word:
            min_word_coverage = min(min_word_coverage, coverage)
        if token.flags & IS_CODE:
            feature = _MATCHED_CODE if coverage == 1 else _UNMATCHED_CODE
            features[feature] = max(features[feature], token.idf)
        if not token.flags & IN_NAME:
            other_weight += token.weight**2
            features[_OTHER_COVERAGE] += token.weight**2 * coverage
            continue
        name_weight += token.weight**2
        features[_NAME_COVERAGE] += token.weight**2 * coverage
        features[_UNMATCHED_WORD] = max(features[_UNMATCHED_WORD], token.idf * (1 - coverage))
        if token.count >= _FREQUENT_WORD_COUNT:
            features[_UNMATCHED_FREQUENT_WORD] = max(features[_UNMATCHED_FREQUENT_WORD], token.idf * (1 - coverage))
        if token.flags & IS_NUMBER and coverage < 1:
            features[_UNMATCHED_NUMBERS] = (1 + features[_UNMATCHED_NUMBERS]) / 2
        if token.flags & IS_FIRST:
            features[_FIRST_WORD_COVERAGE] = coverage
    features[_NAME_COVERAGE] /= name_weight or 1.0
    features[_OTHER_COVERAGE] /= other_weight or 1.0
    features[_NAME_LENGTH], features[_OTHER_LENGTH] = _saturate(name_weight), _saturate(other_weight)
    return min_word_coverage


@njit_internal
def _compute_trigram_cosine(sums: FloatArray, flags: int) -> float:
    product = left_square = right_square = 0.0
    for marks in range(1, len(sums)):
        is_left, is_right = marks & flags != 0, marks >> _RIGHT_SHIFT & flags != 0
        product += sums[marks] * (is_left and is_right)
        left_square, right_square = left_square + sums[marks] * is_left, right_square + sums[marks] * is_right
    return _compute_cosine(product, left_square, right_square)


@njit_internal
def _compare_tokens(vectors: TokenVectors, left: int, right: int, features: FeatureArray) -> None:
    tokens, other, other_stop = vectors.tokens, vectors.starts[right], vectors.starts[right + 1]
    name = left_name = right_name = record = left_record = right_record = rarest = numbers = same_name = 0.0
    for index in range(other, other_stop):
        right_record += tokens[index].weight ** 2
        right_name += tokens[index].weight ** 2 * (tokens[index].flags & IN_NAME)
    for index in range(vectors.starts[left], vectors.starts[left + 1]):
        token = tokens[index]
        left_record += token.weight**2
        left_name += token.weight**2 * (token.flags & IN_NAME)
        while other < other_stop and tokens[other].hash < token.hash:
            other += 1
        if other < other_stop and tokens[other].hash == token.hash:
            product, flags = token.weight * tokens[other].weight, token.flags & tokens[other].flags
            record, name, rarest = record + product, name + product * (flags & IN_NAME), max(rarest, product)
            numbers = (1 + numbers) / 2 if flags & IS_NUMBER else numbers
            same_name = 1.0 if flags & IS_WHOLE_NAME else same_name
    features[_NAME_WORD_COSINE] = _compute_cosine(name, left_name, right_name)
    features[_RECORD_WORD_COSINE] = _compute_cosine(record, left_record, right_record)
    features[_SHARED_NAME_WEIGHT], features[_SHARED_OTHER_WEIGHT] = _saturate(name), _saturate(record - name)
    features[_SAME_NAME], features[_RAREST_SHARED_TOKEN], features[_SHARED_NUMBERS] = same_name, rarest, numbers


@njit_internal
def fill_text_features(
    encoded: EncodedRecords,
    vocabulary: Vocabulary,
    vectors: TokenVectors,
    left: int,
    right: int,
    scratch: TextScratch,
    features: FeatureArray,
) -> None:
    """Write the `TEXT_FEATURES` of rows `left` and `right` to the start of `features`."""
    marks, marked, sums, zero = scratch.marks, scratch.marked, scratch.trigram_sums, left * 0
    count = mark_trigrams(encoded, vocabulary, left, zero, marks, marked, zero)
    count = mark_trigrams(encoded, vocabulary, right, zero + _RIGHT_SHIFT, marks, marked, count)
    left_coverage = _measure_record(encoded, vectors, left, right, zero, scratch)
    right_coverage = _measure_record(encoded, vectors, right, left, zero + 1, scratch)
    has_conflict = min(scratch.record_features[0, _UNMATCHED_NUMBERS], scratch.record_features[1, _UNMATCHED_NUMBERS])
    features[_ONLY_NUMBERS_DIFFER] = min(left_coverage, right_coverage) if has_conflict else 0.0
    for index in range(scratch.record_features.shape[1]):
        a, b = scratch.record_features[0, index], scratch.record_features[1, index]
        features[_FIRST_RECORD_FEATURE + 2 * index] = min(a, b)
        features[_FIRST_RECORD_FEATURE + 2 * index + 1] = max(a, b)
    sums[:] = 0
    for index in range(count):
        sums[marks[marked[index]]] += vocabulary.trigram_idf[marked[index]] ** 2
        marks[marked[index]] = 0
    _compare_tokens(vectors, left, right, features)
    # A name of one or two letters has no trigram.
    features[_NAME_TRIGRAM_COSINE] = _compute_trigram_cosine(sums, zero + IN_NAME) or features[_NAME_WORD_COSINE]
    features[_RECORD_TRIGRAM_COSINE] = _compute_trigram_cosine(sums, zero + _ANY_COLUMN)
