"""Encodes UTF-8 text as packed values, so that a whole record fits in a few cache lines.

A value is a run of int64: a header, one entry for each word, then its letters, eight per entry. A header is hash (40
bits), IDF (8), word count (7), length (9). A word entry is hash, IDF, flags, length. Letters are lower case, without
accents, spaces or punctuation other than a decimal point or a trailing plus sign. IDF is in eighths of a bit.
"""

import numpy as np
from numpy.typing import NDArray

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import njit_inline, njit_internal, njit_no_alloc

ByteArray = NDArray[np.uint8]

# In the order of AUTO_COLUMN_TYPES. Types before CODE have words; types from NUMBER on are stored as numbers.
NAME, TEXT, ADDRESS, EMAIL, CODE, PHONE, DATE, NUMBER, YEAR, COORDINATE = range(10)
MAX_LETTERS, MAX_WORDS = 500, 64  # text beyond these limits affects only the hash
PHONE_DIGITS = 10  # trailing digits stored
PHONE_HASH_DIGITS = 9  # trailing digits hashed: the tenth may belong to a country code
NUMBER_SCALE = 1e6  # numbers are stored as integer millionths
SEPARATOR, DROPPED = 0, -1  # entries of the fold table
IDEOGRAPH_BYTES = 3
DISCRIMINATOR_FLAG = 512  # the word is a number, part of a model code, a single letter or a generation suffix
FREQUENT_WORD_FLAG = 1024  # the word occurs in several entities, so it is not a typo
ATTACHED_FLAG = 2048  # no whitespace separates the word from the previous one, as in KX-1032
_NO_CLASS, _LETTER, _DIGIT, _IDEOGRAPH = range(4)  # character classes
_PLUS, _COMMA, _HYPHEN, _POINT, _SLASH, _SPACE, _AT_SIGN, _OPEN_PARENTHESIS = b"+,-./ @("
_MAX_CODE_INTEGER_DIGITS = 3  # in a code, a later point only groups digits
_MIN_PHONE_DIGITS = 7
_DIGEST_LETTERS = 8
_MONTHS = np.array(
    [
        (int.from_bytes(word.encode(), "big"), month)
        for month, words in enumerate(
            (
                *("jan ene gen", "feb fev", "mar mrt", "apr abr avr", "may mai mag mei", "jun giu"),
                *("jul lug", "aug ago aou", "sep set", "oct okt ott out", "nov", "dec dez dic"),
            ),
            1,
        )
        for word in words.split()
    ]
)


@njit_internal
def _multiply_wrapping(number: int, factor: int) -> int:
    """Multiply as unsigned integers, because the compiler may assume that a signed product never overflows."""
    return np.int64(np.uint64(number) * np.uint64(factor))  # type: ignore[return-value]


@njit_internal
def mix_hash(number: int) -> int:
    number = _multiply_wrapping(number ^ (number >> 32 & 0xFFFFFFFF), 0x2545F4914F6CDD1D)
    number = _multiply_wrapping(number ^ (number >> 29 & 0x7FFFFFFFF), 0x5851F42D4C957F2D)
    return number ^ (number >> 32 & 0xFFFFFFFF)


def mix_hashes(numbers: IntArray) -> IntArray:
    """Return a bijective hash of each int64."""
    mixed = numbers.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return (mixed ^ mixed >> np.uint64(32)).view(np.int64)


@njit_internal
def _update_hash(number: int, letter: int) -> int:
    return _multiply_wrapping(number ^ letter, 0x100000001B3)


@njit_internal
def hash_letters(text: ByteArray, start: int, stop: int) -> int:
    number = 0
    for offset in range(start, stop):
        number = _update_hash(number, text[np.uint64(offset)])
    return get_hash(mix_hash(number))


@njit_internal
def get_hash(entry: int) -> int:
    return entry >> 24 & 0xFFFFFFFFFF


@njit_internal
def get_idf(entry: int) -> float:
    """Return the IDF in bits. A value with IDF 0 is a placeholder."""
    return (entry >> 16 & 255) / 8


@njit_internal
def get_word_count(head: int) -> int:
    return head >> 9 & 127


@njit_internal
def get_length(entry: int) -> int:
    return entry & 511


@njit_internal
def get_encoded_size(head: int) -> int:
    return 1 + get_word_count(head) + (get_length(head) + 7) // 8


