"""Batching of nested JSON or XML records, with a column for each leaf path."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from goldhub.io import header_detection, limits
from goldhub.io.row_batches import BATCH_ROWS, FailedRow, RowBatch

_MAX_BATCH_CHARACTERS = 16 * limits.MIB
_MAX_BATCH_CELLS = 16_000_000


class JsonRecords(NamedTuple):
    file: str
    lines: Sequence[int]
    texts: Sequence[str]  # valid JSON


# A reader yields records, failed rows and notes for the user.
ReaderEvent = JsonRecords | FailedRow | str


def is_record_id_key(key: str) -> bool:
    """Return whether `key` is an id that marks its object as a record rather than a wrapper of records."""
    wrapper_prefixes = ("request", "export", "batch", "message")
    return bool(re.search(r"(?i:(^|[_\W])id$)|[a-z]I[dD]$", key)) and not key.lower().startswith(wrapper_prefixes)


def iter_batches(events: Iterable[ReaderEvent]) -> Iterator[RowBatch]:
    builder = _BatchBuilder()
    for event in events:
        if len(builder.texts) + len(builder.failed) >= BATCH_ROWS or builder.character_count > _MAX_BATCH_CHARACTERS:
            yield from _flatten_batch(builder.build_batch())
            builder = _BatchBuilder()
        if isinstance(event, JsonRecords):
            builder.add_records(event)
        elif isinstance(event, FailedRow):
            builder.failed.append(event)
        elif not builder.notes:  # one note suffices for a directory of similar files
            builder.notes.append(event)
    yield from _flatten_batch(builder.build_batch())


@dataclass
class _BatchBuilder:
    files: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    failed: list[FailedRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    character_count: int = 0

    def add_records(self, records: JsonRecords) -> None:
        self.files += [records.file] * len(records.texts)
        self.lines += records.lines
        self.texts += records.texts
        self.character_count += sum(map(len, records.texts))

    def build_batch(self) -> RowBatch:
        files, lines = pa.array(self.files, pa.string()).dictionary_encode(), pa.array(self.lines, pa.int64())
        texts = pa.array(self.texts, pa.string())
        return RowBatch(pa.table([lines], ["line"]).select([]), files, lines, self.failed, self.notes, texts)


def _flatten_batch(batch: RowBatch) -> Iterator[RowBatch]:
    """Yield `batch` with a column for each leaf path, excluding invalid and empty records."""
    if batch.nested is None or not len(batch.lines):
        yield from [batch] if batch.failed else []
        return
    from goldhub.io.json_flattening import FlattenedRecords  # lazy: imports Numba, which tabular input does not need

    flattened = FlattenedRecords(batch.files[0].as_py(), batch.nested)
    invalid_rows = (
        FailedRow(
            batch.files[row_index].as_py(),
            batch.lines[row_index].as_py(),
            cause,
            batch.nested[row_index].as_py()[:1000],
        )
        for row_index, cause in flattened.errors.items()
    )
    failed_rows = sorted([*batch.failed, *invalid_rows], key=lambda row: (row.file, row.line))
    for row_indexes, columns in flattened.iter_batches(_MAX_BATCH_CELLS):
        keep_mask = np.zeros(len(batch.lines), bool)
        keep_mask[row_indexes] = True
        names = header_detection.make_unique_column_names(".".join(path).removesuffix(".$text") for path in columns)
        yield replace(
            batch if keep_mask.all() else batch.filter_rows(pa.array(keep_mask)),
            table=pa.table(list(columns.values()), names),
            paths=dict(zip(names, columns, strict=True)),
            failed=failed_rows,
        )
        failed_rows = []
    if failed_rows:
        yield replace(batch.take_first(0), failed=failed_rows)
