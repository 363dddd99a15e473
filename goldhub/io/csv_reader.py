"""Reader for CSV and its dialects.

Arrow parses each block in which every line is one complete row. After an unbalanced quote it silently consumes the
following rows, and it reports no line numbers, so any other block goes to Python's strict parser.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from goldhub.common.errors import InputError, UsageError
from goldhub.io import header_detection, limits
from goldhub.io.row_batches import FailedRow, ReadOptions, RowBatch, make_constant_array

BLOCK_BYTES = 8 * limits.MIB
_HEAD_BYTES = limits.MIB
_SEPARATORS = ",;\t|"
_UNUSUAL_SEPARATOR = re.compile(r"[~^:#*!¦§¬\x01-\x08\x1c-\x1f]")
_SUBSTITUTE_SEPARATOR = "\x1f"
_LINE_END = re.compile(rb"\r\n|\n|\r")
# Excel's `sep=;` directive, or the code fence of a table copied from Markdown.
_PREAMBLE_LINE = re.compile(r'"?sep=(?P<separator>.)"?\s*|```\w*\s*', re.IGNORECASE)

csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_DOCUMENT_BYTES))


@dataclass(frozen=True)
class Dialect:
    separator: str
    skip_initial_space: bool = False  # a space follows each separator

    def create_reader(self, lines: Iterator[str], strict: bool = False) -> csv.Reader:  # type: ignore[name-defined]
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=self.skip_initial_space, strict=strict)


def read_csv(file: str, stream: IO[bytes], options: ReadOptions) -> Iterator[RowBatch]:
    separator = "\t" if options.separator == "tab" else (options.separator or "").replace("\\t", "\t")
    if re.search('["\r\n]', separator):
        raise UsageError(f"{separator!r} cannot be the separator.")
    blocks = _iter_blocks(file, options.to_utf8_stream(stream))
    if len(separator) <= 1:
        yield from _parse_blocks(file, blocks, separator, options.header_row)
        return
    # Both parsers take one character. Inside a quoted value, the substitute is changed back.
    blocks = (_substitute_separator(file, block, separator) for block in blocks)
    for batch in _parse_blocks(file, blocks, _SUBSTITUTE_SEPARATOR, options.header_row):
        columns = [pc.replace_substring(column, _SUBSTITUTE_SEPARATOR, separator) for column in batch.table.columns]
        failed_rows = [replace(row, text=row.text.replace(_SUBSTITUTE_SEPARATOR, separator)) for row in batch.failed]
        yield replace(batch, table=pa.table(columns, batch.table.column_names), failed=failed_rows)


def _substitute_separator(file: str, block: bytes, separator: str) -> bytes:
    substitute = _SUBSTITUTE_SEPARATOR.encode()
    if substitute in block.replace(separator.encode(), b""):
        raise InputError(f"{file} contains the control character U+001F, so its separator must be one character.")
    return block.replace(separator.encode(), substitute)


def _parse_blocks(file: str, blocks: Iterator[bytes], separator: str, header_line: int | None) -> Iterator[RowBatch]:
    block = next(blocks, b"").removeprefix(b"\xef\xbb\xbf")
    _check_line_lengths(file, block, 1)
    dialect, header, line = _detect_layout(file, block, separator, header_line)
    line_ends = [0, *(match.end() for match in islice(_LINE_END.finditer(block), line - 1))]
    block = block[line_ends[-1] :] if len(line_ends) == line else b""
    notes = header.notes
    while True:
        next_block = next(blocks, None)
        block = block.replace(b"\0", b"")  # padding from fixed-width exports; PostgreSQL cannot hold it
        chunk, line_count, remainder = _parse_with_arrow(header, dialect, block, line) or _parse_with_python(
            header, dialect, block, line, has_more_blocks=next_block is not None
        )
        yield replace(chunk, notes=notes)
        if next_block is None:
            return
        block, line, notes = remainder + next_block, line + line_count, []
        _check_line_lengths(file, block, line)


def _check_line_lengths(file: str, block: bytes, first_line: int) -> None:
    for line, text in enumerate(block.splitlines() if len(block) > limits.MAX_DOCUMENT_BYTES else (), first_line):
        if len(text) > limits.MAX_DOCUMENT_BYTES:
            raise InputError(f"{file}, line {line}: {limits.TOO_LARGE_MESSAGE}.")


def _iter_blocks(file: str, stream: IO[bytes]) -> Iterator[bytes]:
    """Yield blocks of about BLOCK_BYTES that end at a line boundary."""
    remainder = b""
    while data := stream.read(BLOCK_BYTES):
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        if len(data) < BLOCK_BYTES or not end:
            remainder += data
            if len(remainder) > limits.MAX_DOCUMENT_BYTES + BLOCK_BYTES:
                raise InputError(f"{file} has a line that cannot be read: {limits.TOO_LARGE_MESSAGE}.")
        else:
            yield b"".join((remainder, memoryview(data)[:end]))
            remainder = data[end:]
    if remainder:
        yield remainder


def _detect_layout(
    file: str, block: bytes, separator: str | None, header_line: int | None
) -> tuple[Dialect, header_detection.Header, int]:
    """Return the dialect, the header and the number of the first data line."""
    if block.startswith((b"PK\x03\x04", b"\x1f\x8b", b"PAR1", b"\xd0\xcf\x11\xe0", b"%PDF", b"ARROW1")):
        raise InputError(f"{file} is not text. Give it the extension of its format, such as .xlsx or .gz.")
    if block.startswith(b"SQLite format 3"):
        raise InputError(f"{file} is an SQLite database. Name it as sqlite:///{file}, with `table=` or `query=`.")
    head_end = _LINE_END.search(block, _HEAD_BYTES)
    all_lines = io.StringIO(block[: head_end and head_end.end()].decode(), newline="")
    skipped_count = max((header_line or 0) - 1, 0)
    lines = list(islice(all_lines, skipped_count + 20 * header_detection.HEAD_ROW_COUNT))
    if lines and lines[0].count("\0") * 3 > len(lines[0]):
        raise UnicodeError("UTF-16 with no byte order mark")
    if lines and (hint := _PREAMBLE_LINE.fullmatch(lines[0])):
        separator, lines[0] = separator or hint["separator"], "\n"
    lines = lines[skipped_count:] or ["\n"] * bool(lines)
    dialect = Dialect(separator or _detect_separator(file, lines))
    head, end_lines = _parse_head(lines, dialect, skipped_count)
    multi_cell_rows = [cells for _, cells in head if len(cells) > 1][:5]
    if any(all(cell.startswith(" ") for cell in cells[1:]) for cells in multi_cell_rows):
        dialect = replace(dialect, skip_initial_space=True)
        head, end_lines = _parse_head(lines, dialect, skipped_count)
    header = header_detection.find_header(file, head, header_line)
    if not header.line:
        return dialect, header, next(line for line, cells in head if cells)
    if end_lines[header.line] - header.line > len(header.cells):
        raise InputError(f"{file}, line {header.line}: a quote in the header is never closed.")
    return dialect, header, end_lines[header.line] + 1


def _detect_separator(file: str, lines: list[str]) -> str:
    """Return the best of `_SEPARATORS`. Raise InputError if another symbol splits `lines` more evenly."""
    scores = {separator: _score_separator(lines, separator) for separator in _SEPARATORS}
    row_count = max(scores.values())[0]
    # Only a symbol in the header can be the separator. A title may precede the header.
    first_lines = [line for line in lines if line.strip()][:4]
    for symbol in dict.fromkeys(_UNUSUAL_SEPARATOR.findall("".join(first_lines))):
        header = next(line for line in first_lines if symbol in line)
        symbol_row_count, width = _score_separator(lines, symbol)
        is_header = header is first_lines[0] or (width > 2 and not row_count and not re.search(r"\d", header))
        if is_header and symbol_row_count > max(row_count, 1) and header.count(symbol) == width - 1:
            raise InputError(
                f"{file} seems to be separated by {symbol!r}. If it is, add `separator={symbol!r}` (in a step file, "
                "\"separator\"), and otherwise `separator=','`."
            )
    return max(scores, key=scores.__getitem__)


def _parse_head(
    lines: list[str], dialect: Dialect, skipped_count: int = 0
) -> tuple[list[header_detection.NumberedRow], dict[int, int]]:
    """Return the first rows, and a map from the first line of each row to its last line.

    `skipped_count` lines of the file precede `lines`.
    """
    reader, rows, end_lines, line = dialect.create_reader(iter(lines)), [], {}, skipped_count + 1
    for cells in islice(reader, header_detection.HEAD_ROW_COUNT):
        if skipped_count + reader.line_num == line and '"' in "".join(cells):
            cells = _repair_head_row(lines[line - skipped_count - 1], dialect) or cells
        rows.append((line, cells))
        end_lines[line], line = skipped_count + reader.line_num, skipped_count + reader.line_num + 1
    return rows, end_lines


def _repair_head_row(line: str, dialect: Dialect) -> list[str]:
    """Return the cells of `line` if it has unescaped quotes, and otherwise []."""
    try:
        next(dialect.create_reader(iter([line]), strict=True))
    except csv.Error:
        return _split_with_unescaped_quotes(line.rstrip("\r\n"), dialect)
    return []


def _score_separator(lines: list[str], separator: str) -> tuple[int, int]:
    """Return the number of rows with the most common width, and that width.

    A `separator` that leaves most rows unsplit gets a minimal score.
    """
    rows, _ = _parse_head(lines, Dialect(separator, skip_initial_space=True))
    widths = Counter(len(cells) for _, cells in rows if "".join(cells).strip())
    width, row_count = max(
        widths.items(), key=lambda width_and_count: (width_and_count[1], width_and_count[0]), default=(1, 0)
    )
    first_width = next(iter(widths), 1)
    if width == 1:
        return (1, first_width) if first_width > 1 else (0, 0)
    return row_count, width


def _parse_with_arrow(
    header: header_detection.Header, dialect: Dialect, block: bytes, line: int
) -> tuple[RowBatch, int, bytes] | None:
    has_quotes = b'"' in block
    last_line = block[block.rfind(b"\n", 0, -1) + 1 :]
    if dialect.skip_initial_space or not dialect.separator.isascii():
        return None
    if last_line.count(b'"') % 2 or last_line.startswith(b"```"):
        return None
    if has_quotes and _has_text_after_closing_quote(block, dialect.separator):
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=header.names, block_size=BLOCK_BYTES // 2 + limits.MIB),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator, newlines_in_values=has_quotes, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header.names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    row_count = table.num_rows
    if has_quotes and row_count != block.count(b"\n") + (not block.endswith(b"\n")):
        return None
    if has_quotes and table.columns[-1][-1].as_py().endswith("\n"):  # the block ends inside quotes
        return None
    chunk = RowBatch(table, make_constant_array(header.file, row_count), pa.arange(line, line + row_count))
    chunk = _drop_matching_rows(chunk, [""] * len(header.cells))
    records = _drop_matching_rows(chunk, header.cells)
    return replace(records, has_repeated_header=records is not chunk), row_count, b""


def _has_text_after_closing_quote(block: bytes, separator: str) -> bool:
    """Return whether text follows the second quote of a pair, in which case Arrow would drop quotes from the value."""
    data = np.frombuffer(block, np.uint8)
    quote_offsets = np.flatnonzero(data[:-1] == ord('"'))
    may_follow_quote = np.isin(np.arange(256), list(f'"\r\n{separator}'.encode()))
    return not may_follow_quote[data[quote_offsets[1::2] + 1]].all()


def _drop_matching_rows(chunk: RowBatch, cells: list[str]) -> RowBatch:
    """Drop the rows equal to `cells`: empty rows, and headers repeated in concatenated files."""
    is_match = True
    for column, cell in zip(chunk.table.columns, cells, strict=True):
        is_match = pc.and_(is_match, pc.equal(column if cell else pc.utf8_trim_whitespace(column), cell))
        if not pc.any(is_match).as_py():
            return chunk
    return chunk.filter_rows(pc.invert(is_match).combine_chunks())  # type: ignore[union-attr, unused-ignore]


def _parse_with_python(
    header: header_detection.Header, dialect: Dialect, block: bytes, line: int, has_more_blocks: bool
) -> tuple[RowBatch, int, bytes]:
    """Return the parsed rows, the number of lines consumed, and the bytes of an incomplete final row."""
    lines = io.StringIO(block.decode(), newline="").readlines()
    if not has_more_blocks and lines and lines[-1].strip() == "```":
        lines.pop()
    rows, failed_rows, line_index = [], [], 0
    while line_index < len(lines):
        start = line_index
        reader = dialect.create_reader(map(lines.__getitem__, range(start, len(lines))), strict=True)
        try:
            for cells in reader:
                rows.append((line + line_index, cells))
                line_index = start + reader.line_num
        except csv.Error:
            if has_more_blocks and start + reader.line_num == len(lines) and len(block) < limits.MAX_DOCUMENT_BYTES:
                break
            cells = next(dialect.create_reader(iter([lines[line_index].rstrip("\r\n") + "\n"])))
            repaired_cells = _split_with_unescaped_quotes(lines[line_index].rstrip("\r\n"), dialect)
            if len(repaired_cells) == len(header.cells):
                rows.append((line + line_index, repaired_cells))
            elif lines[line_index].count('"') % 2 or cells[-1].endswith("\n"):
                cause = "a quote opens here and is not closed at the end of a value"
                failed_rows.append(FailedRow(header.file, line + line_index, cause, lines[line_index].rstrip()))
            else:  # as in `"Bob" Smith`, which spreadsheets read without the quotes
                rows.append((line + line_index, cells))
            line_index += 1
    return header_detection.build_batch(header, rows, failed_rows), line_index, "".join(lines[line_index:]).encode()


def _split_with_unescaped_quotes(line: str, dialect: Dialect) -> list[str]:
    """Return the cells of a `line` such as `"Ben "Benny" Calder",Leeds`, or [] if a quoted cell is not closed.

    A quote closes a cell only if a separator or the end of the line follows it.
    """
    separator = re.escape(dialect.separator)
    padding = " *+" * dialect.skip_initial_space
    cell_pattern = re.compile(rf'{padding}(?:"(.*?)" *|(?!")([^{separator}]*))(?={separator}|$)')
    cells, offset = [], 0
    while offset <= len(line):
        if not (match := cell_pattern.match(line, offset)):
            return []
        cells.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        offset = match.end() + 1
    return cells
