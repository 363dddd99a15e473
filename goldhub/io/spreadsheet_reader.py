"""Reader for spreadsheets. Each cell is converted to the text that a user would enter for its value."""

import datetime as dt
import io
import sys
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import chain, dropwhile, islice
from typing import IO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from goldhub.common.errors import InputError, format_suggestion
from goldhub.io import header_detection
from goldhub.io.file_discovery import open_zip
from goldhub.io.number_formats import format_code, iter_code_formats
from goldhub.io.row_batches import BATCH_ROWS, ReadOptions, RowBatch


def read_spreadsheet(file: str, stream: IO[bytes], options: ReadOptions) -> Iterator[RowBatch]:
    data = stream.read()
    archive = open_zip(file, io.BytesIO(data)) if data.startswith(b"PK") else None
    try:
        sheet, notes = _select_sheet(file, CalamineWorkbook.from_filelike(io.BytesIO(data)), options.sheet)
    except CalamineError as error:
        raise InputError(f"{file} cannot be read as a spreadsheet: {error}.") from error
    rows = _iter_rows(
        sheet, iter_code_formats(archive, sheet.name) if archive and not options.raw_numbers else iter(())
    )
    rows = dropwhile(lambda row: row[0] < (options.header_row or 0) or not any(row[1]), rows)
    head = list(islice(rows, header_detection.HEAD_ROW_COUNT))
    header = header_detection.find_header(file, head, options.header_row)
    body = chain((row for row in head if row[0] > header.line), rows)
    yield replace(header_detection.build_batch(header, islice(body, BATCH_ROWS)), notes=notes + header.notes)
    while batch := list(islice(body, BATCH_ROWS)):
        yield header_detection.build_batch(header, batch)


def _iter_rows(
    sheet: CalamineSheet, code_formats: Iterator[tuple[int, dict[int, str]]]
) -> Iterator[header_detection.NumberedRow]:
    """Yield the rows of `sheet` as text. `code_formats` is sorted by row number."""
    first_column = sheet.start[1] if sheet.start else 0
    formatted_line, formats = 0, dict[int, str]()
    for line, row in enumerate(sheet.iter_rows() if sheet.height else (), 1):
        while formatted_line < line:
            formatted_line, formats = next(code_formats, (sys.maxsize, {}))
        cells = [_format_cell(cell) for cell in row]
        for column, number_format in formats.items() if formatted_line == line else ():
            index = column - first_column
            if 0 <= index < len(row) and isinstance(row[index], int | float) and cells[index].isdigit():
                cells[index] = format_code(int(cells[index]), number_format) or cells[index]
        yield line, cells


def _select_sheet(file: str, workbook: CalamineWorkbook, sheet_name: str | None) -> tuple[CalamineSheet, list[str]]:
    load_sheet = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if sheet_name is not None:
        if sheet_name not in workbook.sheet_names:
            raise InputError(
                f'{file} has no sheet "{sheet_name}".{format_suggestion(sheet_name, workbook.sheet_names)}'
            )
        return load_sheet(sheet_name), []
    visible_names = [
        candidate.name for candidate in workbook.sheets_metadata if candidate.visible == SheetVisibleEnum.Visible
    ]
    sheets = map(load_sheet, visible_names or workbook.sheet_names)
    # A cover sheet or a page of notes comes first in many workbooks.
    sheet = max(sheets, key=lambda candidate: candidate.height * candidate.width)
    other_names = ", ".join(f'"{name}"' for name in visible_names if name != sheet.name)
    note = f'{file}: read the largest sheet, "{sheet.name}", and not {other_names}. `sheet=` chooses another.'
    return sheet, [note] if other_names else []


def _format_cell(cell: object) -> str:
    match cell:
        case str():
            return cell.replace("\0", "")  # PostgreSQL cannot store NUL
        case bool():
            return str(cell).lower()
        case float() if cell.is_integer():
            return f"{Decimal(repr(cell)).to_integral_value():f}"
        case float():
            return f"{Decimal(f'{cell:.15g}'):f}"  # the digits that a spreadsheet shows
        case dt.datetime():
            return cell.isoformat().removesuffix("T00:00:00")
        case _:
            return str(cell)
