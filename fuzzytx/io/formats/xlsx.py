"""The parts of an xlsx file that calamine does not expose: number formats, and the cells of an oversized sheet."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

_WORKBOOK_PART = "xl/workbook.xml"
_STYLES_PART = "xl/styles.xml"
_BUILT_IN_FORMATS = {"45": "mm:ss", "47": "mm:ss.0"}
# Quoted text, escaped characters, and bracketed colors or locales.
_FORMAT_LITERAL_REGEX = re.compile(r'"[^"]*"|\\.|\[[^]]*\]')
_SECONDS_PER_DAY = 86_400


def format_cell_reference(row_index: int, column_index: int) -> str:
    """Return the A1 reference of a cell from its zero-based indices."""
    letters = ""
    number = column_index + 1
    while number:
        number, remainder = divmod(number - 1, 26)
        letters = chr(ord("A") + remainder) + letters
    return f"{letters}{row_index + 1}"


def iter_minute_second_cells(file: IO[bytes], sheet_name: str) -> Iterator[tuple[int, int, float]]:
    """Yield (row index, column index, seconds) for each number with a format such as mm:ss, which has no hours."""
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        if _STYLES_PART not in archive.namelist():
            return
        styles = ElementTree.fromstring(archive.read(_STYLES_PART))
        formats = _BUILT_IN_FORMATS | {
            entry.get("numFmtId", ""): entry.get("formatCode", "") for entry in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        style_indices = {
            str(index)
            for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
            if _is_minute_second_format(formats.get(style.get("numFmtId", ""), ""))
        }
        for row_index, column_index, cell in _iter_cells(archive, sheet_name) if style_indices else ():
            if cell.get("s") in style_indices and cell.get("t", "n") == "n" and (days := cell.findtext("{*}v")):
                yield row_index, column_index, round(float(days) * _SECONDS_PER_DAY, 6)


def find_last_cell(file: IO[bytes], sheet_name: str) -> tuple[int, int] | None:
    """Return the last filled row and column of a sheet as zero-based indices, or None if `file` is not xlsx."""
    if not zipfile.is_zipfile(file):
        return None
    with zipfile.ZipFile(file) as archive:
        if _WORKBOOK_PART not in archive.namelist():
            return None
        indices = [(row, column) for row, column, cell in _iter_cells(archive, sheet_name) if len(cell)]
    return max(row for row, _ in indices), max(column for _, column in indices)


def _is_minute_second_format(number_format: str) -> bool:
    letters = set(_FORMAT_LITERAL_REGEX.sub("", number_format).lower())
    return "s" in letters and not letters & set("hdy")


def _iter_cells(archive: zipfile.ZipFile, sheet_name: str) -> Iterator[tuple[int, int, ElementTree.Element]]:
    """Yield (row index, column index, element) for each cell of a sheet. A reference may be implied by the order."""
    row_index = -1
    with archive.open(_find_sheet_part(archive, sheet_name)) as part:
        for _, row in ElementTree.iterparse(part):
            if not row.tag.endswith("}row"):
                continue
            row_index = int(row.get("r", row_index + 2)) - 1
            column_index = -1
            for cell in row.iterfind("{*}c"):
                letters = cell.get("r", "").rstrip("0123456789")
                number = sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))
                column_index = number - 1 if letters else column_index + 1
                yield row_index, column_index, cell
            row.clear()


def _find_sheet_part(archive: zipfile.ZipFile, sheet_name: str) -> str:
    """Return the path in `archive` of a sheet's XML."""
    sheets = ElementTree.fromstring(archive.read(_WORKBOOK_PART)).iterfind("{*}sheets/{*}sheet")
    attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == sheet_name)
    relationship_id = next(value for key, value in attributes.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(entry.attrib["Target"] for entry in relationships if entry.get("Id") == relationship_id)
    return target[1:] if target.startswith("/") else f"xl/{target}"
