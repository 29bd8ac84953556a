"""Writes the reports that people open: a printable page, and a CSV sheet."""

import csv
import io
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise, starmap

from jinja2 import Environment, PackageLoader, StrictUndefined

from scopewise_schemas.patients import Patient
from scopewise_schemas.results import Stretch
from scopewise_service.reports import ExamReport
from scopewise_service.reports.pages import page_of
from scopewise_service.tasks import TASKS
from scopewise_service.tasks.base import Row, moment, time_cell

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
    template = _TEMPLATES.get_template("page.html")
    return template.render(page_of(report)).encode()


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
    task, findings = TASKS[result.task], review.findings if review and result.assessed else None
    entries = (
        task.assessment.cells(review.assessment if review else None) if task.assessment else {}
    )
    known = report.subject.patient_fields
    people: Row = {name: str(known.get(name, "")) for name in Patient.model_fields}
    people["reviewer_verified"] = bool(review.signed_in_as) if review else None

    def completed(row: Row, stretches: str) -> Row:
        earlier = {name: cell for name, cell in row.items() if name not in summary.last_columns}
        first = {name: cell for name, cell in earlier.items() if name not in summary.later_columns}
        label = task.label_row(findings, row) if findings else None
        of_row: Row = {"reviewer_label": label, "stretches": stretches}
        return first | marks | earlier | account | of_row | row | entries | people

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
    # Most cells are the same on every row.
    writer, cell = csv.writer(sheet), lru_cache(1024, typed=True)(_cell)
    for position, row in enumerate(rows):
        if not position:
            writer.writerow(map(cell, row))
        writer.writerow(map(cell, row.values()))
    text = sheet.getvalue()
    # Excel needs the byte order mark to read UTF-8. Other readers trip over it.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _cell(value: str | float | bool | None) -> str | float | None:
    if isinstance(value, bool):
        return str(value).lower()
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value
