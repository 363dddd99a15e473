"""Map abbreviations, nicknames and typos among a slot's values to the full form of the same value."""

from functools import cache

import numpy as np
import pyarrow as pa
from nicknames import NickNamer

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import njit_internal, njit_no_alloc
from goldhub.survivorship.sorted_runs import Runs
from goldhub.survivorship.text_features import (
    REAL,
    WORD_SEPARATOR,
    TextFeatures,
    build_hash_set,
    contains_hash,
    encode_json_strings,
    tokenize_words,
)

# A short form maps to a full form unless it is more than this many times as frequent.
_ABBREVIATION_RATIO, _LIKELY_SHORT_FORM_RATIO = 20, 2
_MAX_COMPARED_VALUES = 32  # per slot, most frequent first, so that the cost is linear in the cell count
_VOWELS = tuple(map(ord, "aeiouyаеиоуыэюя"))


def compute_canonical_hashes(slot: IntArray, texts: pa.Array, features: TextFeatures, time: IntArray) -> IntArray:
    """Return, for each cell, the folded hash of its canonical value, which is usually its own."""
    hashes, real_cells = features.folded_hash.copy(), np.flatnonzero(features.grade == REAL)
    slots = Runs(slot[real_cells])
    real_cells = real_cells[slots.expand_to_rows(slots.has_distinct_values(hashes[real_cells]))]
    if not len(real_cells):
        return hashes
    real_cells = real_cells[Runs(slot[real_cells]).sort_descending(hashes[real_cells])]
    value_runs = Runs(slot[real_cells], hashes[real_cells])
    slots = Runs(slot[real_cells[value_runs.starts]])
    order = slots.sort_descending(value_runs.sizes, value_runs.reduce_max(time[real_cells]))
    cell = real_cells[value_runs.starts[order]]
    canonical_indices, frequencies = np.arange(len(cell)), value_runs.sizes[order]
    _find_canonical_indices(
        slots.bounds,
        *tokenize_words(texts.take(cell)),
        frequencies,
        hashes[cell],
        _build_nickname_table(),
        canonical_indices,
    )
    canonical_hashes = np.empty(len(cell), np.int64)
    canonical_hashes[order] = hashes[cell[canonical_indices]]
    hashes[real_cells] = value_runs.expand_to_rows(canonical_hashes)
    return hashes


@cache
def get_given_name_hashes() -> tuple[IntArray, IntArray]:
    """Return parallel arrays of folded hashes: English given names, and a shorter nickname of each."""
    nickname_lookup = NickNamer().nickname_lookup
    pairs = [
        (name, nickname)
        for name, nicknames in nickname_lookup.items()
        for nickname in nicknames
        if len(nickname) < len(name)
    ]
    names, nicknames = (
        TextFeatures.from_texts(encode_json_strings(texts)).folded_hash for texts in zip(*pairs, strict=True)
    )
    return names, nicknames


@cache
def _build_nickname_table() -> IntArray:
    names, nicknames = get_given_name_hashes()
    return build_hash_set(2 * names - nicknames)


@njit_no_alloc
def _find_canonical_indices(
    slot_bounds: IntArray,
    letters: IntArray,
    bounds: IntArray,
    frequencies: IntArray,
    hashes: IntArray,
    nicknames: IntArray,
    canonical_indices: IntArray,
) -> None:
    """Set `canonical_indices` to each value's canonical value. A slot's values are sorted most frequent first."""
    for slot in range(len(slot_bounds) - 1):
        first, end = slot_bounds[slot], slot_bounds[slot + 1]
        for row in range(first, end):
            text = letters[bounds[row] : bounds[row + 1]]
            for other_row in range(first, min(end, first + _MAX_COMPARED_VALUES) if len(text) else first):
                other_text, root = letters[bounds[other_row] : bounds[other_row + 1]], other_row
                while canonical_indices[root] != root:
                    root = canonical_indices[root]
                if root == row or not len(other_text):
                    continue
                max_ratio, pair_hash = _get_short_form_ratio(text, other_text), 2 * hashes[other_row] - hashes[row]
                if len(text) < len(other_text) and contains_hash(nicknames, pair_hash):
                    max_ratio = max(max_ratio, _LIKELY_SHORT_FORM_RATIO)
                typo_direction = _classify_typo(text, other_text)
                preference = (
                    frequencies[other_row] - frequencies[row] or typo_direction - _PREFER_NEITHER or row - other_row
                )
                if frequencies[row] <= max_ratio * frequencies[other_row] or (typo_direction and preference > 0):
                    canonical_indices[row] = root
                    break
        for row in range(first, end):
            while canonical_indices[canonical_indices[row]] != canonical_indices[row]:
                canonical_indices[row] = canonical_indices[canonical_indices[row]]


