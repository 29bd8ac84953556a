"""Writes the reports that people open: a printable page, and a CSV sheet."""

import csv
import io
import re
from base64 import b64encode
from collections.abc import Iterable

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from scopewise_media.drawing import timestamp
from scopewise_service.reports import DISCLAIMER, ExamReport
from scopewise_service.tasks.base import Row, counted

_LARGEST = (1000, 1000)
"""This fills half a page's width, at 300 dots an inch."""
_TEMPLATES = Environment(
    loader=PackageLoader(__package__, ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# Where the list separator is a semicolon, a cell may begin after one, whatever the quoting.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")


def render_html(report: ExamReport) -> bytes:
    """Write one printable page that needs no other file and runs no script."""
    from scopewise_inference.tasks import TASKS  # A sheet has no need of ONNX Runtime.

    read = report.result.input
    timeline = TASKS[report.result.task].analyser.draw_timeline(report.result)
    frames = counted(read.frames_read, "frame" if read.duration_s else "picture")
    page = _TEMPLATES.get_template("page.html").render(
        report=report,
        result=report.result,
        summary=report.summary,
        disclaimer=DISCLAIMER,
        recording=f"{timestamp(read.duration_s)}, {frames} read" if read.duration_s else frames,
        timeline=None if timeline is None else _data_url(Image.fromarray(timeline), "png"),
        figures=[
            (_photograph(report.pictures[figure.image.url]), figure.caption)
            for figure in report.summary.figures
        ],
    )
    return page.encode()


def _photograph(png: bytes) -> str:
    image = Image.open(io.BytesIO(png))
    image.thumbnail(_LARGEST)
    return _data_url(image, "jpeg")


def _data_url(image: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    image.save(file, kind, quality=90, subsampling=0)
    return f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"


def render_csv(report: ExamReport) -> bytes:
    """Write CSV that a spreadsheet opens without running any of it."""
    result = report.result
    # These go on every row, since rows get sorted, filtered and pasted elsewhere.
    marks: Row = {
        "status": "preliminary machine-made",
        "model": result.model.name,
        "model_version": result.model.version,
        "warnings": " ".join(warning.code for warning in result.warnings),
    }
    unassessed: Row = {"assessed": False, "reason": result.reason}
    rows = report.summary.rows if result.assessed else [unassessed]
    return to_csv(row | marks for row in rows)


def to_csv(rows: Iterable[Row]) -> bytes:
    """Write rows under the first one's keys. `scopewise analyze --each` uses it too."""
    sheet = io.StringIO()
    writer = csv.writer(sheet)
    for position, row in enumerate(rows):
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
