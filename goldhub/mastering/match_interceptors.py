"""The matcher columns that Data Hub's match interceptors need."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.common.arrays import BoolArray
from goldhub.common.errors import ProjectError
from goldhub.mastering.entity_type_session import EntityTypeSession, get_module_project
from goldhub.model.document import Chunk, Document
from goldhub.model.envelope import decode_document
from goldhub.model.interceptor_chain import InterceptorChain
from goldhub.model.query import Query, parse_query
from goldhub.store import document_reads

_MATCH_ALL_TEXT = "cts.trueQuery()"
_DOCUMENT_TYPE = pa.struct({"uri": pa.string(), "value": pa.large_binary(), "format": pa.string()})


def compute_interceptor_columns(
    session: EntityTypeSession, rows: Chunk, evaluate_query: Callable[[Query], BoolArray]
) -> dict[str, pa.Array]:
    """Return the columns for `rows`, by name. `evaluate_query` returns a mask of the `rows` that a query selects."""
    settings = session.rules.settings
    if not (settings.score_interceptors or settings.has_query_interceptors):
        return {}
    from goldhub.matching.rules.interceptors import DOCUMENT_COLUMN, QUERY_COLUMN, SELECTED_BY_COLUMN

    needs_documents = settings.score_interceptors or settings.filter_interceptors
    documents = document_reads.render_documents(session.tx, rows) if needs_documents else []
    columns = {}
    if settings.score_interceptors:
        fields = ({name: getattr(document, name) for name in _DOCUMENT_TYPE.names} for document in documents)
        columns[DOCUMENT_COLUMN] = pa.array(fields, _DOCUMENT_TYPE)
    if settings.has_query_interceptors:
        project = get_module_project(session.tx)
        baseline_chain = InterceptorChain(project, "baselineQueryInterceptors", settings.baseline_interceptors)
        is_in_baseline = evaluate_query(_parse_result(baseline_chain, baseline_chain.apply(_MATCH_ALL_TEXT)))
        queries, query_indices = _compute_filter_queries(session, documents, len(rows))
        selected_by: list[list[int]] = [[] for _ in range(len(rows))]
        for query_index, query in enumerate(queries):
            for row in np.flatnonzero(is_in_baseline & evaluate_query(query)).tolist():
                selected_by[row].append(query_index)
        columns[QUERY_COLUMN] = pa.array(query_indices, pa.int64())
        columns[SELECTED_BY_COLUMN] = pa.array(selected_by, pa.list_(pa.int64()))
    return columns


def _compute_filter_queries(
    session: EntityTypeSession, documents: list[Document], row_count: int
) -> tuple[list[Query], list[int]]:
    """Return the distinct results of `filterQueryInterceptors`, and the index of each row's."""
    settings = session.rules.settings
    if not settings.filter_interceptors:
        return [parse_query(_MATCH_ALL_TEXT)], [0] * row_count
    chain = InterceptorChain(get_module_project(session.tx), "filterQueryInterceptors", settings.filter_interceptors)
    initial_text = str(settings.options.get("filterQuery") or "").strip() or _MATCH_ALL_TEXT
    results = [chain.apply(initial_text, decode_document(document)) for document in documents]
    results_by_text = {str(result): result for result in results}
    indices_by_text = {text: index for index, text in enumerate(results_by_text)}
    queries = [_parse_result(chain, result) for result in results_by_text.values()]
    return queries, [indices_by_text[str(result)] for result in results]


def _parse_result(chain: InterceptorChain, result: Any) -> Query:
    if not isinstance(result, str):
        raise ProjectError(f"{chain.option_name} must return a cts query as text, not a {type(result).__name__}.")
    try:
        return parse_query(result)
    except ProjectError as error:
        raise ProjectError(f"{chain.option_name} returned an invalid query: {error}") from None
