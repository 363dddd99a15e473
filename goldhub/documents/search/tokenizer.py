"""Tokenizes JSON texts into words. Case and accents are folded, and each ideograph is a word."""

import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from goldhub.common.kernels import kernel
from goldhub.common.unicode_folding import fold_text

OVERFLOW_FIELD = (1 << 16) - 1  # shared by all fields with this index or higher

# `word` is the low 32 bits of the word's hash. The high 32 bits select the posting's bucket.
POSTING_DTYPE = np.dtype([("word", "<u4"), ("row", "<u2"), ("field", "<u2"), ("position", "<u2")])

FieldPath = tuple[str | None, ...]  # an entity type or None, then the JSON keys that lead to a value

_SEPARATOR, _IGNORED = 0, 1
_HASH_BASIS, _HASH_MULTIPLIER = np.uint64(0xCBF29CE484222325), np.uint64(0x9E3779B97F4A7C15)
_QUOTE, _BACKSLASH, _COLON = b'"\\:'


@dataclass(frozen=True)
class Tokens:
    hashes: np.ndarray
    postings: np.ndarray
    fields: list[FieldPath]


def tokenize_json(texts: pa.Array, types: pa.Array) -> Tokens:
    """Tokenize the JSON `texts` of one segment. `types` has the entity type of each, or null."""
    texts = texts.cast(pa.large_string())
    offsets = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :][: len(texts) + 1]
    data = np.frombuffer(bytes(texts.buffers()[2] or b"") + bytes(8), np.uint8)  # padding for lookahead
    roots = types.dictionary_encode(null_encoding="encode")
    fields: list[FieldPath] = [(name,) for name in roots.dictionary.to_pylist()]
    max_word_count = int(offsets[-1] - offsets[0]) // 2 + len(texts)
    hashes, postings = np.empty(max_word_count, np.uint64), np.empty(max_word_count, POSTING_DTYPE)
    keys = np.empty((OVERFLOW_FIELD, 3), np.int64)
    root_fields = roots.indices.to_numpy().astype(np.int64)
    word_count, field_count = _scan_json(
        data, offsets.copy(), root_fields, len(fields), _build_fold_table(), hashes, postings, keys
    )
    for parent, start, end in keys[len(fields) : field_count].tolist():
        fields.append((*fields[parent], orjson.loads(data[start:end].tobytes())))
    return Tokens(hashes[:word_count], postings[:word_count], fields)


def hash_words(text: str) -> list[int]:
    """Return the hash of each word of the query `text`."""
    return tokenize_json(pa.array([orjson.dumps(text).decode()]), pa.nulls(1, pa.string())).hashes.tolist()


def get_bucket_index(word_hash: int, bucket_count: int) -> int:
    return (word_hash >> 32) % bucket_count


def pack_buckets(tokens: Tokens, bucket_count: int) -> pa.Array:
    """Return the postings of each bucket, as bytes."""
    sorted_postings = np.empty_like(tokens.postings)
    offsets = _sort_into_buckets(tokens.hashes, tokens.postings, bucket_count, sorted_postings) * POSTING_DTYPE.itemsize
    parts = [None, pa.py_buffer(offsets), pa.py_buffer(sorted_postings.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), bucket_count, parts)


@cache
def _build_fold_table() -> np.ndarray:
    """Return the fold table: for each BMP character, up to two folded code points of 16 bits each."""
    table = np.zeros(1 << 16, np.uint32)
    for code_point in range(1 << 16):
        if unicodedata.category(character := chr(code_point))[0] in "LNM":
            folded_code_points = list(map(ord, fold_text(character)))
            if len(folded_code_points) > 2 or max(folded_code_points, default=0) >> 16:
                folded_code_points = [code_point]
            table[code_point] = sum(part << 16 * index for index, part in enumerate(folded_code_points)) or _IGNORED
    return table


@kernel
def _decode_unicode_escape(data: np.ndarray, offset: int) -> Any:
    code_point = np.int64(0)
    for digit in data[offset + 2 : offset + 6]:
        code_point = code_point * 16 + (np.int64(digit) & 15) + (9 if digit > ord("9") else 0)
    return code_point


@kernel
def _decode_character(data: np.ndarray, offset: int) -> tuple[Any, int]:
    """Return the code point at `offset` in a JSON string, and its length in bytes."""
    lead_byte = np.int64(data[offset])
    if lead_byte == _BACKSLASH:
        if data[offset + 1] != ord("u"):
            return ord(" "), 2
        code_point = _decode_unicode_escape(data, offset)
        if 0xD800 <= code_point < 0xDC00 and data[offset + 6] == _BACKSLASH and data[offset + 7] == ord("u"):
            # a surrogate pair
            return 0x10000 + ((code_point & 0x3FF) << 10 | _decode_unicode_escape(data, offset + 6) & 0x3FF), 12
        return code_point, 6
    if lead_byte < 0x80:
        return lead_byte, 1
    byte_count = 2 if lead_byte < 0xE0 else 3 if lead_byte < 0xF0 else 4
    code_point = lead_byte & (0x7F >> byte_count)
    for continuation_byte in data[offset + 1 : offset + byte_count]:
        code_point = code_point << 6 | np.int64(continuation_byte) & 0x3F
    return code_point, byte_count


