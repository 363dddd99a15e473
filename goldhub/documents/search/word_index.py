"""The inverted word index of documents: exact words and phrases, stored by hash."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache, cached

from goldhub.documents.search import segments
from goldhub.documents.search.tokenizer import (
    OVERFLOW_FIELD,
    POSTING_DTYPE,
    FieldPath,
    Tokens,
    get_bucket_index,
    hash_words,
    pack_buckets,
    tokenize_json,
)
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array
from goldhub.model.query import IndexPartition
from goldhub.model.xml import to_element_name
from goldhub.store import word_index as stored
from goldhub.store.database import Store, Transaction

_ENTRIES_PER_BUCKET = 600


@dataclass(frozen=True)
class _Segment:
    versions: Int64Array
    fields: list[FieldPath]
    id: int = 0
    bucket_count: int = 0
    tokens: Tokens | None = None  # set only for an in-memory segment


class WordIndex:
    """The index of one partition, as a transaction sees it.

    Hits are sorted indices into the segments' concatenated versions.
    """

    def __init__(self, tx: Transaction, partition: IndexPartition) -> None:
        self._tx = tx
        segment_rows = stored.list_segments(tx, partition)
        self._segments = [_load_segment(tx, row) for row in segment_rows if row["buckets"]]
        invalidated_ids = [row["id"] for row in segment_rows if not row["buckets"]]
        self._segments += map(_build_segment, segments.iter_unindexed_segments(tx, partition, invalidated_ids))
        self._segment_offsets = np.cumsum([0, *(len(segment.versions) for segment in self._segments)])

    def get_versions(self, hits: Int64Array) -> Int64Array:
        parts = zip(
            self._segments,
            self._segment_offsets,
            np.split(hits, np.searchsorted(hits, self._segment_offsets[1:])),
            strict=False,
        )
        version_chunks = (segment.versions[segment_hits - start] for segment, start, segment_hits in parts)
        return np.concatenate([EMPTY_KEYS.reshape(0, 2), *version_chunks])

    def find_phrase(self, text: str, property_name: str | None = None) -> Int64Array:
        """Return the hits with the words of `text` in sequence in a value that the user may read, in any property or in
        `property_name`.
        """
        field_masks = [self._build_field_mask(segment, property_name) for segment in self._segments]
        phrase_starts = None
        for offset, word_hash in enumerate(hash_words(text)):
            position_chunks = [EMPTY_KEYS]
            for postings, field_mask, start in zip(
                self._iter_postings(word_hash), field_masks, self._segment_offsets, strict=False
            ):
                visible_postings = postings[field_mask[postings["field"]]]
                position_chunks.append(
                    (start + visible_postings["row"].astype(np.int64)) << 16
                    | visible_postings["position"] - np.uint16(offset)
                )
            word_starts = sort_unique(np.concatenate(position_chunks))
            phrase_starts = (
                word_starts if phrase_starts is None else np.intersect1d(phrase_starts, word_starts, assume_unique=True)
            )
        return EMPTY_KEYS if phrase_starts is None else sort_unique(phrase_starts >> 16)

    def _build_field_mask(self, segment: _Segment, property_name: str | None) -> np.ndarray:
        pii = self._tx.access.pii
        predicates: list[Callable[[Any], bool]] = (
            [lambda field: not pii.is_key_path_hidden(field[0], field[1:])] if pii else []
        )
        if property_name:
            names = {property_name, to_element_name(property_name)}
            predicates.append(lambda field: not names.isdisjoint(field[1:]))
        field_mask = np.full(OVERFLOW_FIELD + 1, not predicates)
        if predicates:
            field_mask[: len(segment.fields)] = [
                all(predicate(field) for predicate in predicates) for field in segment.fields
            ]
        return field_mask

    def _iter_postings(self, word_hash: int) -> Iterator[np.ndarray]:
        bucket_by_segment = {
            segment.id: get_bucket_index(word_hash, segment.bucket_count) for segment in self._segments if segment.id
        }
        packed = stored.read_buckets(self._tx, list(bucket_by_segment.items()))
        for segment in self._segments:
            if segment.tokens:
                yield segment.tokens.postings[segment.tokens.hashes == word_hash]
            else:
                postings = np.frombuffer(packed[segment.id, bucket_by_segment[segment.id]], POSTING_DTYPE)
                yield postings[postings["word"] == word_hash & 0xFFFFFFFF]


def sort_unique(numbers: Int64Array) -> Int64Array:
    """Return the sorted distinct `numbers`. `np.unique` hashes, and is many times slower on nearly sorted input."""
    sorted_numbers = np.sort(numbers, kind="stable")
    return sorted_numbers[np.diff(sorted_numbers, prepend=-1) != 0]


def update_index(store: Store, partition: IndexPartition, compact: bool = False) -> None:
    segments.update_segments(store, partition, _pack_segment, compact)


def _pack_segment(rows: pa.Table) -> tuple[list[FieldPath], pa.Array]:
    tokens = _build_segment(rows).tokens
    assert tokens
    return tokens.fields, pack_buckets(tokens, len(tokens.hashes) // _ENTRIES_PER_BUCKET + 1)


def _build_segment(rows: pa.Table) -> _Segment:
    texts = rows["json"]
    if rows["text"].null_count < len(rows):
        encoded_texts = [
            text and orjson.dumps(text.decode(errors="replace")).decode() for text in rows["text"].to_pylist()
        ]
        texts = pc.coalesce(texts, pa.array([text or None for text in encoded_texts], pa.string()))
    tokens = tokenize_json(texts.fill_null("null").combine_chunks(), rows["type"].combine_chunks())
    return _Segment(segments.get_versions(rows), tokens.fields, tokens=tokens)


# `xmin` distinguishes the row from one that a restore has inserted with the same id.
@cached(LRUCache(1024), lambda tx, row: (tx.driver_connection.info.dsn, row["id"], row["xmin"]), threading.Lock())
def _load_segment(tx: Transaction, row: dict[str, Any]) -> _Segment:
    versions, fields = stored.read_segment(tx, row["id"])
    return _Segment(versions, list(map(tuple, fields)), row["id"], row["buckets"])
