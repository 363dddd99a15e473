"""The xlsx number formats that display an integer as a code, such as 00000 or (000) 000-0000.

Calamine returns values without their formats. Formats of quantities are not applied, since they round.
"""

import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache
from zipfile import ZipFile

from lxml import etree

_TOKEN = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]|.')
_CONDITION = re.compile(r"\[<=(\d+)\]")
_DIGITS = ("0", "#")
_PLAIN_LITERALS = "-+() :"


def format_code(number: int, number_format: str) -> str | None:
    """Return the non-negative `number` as `number_format` displays it, or None if that is not a format for codes."""
    sections = number_format.split(";")
    condition = _CONDITION.match(sections[0])  # as in the built-in format for US phone numbers
    section = sections[1] if condition and number > int(condition[1]) and len(sections) > 1 else sections[0]
    if not (tokens := _parse_code_format(section)):
        return None
    digits, parts = list(str(number)), []
    first_digit_index = next(index for index, token in enumerate(tokens) if token in _DIGITS)
    for index, token in reversed(list(enumerate(tokens))):
        if token not in _DIGITS:
            parts.append(token.strip('"') if token[0] == '"' else token[-1])
        elif index == first_digit_index and digits:
            parts.append("".join(digits))
        else:
            parts.append(digits.pop() if digits else token.replace("#", ""))
    return "".join(reversed(parts)).strip()


@lru_cache(256)
def _parse_code_format(section: str) -> list[str]:
    """Return the digit placeholders and literals of `section`, or [] unless it pads with zeros or groups a code."""
    tokens = [token for token in _TOKEN.findall(section) if not re.match(r"\[(?!\$[^-])", token)]  # no colour or locale
    if not all(token in _DIGITS or token in _PLAIN_LITERALS or token[0] in '"\\' for token in tokens):
        return []
    mask = "".join(token if token in _DIGITS else "-" for token in tokens).strip("-")
    return tokens if re.fullmatch(r"0.+|#+(-+#+)+", mask) else []


def iter_code_formats(workbook: ZipFile, sheet_name: str) -> Iterator[tuple[int, dict[int, str]]]:
    """Yield each row's number and its cells' formats for codes, by column index. Most workbooks have none."""
    if not {"xl/styles.xml", "xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(workbook.namelist()):
        return
    styles = _parse_part(workbook, "xl/styles.xml")
    formats = {item.get("numFmtId"): item.get("formatCode", "") for item in styles.iterfind("{*}numFmts/{*}numFmt")}
    formats_by_style = {
        str(index): number_format
        for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if format_code(1, number_format := formats.get(style.get("numFmtId"), ""))
    }
    if not formats_by_style:
        return
    with workbook.open(_find_sheet_part(workbook, sheet_name)) as stream:
        row_number = 0
        for _, row in etree.iterparse(stream, tag="{*}row", resolve_entities=False):
            row_number, column_index, row_formats = int(row.get("r", row_number + 1)), -1, {}
            for cell in row:
                reference = cell.get("r")
                if (style := cell.get("s")) in formats_by_style or not reference:
                    column_index = _parse_column_index(reference) if reference else column_index + 1
                    row_formats[column_index] = formats_by_style.get(style, "")
            yield row_number, row_formats
            row.getparent().remove(row)


def _parse_part(workbook: ZipFile, name: str) -> etree._Element:
    return etree.fromstring(workbook.read(name), etree.XMLParser(resolve_entities=False))


def _find_sheet_part(workbook: ZipFile, sheet_name: str) -> str:
    sheets = _parse_part(workbook, "xl/workbook.xml")
    [relationship_id] = sheets.xpath("//*[local-name()='sheet'][@name=$name]/@*[local-name()='id']", name=sheet_name)
    [target] = _parse_part(workbook, "xl/_rels/workbook.xml.rels").xpath("*[@Id=$id]/@Target", id=str(relationship_id))
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def _parse_column_index(reference: str) -> int:
    """Return the zero-based column of a cell `reference` such as AB12."""
    number = 0
    for letter in reference.rstrip("0123456789").upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1
