"""Reads an XLSX file's worksheets as rows of text, as a spreadsheet shows them."""

import io
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from typing import Any
from xml.etree.ElementTree import iterparse

import openpyxl
from openpyxl.worksheet.cell_range import CellRange

from scopewise_schemas.errors import InputError, LimitError
from scopewise_training.data.cells import INVISIBLE

MAX_WORKBOOK_BYTES = 32 * 10**6
"""This limit holds after unpacking."""
MAX_WORKBOOK_CELLS = 5_000_000
_DAY_ZERO = datetime(1899, 12, 31)

Record = tuple[int, list[str]]
"""A record is a row's number, as a spreadsheet shows it, and its cells."""


def read_worksheets(content: bytes, title: str) -> list[list[Record]]:
    """Return the rows of each visible worksheet that aren't empty."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise too_large(title, f"{MAX_WORKBOOK_BYTES // 10**6} MB unpacked")
        # openpyxl warns of styles that it doesn't know, and quotes the values of odd cells.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            return _visible_rows(book.worksheets, title)
    except InputError:
        raise
    except Exception:  # openpyxl raises errors of many types.
        raise InputError(
            f"Can't read {title}: it is damaged, or not XLSX. Save it as XLSX or as CSV UTF-8."
        ) from None


def _visible_rows(worksheets: Iterable[Any], title: str) -> list[list[Record]]:
    tables, cell_count = [], 0
    for worksheet in (sheet for sheet in worksheets if sheet.sheet_state == "visible"):
        worksheet.reset_dimensions()  # Some programs state a size that is too small.
        records = []
        for number, row in enumerate(worksheet.iter_rows(), 1):
            cell_count += len(row) or 1
            if cell_count > MAX_WORKBOOK_CELLS:
                raise too_large(title, f"{MAX_WORKBOOK_CELLS:,} cells")
            if any(cells := ["" if cell.value is None else _shown(cell) for cell in row]):
                records.append((number, cells))
        for position, column, value in _merged_downwards(worksheet, records):
            cells = records[position][1]
            padding = [""] * (column + 1 - len(cells))
            cell_count += len(padding) or 1
            if cell_count > MAX_WORKBOOK_CELLS:
                raise too_large(title, f"{MAX_WORKBOOK_CELLS:,} cells")
            cells += padding
            cells[column] = value
        tables.append(records)
    return tables


def _merged_downwards(worksheet: Any, records: list[Record]) -> Iterator[tuple[int, int, str]]:
    """Yield the record, column and value of each cell that is merged with the one above it.

    A value is not spread sideways, where the columns mean other things. Nor does it fill a row
    that has nothing of its own, which would only repeat the row above.
    """
    numbers = [number for number, _ in records]
    for merged in _merged_ranges(worksheet):
        first, stop = bisect_left(numbers, merged.min_row), bisect_right(numbers, merged.max_row)
        if first < stop and numbers[first] == merged.min_row:
            column, top = merged.min_col - 1, records[first][1]
            value = top[column] if column < len(top) else ""
            yield from ((position, column, value) for position in range(first + 1, stop))


def _merged_ranges(worksheet: Any) -> Iterator[CellRange]:
    # openpyxl lists them only if it loads every cell of every range, which no limit would bound.
    with worksheet._get_source() as source:
        for _, element in iterparse(source):
            if element.tag.endswith("}mergeCell"):
                yield CellRange(element.attrib["ref"])
            element.clear()


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime) and value - _DAY_ZERO < timedelta(days=31):
        value -= _DAY_ZERO  # A time of 24 hours or more, in a format that hides the days.
    if isinstance(value, date):
        return f"{value:%Y-%m-%d}"
    if isinstance(value, time):
        value = timedelta(0, value.second, value.microsecond, 0, value.minute, value.hour)
    if isinstance(value, timedelta):
        return _shown_time(round(value.total_seconds(), 3), cell.number_format)
    if isinstance(value, float):
        # Four decimals, since three could be taken for a group of thousands.
        return str(int(value)) if value.is_integer() else re.sub(r"\.\d{3}$", r"\g<0>0", str(value))
    return INVISIBLE.sub("", str(value)).strip()


def _shown_time(total_s: float, number_format: str) -> str:
    """Format a time as its cell shows it.

    A spreadsheet stores a typed 12:30 as hours and minutes, but shows it as it was typed.
    """
    minutes, seconds = divmod(total_s, 60)
    hours, minutes = divmod(int(minutes), 60)
    units = re.sub(r"\[\$[^\]]*\]", "", number_format).casefold()
    if not seconds and "h" in units and "s" not in units:
        return f"{hours}:{minutes:02}"
    shown = f"{minutes:02}:{seconds:06.3f}".removesuffix(".000")
    return f"{hours}:{shown}" if hours or "h" in units else shown


def too_large(title: str, limit: str) -> LimitError:
    return LimitError(f"Can't read {title}: it is larger than the limit of {limit}.")