@njit_inline
def _copy_ascii_run(
    data: ByteArray, offset: int, stop: int, digits: bool, letters: ByteArray, size: int, words: IntArray, count: int
) -> tuple[int, int]:
    """Append the ASCII letters, or digits, at `offset` to the last word. This is the fast path for most text."""
    start, case, min_byte, max_byte = offset, 32 * (not digits), 48 if digits else 97, 57 if digits else 122
    while offset < stop and min_byte <= data[np.uint64(offset)] | case <= max_byte:
        letters[np.uint64(size)] = data[np.uint64(offset)] | case
        offset, size = offset + 1, size + 1
    words[count - 1] += offset - start
    return offset, size


@njit_internal
def _is_garbled(data: ByteArray, start: int, stop: int) -> bool:
    """Return whether most letters are in U+0080 to U+00FF, as in text that was decoded with the wrong encoding."""
    latin1_count = other_count = 0
    for offset in range(start, stop):
        latin1_count += data[offset] | 1 == 0xC3
        other_count += 97 <= data[offset] | 32 <= 122 or data[offset] > 0xC5
    return latin1_count > max(2 * other_count, 1)


@njit_internal
def _write_digest(data: ByteArray, start: int, stop: int, letters: ByteArray, words: IntArray) -> int:
    """Write a hash of the text as one word, so that it resembles only identical text. Return its length."""
    digest = hash_letters(data, start, stop)
    for offset in range(_DIGEST_LETTERS):
        letters[offset] = 128 | digest >> 4 * offset & 127
    words[0] = _DIGEST_LETTERS
    return _DIGEST_LETTERS


@njit_internal
def _classify_punctuation(
    data: ByteArray, offset: int, stop: int, column_type: int, previous_class: int, size: int, is_zero: bool
) -> int:
    """Return the letter to store for the punctuation before `offset`, or DROPPED or SEPARATOR.

    `size` letters precede it, and `is_zero` says that the last word is "0".
    """
    character, end = data[offset - 1], offset
    if character == _PLUS:
        return _PLUS if offset == stop or data[offset] == _SPACE or data[offset] == _PLUS else SEPARATOR
    while previous_class == _DIGIT and end < stop and 48 <= data[end] <= 57:
        end += 1
    if end == offset or (character != _POINT and character != _COMMA):
        return SEPARATOR
    if end - offset == 3 and not is_zero and (character == _COMMA or column_type == CODE):
        return DROPPED  # a thousands separator
    return _POINT if column_type != CODE or size <= _MAX_CODE_INTEGER_DIGITS else SEPARATOR


@njit_inline
def _tokenize(
    data: ByteArray, offset: int, stop: int, column_type: int, fold_table: IntArray, letters: ByteArray, words: IntArray
) -> tuple[int, int, int]:
    """Fill `letters` and `words` (length and flags).

    Return their counts, and a hash of whatever distinguishes the text and is not in `letters`.
    """
    size = count = overflow_hash = salt = previous_class = 0
    start, is_attached, is_checked = offset, False, column_type > ADDRESS
    while offset < stop:
        has_room = size + stop - offset < MAX_LETTERS and not overflow_hash
        if _NO_CLASS < previous_class < _IDEOGRAPH and column_type != PHONE and has_room:
            offset, size = _copy_ascii_run(data, offset, stop, previous_class == _DIGIT, letters, size, words, count)
            if offset == stop:
                break
        code_point = np.int64(data[offset])
        offset += 1
        if code_point >= 0xC0:
            if not is_checked and _is_garbled(data, start, stop):
                return _write_digest(data, start, stop, letters, words), 1, 0
            is_checked = True
            continuation_count = 1 + (code_point >= 0xE0) + (code_point >= 0xF0)
            code_point &= 0x3F >> continuation_count
            for _ in range(continuation_count):
                code_point = code_point << 6 | data[offset] & 0x3F
                offset += 1
        folded = fold_table[code_point]
        if folded == SEPARATOR and (column_type != EMAIL or code_point == _AT_SIGN):
            symbol = SEPARATOR
            if _PLUS <= code_point <= _POINT and column_type <= CODE and previous_class and has_room:
                is_zero = get_length(words[count - 1]) == 1 and letters[size - 1] == 48
                symbol = _classify_punctuation(data, offset, stop, column_type, previous_class, size, is_zero)
            if symbol > 0:
                letters[size] = symbol
                size += 1
                words[count - 1] = words[count - 1] + 1 | DISCRIMINATOR_FLAG
            elif symbol == SEPARATOR:
                is_attached = (previous_class > 0 or is_attached) and bool(_HYPHEN <= code_point <= _SLASH)
                previous_class = _NO_CLASS
                if column_type == PHONE and code_point == _OPEN_PARENTHESIS and offset + 1 < stop:
                    offset += data[offset] == 48  # the trunk prefix in +44 (0)20
        while folded > 0:
            letter, folded = folded & 0x1FFFFF, folded >> 21
            is_ideograph = letter >= 0x2E80 and not 0xAC00 <= letter < 0xD7B0
            character_class = _DIGIT if 48 <= letter <= 57 else _IDEOGRAPH if is_ideograph else _LETTER
            if column_type == PHONE and character_class != _DIGIT:
                if size >= _MIN_PHONE_DIGITS:  # an extension follows
                    return size, count, 0
                continue
            if column_type == EMAIL:
                character_class = _LETTER
            starts_word = character_class != previous_class or character_class == _IDEOGRAPH
            if size >= MAX_LETTERS or (starts_word and count == MAX_WORDS) or overflow_hash:
                overflow_hash = _update_hash(overflow_hash, letter)
                continue
            if starts_word:
                words[count] = DISCRIMINATOR_FLAG if character_class == _DIGIT else 0
                if previous_class * character_class == _LETTER * _DIGIT:
                    words[count] = DISCRIMINATOR_FLAG | ATTACHED_FLAG
                    words[count - 1] |= DISCRIMINATOR_FLAG
                words[count] |= ATTACHED_FLAG * is_attached
                if character_class == _DIGIT and column_type <= ADDRESS and size and 48 <= letters[size - 1] <= 57:
                    salt = _update_hash(salt, size)  # 1/12 differs from 11/2
                count += 1
            # Seven bits a byte. Alphabets take one byte a letter, so that one typo is one edit.
            byte_count = IDEOGRAPH_BYTES if letter >= 0x2E80 else 2 if letter >= 0x800 else 1
            for byte in range(byte_count - 1, -1, -1):
                letters[size] = letter if letter < 128 else 128 | letter >> 7 * byte & 127
                size += 1
            if 128 <= letter < 0x800:
                salt = _update_hash(salt, letter)
            words[count - 1] += byte_count
            previous_class, is_attached = character_class, False
    return size, count, salt ^ overflow_hash


