"""Header detection and row validation for CSV files and spreadsheets."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from goldhub.common.errors import InputError
from goldhub.io import limits
from goldhub.io.row_batches import FailedRow, RowBatch, make_constant_array

NumberedRow = tuple[int, list[str]]  # line number and cells

HEAD_ROW_COUNT = 60
UNNAMED_COLUMN = re.compile(r"column_\d+")
_EMAIL = re.compile(r"\S+@\S+\.\w+")
_DATA_VALUE = re.compile(rf"[-+(]?\d[\d\s.,:/()TZ+-]*|{_EMAIL.pattern}")


@dataclass(frozen=True)
class Header:
    file: str
    line: int
    cells: list[str]  # as written
    names: list[str]  # non-blank and unique
    notes: list[str]


def find_header(file: str, head: Sequence[NumberedRow], header_line: int | None = None) -> Header:
    """Return the header row in `head`, skipping any title, export metadata or row of group names.

    `header_line` overrides the detection. If it is 0, the columns are numbered and every row is data.
    """
    rows = [row for row in head if _count_nonblank(row[1])]
    if not rows:
        raise InputError(f"{file} is empty: it has not even a header row.")
    if header_line == 0:
        width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
        rows.insert(0, (0, make_unique_column_names([""] * width)))
    if header_line is None:
        row_index = _find_header_index(rows)
        line, cells = rows[row_index]
        if any(_EMAIL.fullmatch(cell.strip()) for cell in cells) or _is_data_row(cells, rows[row_index + 1 :]):
            raise make_missing_header_error(f"{file}, line {line}")
    elif header_line in dict(rows):
        row_index, line, cells = 0, header_line, dict(rows)[header_line]
    else:
        raise InputError(f"{file}, line {header_line}: the header row is empty or does not exist.")
    limits.check_column_count(file, len(cells))
    names = make_unique_column_names(cells)
    note = f"{file}: the header is on line {line}; what stands above it is not data. `header_row=` names another line."
    notes = [note] if row_index else []
    notes += [
        f'{file}: the column name "{cell.strip()}" is repeated; column {column_number} is read as "{name}".'
        for column_number, (cell, name) in enumerate(zip(cells, names, strict=True), 1)
        if cell.strip() and name != _normalize_header_cell(cell)
    ]
    return Header(file, line, cells, names, notes)


def make_missing_header_error(location: str) -> InputError:
    return InputError(
        f"{location}: these look like values, not column names. Add a header row, or give `header_row=` with the "
        "header's line number (0 if there is none)."
    )


def _count_nonblank(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _mark_data_values(cells: Sequence[str]) -> list[bool]:
    return [bool(_DATA_VALUE.fullmatch(cell.strip())) for cell in cells]


def _is_data_row(cells: list[str], following_rows: Sequence[NumberedRow]) -> bool:
    """Return whether `cells` has numbers or dates in the same columns as one of `following_rows`.

    Years are accepted as column names.
    """
    value_cells = [cell for cell, is_value in zip(cells, _mark_data_values(cells), strict=True) if is_value]
    if all(re.fullmatch(r"(19|20)\d\d", cell) for cell in value_cells):
        return False
    return (
        any(_mark_data_values(cells) == _mark_data_values(row) for _, row in following_rows[:5])
        and len(value_cells) > 1
    )


def _find_header_index(rows: Sequence[NumberedRow]) -> int:
    column_count = len({column_index for _, cells in rows for column_index, cell in enumerate(cells) if cell.strip()})
    modal_width = Counter(len(cells) for _, cells in rows[len(rows) // 2 :]).most_common(1)[0][0]
    column_count, max_preceding_width = min(column_count, modal_width), 0
    for row_index, (_, cells) in enumerate(rows):
        nonblank_count = _count_nonblank(cells)
        if (
            nonblank_count * 2 > column_count
            and nonblank_count > max_preceding_width
            and not _is_metadata_row(rows, row_index, column_count)
        ):
            return row_index if sum(_mark_data_values(cells)) * 2 < nonblank_count else 0
        max_preceding_width = max(max_preceding_width, nonblank_count)
    return 0


def _is_metadata_row(rows: Sequence[NumberedRow], row_index: int, column_count: int) -> bool:
    """Return whether the row is metadata such as `Exported:, 3 May`, which resembles the header of a narrow table."""
    cells = rows[row_index][1]
    if _count_nonblank(cells) != 2 or column_count < 2:
        return False
    has_label = cells[0].strip().endswith(":") and not cells[1].strip().endswith(":")
    for (previous_line, previous_cells), (line, next_cells) in zip(
        rows[row_index : row_index + 8], rows[row_index + 1 :], strict=False
    ):
        if _count_nonblank(next_cells) > 2:
            is_separated = line > previous_line + 1 or len(previous_cells) < len(next_cells)
            return has_label or (is_separated and not any(_mark_data_values(next_cells)))
    return has_label


def _normalize_header_cell(cell: str) -> str:
    return " ".join(cell.replace("\0", "").split())


def make_unique_column_names(cells: Iterable[str]) -> list[str]:
    normalized_cells = [_normalize_header_cell(cell) for cell in cells]
    reserved_names = set(normalized_cells)
    names: dict[str, None] = {}
    for column_number, cell in enumerate(normalized_cells, 1):
        name, occurrence = cell or f"column_{column_number}", 1
        while name in names or (name != cell and name in reserved_names):
            occurrence += 1
            name = f"{cell or 'column'}_{occurrence}"
        names[name] = None
    return list(names)


def build_batch(header: Header, rows: Iterable[NumberedRow], failed: Iterable[FailedRow] = ()) -> RowBatch:
    """Return `rows` as a batch.

    A row with too few or too many cells fails, because its cells cannot be assigned to columns.
    """
    width = len(header.names)
    last_named_column = max(column_number for column_number, cell in enumerate(header.cells, 1) if cell.strip())
    lines, valid_rows, failed_rows = [], [], list(failed)
    has_repeated_header = False
    for line, cells in rows:
        if not "".join(cells).strip() or cells == header.cells:
            has_repeated_header |= cells == header.cells
            continue
        if len(cells) != width:
            if len(cells) < last_named_column or _count_nonblank(cells[width:]):
                cause = f"the header has {width} columns, but this row has {len(cells)}"
                failed_rows.append(FailedRow(header.file, line, cause, ",".join(cells)))
                continue
            cells = (cells + [""] * width)[:width]
        lines.append(line)
        valid_rows.append(cells)
    columns = [
        pa.array(cells, pa.string()) for cells in (zip(*valid_rows, strict=True) if valid_rows else [()] * width)
    ]
    return RowBatch(
        pa.table(columns, header.names),
        make_constant_array(header.file, len(lines)),
        pa.array(lines, pa.int64()),
        sorted(failed_rows, key=lambda row: row.line),
        has_repeated_header=has_repeated_header,
    )
