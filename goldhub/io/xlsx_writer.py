"""Writer for xlsx sheets. A cell is typed only if the conversion is lossless."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import chain
from tempfile import TemporaryDirectory
from typing import IO, Any

import orjson
import pyarrow as pa

from goldhub.common.errors import InputError
from goldhub.io.output_types import DECIMAL_PATTERN, get_datatype, to_flat_text, unquote_literals

_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS, _MAX_CELL_CHARACTERS = 1_048_576, 16_384, 32_767
# xlsx times have millisecond precision, and its calendar is wrong before March 1900.
_TEMPORAL_PATTERNS = {
    "date": re.compile(r"\d{4}-\d\d-\d\dZ?"),
    "dateTime": re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,3}0*)?(Z|[-+]\d\d:\d\d)?"),
}
_MIN_DATETIME = datetime(1900, 3, 1)
_NUMBER_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss"}


def _to_typed_cells(field: pa.Field, column: pa.ChunkedArray) -> list[Any]:
    cells, datatype = _to_cells(unquote_literals(field, column)), get_datatype(field)
    return [_to_temporal_cell(cell, datatype) for cell in cells] if datatype in _TEMPORAL_PATTERNS else cells


def _to_temporal_cell(cell: Any, datatype: str) -> Any:
    """Return `cell` as a date or a UTC datetime, or unchanged if xlsx cannot represent it."""
    if isinstance(cell, str) and _TEMPORAL_PATTERNS[datatype].fullmatch(cell):
        with suppress(ValueError, OverflowError):
            timestamp = datetime.fromisoformat(cell.removesuffix("Z"))
            timestamp = timestamp.astimezone(UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp
            if timestamp >= _MIN_DATETIME:
                return timestamp.date() if datatype == "date" else timestamp
    return cell


def _to_cells(column: pa.ChunkedArray) -> list[Any]:
    """Return the cell values of `column`. A number with more than 15 digits becomes text."""
    if pa.types.is_boolean(column.type):
        return column.to_pylist()
    texts = to_flat_text(column).to_pylist()
    if isinstance(column.type, pa.JsonType):
        return [text and _parse_json_cell(text) for text in texts]
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return [text and _to_number_cell(text) for text in texts]
    return texts


def _to_number_cell(text: str) -> float | str:
    return float(text) if re.fullmatch(DECIMAL_PATTERN, text) else text


def _parse_json_cell(text: str) -> Any:
    return orjson.loads(text) if text[0] in '"tfn' else _to_number_cell(text)


def write_sheet(stream: IO[bytes], schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    from xlsxwriter import Workbook

    cell_columns = (map(_to_typed_cells, table.schema, table.columns, strict=False) for table in tables)
    rows = (row for columns in cell_columns for row in zip(*columns, strict=True))
    with TemporaryDirectory() as temp_directory:
        options = {"constant_memory": True, "tmpdir": temp_directory, "use_zip64": True}
        with Workbook(stream, options) as workbook:
            sheet = workbook.add_worksheet()
            sheet.freeze_panes(1, 0)
            styles = {
                cell_type: workbook.add_format({"num_format": number_format})
                for cell_type, number_format in _NUMBER_FORMATS.items()
            }
            for column_index, field in enumerate(schema):
                if get_datatype(field) in _TEMPORAL_PATTERNS:  # in a narrow column, a date shows as ####
                    sheet.set_column(column_index, column_index, 19)
            for row_index, row in enumerate(chain([schema.names], rows)):
                if row_index >= _MAX_SHEET_ROWS or len(row) > _MAX_SHEET_COLUMNS:
                    raise InputError(
                        f"A sheet holds {_MAX_SHEET_ROWS:,} rows of {_MAX_SHEET_COLUMNS:,} columns at most. "
                        "Write CSV or Parquet instead."
                    )
                for column_index, cell in enumerate(row):
                    _write_cell(sheet, row_index, column_index, cell, styles.get(type(cell)))


def _write_cell(sheet: Any, row_index: int, column_index: int, cell: Any, style: Any) -> None:
    if not isinstance(cell, str):
        sheet.write(row_index, column_index, cell, style)
    elif len(cell) > _MAX_CELL_CHARACTERS:
        raise InputError(
            f"Row {row_index + 1} has a value longer than a cell's {_MAX_CELL_CHARACTERS:,} characters. "
            "Write CSV or Parquet instead."
        )
    elif cell.startswith("<r>"):  # XlsxWriter would parse it as rich-text markup
        sheet.write_rich_string(row_index, column_index, cell[0], cell[1], cell[2:])
    else:
        sheet.write_string(row_index, column_index, cell)
