"""Statistics of an entity type. Counts are exact; completeness and the scores of merged records use a sample."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.mastering import record_inputs
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.model import instance_columns
from goldhub.store import document_reads, entity_counts, notifications, sampling

_COMPLETENESS_SAMPLE_SIZE = 1000  # sampled records whose golden records are read
_SCORE_SAMPLE_SIZE = 600  # sampled records that are rescored
_MAX_SCORED_ENTITY_SIZE = 25  # in records; the pair count is quadratic in it
_SIZE_BINS = {"1": 1, "2": 2, "3": 3, "4": 4, "5": 5, "6–10": 6, "11–50": 11, "51+": 51}
_SCORE_BIN_COUNT = 20


@dataclass(frozen=True)
class RecordSample:
    """Up to `size` of the records that the user may read."""

    session: EntityTypeSession
    size: int

    @cached_property
    def rows(self) -> pa.Table:
        return sampling.sample_records(self.session.tx, self.session.type, self.size)

    @property
    def scale(self) -> float:
        """The number of records that each sampled record represents."""
        return max(self.session.state.records / self.size, 1)

    @property
    def estimated_from(self) -> int | None:
        """The sample's row count, or None if it contains all records and its statistics are exact."""
        return len(self.rows) if self.scale > 1 else None

    @property
    def entity_weights(self) -> np.ndarray:
        """The weight 1/n of each record, because an entity of n records is n times as likely to be sampled."""
        return 1 / self.rows["size"].to_numpy()


def compute_statistics(session: EntityTypeSession) -> dict[str, Any]:
    """`duplicated` is the fraction of records that share an entity with another record, overall and by source."""
    tx, completeness_sample = session.tx, RecordSample(session, _COMPLETENESS_SAMPLE_SIZE)
    counts = entity_counts.count_entities(tx, session.state)
    bin_counts = np.histogram([*counts.entities], [*_SIZE_BINS.values(), np.inf], weights=[*counts.entities.values()])
    totals = {source: counts.records[source, False] + counts.records[source, True] for source, _ in counts.records}
    record_count, duplicate_count = counts.records.total(), sum(counts.records[source, True] for source in totals)
    return {
        "type": session.type,
        "records": record_count,
        "entities": counts.entities.total(),
        "duplicates": duplicate_count,
        "duplicated": duplicate_count / max(record_count, 1),
        "review": notifications.count_notifications(tx, session.type),
        "totals_exact": True,
        "sample": None,
        "sizes": dict(zip(_SIZE_BINS, map(int, bin_counts[0]), strict=True)),
        "sources": [
            {"source": source, "records": total, "duplicated": counts.records[source, True] / total}
            for source, total in sorted(totals.items(), key=lambda item: (-item[1], item[0] or ""))
        ],
        "completeness": _compute_completeness(completeness_sample),
        "completeness_sample": completeness_sample.estimated_from,
    }


def _compute_completeness(sample: RecordSample) -> dict[str, float]:
    """Return, by property path, the fraction of golden records that have a value."""
    session = sample.session
    if not len(sample.rows) or not (model := session.merge_config.entity):
        return {}
    leaves = [
        leaf for leaf in model.get_leaves() if not session.tx.access.pii.is_property_hidden(session.type, leaf.path)
    ]
    table = instance_columns.extract_columns(
        sampling.read_golden_records(session.tx, sample.rows["entity"].to_numpy()), leaves
    )
    filled = {
        leaf.path: pc.is_valid(column) if leaf.many else pc.not_equal(column, "").fill_null(False)
        for leaf, column in zip(leaves, table.columns, strict=True)
    }
    return {
        path: float(np.average(has_value.to_numpy(), weights=sample.entity_weights))
        for path, has_value in filled.items()
    }


def compute_score_histogram(session: EntityTypeSession) -> dict[str, Any] | None:
    """Return histograms of scores: `merged` has each merged record's best, and `waiting` has every review pair's."""
    if session.has_outdated_model or not session.matcher:
        return None
    sample = RecordSample(session, _SCORE_SAMPLE_SIZE)
    keys, entity_ids, sizes = (sample.rows[name].to_numpy() for name in ("key", "entity", "size"))
    is_scored = (sizes > 1) & (sizes <= _MAX_SCORED_ENTITY_SIZE)
    scores_by_status = {
        "merged": _compute_best_link_scores(session, keys[is_scored], entity_ids[is_scored]),
        "waiting": notifications.list_scores(session.tx, session.type),
    }
    thresholds = session.matcher.thresholds
    all_scores = [*thresholds.values(), *scores_by_status["merged"], *scores_by_status["waiting"]]
    edges = np.linspace(0, 1 if session.rules.settings.auto else max([1, *all_scores]) * 1.25, _SCORE_BIN_COUNT + 1)
    counts = {name: np.histogram(np.maximum(values, 0), edges)[0] for name, values in scores_by_status.items()}
    counts["merged"] = np.round(counts["merged"] * sample.scale)
    counts["total"] = counts["merged"] + counts["waiting"]
    return {name: list(map(round, values.tolist())) for name, values in counts.items()} | {
        "edges": edges.tolist(),
        "thresholds": thresholds,
        "probability": bool(session.rules.settings.auto),
        "unmatched": round(int((sizes == 1).sum()) * sample.scale),
        "unscored": round(int((sizes > _MAX_SCORED_ENTITY_SIZE).sum()) * sample.scale),
        "sample": sample.estimated_from,
    }


def _compute_best_link_scores(session: EntityTypeSession, keys: np.ndarray, entity_ids: np.ndarray) -> list[float]:
    if not (session.matcher and len(keys)):
        return []
    members = sampling.read_member_versions(session.tx, entity_ids)
    rows = document_reads.read_versions(session.tx, members["key"].to_numpy(), members["stamp"].to_numpy())
    table = record_inputs.to_match_records(session, rows, session.matcher.columns)
    is_probe = np.isin(rows.keys, keys)
    links, best_scores = session.matcher.find_links(table, is_probe), np.full(len(rows), -np.inf)
    for side in ("left", "right"):
        np.maximum.at(best_scores, links[side].to_numpy(), links["score"].to_numpy())
    return best_scores[is_probe & np.isfinite(best_scores)].tolist()