@njit_internal
def parse_digits(text: ByteArray, start: int, stop: int) -> int:
    """Return the digits as an integer, or -1 if there is a non-digit."""
    number = 0
    for offset in range(start, stop):
        if not 48 <= text[offset] <= 57:
            return -1
        number = number * 10 + text[offset] - 48
    return number


@njit_internal
def _parse_date(letters: ByteArray, words: IntArray, count: int) -> int:
    """Return the date as yyyymmdd, or -1. The day precedes the month unless the year is first or that is invalid."""
    year = named_month = first = second = offset = 0
    year_leads = False
    for word in range(count):
        size = get_length(words[word])
        number = parse_digits(letters, offset, offset + min(size, 8))
        if number < 0 and size >= 3:
            start = np.int64(letters[offset]) << 16 | np.int64(letters[offset + 1]) << 8 | letters[offset + 2]
            for month in range(len(_MONTHS)):
                if _MONTHS[month, 0] == start:
                    named_month = _MONTHS[month, 1]
        elif size == 8 and word == 0:
            return number
        elif size == 4 and not year:
            year, year_leads = number, not first
        elif number > 0 and not first:
            first = number
        elif number > 0 and not second and not named_month:
            second = number
        elif number >= 0 and not year and first:
            year = number + (2000 if number < 30 else 1900)
        offset += size
    if not 0 < year < 10000 or first > 99 or second > 99:
        return -1
    if named_month:
        return year * 10000 + named_month * 100 + first
    if year_leads or not second or second > 12:
        return year * 10000 + first * 100 + second
    return year * 10000 + second * 100 + first


@njit_internal
def _parse_millionths(data: ByteArray, start: int, stop: int, allow_thousands: bool) -> int:
    """Return the first number in the text, in millionths. Accepts 1,234.5 and 1.234,5; 3:09 is 189."""
    number = decimal_count = digits = separator = minutes = 0
    sign = 1
    for offset in range(start, stop):
        if 48 <= data[offset] <= 57:
            if digits < 17:
                number, digits, decimal_count = number * 10 + data[offset] - 48, digits + 1, decimal_count + 1
        elif data[offset] == 44 or data[offset] == 46:
            if offset + 1 < stop and 48 <= data[offset + 1] <= 57:
                separator, decimal_count = (0 if separator == data[offset] else int(data[offset])), 0
        elif data[offset] == 58 and digits and not separator:
            minutes, number = (minutes + number) * 60, 0
        elif digits and data[offset] != 32:
            break
        elif data[offset] == 45:
            sign = -1
    if not separator or (separator == _COMMA and decimal_count == 3 and number >= 1000 and allow_thousands):
        decimal_count = 0
    value = (minutes + number) * NUMBER_SCALE
    for _ in range(decimal_count):
        value /= 10
    return sign * int(min(value, 9e18) + 0.5)


