"""Compares two values: returns a comparison level and the IDF of the shared part."""

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.kernels import njit_inline, njit_internal, njit_no_alloc
from goldhub.matching.auto.term_frequencies import lookup_count
from goldhub.matching.auto.value_encoding import (
    CODE,
    DATE,
    DISCRIMINATOR_FLAG,
    EMAIL,
    FREQUENT_WORD_FLAG,
    IDEOGRAPH_BYTES,
    NAME,
    NUMBER,
    NUMBER_SCALE,
    PHONE,
    PHONE_HASH_DIGITS,
    TEXT,
    ByteArray,
    get_hash,
    get_idf,
    get_length,
    get_word_count,
    mix_hash,
    parse_digits,
)

# Levels, most similar first. CONTAINED, OVERLAP, REPLACED and CONFLICT are each followed by their weaker grades.
MISSING, SAME, REORDERED, TYPO, ALIAS, SWAPPED, TYPOS, SHORTENED, INITIAL, SIMILAR = range(10)
CONTAINED, OVERLAP, REPLACED, CONFLICT, DIFFERENT = 10, 13, 18, 21, 26
LEVEL_COUNT = 27
DISSIMILAR_LEVELS = [OVERLAP + 3, OVERLAP + 4, CONFLICT + 3, CONFLICT + 4, DIFFERENT]  # common among random pairs
UNKNOWN_IDF = 32.0  # returned for a level to which no term frequency applies
# The greatest distance of each OVERLAP grade: relative for NUMBER, in years for YEAR, in degrees for COORDINATE.
DISTANCE_LIMITS = np.array([[0.0002, 0.005, 0.03, 0.1, 0.3], [1, 2, 3, 5, 10], [0.0005, 0.003, 0.02, 0.1, 0.5]])
_GRADE_COSINES = 0.8, 0.65, 0.5, 0.33  # the least word cosine of each grade but the last
_CONTAINED_COSINES = 0.8, 0.55
_MIN_OVERLAP_COSINE = 0.15
_MIN_SIMILAR_RATIO, _MIN_SIMILAR_RATIO_MULTIWORD = 0.7, 0.85  # common subsequence over mean length
_MAX_CODE_PREFIX_LENGTH = 3


def is_close_level(levels: ByteArray) -> BoolArray:
    """Return where the values are equal apart from a typo, an alias or an abbreviation."""
    return (levels != MISSING) & (levels <= INITIAL)


def is_mostly_agreeing(agreeing: BoolArray, levels: ByteArray) -> BoolArray:
    """Return which pairs agree in at least two thirds of their non-missing columns."""
    return 3 * agreeing.sum(1) >= 2 * (levels != MISSING).sum(1)


@njit_internal
def compute_alias_key(a: int, b: int) -> int:
    return (mix_hash(a) + mix_hash(b)) & 0xFFFFFFFFFF


@njit_inline
def is_within_one_edit(text: ByteArray, a: int, m: int, b: int, n: int) -> bool:
    while m and n and text[a] == text[b]:
        a, b, m, n = a + 1, b + 1, m - 1, n - 1
    while m and n and text[a + m - 1] == text[b + n - 1]:
        m, n = m - 1, n - 1
    return max(m, n) <= 1 or (m == n == 2 and text[a] == text[b + 1] and text[a + 1] == text[b])


@njit_inline
def _compute_lcs_length(text: ByteArray, a: int, m: int, b: int, n: int, masks: IntArray) -> int:
    """The length of the longest common subsequence, for m below 64 (Hyyrö 2004). `masks` stays zero."""
    for offset in range(m):
        masks[text[a + offset]] |= 1 << offset
    row = -1
    for offset in range(n):
        hit = row & masks[text[b + offset]]
        row = (row + hit) | (row - hit)
    lcs_length = 0
    for offset in range(m):
        masks[text[a + offset]] = 0
        lcs_length += ~row >> offset & 1
    return lcs_length


