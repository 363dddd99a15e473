"""Ranked search of entities by their golden values, and by the values and ids of all their records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.common.exact_json import decode_numbers_as_text
from goldhub.documents.search import segments
from goldhub.documents.search.pagination import ResultPage
from goldhub.documents.search.ranking import GOLDEN_FIELD, ID_FIELD, RECORD_FIELD, Ranker, Vocabulary, build_vocabulary
from goldhub.documents.search.term_segments import Field, TermSegment, build_segment
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array
from goldhub.model.query import IndexPartition, Query
from goldhub.model.xml import format_scalar
from goldhub.store import word_index as stored
from goldhub.store.database import Store, Transaction
from goldhub.store.entity_search import EntityFilter

HIT_WINDOW_SIZE = 2_000  # beyond this many hits, only as many are checked in SQL as the page needs
FIELD_WEIGHTS = {GOLDEN_FIELD: 1.0, ID_FIELD: 1.0, RECORD_FIELD: 0.9}
_PARTITION = IndexPartition.ENTITY_TERMS


@dataclass(frozen=True)
class _SegmentGroup:
    segments: list[TermSegment]
    row_counts: list[int]
    versions: Int64Array  # entity id and revision of each row
    vocabulary: Vocabulary

    @classmethod
    def from_parts(cls, parts: Sequence[tuple[TermSegment, Int64Array]]) -> _SegmentGroup:
        group_segments, versions = [part[0] for part in parts], [part[1] for part in parts]
        all_versions = np.concatenate([EMPTY_KEYS.reshape(0, 2), *versions])
        return cls(group_segments, list(map(len, versions)), all_versions, build_vocabulary(group_segments))


def update_index(store: Store, compact: bool = False) -> None:
    """Store the segments that are missing. Call it before the transaction that searches."""

    def pack_segment(rows: pa.Table) -> tuple[list[Field], pa.Array]:
        segment = _build_entity_segment(rows)
        return segment.fields, segment.to_buckets()

    segments.update_segments(store, _PARTITION, pack_segment, compact)


def find_entities(tx: Transaction, query: Query, filters: EntityFilter, min_count: int | None) -> ResultPage[int]:
    """Return the ids of at least `min_count` matching entities (all if None), best first and then by id."""
    groups = _load_segment_groups(tx)

    def get_field_weight(field: Field) -> float:
        entity_type, origin, *keys = field
        is_hidden = origin != ID_FIELD and tx.access.pii and tx.access.pii.is_key_path_hidden(entity_type, keys)
        return 0 if is_hidden or (filters.type and filters.type != entity_type) else FIELD_WEIGHTS[origin]

    scores = Ranker(
        [segment for group in groups for segment in group.segments],
        [row_count for group in groups for row_count in group.row_counts],
        [group.vocabulary for group in groups],
        get_field_weight,
        partial(stored.read_buckets, tx),
    ).score_query(query)
    hits = np.flatnonzero(scores > 0)
    stored_hits, missing_hits = np.split(hits, [np.searchsorted(hits, len(groups[0].versions))])
    versions = np.concatenate(
        [groups[0].versions.take(stored_hits, 0), groups[1].versions.take(missing_hits - len(groups[0].versions), 0)]
    )
    # One sortable key: the descending score, then the high bits of the id.
    sort_keys = -(scores.take(hits) * 1000 + 0.5).astype(np.int64) << 44 | versions[:, 0] >> 20 & (1 << 44) - 1
    entity_ids: list[int] = []
    checked_count, window_size = 0, HIT_WINDOW_SIZE
    while checked_count < len(versions) and (min_count is None or len(entity_ids) < max(min_count, 1)):
        end = min(checked_count + window_size, len(versions))
        best_hits = np.argpartition(sort_keys, end - 1)[:end]
        window = versions[best_hits[np.lexsort((versions[best_hits, 0], sort_keys[best_hits]))][checked_count:]]
        entity_ids += window[filters.select_live_versions(tx, window), 0].tolist()
        checked_count, window_size = end, 4 * window_size
    total = checked_count and round(len(entity_ids) * len(versions) / checked_count)
    return ResultPage(total, entity_ids, checked_count == len(versions))


def _load_segment_groups(tx: Transaction) -> tuple[_SegmentGroup, _SegmentGroup]:
    """Return the stored segments, and in-memory segments of the versions that those lack."""
    segment_rows = stored.list_segments(tx, _PARTITION)
    # `xmin` distinguishes a row from one that a restore has inserted with the same id.
    stored_state = tuple((row["id"], row["xmin"]) for row in segment_rows)

    def load_stored_segments() -> _SegmentGroup:
        directories = stored.read_buckets(tx, [(row["id"], 0) for row in segment_rows])
        parts = []
        for (segment_id, _), directory in sorted(directories.items()):
            versions, fields = stored.read_segment(tx, segment_id)
            parts.append((TermSegment.from_directory(segment_id, fields, directory), versions))
        return _SegmentGroup.from_parts(parts)

    def build_missing_segments() -> _SegmentGroup:
        emptied_ids = [row["id"] for row in segment_rows if not row["buckets"]]
        tables = segments.iter_unindexed_segments(tx, _PARTITION, emptied_ids)
        return _SegmentGroup.from_parts([(_build_entity_segment(rows), segments.get_versions(rows)) for rows in tables])

    hub_state = stored_state, tx.get_latest_revision_time()
    return (
        tx.store.cache.get_or_load("stored segments", stored_state, load_stored_segments),
        tx.store.cache.get_or_load("missing segments", hub_state, build_missing_segments),
    )


def _build_entity_segment(rows: pa.Table) -> TermSegment:
    columns = (rows[name].to_pylist() for name in ("type", "json", "text"))
    return build_segment(map(_iter_entity_values, *columns, strict=True))


def _iter_entity_values(entity_type: str, golden: str, members_json: bytes | None) -> Iterator[tuple[Field, str]]:
    """Yield the field and text of an entity's record ids and distinct values. A golden value is not repeated."""
    origins: dict[tuple[tuple[str, ...], str], str] = {}

    def collect_values(keys: tuple[str, ...], value: Any, origin: str) -> None:
        if type(value) is dict:
            for key, item in value.items():
                if type(item) is str:
                    origins.setdefault(((*keys, key), item), origin)
                else:
                    collect_values((*keys, key), item, origin)
        elif type(value) is list:
            for item in value:
                collect_values(keys, item, origin)
        elif value is not None:
            origins.setdefault((keys, format_scalar(value)), origin)

    collect_values((), golden_values := decode_numbers_as_text(golden), GOLDEN_FIELD)
    for source, record_id, values in decode_numbers_as_text((members_json or b"[]").decode()):
        if record_id:
            yield (entity_type, ID_FIELD, source or ""), record_id
        if values != golden_values:
            collect_values((), values, RECORD_FIELD)
    for (keys, text), origin in origins.items():
        yield (entity_type, origin, *keys), text
