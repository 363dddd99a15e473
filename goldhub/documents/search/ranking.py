"""Scores the rows of term segments against a query, with tolerance for prefixes, typos and number formats.

A term's score is its match quality, times its field's weight, times a bonus for covering the whole value. A row's score
is the sum over the query's terms, all of which must match. No score depends on other rows, so none reveals anything
about rows or fields that the user may not read.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from goldhub.documents.search import terms
from goldhub.documents.search.term_segments import POSTING_DTYPE, Field, TermRange, TermSegment, read_postings
from goldhub.model.query import And, Not, Or, Phrase, Query

GOLDEN_FIELD, RECORD_FIELD, ID_FIELD = "golden", "record", "id"  # the second element of a field, after the entity type

_EXACT_QUALITY, _NUMBER_QUALITY, _PREFIX_QUALITY = 1.0, 0.9, 0.7
_QUALITY_BY_EDIT_DISTANCE = {1: 0.55, 2: 0.35}
_MIN_LENGTH_BY_EDIT_DISTANCE = {1: 4, 2: 8}
_COVERAGE_BONUS = 0.2
_NEGATION_SCORE = 0.001
_MAX_DIALING_PREFIX_DIGITS = 4
_LAST_CODE_POINT = "\U0010ffff"

BlockReader = Callable[[Sequence[tuple[int, int]]], dict[tuple[int, int], bytes]]
Expansion = list[tuple[TermRange, float]]  # the terms that match one query word, with the quality of each match
Vocabulary = dict[int, list[str]]  # words by length


def build_vocabulary(segments: Iterable[TermSegment]) -> Vocabulary:
    vocabulary = defaultdict(list)
    for word in set[str]().union(*(segment.words for segment in segments)):
        vocabulary[len(word)].append(word)
    return dict(vocabulary)


class Ranker:
    """Scores are float32 arrays over the concatenated rows of `segments`, where 0 means no match."""

    def __init__(
        self,
        segments: Sequence[TermSegment],
        row_counts: Sequence[int],
        vocabularies: Sequence[Vocabulary],
        get_field_weight: Callable[[Field], float],
        read_blocks: BlockReader = lambda _: {},
    ) -> None:
        """`get_field_weight` returns 0 for a field that must not match."""
        self._segments, self._vocabularies, self._read_blocks = segments, vocabularies, read_blocks
        self._row_offsets = np.cumsum([0, *row_counts])
        fields = {field for segment in segments for field in segment.fields}
        self._weights = {field: get_field_weight(field) for field in fields}

    def score_query(self, query: Query, candidates: np.ndarray | None = None, *, is_exact: bool = False) -> np.ndarray:
        """Return each row's score. Rows outside the boolean mask `candidates` are skipped."""
        if candidates is None:
            candidates = np.ones(self._row_offsets[-1], bool)
        scores = np.zeros(len(candidates), np.float32)
        match query:
            case Phrase(text):
                for expansions, weights in self._iter_readings(text, is_exact or text.startswith('"')):
                    np.maximum.at(scores, *self._match_sequence(expansions, weights, candidates))
            case Not(part):
                scores[candidates & (self.score_query(part, candidates, is_exact=True) == 0)] = _NEGATION_SCORE
            case Or(parts):
                for part in parts:
                    np.maximum(scores, self.score_query(part, candidates, is_exact=is_exact), out=scores)
            case And(parts):
                for part in parts:
                    part_scores = self.score_query(part, candidates, is_exact=is_exact)
                    scores, candidates = scores + part_scores, part_scores > 0
                scores *= candidates
        return scores

    def _iter_readings(self, text: str, is_exact: bool) -> Iterator[tuple[list[Expansion], dict[Field, float]]]:
        """Yield each reading of the term `text`: its consecutive words, and the weights of the fields to search."""
        if not (words := terms.split_words(text)):
            return
        yield self._expand_words(words, is_exact), self._weights
        if is_exact:
            return
        if compact_term := terms.build_compact_term(words):
            yield self._expand_words([compact_term]), self._weights
        if number_term := terms.build_number_term(text):
            min_length = max(terms.MIN_NUMBER_DIGITS + 1, len(number_term) - _MAX_DIALING_PREFIX_DIGITS)
            ranges = [(number_term[:length],) * 2 for length in range(min_length, len(number_term))]
            ranges.append((number_term, number_term + _LAST_CODE_POINT))
            yield [[(term_range, _NUMBER_QUALITY) for term_range in ranges]], self._weights
        for field, weight in self._weights.items() if len(words) > 1 else ():  # SOURCE/ID
            source_words = terms.split_words(field[2]) if field[1] == ID_FIELD else []
            if 0 < len(source_words) < len(words) and words[: len(source_words)] == source_words:
                yield self._expand_words(words[len(source_words) :]), {field: weight}

    def _expand_words(self, words: list[str], is_exact: bool = False) -> list[Expansion]:
        expansions: list[Expansion] = [[((word, word), _EXACT_QUALITY)] for word in words]
        if not is_exact:
            # The "20" of 1941-12-20 is complete, and as a prefix it would read the postings of most years.
            if not (len(words) > 1 and len(words[-1]) <= 2 and words[-1].isdigit()):
                expansions[-1].append(((words[-1] + "\0", words[-1] + _LAST_CODE_POINT), _PREFIX_QUALITY))
            for word, expansion in zip(words, expansions, strict=True):
                expansion += self._find_similar_words(word)
        return expansions

    def _find_similar_words(self, word: str) -> Expansion:
        max_distance = sum(len(word) >= length for length in _MIN_LENGTH_BY_EDIT_DISTANCE.values())
        if not (max_distance and word.isalpha()):  # a number with another digit is another number
            return []
        return [
            ((similar_word, similar_word), _QUALITY_BY_EDIT_DISTANCE[int(distance)])
            for vocabulary in self._vocabularies
            for length in range(len(word) - max_distance, len(word) + max_distance + 1)
            for similar_word, distance, _ in process.extract(
                word, vocabulary.get(length, []), scorer=OSA.distance, score_cutoff=max_distance, limit=None
            )
            if distance
        ]

    def _match_sequence(
        self, expansions: list[Expansion], weights: dict[Field, float], candidates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and score of each occurrence of the consecutive words `expansions`."""
        rows, postings, scores = self._find_postings(expansions[0], weights, candidates)
        for offset, expansion in enumerate(expansions[1:], 1):
            candidates = np.zeros_like(candidates)
            candidates[rows] = True
            next_rows, next_postings, next_scores = self._find_postings(expansion, weights, candidates)
            _, indices, next_indices = np.intersect1d(
                rows << 16 | postings["position"],
                next_rows << 16 | next_postings["position"] - np.uint16(offset),
                return_indices=True,
            )
            rows, postings, scores = rows[indices], postings[indices], scores[indices] + next_scores[next_indices]
        word_count = np.float32(len(expansions))
        coverage = np.minimum(word_count / postings["word_count"], 1)
        return rows, scores / word_count * (1 - _COVERAGE_BONUS * (1 - coverage))

    def _find_postings(
        self, expansion: Expansion, weights: dict[Field, float], candidates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, posting and score of each visible occurrence of `expansion` in `candidates`."""
        reads_by_segment = {
            index: [
                (block_index, term_range, quality)
                for term_range, quality in expansion
                for block_index in segment.find_blocks(term_range)
            ]
            for index, segment in enumerate(self._segments)
            if candidates[self._row_offsets[index] : self._row_offsets[index + 1]].any()
        }
        addresses = {
            (self._segments[index].id, block_index + 1)
            for index, reads in reads_by_segment.items()
            for block_index, _, _ in reads
            if self._segments[index].id
        }
        stored_blocks = self._read_blocks(list(addresses)) if addresses else {}
        results = [(np.empty(0, np.int64), np.empty(0, np.uint64), np.empty(0, np.float32))]
        for index, reads in reads_by_segment.items():
            segment = self._segments[index]
            chunks = [
                read_postings(
                    segment.blocks[block_index] if segment.blocks else stored_blocks[segment.id, block_index + 1],
                    term_range,
                )
                for block_index, term_range, _ in reads
            ]
            postings = np.frombuffer(b"".join(chunks), POSTING_DTYPE)
            posting_counts = [len(chunk) // POSTING_DTYPE.itemsize for chunk in chunks]
            qualities = np.repeat(np.array([read[2] for read in reads], np.float32), posting_counts)
            field_weights = np.array([*(weights.get(field, 0) for field in segment.fields), 0], np.float32)
            rows = self._row_offsets[index] + postings["row"]
            scores = qualities * field_weights.take(postings["field"])
            selected = np.flatnonzero(candidates.take(rows) & (scores > 0))
            # NumPy copies structured elements field by field, so they are moved as 64-bit integers.
            results.append((rows.take(selected), postings.view(np.uint64).take(selected), scores.take(selected)))
        all_rows, all_postings, all_scores = zip(*results, strict=True)
        return np.concatenate(all_rows), np.concatenate(all_postings).view(POSTING_DTYPE), np.concatenate(all_scores)


def join_number_parts(query: Query) -> Query:
    """Return `query` in which adjacent terms with digits also match as one term, as "(555) 123 4567" should."""
    match query:
        case And((part,)) | Or((part,)):
            return join_number_parts(part)
        case Or(parts):
            return Or(tuple(map(join_number_parts, parts)))
        case And(parts):
            joined_parts: list[Query] = []
            for has_digits, group in groupby(map(join_number_parts, parts), _is_number_part):
                run = tuple(group)
                text = " ".join(part.text for part in run if isinstance(part, Phrase))
                joined_parts += [Or((Phrase(text), And(run)))] if has_digits and len(run) > 1 else run
            return And(tuple(joined_parts))
    return query


def _is_number_part(query: Query) -> bool:
    return isinstance(query, Phrase) and not query.text.startswith('"') and any(map(str.isdigit, query.text))


def iter_required_terms(query: Query) -> Iterator[Phrase]:
    """Yield the terms of `query` that are not negated."""
    match query:
        case Phrase():
            yield query
        case And(parts) | Or(parts):
            for part in parts:
                yield from iter_required_terms(part)
