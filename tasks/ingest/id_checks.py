"""Checks, on a sample of each batch, that an id still names the record that it named in earlier loads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import fuzz

from goldhub.common.errors import NeedsConfirmation
from goldhub.common.unicode_folding import fold_to_alphanumeric
from goldhub.jobs.step_run import StepRun
from goldhub.profiling.column_names import infer_semantic_type
from goldhub.profiling.record_ids import IdentifiedBatch, find_column
from goldhub.tasks.ingest.settings import IngestSettings
from goldhub.tasks.ingest.stored_rows import flatten_record, read_stored_rows, take_rows

_SAMPLE_SIZE = 500
_MIN_SIMILARITY = 90  # of two spellings of one value, from 0 to 100
_MAX_DISTINCTIVE_FREQUENCY = 0.1  # a value that more of the other rows hold may agree by chance
_MIN_REPLACED_COUNT = 3  # fewer, among unchanged rows, are individual corrections
_NAME_TYPES = ("given", "family", "name", "organization", "title")

Row = dict[str, str]


def check_ids(context: StepRun, settings: IngestSettings, batch: IdentifiedBatch) -> None:
    """Raise NeedsConfirmation if the rows of `batch` would overwrite unrelated records, or duplicate stored ones."""
    row_count = len(batch.ids)
    sample = take_rows(batch, pa.array(np.arange(row_count) % -(-row_count // _SAMPLE_SIZE) == 0))
    stored_texts = read_stored_rows(context, settings, sample)
    _check_padding(context, settings, take_rows(sample, pa.array([text is None for text in stored_texts])))
    pairs = [
        (text, stored_text)
        for text, stored_text in zip(sample.rows.to_json().to_pylist(), stored_texts, strict=True)
        if stored_text
    ]
    if all(text == stored_text for text, stored_text in pairs):
        return
    id_scheme, columns = settings.id_scheme, batch.rows.table.column_names
    key_columns = {find_column(name, columns) for name in (id_scheme.id_column, id_scheme.source_column) if name}
    rows = [(_fold_row(text, key_columns), _fold_row(stored_text, key_columns)) for text, stored_text in pairs]
    updated_count, replaced_count = _count_replaced_rows(rows)
    # One replaced row is no evidence about the id column.
    is_systematic = replaced_count >= _MIN_REPLACED_COUNT or (replaced_count > 1 and 2 * replaced_count > len(rows))
    if is_systematic and 2 * replaced_count > updated_count:
        raise NeedsConfirmation(
            f"{replaced_count:,} of the {updated_count:,} updated rows that were compared do not resemble the records "
            f'of "{id_scheme.source}" with the same "{id_scheme.id_column}", so that column may only number the rows. '
            "Name the file's own source with `source=`, or another id column with `id=`. To overwrite them, add "
            "`confirmed=True`."
        )


def _fold_row(text: str, key_columns: set[str | None]) -> Row:
    values = flatten_record(text)
    return {name: fold_to_alphanumeric(value) for name, value in values.items() if name not in key_columns}


def _count_replaced_rows(pairs: Sequence[tuple[Row, Row]]) -> tuple[int, int]:
    """Return how many (input, stored) `pairs` differ, and how many of those seem to describe different entities."""
    value_counts = Counter(item for _, stored_row in pairs for item in stored_row.items())
    max_count = 1 + _MAX_DISTINCTIVE_FREQUENCY * len(pairs)
    name_columns = {name for name in {name for name, _ in value_counts} if infer_semantic_type(name) in _NAME_TYPES}
    updated_count = replaced_count = 0
    for row, stored_row in pairs:
        shared_columns = row.keys() & stored_row.keys()
        if all(row[name] == stored_row[name] for name in shared_columns):
            continue
        updated_count += 1
        # A row with few columns, or without the name, is a correction of those columns.
        is_correction = 2 * len(shared_columns) <= len(stored_row) or len(shared_columns) < 2
        if is_correction or (name_columns & stored_row.keys() and not name_columns & shared_columns):
            continue
        agreeing_columns = [name for name in shared_columns if _is_same_value(row[name], stored_row[name])]
        is_distinctive = [
            value_counts[name, stored_row[name]] <= max_count or name in name_columns for name in agreeing_columns
        ]
        informative_count = sum(value_counts[name, stored_row[name]] < max(len(pairs), 2) for name in agreeing_columns)
        replaced_count += not any(is_distinctive) and 2 * informative_count <= len(shared_columns)
    return updated_count, replaced_count


def _is_same_value(value: str, stored_value: str) -> bool:
    """Return whether the values are equal, or are words that differ by a typo. Another digit is another value."""
    return value == stored_value or (value.isalpha() and fuzz.ratio(value, stored_value) >= _MIN_SIMILARITY)


def _check_padding(context: StepRun, settings: IngestSettings, new_rows: IdentifiedBatch) -> None:
    """Raise NeedsConfirmation if most of `new_rows` are stored under an unformatted id, as 41 for 0041."""
    plain_ids = pc.replace_substring_regex(new_rows.ids, r"\.0$|^[^1-9]+|\D", "")
    is_formatted = pc.and_(pc.not_equal(plain_ids, new_rows.ids), pc.not_equal(plain_ids, ""))
    candidates = take_rows(replace(new_rows, ids=plain_ids), is_formatted)
    stored_count = sum(map(bool, read_stored_rows(context, settings, candidates)))
    if 2 * stored_count > len(new_rows.ids):
        raise NeedsConfirmation(
            f'The records of "{settings.id_scheme.source}" have these ids without leading zeros or formatting, so '
            'each would be loaded again. For a spreadsheet, add `raw_numbers=True` (in a step file, "rawNumbers"). '
            "If they are other records, add `confirmed=True`."
        )
