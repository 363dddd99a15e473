"""The segment format of ranked search: postings sorted by term and cut into blocks, so that a prefix is a range.

Bucket 0 of a stored segment is its directory. Bucket n + 1 is block n: the term count, each term's end offset in the
postings, the postings, and the terms.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.documents.search.terms import build_compact_term, build_number_term, split_words

POSTING_DTYPE = np.dtype([("row", "<u2"), ("field", "<u2"), ("position", "<u2"), ("word_count", "<u2")])
MAX_FIELD_INDEX = (1 << 16) - 1  # shared by all further fields, which match nothing
MIN_TYPO_TARGET_LENGTH = 3
_POSTINGS_PER_BLOCK = 512

Field = tuple[str, ...]
TermRange = tuple[str, str]  # both bounds are inclusive


@dataclass(frozen=True)
class TermSegment:
    fields: list[Field]
    first_terms: list[str]  # of each block
    words: list[str]  # the alphabetic terms, among which typos are corrected
    id: int = 0
    blocks: list[bytes] | None = None  # set only for an in-memory segment

    @classmethod
    def from_directory(cls, segment_id: int, fields: Iterable[Iterable[Any]], directory: bytes) -> TermSegment:
        first_terms, words = orjson.loads(directory)
        return cls(list(map(tuple, fields)), first_terms, words, segment_id)

    def to_buckets(self) -> pa.Array:
        return pa.array([orjson.dumps([self.first_terms, self.words]), *(self.blocks or ())], pa.large_binary())

    def find_blocks(self, term_range: TermRange) -> range:
        """Return the indices of the blocks that can contain a term in `term_range`."""
        lower_bound, upper_bound = term_range
        return range(
            max(bisect_right(self.first_terms, lower_bound) - 1, 0), bisect_right(self.first_terms, upper_bound)
        )


def read_postings(block: bytes, term_range: TermRange) -> memoryview:
    """Return the packed postings of the terms of `block` that are in `term_range`."""
    term_count = int.from_bytes(block[:4], "little")
    ends = np.frombuffer(block, "<u4", term_count, 4)
    postings_offset = 4 + 4 * term_count
    terms = block[postings_offset + int(ends[-1]) * POSTING_DTYPE.itemsize :].decode().split("\n")
    bounds = bisect_left(terms, term_range[0]), bisect_right(terms, term_range[1])
    start, end = (int(ends[bound - 1]) if bound else 0 for bound in bounds)
    return memoryview(block)[postings_offset:][start * POSTING_DTYPE.itemsize : end * POSTING_DTYPE.itemsize]


def build_segment(rows: Iterable[Iterable[tuple[Field, str]]]) -> TermSegment:
    """Return an in-memory segment of at most 65,536 `rows`, each of which is pairs of field and text."""
    index_by_field: dict[Field, int] = {}
    index_by_text: dict[str, int] = {}
    field_indices, text_indices, row_ends = [], [], []
    for row in rows:
        for field, text in row:
            field_indices.append(index_by_field.setdefault(field, len(index_by_field)))
            text_indices.append(index_by_text.setdefault(text, len(index_by_text)))
        row_ends.append(len(text_indices))
    terms, term_indices, postings = _build_postings(
        list(index_by_text), np.array(text_indices, np.int64), np.array(field_indices, np.int64), row_ends
    )
    fields = list(index_by_field)[:MAX_FIELD_INDEX]
    words = [term for term in terms if len(term) >= MIN_TYPO_TARGET_LENGTH and term.isalpha()]
    counts = np.bincount(term_indices, minlength=len(terms))
    postings = postings[np.argsort(term_indices, kind="stable")]
    offsets = np.concatenate([[0], np.cumsum(counts)])
    # A frequent term has its own block, so that reading its neighbours stays cheap.
    is_block_start = (np.diff(offsets[:-1] // _POSTINGS_PER_BLOCK, prepend=-1) > 0) | (counts > _POSTINGS_PER_BLOCK)
    block_starts = np.flatnonzero(is_block_start).tolist()
    blocks = [
        np.concatenate([[end - start], offsets[start + 1 : end + 1] - offsets[start]]).astype("<u4").tobytes()
        + postings[offsets[start] : offsets[end]].tobytes()
        + "\n".join(terms[start:end]).encode()
        for start, end in pairwise([*block_starts, len(terms)])
    ]
    return TermSegment(fields, [terms[start] for start in block_starts], words, blocks=blocks)


def _build_postings(
    texts: list[str], text_indices: np.ndarray, field_indices: np.ndarray, row_ends: list[int]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the sorted distinct terms, and the term index and posting of each occurrence.

    Each distinct text is tokenized once. `text_indices` and `field_indices` have an element per value.
    """
    text_terms, text_word_counts, text_ends = [], [], [0]
    for text in texts:
        text_terms += (words := split_words(text))
        if not text.isalpha():
            text_terms += filter(None, (build_compact_term(words), build_number_term(text)))
        text_word_counts.append(len(words))
        text_ends.append(len(text_terms))
    encoded_terms = pa.array(text_terms, pa.large_string()).dictionary_encode()
    term_order = pc.sort_indices(encoded_terms.dictionary).to_numpy()
    text_term_indices = np.argsort(term_order)[encoded_terms.indices.to_numpy()]

    text_offsets = np.array(text_ends)
    term_counts, word_counts = np.diff(text_offsets)[text_indices], np.array(text_word_counts, np.int64)[text_indices]
    row_bounds = np.array([0, *row_ends])
    value_rows = np.repeat(np.arange(len(row_ends)), np.diff(row_bounds))
    value_starts = np.cumsum(term_counts) - term_counts
    values = np.repeat(np.arange(len(text_indices)), term_counts)
    index_in_value = np.arange(len(values)) - value_starts[values]
    is_word = index_in_value < word_counts[values]
    value_positions = value_starts + np.arange(len(value_starts))  # with a gap, so that no phrase spans two values
    postings = np.empty(len(values), POSTING_DTYPE)
    postings["row"], postings["field"] = value_rows[values], np.minimum(field_indices, MAX_FIELD_INDEX)[values]
    postings["position"] = value_positions[values] + index_in_value * is_word  # modulo 65,536
    postings["word_count"] = np.where(is_word, np.minimum(word_counts, 255)[values], 1)
    term_indices = text_term_indices[text_offsets[text_indices][values] + index_in_value]
    return encoded_terms.dictionary.take(term_order).to_pylist(), term_indices, postings