@njit_internal
def _find_substring(text: ByteArray, a: int, m: int, b: int, n: int) -> int:
    for start in range(n - m + 1):
        offset = 0
        while offset < m and text[a + offset] == text[b + start + offset]:
            offset += 1
        if offset == m:
            return start
    return -1


@njit_internal
def is_similar_word(text: ByteArray, a: int, m: int, b: int, n: int, masks: IntArray) -> bool:
    """Return whether word `a` (`m` letters) is a typo or abbreviation of word `b` (`n` >= `m` letters)."""
    if text[a] <= 57 or text[b] <= 57:
        return False
    if n >= 4 and n - m <= 1 and is_within_one_edit(text, a, m, b, n):
        return True
    if text[a] != text[b] or m > 63 or (text[a] >= 128 and n <= IDEOGRAPH_BYTES):
        return False
    lcs_length = _compute_lcs_length(text, a, m, b, n, masks)
    if lcs_length == m:
        return m <= 4 or n - m <= 2 or _find_substring(text, a, m, b, m) == 0
    return m >= 7 and n - lcs_length <= 2


@njit_internal
def _match_concatenated_words(
    stream: IntArray, text: ByteArray, a: int, b: int, left_mask: int, right_mask: int
) -> tuple[int, int]:
    """Also match each word of `a` that spans several words of `b`."""
    offset, other = (a + 1 + get_word_count(stream[a])) * 8, (b + 1 + get_word_count(stream[b])) * 8
    for i in range(get_word_count(stream[a])):
        size = get_length(stream[a + 1 + i])
        if size >= 3 and not left_mask >> i & 1:
            start = _find_substring(text, offset, size, other, get_length(stream[b]))
            word_start = covered = letters = 0
            for j in range(get_word_count(stream[b]) if start >= 0 else 0):
                stop = word_start + get_length(stream[b + 1 + j])
                if word_start >= start and stop <= start + size:
                    covered, letters = covered | 1 << j, letters + stop - word_start
                word_start = stop
            if letters == size and not covered & right_mask:
                left_mask, right_mask = left_mask | 1 << i, right_mask | covered
        offset += size
    return left_mask, right_mask


@njit_internal
def _compute_matched_share(stream: IntArray, a: int, matched: int) -> tuple[float, float, int]:
    """Return the share of squared IDF in the word bitmask `matched`, its joint IDF, and the other words' flags."""
    shared = total = max_idf = idf_sum = 0.0
    flags = 0
    for i in range(get_word_count(stream[a])):
        idf = get_idf(stream[a + 1 + i])
        if matched >> i & 1:
            total += idf * idf
            shared, idf_sum, max_idf = shared + idf * idf, idf_sum + idf, max(max_idf, idf)
        else:
            total += idf * idf
            flags |= stream[a + 1 + i] & (DISCRIMINATOR_FLAG | FREQUENT_WORD_FLAG)
    return shared / total, (max_idf + idf_sum) / 2, flags