_PREFER_TEXT, _PREFER_NEITHER, _PREFER_OTHER_TEXT = 1, 2, 3


@njit_internal
def _classify_typo(text: IntArray, other_text: IntArray) -> int:
    """Return 0 unless the texts differ by a one-letter typo; otherwise the _PREFER constant for the likelier
    spelling.
    """
    max_length, min_length = max(len(text), len(other_text)), min(len(text), len(other_text))
    prefix_length = suffix_length = 0
    while prefix_length < min_length and text[prefix_length] == other_text[prefix_length]:
        prefix_length += 1
    while (
        prefix_length + suffix_length < min_length
        and text[len(text) - 1 - suffix_length] == other_text[len(other_text) - 1 - suffix_length]
    ):
        suffix_length += 1
    difference_length, longer = (
        max_length - prefix_length - suffix_length,
        text if len(text) == max_length else other_text,
    )
    if difference_length == 0:
        return _PREFER_NEITHER
    # A different digit means a different address, phone number or date. An ideograph is a word, not a letter.
    if (
        max_length < 4
        or difference_length > 2
        or max_length - min_length > 1
        or _is_digit(longer[prefix_length])
        or longer[prefix_length] > 0x2E80
    ):
        return 0
    if max_length == min_length:
        is_transposed = (
            text[prefix_length] == other_text[prefix_length + difference_length - 1]
            and other_text[prefix_length] == text[prefix_length + difference_length - 1]
        )
        return (
            _PREFER_NEITHER
            if (difference_length == 1 or is_transposed) and not _is_digit(other_text[prefix_length])
            else 0
        )
    is_doubled = prefix_length > 0 and longer[prefix_length] == longer[prefix_length - 1]
    return (
        0 if difference_length > 1 else _PREFER_OTHER_TEXT if (len(text) == max_length) == is_doubled else _PREFER_TEXT
    )


@njit_internal
def _get_short_form_ratio(short: IntArray, full: IntArray) -> int:
    """Return 0 unless `short` is `full` with words abbreviated or omitted; otherwise the maximum frequency ratio at
    which `short` maps to `full`.
    """
    if len(short) >= len(full) or short[0] != full[0] or (len(short) < 4 and _is_digit(short[0])):
        return 0
    max_ratio = short_start = full_start = initial_count = typo_count = 0
    is_match = True
    while full_start < len(full):
        full_end, short_end = full_start, short_start
        while full_end < len(full) and full[full_end] != WORD_SEPARATOR:
            full_end += 1
        while short_end < len(short) and short[short_end] != WORD_SEPARATOR:
            short_end += 1
        initial_count = (
            initial_count + 1 if 0 <= initial_count < len(short) and short[initial_count] == full[full_start] else -1
        )
        if _is_abbreviation(short[short_start:short_end], full[full_start:full_end]):
            max_ratio = _ABBREVIATION_RATIO if short_end - short_start < full_end - full_start else max_ratio
            short_start = short_end + 1
        elif (
            not typo_count
            and short_end > short_start
            and _classify_typo(short[short_start:short_end], full[full_start:full_end])
        ):
            typo_count, short_start = 1, short_end + 1
        else:
            is_match &= short_start >= len(short) or not (full_start == 0 or _is_digit(full[full_start]))
            max_ratio = max(max_ratio, _LIKELY_SHORT_FORM_RATIO)
        full_start = full_end + 1
    if initial_count == len(short) > 1:
        return _ABBREVIATION_RATIO
    return 0 if not is_match or short_start < len(short) else min(max_ratio, 1) if typo_count else max_ratio


@njit_internal
def _is_abbreviation(short: IntArray, full: IntArray) -> bool:
    """Return whether the word `short` is `full`, a prefix of it (as in "Ave"), or its consonants (as in "Rd")."""
    if not len(short) or short[0] != full[0] or len(full) - len(short) == 1:  # Mr is not Mrs
        return False
    matched_length, has_skipped_letter, has_vowel = 0, False, False
    for letter in full:
        if matched_length < len(short) and short[matched_length] == letter:
            has_vowel |= matched_length > 0 and letter in _VOWELS
            matched_length += 1
        elif _is_digit(letter):
            return False
        else:
            has_skipped_letter |= matched_length < len(short)
    return matched_length == len(short) and not (has_skipped_letter and has_vowel)


@njit_internal
def _is_digit(letter: int) -> bool:
    return 48 <= letter <= 57
