"""Profiling of an input before it is loaded: its columns, a sample and its id scheme."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.errors import InputError, UsageError
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.io.data_sources import DataSource
from goldhub.io.header_detection import UNNAMED_COLUMN, make_missing_header_error
from goldhub.io.row_batches import RowBatch, concatenate_tables
from goldhub.profiling.header_check import is_header_a_record
from goldhub.profiling.id_detection import IdColumnDetector, is_shared_key, is_surrogate_key
from goldhub.profiling.record_ids import IdScheme, find_column, format_missing_column

SAMPLE_ROWS = 5_000


@dataclass(frozen=True)
class InputProfile:
    data_source: DataSource
    id_scheme: IdScheme
    sample: pa.Table  # includes every column of the input
    paths: dict[str, tuple[str, ...]]  # the key path of each column
    notes: list[str]
    is_id_shared: bool = False  # another input has the same ids for the same entities

    @cached_property
    def columns(self) -> list[str]:
        """The attribute columns. They include an id column that is also an attribute, such as an email address."""
        id_column = self.id_scheme.id_column
        key_columns = {self.id_scheme.source_column}
        if id_column and not self.is_id_shared and is_surrogate_key(id_column, self.sample[id_column]):
            key_columns.add(id_column)
        return [name for name in self.sample.column_names if name not in key_columns]


def profile_input(
    data_source: DataSource,
    batches: Iterable[RowBatch],
    requested_scheme: IdScheme,
    *,
    detect_id: bool = True,
    progress: ProgressCallback = discard_progress,
) -> InputProfile:
    """Profile `batches`. The column names in `requested_scheme` are resolved to their spelling in the input."""
    detector = IdColumnDetector(requested_scheme) if detect_id and not requested_scheme.id_column else None
    paths: dict[str, tuple[str, ...]] = {}
    notes: list[str] = []
    samples: list[pa.Table] = []
    nonempty_columns, row_count, first_failure = set(), 0, None
    for batch in batches:
        if detect_id and not samples and data_source.has_header_row and is_header_a_record(batch):
            raise make_missing_header_error(f"{data_source.label}, first row")
        head = batch.table.slice(0, max(SAMPLE_ROWS - row_count, 0))
        samples.append(head.take(pa.arange(0, len(head))))  # copy, so that the batch can be freed
        paths |= {name: batch.paths.get(name, (name,)) for name in batch.table.column_names}
        nonempty_columns |= {
            name for name in batch.table.column_names if not _is_padding_column(name, batch.table[name])
        }
        notes += batch.notes
        first_failure = first_failure or next(iter(batch.failed), None)
        if detector:
            detector.add_batch(batch)
        row_count += len(batch.lines)
        progress(f"Reading {data_source.name}", row_count, None)
        is_schema_complete = (
            data_source.is_single_table and batch.nested is None and len(nonempty_columns) == len(paths)
        )
        if is_schema_complete and row_count >= SAMPLE_ROWS and not (detector and detector.best_column):
            break
    progress(f"Reading {data_source.name}", row_count, row_count)
    if not nonempty_columns or (first_failure and not row_count):
        raise InputError(str(first_failure) if first_failure else f"{data_source.label} holds no records.")
    sample = concatenate_tables(samples).select([name for name in paths if name in nonempty_columns])

    def resolve_column_name(name: str | None) -> str | None:
        if name and not (result := find_column(name, sample.column_names)):
            raise UsageError(format_missing_column(data_source.label, name, sample.column_names))
        return result if name else None

    id_scheme = IdScheme(
        requested_scheme.source,
        resolve_column_name(requested_scheme.source_column),
        resolve_column_name(requested_scheme.id_column),
    )
    notes = list(dict.fromkeys(notes))[:10]
    if detector:
        id_scheme = replace(id_scheme, id_column=detector.best_column)
        notes.append(detector.describe_result(data_source.label))
    result = InputProfile(data_source, id_scheme, sample, paths, notes)
    if not result.columns:
        raise InputError(f"{data_source.label} has no column to match by, only its id and source.")
    return result


def mark_shared_ids(profiles: Sequence[InputProfile]) -> list[InputProfile]:
    """Return `profiles` with `is_id_shared` set, so that a key that several sources use remains match evidence."""
    return [
        replace(
            profile,
            is_id_shared=any(
                is_shared_key(profile.id_scheme.id_column, profile.sample, other.sample)
                for other in profiles
                if profile.id_scheme.id_column and other.id_scheme.source != profile.id_scheme.source
            ),
        )
        for profile in profiles
    ]


def _is_padding_column(name: str, values: pa.ChunkedArray) -> bool:
    """Return whether the column has neither a name nor values, as after a trailing separator."""
    if not UNNAMED_COLUMN.fullmatch(name) or values.type != pa.string():
        return False
    return not pc.any(pc.not_equal(pc.utf8_trim_whitespace(values), "")).as_py()
