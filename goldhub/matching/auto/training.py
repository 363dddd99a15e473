"""Trains a model on a sample of the records, without labels."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from goldhub.common.progress import ProgressCallback
from goldhub.matching.auto.blocking import build_blocking_rules
from goldhub.matching.auto.column_training import train_column_model
from goldhub.matching.auto.combiner import Combiners, load_combiners
from goldhub.matching.auto.comparison_levels import LEVEL_COUNT
from goldhub.matching.auto.encoded_records import InputSchema
from goldhub.matching.auto.model import Model
from goldhub.matching.auto.scoring import ALWAYS_LOG_ODDS, DEGREE_COUNT, NEVER_LOG_ODDS, ColumnModel
from goldhub.matching.auto.text_training import train_text_model
from goldhub.matching.auto.training_sample import TrainingSample
from goldhub.model.auto_settings import AutoSettings


def train_model(
    table: pa.Table,
    settings: AutoSettings,
    progress: ProgressCallback,
    on_input_schema: Callable[[InputSchema], None],
    combiners: Combiners | None = None,
) -> Model:
    """`on_input_schema` is called as soon as the model's columns are known. `combiners` replace the shipped ones."""
    progress("Training", 0, 2)
    sample = TrainingSample.from_table(table, settings)
    on_input_schema(InputSchema(sample.names, sample.config.column_types))
    progress("Training", 1, 2)
    column_count, blocking_rules, column_model, text_model = len(sample.names), build_blocking_rules([], []), None, None
    if not len(table) or all(name in sample.ignored_reasons for name in sample.names):
        column_model = _create_empty_model(column_count)
    elif sample.needs_text_model:
        text_model = train_text_model(sample, combiners or load_combiners())
    else:
        column_model, blocking_rules = train_column_model(sample)
    if column_count and sample.ignored_reasons:
        is_used = np.array([name not in sample.ignored_reasons for name in sample.names])
        if column_model:
            column_model = column_model._replace(
                disagreement_weight=column_model.disagreement_weight * is_used,
                related_weights=column_model.related_weights * is_used[:, None],
            )
        if text_model:
            text_model = text_model._replace(level_weights=text_model.level_weights * is_used[:, None])
    progress("Training", 2, 2)
    return Model(
        settings,
        len(table),
        sample.names,
        sample.roles,
        sample.ignored_reasons,
        sample.source_names,
        sample.config,
        sample.frequencies,
        blocking_rules,
        column_model,
        text_model,
    )


def _create_empty_model(column_count: int) -> ColumnModel:
    """Return a model under which only the user's rules merge records."""
    by_level, by_source = np.zeros((column_count, LEVEL_COUNT)), np.zeros((1, 1))
    return ColumnModel(
        prior=NEVER_LOG_ODDS / 10,
        related_prior=ALWAYS_LOG_ODDS,
        log2_m=by_level,
        neg_log2_u=by_level,
        mean_idf=by_level,
        disagreement_weight=np.zeros(column_count),
        conditional_weight_cap=np.zeros((column_count, DEGREE_COUNT, column_count, LEVEL_COUNT)),
        joint_disagreement_floor=np.zeros((column_count, column_count)),
        related_weights=by_level,
        is_corroborating=np.zeros(column_count, np.int64),
        source_offsets=by_source,
        unmatched_offsets=by_source,
    )
