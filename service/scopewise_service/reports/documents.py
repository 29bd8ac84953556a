"""Writes the reports that people open: a printable page, and a CSV sheet."""

import csv
import io
import math
import re
from base64 import b64encode
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise, starmap

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from scopewise_media.drawing import timestamp
from scopewise_schemas.results import Stretch
from scopewise_service.reports import ExamReport
from scopewise_service.tasks import TASKS
from scopewise_service.tasks.base import Row, counted, moment, time_cell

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
    from scopewise_inference import tasks  # A sheet has no need of ONNX Runtime.

    read, summary = report.result.input, report.summary
    whole = report.result.model_copy(update={"not_assessed": summary.not_assessed})
    timeline = tasks.TASKS[whole.task].analyser.draw_timeline(whole)
    frames = counted(read.frames_read, "frame" if read.duration_s else "picture")
    page = _TEMPLATES.get_template("page.html").render(
        report=report,
        result=report.result,
        summary=summary,
        received=moment(report.created_at),
        recording=f"{timestamp(summary.length_s, tenths=True)}, {frames} read"
        if read.duration_s
        else frames,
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
    result, summary, review = report.result, report.summary, report.review
    # These go on every row, since rows get sorted, filtered and pasted elsewhere.
    marks: Row = {
        "status": "preliminary machine-made",
        "model": result.model.name,
        "model_version": result.model.version,
        "warnings": " ".join(warning.code for warning in result.warnings),
    }
    account: Row = {
        # A dash that is not ASCII would put a byte order mark before the first column's name.
        "not_assessed": " ".join(summary.gaps).replace("–", "-"),
        "verdict": review.verdict if review else None,
        "reviewer": review.reviewer if review else None,
        "reviewed_at": moment(review.created_at) if review else None,
    }
    findings, label_row = review and review.findings, TASKS[result.task].label_row

    def completed(row: Row, stretches: str) -> Row:
        released = {name: cell for name, cell in row.items() if name not in summary.later_columns}
        label = label_row(findings, row) if findings else None
        return released | marks | row | account | {"reviewer_label": label, "stretches": stretches}

    unassessed: Row = {"assessed": False, "reason": result.reason}
    rows = summary.rows if result.assessed else [unassessed]
    return to_csv(starmap(completed, _with_stretches(rows, summary.not_assessed)))


def _with_stretches(rows: Iterable[Row], stretches: Sequence[Stretch]) -> Iterator[tuple[Row, str]]:
    """Pair each row with the stretches that begin before the next, so that each is listed once."""
    waiting = deque(stretches)
    for row, following in pairwise(chain(rows, [Row()])):
        next_s, listed = float(following.get("time_s") or math.inf), []
        while waiting and waiting[0].start_s < next_s:
            one = waiting.popleft()
            listed.append(f"{one.reason} {time_cell(one.start_s)}-{time_cell(one.end_s)}")
        yield row, " | ".join(listed)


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