@njit_internal
def _compare_words(
    stream: IntArray,
    text: ByteArray,
    a: int,
    b: int,
    column_type: int,
    aliases: IntArray,
    masks: IntArray,
) -> tuple[int, float]:
    count, other_count = get_word_count(stream[a]), get_word_count(stream[b])
    left_mask = right_mask = count * 0  # which words are matched; a literal 0 would compile each callee twice
    for i in range(count):
        for j in range(other_count):
            if stream[a + 1 + i] >> 24 == stream[b + 1 + j] >> 24:
                left_mask, right_mask = left_mask | 1 << i, right_mask | 1 << j
    confident_mask = left_mask
    if count * other_count <= 400 and column_type != EMAIL:
        left_mask, right_mask = _match_concatenated_words(stream, text, a, b, left_mask, right_mask)
        right_mask, left_mask = _match_concatenated_words(stream, text, b, a, right_mask, left_mask)
        confident_mask = left_mask
        offset = (a + 1 + count) * 8
        for i in range(count):
            word, other_offset = stream[a + 1 + i], (b + 1 + other_count) * 8
            m = get_length(word)
            for j in range(0 if left_mask >> i & 1 else other_count):
                other = stream[b + 1 + j]
                n = get_length(other)
                if not (right_mask >> j & 1 or word & other & DISCRIMINATOR_FLAG):
                    short, long = (offset, other_offset) if m <= n else (other_offset, offset)
                    if is_similar_word(text, short, min(m, n), long, max(m, n), masks) or (
                        column_type == NAME
                        and lookup_count(aliases, compute_alias_key(get_hash(word), get_hash(other)))
                    ):
                        left_mask, right_mask = left_mask | 1 << i, right_mask | 1 << j
                        confident_mask |= int(min(m, n) > 3) << i
                        break
                other_offset += n
            offset += m
    if not left_mask:
        return DIFFERENT, UNKNOWN_IDF
    share, _, flags = _compute_matched_share(stream, a, left_mask)
    other_share, other_idf, other_flags = _compute_matched_share(stream, b, right_mask)
    shared_idf, cosine = (
        min(_compute_matched_share(stream, a, confident_mask)[1] + 2, other_idf),
        np.sqrt(share * other_share),
    )
    if cosine == 1:
        return REORDERED, shared_idf
    if share == 1 or other_share == 1:
        return CONTAINED + (cosine < _CONTAINED_COSINES[0]) + (cosine < _CONTAINED_COSINES[1]), shared_idf
    if cosine < _MIN_OVERLAP_COSINE:
        return DIFFERENT, UNKNOWN_IDF
    grade = 0
    for min_cosine in _GRADE_COSINES:
        grade += cosine < min_cosine
    if flags & other_flags & DISCRIMINATOR_FLAG:
        return CONFLICT + grade, shared_idf
    return (REPLACED if flags & other_flags and column_type == TEXT and grade < 3 else OVERLAP) + grade, shared_idf


