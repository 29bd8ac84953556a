"""Renders an exam's result for people and for other systems. It knows no HTTP or storage."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar
from uuid import UUID, uuid5

import cv2
from anyio import CapacityLimiter, Lock, to_process, to_thread

from scopewise_schemas.exams import ExamSummary
from scopewise_schemas.reports import ReportFormat
from scopewise_schemas.results import Result
from scopewise_schemas.reviews import Review, ReviewSummary, Verdict
from scopewise_service.exams.records import RESULT, Study
from scopewise_service.priority import lower_priority
from scopewise_service.reports.video import write_video_report
from scopewise_service.tasks import assessment_entries, summarise, summarise_review
from scopewise_service.tasks.base import LOCAL_SCHEME, CodedEntry, ResultSummary

_RESEARCH = "It comes from research software, which is no medical device."
DISCLAIMER = f"Preliminary and machine-made. No clinician has verified this report. {_RESEARCH}"
_REVIEWED_DISCLAIMER = (
    "The model's answer is machine-made, and no review has changed it. "
    f"A reviewer's name is no signature. {_RESEARCH}"
)
_LONGEST_SUMMED_UP_HERE = 2**18
"""A result of this many bytes is parsed in less time than a live frame takes."""
_WRITERS = {
    ReportFormat.HTML: "documents:render_html",
    ReportFormat.CSV: "documents:render_csv",
    ReportFormat.FHIR: "fhir:render_fhir",
    ReportFormat.DICOM: "dicom:render_dicom",
    ReportFormat.PDF: "pdf:render_pdf",
}
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class ExamReport:
    """Holds what every format is made from."""

    exam_id: str
    created_at: datetime
    result: Result
    study: Study | None = None
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    """These are the PNG files of the summary's figures, by their URL."""
    patient: str | None = None
    """This is the id of a FHIR Patient."""
    reviews: Sequence[Review] = ()
    """The newest comes first. Each one makes a new version of the report."""

    @cached_property
    def review(self) -> ReviewSummary | None:
        return summarise_review(self.reviews[0], self.result) if self.reviews else None

    @property
    def correction(self) -> str | None:
        review = self.review
        return review.description if review and review.verdict is Verdict.CORRECTED else None

    @property
    def review_lines(self) -> list[str]:
        """Say what the latest review makes of the model's answer."""
        if not self.review:
            return []
        if self.review.verdict is Verdict.REJECTED:
            return [self.review.statement, "Don't rely on the model's answer."]
        return [
            self.review.statement,
            *([f"Correction: {self.correction}"] if self.correction else []),
        ]

    @property
    def assessment(self) -> list[CodedEntry]:
        """Give the clinician's own entries in the latest review."""
        return assessment_entries(self.reviews[0], self.result) if self.reviews else []

    @property
    def assessment_line(self) -> str | None:
        if not (self.review and self.assessment):
            return None
        entries = (f"{entry.concept.meaning}: {entry.text}." for entry in self.assessment)
        return f"{self.review.assessment_title}. {' '.join(entries)}"

    @property
    def version(self) -> int:
        return len(self.reviews) + 1

    @property
    def issued_at(self) -> datetime:
        return self.reviews[0].created_at if self.reviews else self.created_at

    @property
    def standing(self) -> str:
        if self.review:
            return f"Machine-made, {self.review.verdict} in review"
        return "Preliminary and machine-made"

    @property
    def disclaimer(self) -> str:
        return _REVIEWED_DISCLAIMER if self.reviews else DISCLAIMER

    @cached_property
    def summary(self) -> ResultSummary:
        return summarise(self.result)

    @property
    def title(self) -> str:
        return f"{self.result.task.capitalize()} report"

    @property
    def model_id(self) -> UUID:
        return uuid5(LOCAL_SCHEME, self.result.model.sha256)

    def id_of(self, part: str, version: int = 1) -> UUID:
        """Return an id that never changes, so that a receiver knows a report it already has."""
        return uuid5(
            LOCAL_SCHEME, f"{self.exam_id}/{part}" + (f"/{version}" if version > 1 else "")
        )


def render(report: ExamReport, form: ReportFormat) -> bytes:
    """Write any report but `mp4`, which needs the recording and a file: see `write_video_report`.

    A format's module is imported on first use, since highdicom takes a second.
    """
    write: Callable[[ExamReport], bytes] = resolve_name(f"{__package__}.{_WRITERS[form]}")
    return write(report)


class ReportRenderer:
    """Renders one report at a time, in a process of its own, from a result's stored JSON.

    Parsing hours of steps, or loading highdicom's tables, holds the interpreter for up to seconds,
    and would hold up every live stream. That process has no log, so it can't quote a patient.
    """

    def __init__(self) -> None:
        self._turn = CapacityLimiter(1)
        self.video_turn = Lock()
        """A video takes minutes, so videos wait for each other, and no other format for them."""

    async def summarise(
        self, result: bytes, reviews: Sequence[Review], patient: str
    ) -> ExamSummary:
        """Sum an exam up. A short one doesn't wait for the process, which may be busy."""
        work = partial(_summarise, result, reviews, patient)
        is_short = len(result) <= _LONGEST_SUMMED_UP_HERE
        return await (to_thread.run_sync(work) if is_short else self._run(work))

    async def pictures_shown(self, result: bytes) -> list[str]:
        return await self._run(partial(_pictures_shown, result))

    async def render(self, form: ReportFormat, result: bytes, **fields: Any) -> bytes:
        """Render a report. `fields` are the rest of an `ExamReport`."""
        return await self._run(partial(_render, form, result, fields))

    async def write_video(self, result: bytes, files: Sequence[Path], target: Path) -> None:
        """Write the `mp4` report, while holding `video_turn`. Cancelling it kills its process."""
        work = partial(_write_video, result, files, target)
        await to_process.run_sync(
            _at_low_priority, work, cancellable=True, limiter=CapacityLimiter(1)
        )

    async def _run(self, work: Callable[[], _Value]) -> _Value:
        return await to_process.run_sync(
            _at_low_priority, work, cancellable=True, limiter=self._turn
        )


_lower_priority_once = cache(lower_priority)


def _at_low_priority(work: Callable[[], _Value]) -> _Value:
    _lower_priority_once()
    return work()


def _summarise(stored: bytes, reviews: Sequence[Review], patient: str) -> ExamSummary:
    found = summarise(result := RESULT.validate_json(stored))
    return ExamSummary(
        conclusion=found.conclusion,
        table=list(map(list, found.table)),
        footnote=found.footnote,
        warnings=list(found.warnings),
        gaps=list(found.gaps),
        not_assessed=list(found.not_assessed),
        withheld=list(found.withheld),
        length_s=found.length_s,
        reviews=[summarise_review(review, result) for review in reviews],
        patient=patient,
    )


def _pictures_shown(result: bytes) -> list[str]:
    summary = summarise(RESULT.validate_json(result))
    return [figure.image.url for figure in (*summary.figures, *summary.appendix)]


def _write_video(result: bytes, files: Sequence[Path], target: Path) -> None:
    cv2.setNumThreads(1)
    write_video_report(RESULT.validate_json(result), files, target)


def _render(form: ReportFormat, result: bytes, fields: dict[str, Any]) -> bytes:
    return render(ExamReport(result=RESULT.validate_json(result), **fields), form)
