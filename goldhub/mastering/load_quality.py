"""Measure the quality of the records that a run is about to master, and check it against thresholds."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime

import numpy as np

from goldhub.common.errors import InputError
from goldhub.lineage.runs import QualityAssertion
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.pending_clusters import PendingClusters
from goldhub.model.entity import Entity
from goldhub.model.identifiers import find_key_indices
from goldhub.model.options.matching import QualityThreshold
from goldhub.profiling.data_quality import QualityCounts, count_quality
from goldhub.store import quality
from goldhub.store.tables.quality import LoadQuality


class QualityThresholdError(InputError):
    """A load is below one of the match step's `qualityThresholds`."""


def measure_load(entity: Entity | None, pending: PendingClusters) -> QualityCounts:
    """Return the counts for the selected records of `pending` that are new, or changed since the last merge."""
    if not entity:
        return {}
    rows, previous = pending.scope.rows, pending.previous_members
    previous_stamps = np.append(previous["stamp"].to_numpy(), 0)[
        find_key_indices(rows.keys, previous["key"].to_numpy())
    ]
    is_loaded = pending.scope.selected & (previous_stamps != rows.stamp_ids)
    loaded = rows if is_loaded.all() else rows.filter(is_loaded)
    return count_quality(loaded.rows["content"], loaded.get_sources(), entity) if len(loaded) else {}


def evaluate_thresholds(counts: QualityCounts, thresholds: Sequence[QualityThreshold]) -> list[QualityAssertion]:
    """Return an assertion for each threshold and each source and property that it applies to."""
    return [
        QualityAssertion(measure, path, source, minimum, actual)
        for threshold in thresholds
        for (source, path), item in counts.items()
        if threshold.property in ("", path) and threshold.source in ("", source)
        if item.record_count >= (threshold.min_records or 1)
        for measure, minimum, actual in (
            ("completeness", threshold.min_completeness, item.completeness),
            ("validity", threshold.min_validity, item.validity),
        )
        if minimum is not None and actual is not None
    ]


def require_success(assertions: Sequence[QualityAssertion], job_id: str) -> None:
    if failures := [
        f"{item.measure} of {item.column} in source {item.source!r} is {item.actual:.1%}, below {item.minimum:.1%}"
        for item in assertions
        if not item.is_met
    ]:
        raise QualityThresholdError(
            f"The load is not mastered, because of qualityThresholds: {'; '.join(failures)}. Load corrected records, "
            f"change the threshold, or roll back the job that loaded them (this job is {job_id})."
        )


def save_load_quality(session: EntityTypeSession, job_id: str, counts: QualityCounts) -> None:
    if counts:
        load = LoadQuality(
            type=session.type,
            job_id=job_id,
            measured_at=datetime.now(UTC),
            record_count=session.state.records,
            entity_count=session.state.entities,
            counts=[{"source": source, "property": path, **asdict(item)} for (source, path), item in counts.items()],
        )
        quality.add_load(session.tx, load)
