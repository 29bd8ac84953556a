"""CSV that a spreadsheet opens without running any of it."""

import csv
import io
import re

from scopewise_service.reports.digests.base import Row
from scopewise_service.reports.report import Report

# Where the list separator is a semicolon, a cell may begin after one, whatever the quoting.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")


def render(report: Report) -> bytes:
    result = report.result
    # On every row, since rows get sorted, filtered and pasted elsewhere.
    marks: Row = {
        "status": "preliminary machine-made",
        "model": result.model.name,
        "model_version": result.model.version,
        "warnings": " ".join(warning.code for warning in result.warnings),
    }
    rows = report.digest.rows if result.assessed else [{"assessed": False, "reason": result.reason}]
    sheet = io.StringIO()
    writer = csv.writer(sheet)
    for position, row in enumerate(row | marks for row in rows):
        if not position:
            writer.writerow(map(_cell, row))
        writer.writerow(map(_cell, row.values()))
    text = sheet.getvalue()
    # Excel needs the byte order mark to read UTF-8. Other readers trip over it.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _cell(value: str | float | bool | None) -> str | float | None:
    if isinstance(value, bool):
        return str(value).lower()
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value
