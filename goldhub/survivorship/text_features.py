"""Features of a value's JSON text for ranking: hashes, length, validity grade and formatting quality."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldhub.common.arrays import BoolArray, IntArray, get_text_buffers
from goldhub.common.json_spans import BACKSLASH, OPEN_LIST, QUOTE
from goldhub.common.kernels import kernel, njit_inline
from goldhub.common.unicode_folding import fold_letter
from goldhub.profiling.placeholders import DO_NOT_USE_PATTERN, PLACEHOLDERS
from goldhub.survivorship.json_columns import TEXT, encode_json, has_opening_bracket

# A value survives only when no member has one of a higher grade, so the surname Null survives if it is the only
# value. Placeholders are compared by letters and digits with the whole value and with the part before an @.
NULL, NO_ITEMS, BLANK, PLACEHOLDER, MALFORMED, REAL, RESTRICTIVE = range(7)

WORD_SEPARATOR = 32  # the code point of a space
# matches a structure that contains no values
_EMPTY_STRUCTURE_PATTERN = r'^(?:[{}\[\],\s]|"(?:[^"\\]|\\.)*"\s*:|null|"")*$'
_SPACE, _ACCENT, _UPPER, _LOWER, _WORD, _AT_SIGN = (1 << bit for bit in range(6))
_CHARACTER_TABLE_SIZE = 0x3001  # only code points below this are looked up for case, accents and whitespace
_PRIME, _SEED = 0x100000001B3, 0x4BF29CE484222325  # after FNV-1a


@dataclass(frozen=True)
class TextFeatures:
    """Features with one entry per text. Hashes have 53 bits, to fit a double, and are compared only within a slot."""

    exact_hash: IntArray
    folded_hash: IntArray  # the same for texts that differ only in case, spacing and accents
    grade: IntArray
    length: IntArray
    format_score: IntArray  # higher for the better formatted of two spellings of one value

    @classmethod
    def from_texts(cls, texts: pa.Array, placeholders: tuple[str, ...] | None = None) -> TextFeatures:
        """Compute the features of `texts`.

        `placeholders` extend the built-in list; None disables placeholder detection.
        """
        placeholder_table = _build_placeholder_table(placeholders)
        exact_hash, folded_hash, _, grade, length, format_score = _compute_features(
            *get_text_buffers(texts), *_build_character_tables(), placeholder_table
        )
        if placeholders is not None:
            grade[(grade == REAL) & match_pattern(texts, DO_NOT_USE_PATTERN)] = PLACEHOLDER
        structures = np.flatnonzero(has_opening_bracket(texts, "{"))
        if len(structures):
            grade[structures[match_pattern(texts.take(structures), _EMPTY_STRUCTURE_PATTERN)]] = BLANK
        return cls(exact_hash, folded_hash, grade, length, format_score)


def match_pattern(texts: pa.Array, pattern: str) -> BoolArray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def encode_json_strings(texts: Iterable[str]) -> pa.Array:
    return pa.array(map(encode_json, texts), TEXT)


def tokenize_words(texts: pa.Array) -> tuple[IntArray, IntArray]:
    """Return the folded letters and digits of all strings, with WORD_SEPARATOR between words, and each string's start
    offset.
    """
    return _tokenize_buffers(*get_text_buffers(texts), *_build_character_tables())


def build_hash_set(hashes: IntArray) -> IntArray:
    """Build a linear-probing hash table of `hashes`, for `contains_hash`."""
    table = np.zeros(8 << len(hashes).bit_length(), np.int64)
    for value in set(hashes.tolist()):
        index = value >> 20
        while table[index % len(table)]:
            index += 1
        table[index % len(table)] = value
    return table


@njit_inline
def contains_hash(table: IntArray, value: int) -> bool:
    index, mask = value >> 20, len(table) - 1
    while table[index & mask] and table[index & mask] != value:
        index += 1
    return table[index & mask] != 0


@cache
def _build_placeholder_table(custom_placeholders: tuple[str, ...] | None) -> IntArray:
    empty_table = build_hash_set(np.empty(0, np.int64))
    texts = encode_json_strings((*PLACEHOLDERS, *(custom_placeholders or ())))
    return (
        empty_table
        if custom_placeholders is None
        else build_hash_set(_compute_features(*get_text_buffers(texts), *_build_character_tables(), empty_table)[2])
    )


@cache
def _build_character_tables() -> tuple[IntArray, IntArray]:
    """Return two tables by code point: the lowercase letter without accents, and the character flags."""
    folded_code_points, character_flags = [], []
    for char in map(chr, range(_CHARACTER_TABLE_SIZE)):
        folded_code_points.append(ord(fold_letter(char)))
        character_flags.append(
            _SPACE * char.isspace()
            | _ACCENT * ("\u0300" <= char <= "\u036f")
            | _UPPER * char.isupper()
            | _LOWER * char.islower()
            | _WORD * (char.isalnum() or not char.isascii())
            | _AT_SIGN * (char == "@")
        )
    return np.array(folded_code_points), np.array(character_flags)


@kernel
def _compute_features(
    data: NDArray[np.uint8],
    bounds: IntArray,
    folded_code_points: IntArray,
    character_flags: IntArray,
    placeholders: IntArray,
) -> IntArray:
    features = np.empty((6, len(bounds) - 1), np.int64)
    for row in range(len(bounds) - 1):
        first_byte = data[bounds[row]]
        is_quoted = int(first_byte == QUOTE)
        offset, end = bounds[row] + is_quoted, bounds[row + 1] - is_quoted
        exact_hash = folded_hash = word_hash = _SEED
        length = visible_count = seen_flags = local_part_hash = 0
        previous_flags, has_clean_spacing, is_accented = _SPACE, True, False
        while offset < end:
            is_accented |= data[offset] >= 0xC0
            code_point, offset = _decode_code_point(data, offset)
            flags = character_flags[code_point] if code_point < _CHARACTER_TABLE_SIZE else _WORD
            exact_hash = _update_hash(exact_hash, code_point)
            length += 1
            has_clean_spacing &= not flags & previous_flags & _SPACE
            previous_flags = flags
            seen_flags |= flags
            local_part_hash = word_hash if flags & _AT_SIGN and visible_count else local_part_hash
            if not flags & (_SPACE | _ACCENT):
                letter = folded_code_points[code_point] if code_point < _CHARACTER_TABLE_SIZE else code_point
                visible_count += 1
                folded_hash = _update_hash(folded_hash, letter)
                if flags & _WORD:
                    word_hash = _update_hash(word_hash, letter)

        grade = REAL if visible_count else BLANK
        if first_byte == 110:  # null
            grade = NULL
        elif first_byte == OPEN_LIST and visible_count == 2:
            grade = NO_ITEMS
        elif (
            visible_count
            and is_quoted
            and (contains_hash(placeholders, word_hash) or contains_hash(placeholders, local_part_hash))
        ):
            grade = PLACEHOLDER
        # Prefer mixed case for names, uppercase for codes and lowercase for email addresses.
        has_upper, has_lower = int(seen_flags & _UPPER > 0), int(seen_flags & _LOWER > 0)
        case_score = 1 - has_upper if seen_flags & _AT_SIGN else has_upper * (1 + has_lower)
        features[0, row], features[1, row] = _finalize_hash(exact_hash), _finalize_hash(folded_hash)
        features[2, row] = word_hash
        features[3, row], features[4, row] = grade, length
        features[5, row] = (
            16 * (has_clean_spacing and not previous_flags & _SPACE) + 4 * case_score + 2 * is_accented + 1 - is_quoted
        )
    return features


@kernel
def _tokenize_buffers(
    data: NDArray[np.uint8], bounds: IntArray, folded_code_points: IntArray, character_flags: IntArray
) -> tuple[IntArray, IntArray]:
    letters, starts, size = np.empty(bounds[-1] - bounds[0], np.int64), np.zeros(len(bounds), np.int64), 0
    for row in range(len(bounds) - 1):
        offset, end, needs_separator = bounds[row] + 1, bounds[row + 1] - 1, False
        while offset < end and data[bounds[row]] == QUOTE:
            code_point, offset = _decode_code_point(data, offset)
            flags = character_flags[code_point] if code_point < _CHARACTER_TABLE_SIZE else _WORD
            is_decimal_separator = (
                (code_point == 44 or code_point == 46) and 48 <= data[offset] <= 57 and 48 <= data[offset - 2] <= 57
            )
            if flags & _SPACE or not (flags & _WORD or is_decimal_separator):
                needs_separator = size > starts[row]
            elif not flags & _ACCENT:
                letters[size] = WORD_SEPARATOR
                size += needs_separator
                letters[size] = folded_code_points[code_point] if code_point < _CHARACTER_TABLE_SIZE else code_point
                size, needs_separator = size + 1, False
        starts[row + 1] = size
    return letters, starts


@njit_inline
def _decode_code_point(data: NDArray[np.uint8], offset: int) -> tuple[int, int]:
    """Return the code point at byte `offset` of JSON text, and the offset of the next one."""
    code_point = data[offset] + 0  # adding 0 widens the uint8
    offset += 1
    if code_point >= 0xC0:
        continuation_count = 1 + (code_point >= 0xE0) + (code_point >= 0xF0)
        code_point &= 0x3F >> continuation_count
        for _ in range(continuation_count):
            code_point = code_point << 6 | data[offset] & 0x3F
            offset += 1
    elif code_point == BACKSLASH and data[offset] != 117:  # \u stays as it is
        code_point = data[offset] + 0
        # \t \n \r
        code_point = 9 if code_point == 116 else 10 if code_point == 110 else 13 if code_point == 114 else code_point
        offset += 1
    return code_point, offset


@njit_inline
def _update_hash(state: int, code_point: int) -> Any:
    # Unsigned, because the compiler may assume that a signed product never overflows.
    return np.int64(np.uint64(state ^ code_point) * np.uint64(_PRIME))


@njit_inline
def _finalize_hash(state: int) -> int:
    return _update_hash(state, state >> 32) >> 11
