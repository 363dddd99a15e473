"""Compute the report's figures, and render them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined

from goldhub.common.arrays import IntArray
from goldhub.common.duckdb_engine import connect_duckdb
from goldhub.matching.auto.description import ColumnSummary
from goldhub.matching.interface import Explanation
from goldhub.matching.labels.accuracy import CONFIDENCE
from goldhub.matching.labels.analysis import LabelAnalysis
from goldhub.matching.labels.fitting import to_probability
from goldhub.matching.record_display import DisplayedRecord
from goldhub.matching.report import charts
from goldhub.matching.waterfall import build_waterfall

_SIZE_BINS = {"1": 1, "2": 2, "3": 3, "4": 4, "5": 5, "6–10": 6, "11–50": 11, "51+": 51}
_MAX_OVERLAP_SOURCES = 12
_SAMPLE_COUNT = 2  # pairs of each type
_HISTOGRAM_EDGES = np.linspace(0.05, 1, 20)

# By source: its records, its entities, and the records that share an entity with any other record.
_SOURCES = """
select source, count(*) as records, count(distinct entity) as entities, count(*) filter (size > 1) as duplicated
from (select *, count(*) over (partition by entity) as size from member) group by source order by records desc, source
"""
_OVERLAP = """
with presence as (select distinct source, entity from member where source in (select unnest(?::varchar[])))
select a.source, b.source, count(*) from presence a join presence b using (entity) group by all
"""


@dataclass(frozen=True)
class ModelReport:
    """The part of a report that needs a trained model. Rows are those of the analysis's pool."""

    columns: Sequence[ColumnSummary]
    thresholds: Mapping[str, float]
    analysis: LabelAnalysis
    display_record: Callable[[int], DisplayedRecord | None]  # None if the record may not be shown
    explain_pair: Callable[[int, int], Explanation]


def render_report(
    title: str,
    members: pa.Table,
    model: ModelReport | None,
    warnings: Sequence[str] = (),
    quality: Mapping[str, Any] | None = None,
) -> str:
    """Return the report as HTML. `members` has each record's `source` and `entity`."""
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"count": "{:,.0f}".format, "percent": "{:.1%}".format}
    return templates.get_template("report.html").render(
        title=title,
        time=datetime.now(UTC),
        warnings=warnings,
        quality=quality,
        model=model and _describe_model(model),
        **_describe_entities(members),
    )


def _describe_entities(members: pa.Table) -> dict[str, Any]:
    with connect_duckdb() as connection:
        connection.register("member", members.set_column(0, "source", members["source"].fill_null("(none)")))
        sources = connection.sql(_SOURCES).to_arrow_table().to_pylist()
        overlap_sources = [source["source"] for source in sources[:_MAX_OVERLAP_SOURCES]]
        overlap_rows = connection.execute(_OVERLAP, [overlap_sources]).fetchall()
    sizes = np.unique(members["entity"].to_numpy(), return_counts=True)[1]
    size_counts = np.histogram(sizes, [*_SIZE_BINS.values(), np.inf])[0].tolist()
    return {
        "record_count": len(members),
        "entity_count": len(sizes),
        "largest_size": sizes.max(initial=0),
        "size_chart": charts.draw_entity_sizes(dict(zip(_SIZE_BINS, size_counts, strict=True))),
        "sources": sources,
        "overlap_sources": overlap_sources,
        "overlap": {(first, second): count for first, second, count in overlap_rows},
    }


def _describe_model(model: ModelReport) -> dict[str, Any]:
    analysis, pool = model.analysis, model.analysis.pool
    used = sorted((column for column in model.columns if column.role), key=lambda column: -column.match_weight)
    probabilities = to_probability(analysis.log_odds)
    merged_counts, separate_counts = (
        np.histogram(probabilities[mask], _HISTOGRAM_EDGES, weights=pool.weights[mask])[0]
        for mask in (pool.is_merged, ~pool.is_merged)
    )
    return {
        "column_chart": used
        and charts.draw_column_weights(
            [f"{column.name} ({column.role})" for column in used],
            [column.match_weight for column in used],
            [column.mismatch_weight for column in used],
        ),
        "ignored_columns": [column for column in model.columns if not column.role],
        "score_chart": charts.draw_score_histogram(_HISTOGRAM_EDGES, merged_counts, separate_counts, model.thresholds),
        "is_sample": pool.is_sample,
        "estimate": analysis.estimate_accuracy(),
        "confidence": CONFIDENCE,
        "suspects": [
            (suspect, record) for suspect in analysis.list_suspects() if (record := model.display_record(suspect.row))
        ],
        "pairs": [
            pair
            for caption, indexes in _select_sample_pairs(analysis).items()
            for index in indexes
            if (pair := _describe_pair(model, caption, *pool.scored.pairs[index].tolist()))
        ],
    }


def _select_sample_pairs(analysis: LabelAnalysis) -> dict[str, IntArray]:
    pool, log_odds = analysis.pool, analysis.log_odds
    merged, separate = np.flatnonzero(pool.is_merged), np.flatnonzero(~pool.is_merged)
    typical = merged[np.argsort(pool.random_values[merged])[:_SAMPLE_COUNT]]
    merged = np.setdiff1d(merged, typical)
    return {
        "A merged pair, chosen at random": typical,
        "A merged pair near the threshold": merged[np.argsort(np.abs(log_odds[merged]))[:_SAMPLE_COUNT]],
        "A separate pair near the threshold": separate[np.argsort(np.abs(log_odds[separate]))[:_SAMPLE_COUNT]],
    }


def _describe_pair(model: ModelReport, caption: str, left: int, right: int) -> dict[str, Any] | None:
    if not all(records := [model.display_record(row) for row in (left, right)]):
        return None
    explanation = model.explain_pair(left, right)
    steps = build_waterfall(explanation.evidence)
    return {
        "caption": caption,
        "records": records,
        "score": explanation.score,
        "steps": steps,
        "chart": charts.draw_waterfall(steps),
    }
