"""The result of `resolve`, and the files that it can write."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.api.label_files import ID_COLUMNS, build_queue_table
from goldhub.common.arrays import IntArray
from goldhub.io.object_storage import parse_path
from goldhub.io.table_writer import open_atomic, write_file
from goldhub.matching.auto import AutoMatcher
from goldhub.matching.diagnostics import diagnose_result
from goldhub.matching.interface import Records, Resolution
from goldhub.matching.labels.analysis import LabelAnalysis
from goldhub.matching.labels.label_sets import Labels
from goldhub.matching.labels.scoring import sample_pair_pool
from goldhub.matching.record_display import DisplayedRecord, display_rows
from goldhub.model.identifiers import format_entity_ids
from goldhub.profiling.record_loading import LoadedRecords


@dataclass(frozen=True)
class ResolveResult:
    entity_type: str
    loaded_records: LoadedRecords
    records: Records
    matcher: AutoMatcher
    labels: Labels
    resolution: Resolution

    @property
    def crosswalk(self) -> pa.Table:
        entity_ids = format_entity_ids(self.records.ids[self.resolution.cluster])
        return pa.table({"source": self.loaded_records.sources, "id": self.loaded_records.ids, "entity_id": entity_ids})

    @property
    def entity_count(self) -> int:
        return int((self.resolution.cluster == np.arange(len(self.records.ids))).sum())

    @property
    def review_pair_count(self) -> int:
        """The number of entity pairs that a hub would queue for review."""
        return len(self.resolution.pairs)

    @property
    def columns(self) -> list[dict[str, Any]]:
        """Each column's role, or the reason that it is ignored."""
        return list(map(asdict, self.matcher.summarize_columns()))

    @cached_property
    def warnings(self) -> list[str]:
        return diagnose_result(self.records.table, self.resolution.cluster, self.matcher.summarize_columns())

    @cached_property
    def _analysis_and_rows(self) -> tuple[LabelAnalysis, IntArray]:
        labels = self.labels
        pool, rows = sample_pair_pool(self.matcher, self.records, self.resolution.cluster, labels.pairs)
        return LabelAnalysis(pool, Labels(np.searchsorted(rows, labels.pairs), labels.is_match, labels.weights)), rows

    def write_crosswalk(self, path: str | Path, *, raw: bool = False) -> int:
        """Write the crosswalk in the format given by the extension of `path`. Return the row count."""
        return write_file(parse_path(path), [self.crosswalk], id_columns=("source", "id"), raw=raw)

    def write_label_queue(self, path: str | Path, size: int, *, raw: bool = False) -> int:
        """Write the `size` unlabelled pairs that would teach most. Return their count, which is lower if few exist."""
        (analysis, rows), loaded = self._analysis_and_rows, self.loaded_records
        pairs = rows[analysis.pool.scored.pairs[analysis.select_queue(size)]]
        table = build_queue_table(pairs, loaded.sources, loaded.ids, loaded.table)
        return write_file(parse_path(path), [table], id_columns=ID_COLUMNS, raw=raw)

    def write_report(self, path: str | Path) -> None:
        from goldhub.matching.report.rendering import ModelReport, render_report

        (analysis, rows), loaded, matcher = self._analysis_and_rows, self.loaded_records, self.matcher

        def display_record(pool_row: int) -> DisplayedRecord:
            row = int(rows[pool_row])
            return display_rows([f"{loaded.sources[row]}/{loaded.ids[row]}"], loaded.table.slice(row, 1))[0]

        model = ModelReport(
            matcher.summarize_columns(),
            matcher.thresholds,
            analysis,
            display_record,
            lambda left, right: matcher.explain(self.records, int(rows[left]), int(rows[right])),
        )
        members = pa.table({"source": loaded.sources, "entity": self.resolution.cluster})
        html = render_report(self.entity_type, members, model, self.warnings)
        with open_atomic(parse_path(path)) as stream:
            stream.write(html.encode())
