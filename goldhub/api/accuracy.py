"""Labelling pairs, estimating accuracy and writing the report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from goldhub.api.base import HubBase
from goldhub.common.errors import Forbidden
from goldhub.common.progress import discard_progress
from goldhub.io.object_storage import parse_path
from goldhub.io.table_writer import open_atomic
from goldhub.mastering import name_resolution
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.model.identifiers import format_public_id
from goldhub.store import entities, entity_versions, visibility

if TYPE_CHECKING:
    from goldhub.mastering.stewardship import ActionResult
    from goldhub.matching.labels.analysis import LabelAnalysis

_SPARE_PAIR_COUNT = 5  # in case records were deleted after the pool was built


class Accuracy(HubBase):
    def _analyze_labels(self, entity: str | None, *, refresh_clusters: bool = True) -> LabelAnalysis:
        from goldhub.mastering.label_analysis import analyze_labels

        with self.store.open_snapshot() as tx:
            return analyze_labels(EntityTypeSession.open_for_read(tx, entity), refresh_clusters=refresh_clusters)

    def label_queue(
        self, entity: str | None = None, size: int = 20, *, audit: bool = False, skip: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """Return the `size` unlabelled pairs that would teach most, or with `audit` the next of the audit sample.

        Each has a `left` and a `right` record, and their `probability`. Pairs of the records `skip` are left out.
        """
        from goldhub.mastering.record_display import display_live_records
        from goldhub.matching.labels.fitting import to_probability

        analysis = self._analyze_labels(entity, refresh_clusters=audit)
        pool = analysis.pool
        with self.session.snapshot() as tx:
            excluded_keys = [name_resolution.resolve_record(tx, name).key for name in skip]
            if not visibility.can_read_all_entities(tx):
                excluded_keys += visibility.get_unreadable_keys(tx, pool.ids)
            is_unavailable = np.isin(pool.ids, np.array(excluded_keys, np.int64))[pool.scored.pairs].any(axis=1)
            select_pairs = analysis.select_audit_sample if audit else analysis.select_queue
            indexes = select_pairs(size + _SPARE_PAIR_COUNT, is_unavailable)
            pair_keys = pool.ids[pool.scored.pairs[indexes]]
            records = display_live_records(EntityTypeSession.open_for_read(tx, entity), np.unique(pair_keys))
        probabilities = to_probability(analysis.log_odds[indexes]).tolist()
        return [
            {
                "left": {"id": format_public_id("r", left), **asdict(records[left])},
                "right": {"id": format_public_id("r", right), **asdict(records[right])},
                "probability": probability,
            }
            for (left, right), probability in zip(pair_keys.tolist(), probabilities, strict=True)
            if left in records and right in records
        ][:size]

    def label(self, first: str, second: str, is_match: bool, *, audit: bool = False) -> ActionResult:
        """Decide whether two records are one entity. It takes effect at once, and teaches the next training.

        Set `audit` only for a pair of the audit sample: its label then measures the current model.
        """
        from goldhub.mastering.stewardship import Steward

        self.session.check_visible([first, second])
        return self.session.run_action(
            "audit" if audit else "label", lambda tx: Steward(tx, [first, second]).label_pair(is_match, audit)
        )

    def evaluate(self, entity: str | None = None) -> dict[str, Any]:
        """Return the estimated precision and recall with intervals, their `basis`, and the most doubtful entities."""
        from goldhub.mastering.labels import count_new_labels
        from goldhub.mastering.record_display import display_live_records
        from goldhub.matching.labels.accuracy import CONFIDENCE

        analysis = self._analyze_labels(entity)
        estimate, suspects = analysis.estimate_accuracy(), analysis.list_suspects()
        keys = analysis.pool.ids[[suspect.row for suspect in suspects]]
        with self.session.snapshot() as tx:
            session = EntityTypeSession.open_for_read(tx, entity)
            records = display_live_records(session, keys)
            return {
                "precision": asdict(estimate.precision),
                "recall": asdict(estimate.recall),
                "confidence": CONFIDENCE,
                "basis": estimate.basis,
                "audit_labels": estimate.audit_label_count,
                "new_labels": count_new_labels(session),
                "sampled": analysis.pool.is_sample,
                "suspects": [
                    {
                        "entity": format_public_id("e", entity_id),
                        "records": suspect.record_count,
                        "record": str(records[key]),
                        "reasons": suspect.reasons,
                    }
                    for suspect, key in zip(suspects, keys.tolist(), strict=True)
                    if key in records and (entity_id := entity_versions.get_entity_id(tx, key)) is not None
                ],
            }

    def report(self, path: str | Path, entity: str | None = None) -> None:
        """Write the model and its results, with charts, to one HTML file."""
        from goldhub.api.inputs import check_report_path
        from goldhub.mastering.hub_report import build_model_report
        from goldhub.mastering.quality_report import build_quality_report
        from goldhub.matching.report.rendering import render_report

        check_report_path(path)
        with self.session.snapshot() as tx:
            if not visibility.can_read_all_entities(tx):
                raise Forbidden("The report counts all records, and you may read only some.")
            session = EntityTypeSession.open_for_read(tx, entity)
            model = build_model_report(session, self._analyze_labels(entity)) if session.state.training else None
            members = entities.read_record_entities(tx, session.type).select(["source", "entity"])
            warnings = (session.state.training or {}).get("warnings", ())
            html = render_report(
                session.type, members, model, warnings, build_quality_report(session, discard_progress)
            )
        with open_atomic(parse_path(path)) as stream:
            stream.write(html.encode())
