"""The report's view of a hub: the records and evidence that the user may see."""

import numpy as np

from goldhub.mastering import pending_clusters
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.label_analysis import get_auto_matcher
from goldhub.mastering.realtime_matching import explain_pair
from goldhub.mastering.record_display import display_live_records
from goldhub.matching.interface import Explanation
from goldhub.matching.labels.analysis import LabelAnalysis
from goldhub.matching.record_display import DisplayedRecord
from goldhub.matching.report.rendering import ModelReport
from goldhub.model.identifiers import find_key_indices


def build_model_report(session: EntityTypeSession, analysis: LabelAnalysis) -> ModelReport:
    matcher, keys = get_auto_matcher(session), analysis.pool.ids

    def display_record(row: int) -> DisplayedRecord | None:
        return display_live_records(session, np.array([keys[row]])).get(int(keys[row]))

    def explain_rows(left: int, right: int) -> Explanation:
        rows = pending_clusters.read_live_records(session, pair_keys := keys[[left, right]])
        return explain_pair(session, rows.take(find_key_indices(pair_keys, rows.keys)))

    return ModelReport(matcher.summarize_columns(), matcher.thresholds, analysis, display_record, explain_rows)