@kernel
def _update_hash(hash_value: np.uint64, code_point: Any) -> np.uint64:
    hash_value = (hash_value ^ np.uint64(code_point)) * _HASH_MULTIPLIER
    return hash_value ^ hash_value >> np.uint64(29)


@kernel
def _append_word_hashes(
    data: np.ndarray, offset: int, end: int, fold_table: np.ndarray, hashes: np.ndarray, word_count: int
) -> int:
    word_hash = _HASH_BASIS
    while offset < end:
        code_point, byte_count = _decode_character(data, offset)
        offset += byte_count
        if code_point < len(fold_table):
            folded = np.int64(fold_table[code_point])
            is_single_character_word = 0x3040 <= folded & 0xFFFF < 0xA000  # scripts that are written without spaces
        else:
            is_single_character_word = 0x20000 <= code_point < 0x40000  # the planes of rare ideographs
            folded = np.int64(code_point if is_single_character_word else _SEPARATOR)
        if word_hash != _HASH_BASIS and (folded == _SEPARATOR or is_single_character_word):
            hashes[word_count], word_count, word_hash = word_hash, word_count + 1, _HASH_BASIS
        if folded > _IGNORED:
            word_hash = _update_hash(word_hash, folded & 0xFFFF)
            if folded >> 16:
                word_hash = _update_hash(word_hash, folded >> 16)
            if is_single_character_word:
                hashes[word_count], word_count, word_hash = word_hash, word_count + 1, _HASH_BASIS
    if word_hash != _HASH_BASIS:
        hashes[word_count], word_count = word_hash, word_count + 1
    return word_count


@kernel
def _find_value_end(data: np.ndarray, offset: int, end: int) -> int:
    if data[offset] != _QUOTE:
        while offset < end and data[offset] > ord(" ") and data[offset] not in (ord(","), ord("]"), ord("}")):
            offset += 1
        return offset
    offset += 1
    while offset < end and data[offset] != _QUOTE:
        offset += 2 if data[offset] == _BACKSLASH else 1
    return min(offset + 1, end)


@kernel
def _scan_json(
    data: np.ndarray,
    offsets: np.ndarray,
    roots: np.ndarray,
    field_count: int,
    fold_table: np.ndarray,
    hashes: np.ndarray,
    postings: np.ndarray,
    keys: np.ndarray,
) -> tuple[int, int]:
    """Fill `hashes` and `postings`, and fill `keys` with each field's parent and key offsets.

    Return the word count and the field count.
    """
    field_by_hash, word_count = {_HASH_BASIS: 0}, 0
    for row in range(len(roots)):
        offset, end, field, position = offsets[row], offsets[row + 1], roots[row], 0
        field_stack = [field]
        while offset < end:
            byte = data[offset]
            if byte in (ord("{"), ord("[")):
                field_stack.append(field)
            elif byte in (ord("}"), ord("]")):
                field = field_stack.pop()
            elif byte > ord(" ") and byte not in (ord(","), _COLON):
                value_end = next_offset = _find_value_end(data, offset, end)
                while next_offset < end and data[next_offset] <= ord(" "):
                    next_offset += 1
                if next_offset < end and data[next_offset] == _COLON:
                    path_hash = _update_hash(_HASH_BASIS, field_stack[-1])
                    for key_offset in range(offset, value_end):
                        path_hash = _update_hash(path_hash, np.int64(data[key_offset]))
                    if path_hash not in field_by_hash:
                        field_by_hash[path_hash] = field_count
                        if field_count < OVERFLOW_FIELD:
                            keys[field_count, 0], keys[field_count, 1], keys[field_count, 2] = (
                                field_stack[-1],
                                offset,
                                value_end,
                            )
                            field_count += 1
                    field = field_by_hash[path_hash]
                elif byte != ord("n"):
                    first_word, word_count = (
                        word_count,
                        _append_word_hashes(data, offset, value_end, fold_table, hashes, word_count),
                    )
                    for word_index in range(first_word, word_count):
                        posting = postings[word_index]
                        posting["word"], posting["row"] = hashes[word_index], row
                        posting["field"], posting["position"] = field, position + word_index - first_word
                    position += word_count - first_word + 1  # a gap, so that no phrase spans two values
                offset = value_end - 1
            offset += 1
    return word_count, field_count


@kernel
def _sort_into_buckets(
    hashes: np.ndarray, postings: np.ndarray, bucket_count: int, sorted_postings: np.ndarray
) -> np.ndarray:
    """Counting-sort `postings` into `sorted_postings` by `get_bucket_index`. Return the start offset of each bucket."""
    bucket_indices = (hashes >> np.uint64(32)).astype(np.uint32) % np.uint32(bucket_count)
    offsets = np.zeros(bucket_count + 1, np.int64)
    offsets[1:] = np.cumsum(np.bincount(bucket_indices, minlength=bucket_count))
    next_slots = offsets.copy()
    for index, bucket in enumerate(bucket_indices):
        sorted_postings[next_slots[bucket]] = postings[index]
        next_slots[bucket] += 1
    return offsets
