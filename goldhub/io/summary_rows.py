"""Removal of the rows of a table that are not records: units below the header, and totals at the end."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.io.row_batches import RowBatch, evaluate_sql

_UNITS_ROW = re.compile(r"((-|[%$€£]|USD|EUR|GBP|\[.{1,12}\]|\(\D{1,12}\))(\n|$))+")
_TOTALS_ROW = re.compile(r"((grand )?totals?|sum|summe|gesamt):?(\n[-+($€£]*\d[\d .,%$€£)]*)+", re.IGNORECASE)
_SUM_TOLERANCE = 0.005  # relative; displayed values are rounded
# The number in column c0, read with each decimal separator. A negative one may be in parentheses.
_NUMBER_SQL = [
    rf"try_cast(replace(regexp_replace(replace(c0, '(', '-'), '[^-\d{separator}]', '', 'g'), ',', '.') as double)"
    for separator in ".,"
]


def drop_units_and_totals(batches: Iterator[RowBatch], has_totals_row: bool | None) -> Iterator[RowBatch]:
    """Drop a row of units below the header and a final row of totals, adding a note for each.

    If `has_totals_row` is None, the last row's values decide.
    """
    batch, previous_tables, batch_count = next(batches), [], 1
    if _matches_sparse_row(batch, 0, _UNITS_ROW):
        batch = _drop_row(batch, 0, "this row of units is not read as a record.")
    for next_batch in batches:
        if not len(next_batch.lines):  # the last row is still in `batch`
            yield next_batch
            continue
        yield batch
        batch, previous_tables, batch_count = next_batch, [batch.table], batch_count + 1
    last_row = len(batch.lines) - 1
    if has_totals_row is None and last_row + batch_count > 1 and _matches_sparse_row(batch, last_row, _TOTALS_ROW, 1):
        if _is_totals_row([*previous_tables, batch.table], is_whole_table=batch_count <= 2):
            batch = _drop_row(
                batch, last_row, "this row of totals is not read as a record. `totals_row=False` reads it."
            )
        else:
            note = "this row is read as a record. If it holds totals, add `totals_row=True`."
            batch = _add_note(batch, last_row, note)
    elif has_totals_row and last_row >= 0 and not any(row.line > batch.lines[-1].as_py() for row in batch.failed):
        batch = _drop_row(batch, last_row, "this row of totals is not read as a record.")
    elif has_totals_row:  # the totals are the last failed row, which has fewer cells than the header
        batch = replace(batch, failed=batch.failed[:-1])
    yield batch


def _matches_sparse_row(batch: RowBatch, row_index: int, pattern: re.Pattern[str], min_row_count: int = 2) -> bool:
    """Return whether the row has an empty cell, and its other cells, one per line, match `pattern`."""
    if len(batch.lines) < min_row_count:
        return False
    cells = [column[row_index].as_py().strip() for column in batch.table.columns]
    return not all(cells) and bool(pattern.fullmatch("\n".join(filter(None, cells))))


def _is_totals_row(tables: Sequence[pa.Table], is_whole_table: bool) -> bool:
    """Return whether the last row of `tables` has its label in a column of codes or dates, or a column's sum or count.

    The label alone is no evidence, since a company may be named Total.
    """
    label_column, *number_columns = (
        column for column in pa.concat_tables(tables).columns if column[-1].as_py().strip()
    )
    if pc.all(pc.match_substring_regex(label_column[:-1], r"\d")).as_py():
        return True
    for column in number_columns:
        for numbers in evaluate_sql(pa.table([column], ["c"]), *_NUMBER_SQL).columns:
            *values, total = numbers.fill_null(0).to_numpy()
            column_sum = np.sum(values)
            if not is_whole_table:  # only the last rows were retained
                if abs(total) >= abs(column_sum) > 0:
                    return True
            elif total == len(values) or (len(values) > 1 and abs(total) > 0 and _is_close(total, column_sum)):
                return True
    return False


def _is_close(total: float, column_sum: float) -> bool:
    return abs(total - column_sum) <= _SUM_TOLERANCE * abs(total)


def _add_note(batch: RowBatch, row_index: int, note: str) -> RowBatch:
    return replace(batch, notes=[*batch.notes, f"{batch.files[row_index]}, line {batch.lines[row_index]}: {note}"])


def _drop_row(batch: RowBatch, row_index: int, note: str) -> RowBatch:
    return _add_note(batch, row_index, note).filter_rows(pa.array(np.arange(len(batch.lines)) != row_index))