@njit_internal
def _compare_dates(a: int, b: int) -> int:
    """Return the level of two yyyymmdd dates that are more than one edit apart."""
    days = abs((a // 10000 - b // 10000) * 372 + (a // 100 % 100 - b // 100 % 100) * 31 + a % 100 - b % 100)
    if a // 10000 == b // 10000:
        if a % 100 == b // 100 % 100 and b % 100 == a // 100 % 100:
            return REORDERED
        if min(a % 10000, b % 10000) <= 101:
            return SHORTENED
    if days <= 35:
        return OVERLAP
    if a % 10000 == b % 10000 > 101:
        return SIMILAR
    return OVERLAP + 2 if days <= 410 else DIFFERENT


@njit_internal
def _compare_numbers(x: float, y: float, column_type: int) -> int:
    distance = abs(x - y) / (max(abs(x), abs(y)) if column_type == NUMBER else NUMBER_SCALE)
    for grade in range(DISTANCE_LIMITS.shape[1]):
        if distance <= DISTANCE_LIMITS[column_type - NUMBER, grade]:
            return OVERLAP + grade
    return DIFFERENT


@njit_internal
def compare_values(
    stream: IntArray,
    text: ByteArray,
    a: int,
    b: int,
    column_type: int,
    aliases: IntArray,
    masks: IntArray,
) -> tuple[int, float]:
    """Return the level of the unequal values at stream indexes `a` and `b`, and the IDF of their shared part."""
    if (get_length(stream[a]), stream[a]) > (get_length(stream[b]), stream[b]):  # makes the result symmetric
        a, b = b, a
    head, other = stream[a], stream[b]
    min_idf = min(get_idf(head), get_idf(other))
    if column_type >= NUMBER:
        return _compare_numbers(float(stream[a + 1]), float(stream[b + 1]), column_type), UNKNOWN_IDF
    m, n = get_length(head), get_length(other)
    offset, other_offset = (a + 1 + get_word_count(head)) * 8, (b + 1 + get_word_count(other)) * 8
    if column_type == PHONE and n > m == PHONE_HASH_DIGITS:
        other_offset, n = other_offset + n - m, m
    if column_type == CODE and m >= 6 and 0 < n - m <= _MAX_CODE_PREFIX_LENGTH and text[offset] <= 57:
        suffix = other_offset + n - m
        if text[suffix - 1] > 57 and _find_substring(text, offset, m, suffix, m) == 0:
            return REORDERED, min_idf  # the same number without its country prefix
    level, shared_idf = DIFFERENT, UNKNOWN_IDF
    is_multiword = max(get_word_count(head), get_word_count(other)) > 1
    if is_multiword:
        level, shared_idf = _compare_words(stream, text, a, b, column_type, aliases, masks)
        if CONFLICT <= level < DIFFERENT or (text[offset] >= 128 and get_length(stream[a + 1]) == IDEOGRAPH_BYTES):
            return level, shared_idf
    if (
        column_type == CODE
        and n > m >= 4
        and text[other_offset + m] > 57
        and _find_substring(text, offset, m, other_offset, m) == 0
    ):
        return SHORTENED, min_idf + 2  # without the letters for a colour or market
    if n >= 3 and n - m <= 1 and is_within_one_edit(text, offset, m, other_offset, n):
        return TYPO, min_idf + 2
    if (
        column_type <= CODE
        and column_type != EMAIL
        and lookup_count(aliases, compute_alias_key(get_hash(head), get_hash(other)))
    ):
        return ALIAS, min_idf + 2
    if level < OVERLAP or m > 63:
        return level, shared_idf
    if column_type == DATE and m == n == 8:
        level = _compare_dates(
            parse_digits(text, offset, offset + 8), parse_digits(text, other_offset, other_offset + 8)
        )
        if level == REORDERED:
            return level, min_idf + 2
    if column_type < CODE and not is_multiword and m == 1 and text[offset] == text[other_offset]:
        return INITIAL, UNKNOWN_IDF
    lcs_length = _compute_lcs_length(text, offset, m, other_offset, n, masks)
    if (
        column_type == CODE
        and lcs_length == m >= 6
        and n - m > 1
        and _find_substring(text, offset, m, other_offset, n) >= 0
    ):
        return SHORTENED, min_idf + 2
    if n - lcs_length <= 2 and lcs_length >= (
        4 if column_type < CODE and not is_multiword else 6 if column_type == DATE else 5
    ):
        return (TYPOS, min_idf + 2) if level >= OVERLAP + (column_type == DATE) else (level, shared_idf)
    if column_type == DATE or (is_multiword and column_type != EMAIL):
        return level, shared_idf
    if lcs_length == m >= (2 if column_type == NAME else 3 if column_type < CODE else 4):
        start = _find_substring(text, offset, m, other_offset, n)
        if start == 0 or (start > 0 and m > 3) or (column_type < EMAIL and text[offset] == text[other_offset]):
            return SHORTENED, min_idf + 2
    if lcs_length >= 3 and 2 * lcs_length >= (_MIN_SIMILAR_RATIO_MULTIWORD if is_multiword else _MIN_SIMILAR_RATIO) * (
        m + n
    ):
        return SIMILAR, min_idf + 2
    if column_type == CODE and m >= 5 and _find_substring(text, offset, (m + 1) // 2, other_offset, (m + 1) // 2) == 0:
        return OVERLAP + 2, UNKNOWN_IDF
    return level, shared_idf


@njit_no_alloc
def fill_alias_keys(a: IntArray, b: IntArray, keys: IntArray) -> None:
    for index in range(len(keys)):
        keys[index] = compute_alias_key(a[index], b[index])
