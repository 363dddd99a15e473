"""Values as 64-bit tokens. Every match type reduces to testing whether two rows share a token."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldhub.common.arrays import BoolArray, IntArray, get_text_buffers
from goldhub.common.kernels import kernel
from goldhub.common.unicode_folding import fold_non_ascii_case

HashArray = NDArray[np.uint64]

_AT_SIGN, _DASH, _DOT, _SPACE = b"@-. "
_PUNCTUATION = np.isin(np.arange(256), list(b""".,;:!?'"()/_-"""))


@dataclass(frozen=True)
class Tokens:
    """A list of tokens for each row."""

    offsets: IntArray
    hashes: HashArray

    @classmethod
    def from_rows(cls, rows: IntArray, hashes: HashArray, row_count: int) -> Tokens:
        """Build from tokens sorted by row. Zero, the hash of a text with no word, is dropped."""
        rows, hashes = rows[hashes != 0], hashes[hashes != 0]
        return cls(np.append(0, np.cumsum(np.bincount(rows, minlength=row_count))), hashes)

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[str]], hash_texts: Callable[[pa.Array], HashArray]) -> Tokens:
        rows = np.repeat(np.arange(len(lists)), np.fromiter(map(len, lists), np.int64))
        texts = pa.array([text for texts in lists for text in texts], pa.string())
        return cls.from_rows(rows, hash_texts(texts), len(lists))

    def select_rows(self, rows: IntArray) -> tuple[IntArray, HashArray]:
        """Return `(indexes, hashes)`: the tokens of `rows`, and for each token the index of its row in `rows`."""
        starts = self.offsets[rows]
        sizes = self.offsets[rows + 1] - starts
        row_indexes = np.repeat(np.arange(len(rows)), sizes)
        return row_indexes, self.hashes[np.arange(len(row_indexes)) + (starts - np.cumsum(sizes) + sizes)[row_indexes]]

    def has_shared_token(self, other: Tokens, left: IntArray, right: IntArray) -> BoolArray:
        """Return whether each `left` row shares a token with its `right` row in `other`."""
        return _has_shared_token(self.offsets, self.hashes, other.offsets, other.hashes, left, right)


@dataclass(frozen=True)
class FieldValues:
    """A field's dictionary-encoded values for each row, without blank and excluded values."""

    row_count: int
    rows: IntArray
    codes: IntArray
    distinct_values: pa.Array

    @classmethod
    def from_table(cls, table: pa.Table, columns: Iterable[str], excluded_values: Sequence[str] = ()) -> FieldValues:
        rows, texts = zip(*(_flatten_column(table[column].combine_chunks()) for column in columns), strict=True)
        encoded = pa.concat_arrays(list(texts)).dictionary_encode()
        distinct_values, value_codes = encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()
        value_rows = np.concatenate(rows)
        is_usable = pc.binary_length(pc.utf8_trim_whitespace(distinct_values)).to_numpy() > 0
        if excluded_values:
            is_usable &= ~pc.is_in(distinct_values, pa.array(excluded_values, distinct_values.type)).to_numpy(
                zero_copy_only=False
            )
        selected_indexes = np.flatnonzero(np.append(is_usable, False)[value_codes])
        selected_indexes = selected_indexes[np.argsort(value_rows[selected_indexes], kind="stable")]
        return cls(
            len(table), value_rows[selected_indexes], value_codes[selected_indexes].astype(np.int64), distinct_values
        )

    def map_to_tokens(self, hashes: HashArray) -> Tokens:
        """Return each row's tokens, given one hash for each distinct value."""
        return Tokens.from_rows(self.rows, hashes[self.codes], self.row_count)

    def expand_to_tokens(self, tokens: Tokens) -> Tokens:
        """Return each row's tokens, given a token list for each distinct value."""
        row_indexes, hashes = tokens.select_rows(self.codes)
        return Tokens.from_rows(self.rows[row_indexes], hashes, self.row_count)

    @cached_property
    def value_lists(self) -> tuple[list[tuple[str, ...]], IntArray]:
        """The distinct lists of values, and the index of each row's list."""
        texts = self.distinct_values.to_pylist()
        if (np.diff(self.rows) > 0).all():
            used_codes, codes = np.unique(self.codes, return_inverse=True)
            list_indexes = np.full(self.row_count, len(used_codes))
            list_indexes[self.rows] = codes
            return [*((texts[code],) for code in used_codes), ()], list_indexes
        index_by_list: dict[tuple[str, ...], int] = {}
        codes_by_row = np.split(self.codes, np.searchsorted(self.rows, np.arange(1, self.row_count)))
        row_list_indexes = [
            index_by_list.setdefault(tuple(texts[code] for code in codes), len(index_by_list)) for codes in codes_by_row
        ]
        return list(index_by_list), np.array(row_list_indexes, np.int64)


def hash_words(texts: pa.Array, keep_punctuation: bool = True) -> HashArray:
    """Return hashes that ignore case and spacing, and also punctuation unless `keep_punctuation`."""
    texts = fold_non_ascii_case(texts)
    return mix_hashes(_hash_words(*get_text_buffers(texts), _PUNCTUATION & (not keep_punctuation)))


def mix_hashes(hashes: HashArray) -> HashArray:
    """Apply the SplitMix64 finalizer, which maps zero to zero."""
    hashes = (hashes ^ hashes >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    hashes = (hashes ^ hashes >> 27) * np.uint64(0x94D049BB133111EB)
    return np.bitwise_xor(hashes, hashes >> 31)


def _flatten_column(column: pa.Array) -> tuple[IntArray, pa.Array]:
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return pc.list_parent_indices(column).to_numpy(), column.flatten().cast(pa.large_string())
    return np.arange(len(column)), column.cast(pa.large_string())


@kernel
def _hash_words(data: NDArray[np.uint8], offsets: IntArray, is_ignored: BoolArray) -> HashArray:
    hashes = np.zeros(len(offsets) - 1, np.uint64)
    prime = np.uint64(0x100000001B3)  # FNV-1a
    for row in range(len(hashes)):
        first, last = offsets[row], offsets[row + 1] - 1
        while first <= last and data[first] <= _SPACE:
            first += 1
        while first <= last and data[last] <= _SPACE:
            last -= 1
        is_email = _AT_SIGN in data[first : last + 1]
        state, has_started, has_pending_space, has_word = np.uint64(0xCBF29CE484222325), False, False, False
        for index in range(first, last + 1):
            byte = data[index]
            # Punctuation is significant in an email address, in -5 and .5, and in the blood group B-.
            is_sign = (byte == _DASH and index in (first, last)) or (byte == _DOT and index == first)
            if byte <= _SPACE or (is_ignored[byte] and not is_email and not is_sign):
                has_pending_space = has_started
                continue
            if has_pending_space:
                state = (state ^ np.uint64(_SPACE)) * prime
            state = (state ^ np.uint64(byte + 32 * (65 <= byte <= 90))) * prime
            has_started, has_pending_space, has_word = True, False, has_word or not is_ignored[byte]
        hashes[row] = state if has_word else 0
    return hashes


@kernel
def _has_shared_token(
    offsets: IntArray,
    hashes: HashArray,
    other_offsets: IntArray,
    other_hashes: HashArray,
    left: IntArray,
    right: IntArray,
) -> BoolArray:
    has_shared = np.zeros(len(left), np.bool_)
    for pair in range(len(left)):
        for left_index in range(offsets[left[pair]], offsets[left[pair] + 1]):
            for right_index in range(other_offsets[right[pair]], other_offsets[right[pair] + 1]):
                has_shared[pair] |= hashes[left_index] == other_hashes[right_index]
    return has_shared