@njit_inline
def _normalize_letters(column_type: int, letters: ByteArray, size: int, words: IntArray, count: int) -> tuple[int, int]:
    """Normalize a code, phone or date in `letters`, and return the start and stop of the result."""
    start = 0
    if column_type == DATE:
        date = _parse_date(letters, words, count)
        if date > 0:
            size = 8
            for offset in range(8):
                letters[7 - offset], date = 48 + date % 10, date // 10
        return start, size
    repeats = 0
    for offset in range(size):
        repeats += letters[offset] == letters[size - 1]
    if repeats == size >= 6:  # 000000 and xxxxxx are placeholders
        return size, size
    while start < size - 1 and letters[start] == 48 and letters[start + 1] != _POINT:
        start += 1
    return (max(start, size - PHONE_DIGITS) if column_type == PHONE else start), size


@njit_inline
def _write_letters(letters: ByteArray, start: int, stop: int, text: ByteArray, output_offset: int) -> int:
    """Copy the letters to `text` and return their `hash_letters`, in one pass."""
    number = 0
    for offset in range(start, stop):
        text[np.uint64(output_offset + offset - start)] = letter = letters[np.uint64(offset)]
        number = _update_hash(number, letter)
    return get_hash(mix_hash(number))


@njit_inline
def _get_discriminator_flag(letters: ByteArray, start: int, stop: int) -> int:
    """Return DISCRIMINATOR_FLAG for a single letter, a Roman numeral, "jr" or "sr", else 0."""
    if stop - start == 2 and letters[start + 1] == 114 and (letters[start] == 106 or letters[start] == 115):
        return DISCRIMINATOR_FLAG
    offset = start
    while offset < stop <= start + 4 and (letters[offset] == 105 or letters[offset] == 118 or letters[offset] == 120):
        offset += 1
    return DISCRIMINATOR_FLAG * (offset == stop or stop - start == 1)


@njit_no_alloc
def encode_values(
    data: ByteArray,
    spans: IntArray,
    first_indexes: IntArray,
    column_types: IntArray,
    fold_table: IntArray,
    letters: ByteArray,
    words: IntArray,
    stream: IntArray,
    text: ByteArray,
    cell_starts: IntArray,
) -> int:
    """Write each row's values to `stream`, which `text` views, and where each cell starts to `cell_starts`.

    The texts of a column and row are `spans[first_indexes[column, row] : first_indexes[column, row + 1]]`.
    """
    offset = 0
    for row in range(first_indexes.shape[1] - 1):
        for column in range(len(column_types)):
            cell_starts[row * len(column_types) + column] = offset
            column_type = column_types[column]
            for item in range(first_indexes[column, row], first_indexes[column, row + 1]):
                size, count, salt = _tokenize(
                    data, spans[item, 0], spans[item, 1], column_type, fold_table, letters, words
                )
                start = 0
                if column_type >= NUMBER:
                    digits = 0
                    for letter in range(size):
                        digits += letters[letter] <= 57
                    if digits:  # the number is stored instead of letters
                        stream[offset + 1] = _parse_millionths(
                            data, spans[item, 0], spans[item, 1], column_type == NUMBER
                        )
                        stream[offset] = mix_hash(stream[offset + 1] + 1) >> 24 << 24 | 8
                        offset += 2
                    continue
                if column_type >= CODE:
                    (start, size), count = _normalize_letters(column_type, letters, size, words, count), 0
                if size == start:
                    continue
                head = _write_letters(letters, start, size, text, (offset + 1 + count) * 8)
                if column_type == PHONE:
                    head = hash_letters(letters, max(start, size - PHONE_HASH_DIGITS), size)
                head ^= get_hash(mix_hash(salt))
                stream[offset], letter = head << 24 | count << 9 | size - start, 0
                for word in range(count):
                    stop = letter + get_length(words[word])
                    number = hash_letters(letters, letter, stop) if count > 1 or salt else head
                    stream[offset + 1 + word] = (
                        number << 24 | words[word] | _get_discriminator_flag(letters, letter, stop)
                    )
                    letter = stop
                offset += get_encoded_size(stream[offset])
    return offset
