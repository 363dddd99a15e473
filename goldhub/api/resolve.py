"""Matching without a hub: compute a crosswalk from files or frames."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from goldhub.api.inputs import build_input_options, check_report_path, open_secret_session, read_whole_table
from goldhub.common.errors import UsageError
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.io.table_writer import check_output_paths
from goldhub.matching import evaluation
from goldhub.matching.interface import SOURCE_COLUMN, Records
from goldhub.model.auto_settings import AutoSettings
from goldhub.model.identifiers import EMPTY_KEYS, build_record_uris, hash_uris
from goldhub.profiling.column_names import infer_entity_name
from goldhub.profiling.record_loading import InputOptions, load_records

if TYPE_CHECKING:
    import pandas as pd

    from goldhub.api.resolve_result import ResolveResult

LABEL_QUEUE_SIZE = 50


def resolve(
    *inputs: Any,
    id: str | Sequence[str] = (),
    source: str | Sequence[str] = (),
    source_column: str | None = None,
    unique_sources: bool | str | Sequence[str] = False,
    auto: Mapping[str, Any] | None = None,
    labels: Any = None,
    label_queue: str | Path | None = None,
    label_queue_size: int = LABEL_QUEUE_SIZE,
    report: str | Path | None = None,
    **read_options: Any,
) -> pd.DataFrame:
    """Return `source`, `id` and `entity_id` for each row of these frames or files, in input order.

    `auto` is the match step's option of that name. A row that cannot be read or identified is omitted, with a warning.
    `labels` is a file or frame of labelled pairs; `label_queue` and `report` are files to write.
    `read_options` are those of `Hub.master`.
    """
    check_resolve_outputs([*inputs, labels], [label_queue], report)
    result = resolve_inputs(
        inputs, build_input_options(id, source, source_column, **read_options), unique_sources, auto, labels
    )
    if failed_rows := result.loaded_records.failed:
        warnings.warn(f"{len(failed_rows):,} rows were left out. The first: {failed_rows[0]}", stacklevel=2)
    for message in result.warnings:
        warnings.warn(message, stacklevel=2)
    if label_queue:
        result.write_label_queue(label_queue, label_queue_size)
    if report:
        result.write_report(report)
    return result.crosswalk.to_pandas()


def check_resolve_outputs(
    inputs: Sequence[Any], table_paths: Sequence[str | Path | None], report: str | Path | None
) -> None:
    """Raise UsageError if an output has an invalid name, or would overwrite one of `inputs`."""
    input_paths = [str(value) for value in inputs if isinstance(value, str | Path)]
    check_output_paths([path for path in table_paths if path], input_paths)
    if report:
        check_report_path(report)


def resolve_inputs(
    inputs: Sequence[Any],
    input_options: InputOptions,
    unique_sources: bool | str | Sequence[str] = False,
    auto: Any = None,
    labels: Any = None,
    progress: ProgressCallback = discard_progress,
) -> ResolveResult:
    settings = AutoSettings.from_options(auto).add_unique_sources(unique_sources)
    with ThreadPoolExecutor(2) as executor:  # the kernels load while the inputs are read
        executor.submit(import_module, "goldhub.api.resolve_result")
        with open_secret_session(inputs):
            loaded_records = load_records(inputs, input_options, progress)
        # Use the same keys as `master`, since they determine the training sample and the entity ids.
        entity_type = infer_entity_name(loaded_records.table.column_names)
        build_uris = partial(build_record_uris, entity_type)
        key_chunks = executor.map(
            lambda *source_and_ids: hash_uris(build_uris(*source_and_ids)),
            loaded_records.sources.chunks,
            loaded_records.ids.chunks,
        )
        keys = np.concatenate([EMPTY_KEYS, *key_chunks])

    from goldhub.api.label_files import read_label_file
    from goldhub.api.resolve_result import ResolveResult
    from goldhub.matching.auto import train_matcher
    from goldhub.matching.labels.label_sets import NO_LABELS
    from goldhub.matching.labels.scoring import apply_labels

    settings.check_columns(loaded_records.table.column_names)
    if messages := settings.describe_unknown_sources(loaded_records.sources.unique().to_pylist()):
        raise UsageError("\n".join(messages))
    table = (
        loaded_records.table.append_column(SOURCE_COLUMN, loaded_records.sources)
        if loaded_records.table.num_columns
        else pa.table({SOURCE_COLUMN: loaded_records.sources})
    )
    records = Records(table, keys)
    row_labels = NO_LABELS if labels is None else read_label_file(labels).to_keys(entity_type).to_rows(keys)
    matcher = apply_labels(train_matcher(records, settings, progress=progress), records, row_labels)
    resolution = matcher.resolve(records, row_labels.to_constraints(keys), progress=progress)
    return ResolveResult(entity_type, loaded_records, records, matcher, row_labels, resolution)


def evaluate_crosswalk(crosswalk: Any, truth: Any) -> dict[str, float]:
    """Return precision, recall and F1. Each argument is a file or frame with `id` and `entity_id` (or `cluster`)."""
    predicted_table, predicted_name = read_whole_table(crosswalk, "the crosswalk")
    truth_table, truth_name = read_whole_table(truth, "the truth")
    return evaluation.evaluate_clustering(predicted_table, truth_table, predicted_name, truth_name)
