"""Measure a load's quality in a match or merge step, and stop the step if it is below a threshold."""

from collections.abc import Sequence
from dataclasses import replace

from goldhub.jobs.step_run import StepRun
from goldhub.lineage.runs import InputQuality
from goldhub.mastering import load_quality
from goldhub.mastering.pending_clusters import PendingClusters
from goldhub.model.entity import Entity
from goldhub.model.options.matching import QualityThreshold
from goldhub.profiling.data_quality import sum_by_property


def check_load(
    context: StepRun, entity: Entity | None, pending: PendingClusters, thresholds: Sequence[QualityThreshold]
) -> PendingClusters:
    """Return `pending` with its `load_quality`, which also goes to lineage. Raise if it fails one of `thresholds`."""
    counts = load_quality.measure_load(entity, pending)
    assertions = load_quality.evaluate_thresholds(counts, thresholds)
    if totals := sum_by_property(counts):
        context.report.lineage.input_quality = InputQuality(
            max(item.record_count for item in totals.values()),
            {path: item.record_count - item.present_count for path, item in totals.items()},
            {path: item.checked_count - item.valid_count for path, item in totals.items() if item.checked_count},
            tuple(assertions),
        )
    load_quality.require_success(assertions, context.job.id)
    return replace(pending, load_quality=counts)
