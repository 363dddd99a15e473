"""Finds which values of a search's results matched its terms."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from goldhub.documents.search.entity_index import FIELD_WEIGHTS
from goldhub.documents.search.ranking import (
    GOLDEN_FIELD,
    ID_FIELD,
    RECORD_FIELD,
    Ranker,
    build_vocabulary,
    iter_required_terms,
)
from goldhub.documents.search.segments import MAX_SEGMENT_ROWS
from goldhub.documents.search.term_segments import Field, build_segment
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.entity_view import InstanceFlattener
from goldhub.model.query import Query
from goldhub.model.xml import format_scalar
from goldhub.store import entity_search
from goldhub.store.database import Transaction

_MAX_RECORDS_PER_ENTITY = 500


def find_matched_values(tx: Transaction, query: Query, summaries: Sequence[dict[str, Any]]) -> list[list[Any]]:
    """Return, for each of `summaries`, the value that best matches each term of `query`.

    A match has `value`, `property` (None for a record id) and `record` (None for a golden value).
    """
    values = list(_iter_values(tx, summaries))
    entity_indices = np.array([value[0] for value in values], np.int64)
    batches = [values[start : start + MAX_SEGMENT_ROWS] for start in range(0, len(values), MAX_SEGMENT_ROWS)]
    segments = [build_segment([(field, match["value"])] for _, field, match in batch) for batch in batches]
    ranker = Ranker(
        segments, list(map(len, batches)), [build_vocabulary(segments)], lambda field: FIELD_WEIGHTS[field[1]]
    )
    matches: list[list[Any]] = [[] for _ in summaries]
    for term in iter_required_terms(query):
        scores = ranker.score_query(term)
        best_first = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
        for value_index in best_first[np.unique(entity_indices[best_first], return_index=True)[1]]:
            entity_index, _, match = values[value_index]
            if match not in matches[entity_index]:
                matches[entity_index].append(match)
    return matches


def _iter_values(tx: Transaction, summaries: Sequence[dict[str, Any]]) -> Iterator[tuple[int, Field, dict[str, Any]]]:
    """Yield the summary index, field and description of each value that the user may read."""
    flatteners = {
        entity_type: InstanceFlattener(tx, EntityTypeSession.open_for_read(tx, entity_type).merge_config.entity)
        for entity_type in {summary["type"] for summary in summaries}
    }
    entity_ids = np.array([summary["id"] for summary in summaries], np.int64)
    instances: list[tuple[int, str, str | None, str]] = [
        (index, GOLDEN_FIELD, None, summary["golden"]) for index, summary in enumerate(summaries)
    ]
    for index, source, record_id, uri, content in entity_search.read_records(tx, entity_ids, _MAX_RECORDS_PER_ENTITY):
        name: str | None = f"{source}/{record_id}" if source and record_id else uri
        instances.append((index, RECORD_FIELD, name, content))
        if record_id:
            yield index, ("", ID_FIELD, source or ""), {"property": None, "value": record_id, "record": name}
    for index, origin, name, content in instances:
        for path, value in flatteners[summaries[index]["type"]](content).items():
            for item in value if isinstance(value, list) else [value]:
                yield index, ("", origin), {"property": path, "value": format_scalar(item), "record": name}
