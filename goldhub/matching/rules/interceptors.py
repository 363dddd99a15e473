"""Data Hub's match interceptors, applied to the scores of candidate pairs."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.errors import ProjectError
from goldhub.model.document import Document
from goldhub.model.envelope import decode_document
from goldhub.model.interceptor_chain import InterceptorChain

QUERY_COLUMN = "$query"  # the index of the query that restricts this record's candidates
SELECTED_BY_COLUMN = "$selected_by"  # the indices of the queries that select this record
DOCUMENT_COLUMN = "$document"  # a struct of uri, value and format

_DECODED_DOCUMENT_COUNT = 4096


def build_query_predicate(table: pa.Table) -> Callable[[IntArray, IntArray], BoolArray]:
    """Return a function that tells whether the query of each `left` row selects the `right` row."""
    query_indices, selected_by = table[QUERY_COLUMN].to_numpy(), table[SELECTED_BY_COLUMN].combine_chunks()
    row_count = len(table)
    selected_pairs = np.sort(
        pc.list_flatten(selected_by).to_numpy() * row_count + pc.list_parent_indices(selected_by).to_numpy()
    )

    def is_selected(left: IntArray, right: IntArray) -> BoolArray:
        pairs = query_indices[left] * row_count + right
        return np.searchsorted(selected_pairs, pairs, "right") > np.searchsorted(selected_pairs, pairs)

    return is_selected


class ScoreInterceptor:
    """Calls `function(score, content_a, content_b, rulesets)` of each of `scoreDocumentInterceptors`."""

    def __init__(self, chain: InterceptorChain, table: pa.Table) -> None:
        self._chain, self._documents = chain, table[DOCUMENT_COLUMN]
        self._get_content = lru_cache(_DECODED_DOCUMENT_COUNT)(self._decode_content)

    def adjust_score(self, score: float, left: int, right: int, rulesets: Sequence[dict[str, Any]]) -> float:
        result = self._chain.apply(score, self._get_content(left), self._get_content(right), rulesets)
        if isinstance(result, bool) or not isinstance(result, int | float) or np.isnan(result):
            raise ProjectError(f"{self._chain.option_name} must return a number, not a {type(result).__name__}.")
        return result

    def _decode_content(self, row: int) -> dict[str, Any]:
        document = Document(**self._documents[row].as_py())
        return {"uri": document.uri, "value": decode_document(document)}
