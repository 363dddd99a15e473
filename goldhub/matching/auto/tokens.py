"""Records as TF-IDF vectors of words and model codes, and as sets of character trigrams.

Frequencies are counted over all text columns together, so a token matches wherever the other record has it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import njit_inline, njit_internal, njit_no_alloc
from goldhub.matching.auto.encoded_records import EncodedRecords, hash_values
from goldhub.matching.auto.term_frequencies import (
    MIN_STORED_COUNT,
    PLACEHOLDER_COUNT,
    build_hash_table,
    find_run_starts,
    lookup_count,
)
from goldhub.matching.auto.value_encoding import (
    ATTACHED_FLAG,
    CODE,
    DATE,
    DISCRIMINATOR_FLAG,
    EMAIL,
    NUMBER,
    TEXT,
    ByteArray,
    get_encoded_size,
    get_hash,
    get_idf,
    get_length,
    get_word_count,
    hash_letters,
    mix_hash,
)

# Token flags. The first two are also the values of `Vocabulary.column_flags`.
IN_NAME, IN_OTHER, IS_FIRST, IS_NUMBER, IS_CODE, IS_WHOLE_VALUE, IS_WHOLE_NAME = (1 << bit for bit in range(7))
TOKEN = np.dtype(
    [
        ("hash", np.int64),
        ("offset", np.int64),  # of its letters in `EncodedRecords.text`
        ("idf", np.float32),  # from 0 to 1
        ("weight", np.float32),  # the IDF, reduced in a long value
        ("count", np.int32),  # of training records
        ("length", np.int16),
        ("flags", np.int16),
    ],
    align=True,
)
TokenArray = NDArray[np.void]
TRIGRAM_BUCKET_COUNT = 2**16
MAX_TRIGRAM_LETTERS = 120  # of each value
_SHORT_VALUE_WORDS = 8  # a longer value has the norm of one this long
_MIN_CODE_LENGTH = 4
_SMOOTHING_RECORD_COUNT = 200  # so that the tokens of a tiny file do not look common
_STOP_WORDS = (
    *("the", "and", "of", "inc", "incorporated", "corp", "corporation", "co", "company", "ltd", "limited", "llc"),
    *("llp", "plc", "pty", "gmbh", "ag", "kg", "bv", "nv", "sa", "sas", "sarl", "srl", "spa", "ab", "oy", "ltda"),
)
_STOP_WORD_IDF = 0.2


class Vocabulary(NamedTuple):
    column_flags: IntArray  # [column]: IN_NAME, IN_OTHER, or 0 if it is not text
    column_types: IntArray
    token_counts: IntArray  # hash table
    stop_words: IntArray  # hash table
    trigram_idf: NDArray[np.float32]  # [bucket]
    record_count: float


class TokenVectors(NamedTuple):
    tokens: TokenArray  # distinct and sorted by hash within each row
    starts: IntArray


def build_vocabulary(encoded: EncodedRecords, column_types: IntArray, column_flags: IntArray) -> Vocabulary:
    """Count the tokens and trigrams of `encoded`. A whole value is stored only if several records have it."""
    stop_word_hashes = hash_values(_STOP_WORDS, TEXT)
    row_count, trigram_counts = len(encoded.rows), np.zeros(TRIGRAM_BUCKET_COUNT, np.int64)
    vocabulary = Vocabulary(
        column_flags,
        column_types,
        build_hash_table(np.empty(0, np.int64)),
        build_hash_table(stop_word_hashes << 20 | 1),
        trigram_counts.astype(np.float32),
        float(row_count),
    )
    tokens = tokenize_records(encoded, vocabulary).tokens
    entries = np.sort(tokens["hash"] << 1 | (tokens["flags"] & (IS_WHOLE_VALUE | IS_WHOLE_NAME) == 0))
    starts = find_run_starts(entries >> 1)
    counts = np.diff(starts, append=len(entries))
    is_stored = counts >= np.where(entries[starts + counts - 1] & 1, 2, MIN_STORED_COUNT)
    _count_trigrams(encoded, vocabulary, *create_trigram_scratch(), trigram_counts)
    return vocabulary._replace(
        token_counts=build_hash_table((entries[starts] >> 1 << 20 | counts.clip(max=PLACEHOLDER_COUNT - 1))[is_stored]),
        trigram_idf=np.log2((row_count + _SMOOTHING_RECORD_COUNT) / trigram_counts.clip(2)).astype(np.float32),
    )


def tokenize_records(encoded: EncodedRecords, vocabulary: Vocabulary) -> TokenVectors:
    tokens, starts = np.empty(2 * len(encoded.stream) + 1, TOKEN), np.zeros(len(encoded.rows) + 1, np.int64)
    _fill_tokens(encoded, vocabulary, tokens, starts)  # only the written part of `tokens` takes memory
    return TokenVectors(tokens[: starts[-1]], starts)


@njit_internal
def _insert_token(
    tokens: TokenArray, start: int, stop: int, token_hash: int, offset: int, length: int, flags: int, weight: float
) -> int:
    """Insert a token into the sorted `tokens[start:stop]`, or merge it with an equal one. Return the new stop."""
    index = stop
    while index > start and tokens[index - 1].hash > token_hash:
        index -= 1
    if index > start and tokens[index - 1].hash == token_hash:
        token = tokens[index - 1]
        token.flags, token.weight = token.flags | flags, max(token.weight, weight)
        return stop
    for later in range(stop, index, -1):
        tokens[later] = tokens[later - 1]
    token = tokens[index]
    token.hash, token.offset, token.length, token.flags, token.weight = token_hash, offset, length, flags, weight
    return stop + 1


@njit_internal
def _insert_value_tokens(
    encoded: EncodedRecords, value: int, column_type: int, flags: int, tokens: TokenArray, start: int, stop: int
) -> int:
    """Insert the tokens of the value at stream index `value`: its words, and each attached run that has a digit."""
    stream, text, head = encoded.stream, encoded.text, encoded.stream[value]
    word_count = get_word_count(head)
    offset = (value + 1 + word_count) * 8
    if column_type >= EMAIL:
        length = get_length(head) * (column_type < NUMBER)
        flags |= IS_WHOLE_VALUE | IS_CODE * (column_type == CODE and length >= _MIN_CODE_LENGTH)
        return _insert_token(tokens, start, stop, get_hash(head), offset, length, flags, 1.0)
    weight = 1.0 if flags & IN_NAME else min(1.0, np.sqrt(_SHORT_VALUE_WORDS / word_count))
    run_offset, has_digit, has_letter = offset, False, False
    for index in range(word_count):
        word = stream[value + 1 + index]
        length, is_digits, word_flags = get_length(word), text[offset] <= 57, flags
        if flags & IN_NAME:
            is_roman = word & DISCRIMINATOR_FLAG != 0 and length > 1 and text[offset] == 105
            word_flags |= IS_FIRST * (index == 0) | IS_NUMBER * (is_digits or is_roman)
        stop = _insert_token(tokens, start, stop, get_hash(word), offset, length, word_flags, weight)
        has_digit, has_letter, offset = has_digit or is_digits, has_letter or not is_digits, offset + length
        if index + 1 == word_count or not stream[value + 2 + index] & ATTACHED_FLAG:
            if has_digit and offset - run_offset >= _MIN_CODE_LENGTH + (not has_letter):
                code_hash, code_flags = hash_letters(text, run_offset, offset), flags | IS_CODE * (weight == 1)
                stop = _insert_token(
                    tokens, start, stop, code_hash, run_offset, offset - run_offset, code_flags, weight
                )
            run_offset, has_digit, has_letter = offset, False, False
    return stop


@njit_no_alloc
def _fill_tokens(encoded: EncodedRecords, vocabulary: Vocabulary, tokens: TokenArray, starts: IntArray) -> None:
    max_idf = np.log2(vocabulary.record_count + _SMOOTHING_RECORD_COUNT)
    for row in range(len(starts) - 1):
        start = stop = starts[row]
        name_hash = zero = row * 0  # a literal 0 would compile each callee twice
        for column in range(encoded.column_count):
            cell, flags = row * encoded.column_count + column, vocabulary.column_flags[column]
            value = encoded.starts[cell]
            while flags and value < encoded.starts[cell + 1]:
                if get_idf(encoded.stream[value]):
                    column_type = vocabulary.column_types[column]
                    stop = _insert_value_tokens(encoded, value, column_type, flags, tokens, start, stop)
                    name_hash += get_hash(encoded.stream[value]) * (flags & IN_NAME)
                value += get_encoded_size(encoded.stream[value])
        if name_hash:
            stop = _insert_token(
                tokens, start, stop, get_hash(mix_hash(name_hash)), zero, zero, zero + IS_WHOLE_NAME, 0.0
            )
        for index in range(start, stop):
            token = tokens[index]
            token.count = lookup_count(vocabulary.token_counts, token.hash)
            token.idf = 1 - np.log2(max(token.count, 2) / 2) / max_idf
            if lookup_count(vocabulary.stop_words, token.hash):
                token.idf = min(token.idf, _STOP_WORD_IDF)
            token.weight *= token.idf
        starts[row + 1] = stop


def create_trigram_scratch() -> tuple[ByteArray, IntArray]:
    """Return `marks`, the flags of each bucket, and `marked`, a list of the buckets that have any."""
    return np.zeros(TRIGRAM_BUCKET_COUNT, np.uint8), np.empty(TRIGRAM_BUCKET_COUNT + 1, np.int64)


@njit_inline
def get_trigram_bucket(text: ByteArray, offset: int) -> int:
    packed = np.int64(text[offset]) << 16 | np.int64(text[offset + 1]) << 8 | np.int64(text[offset + 2])
    return packed * 0x9E3779B1 >> 16 & TRIGRAM_BUCKET_COUNT - 1  # type: ignore[return-value]


@njit_internal
def mark_trigrams(
    encoded: EncodedRecords,
    vocabulary: Vocabulary,
    row: int,
    shift: int,
    marks: ByteArray,
    marked: IntArray,
    count: int,
) -> int:
    """Set `column_flags << shift` in `marks` for each trigram of `row`. Return the new length `count` of `marked`."""
    for column in range(encoded.column_count):
        cell, flags = row * encoded.column_count + column, vocabulary.column_flags[column] << shift
        value = encoded.starts[cell]
        while flags and vocabulary.column_types[column] < DATE and value < encoded.starts[cell + 1]:
            head = encoded.stream[value]
            start = (value + 1 + get_word_count(head)) * 8
            for offset in range(start, start + min(get_length(head), MAX_TRIGRAM_LETTERS) - 2 if get_idf(head) else 0):
                marked[count] = bucket = get_trigram_bucket(encoded.text, offset)
                count += marks[bucket] == 0
                marks[bucket] |= flags
            value += get_encoded_size(head)
    return count


@njit_no_alloc
def _count_trigrams(
    encoded: EncodedRecords, vocabulary: Vocabulary, marks: ByteArray, marked: IntArray, counts: IntArray
) -> None:
    for row in range((len(encoded.starts) - 1) // encoded.column_count):
        for index in range(mark_trigrams(encoded, vocabulary, row, row * 0, marks, marked, row * 0)):
            counts[marked[index]] += 1
            marks[marked[index]] = 0
