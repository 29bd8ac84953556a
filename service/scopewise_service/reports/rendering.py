"""Does all the work that needs a parsed result, away from the server's interpreter.

Parsing hours of steps, or loading highdicom's tables, holds the interpreter for up to seconds,
and would hold up every live stream. So results and reviews pass to a process as their JSON.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cv2
from anyio import CapacityLimiter, Lock, to_thread
from pydantic import ValidationError

from scopewise_schemas.exams import ExamSummary
from scopewise_schemas.patients import Patient
from scopewise_schemas.reports import ReportFormat
from scopewise_schemas.results import Notice, Result
from scopewise_schemas.reviews import Review
from scopewise_service.errors import DamagedError
from scopewise_service.exams.records import LONGEST_PARSED_HERE, RESULT
from scopewise_service.processes import run_in_process
from scopewise_service.reports import ExamReport, render
from scopewise_service.reports.video import write_video_report
from scopewise_service.tasks import summarise, summarise_review

_TEXT_FORMATS = (ReportFormat.CSV, ReportFormat.FHIR)
_SLOW_FORMATS = (ReportFormat.DICOM, ReportFormat.PDF)
_Value = TypeVar("_Value")


class ReportRenderer:
    """Has four queues, each with one job at a time. A process is started only if all are busy."""

    def __init__(self) -> None:
        self._quick, self._slow, self._videos, self._exports = (
            CapacityLimiter(1) for _ in range(4)
        )
        self.video_turn = Lock()
        """A video takes minutes, so videos wait for each other, and no other format for them."""

    async def run(self, work: Callable[[], _Value], *parsed: bytes) -> _Value:
        """Do work that grows with the JSON that it parses. For little, a thread is quicker."""
        if sum(map(len, parsed)) <= LONGEST_PARSED_HERE:
            return await to_thread.run_sync(work)
        return await _in_process(work, self._quick)

    async def export(self, work: Callable[[], _Value]) -> _Value:
        """Prepare one exam of a dataset, which may mean encoding its video."""
        return await _in_process(work, self._exports)

    async def summarise(
        self, result: bytes, reviews: Sequence[bytes], patient: str, warnings: Sequence[Notice]
    ) -> bytes:
        """Return an `ExamSummary` as JSON."""
        work = partial(_summarise, result, reviews, patient, warnings)
        return await self.run(work, result, *reviews)

    async def pictures_shown(self, result: bytes) -> list[str]:
        return await self.run(partial(_pictures_shown, result), result)

    async def render(
        self, form: ReportFormat, result: bytes, reviews: Sequence[bytes], **fields: Any
    ) -> bytes:
        """Render a report. `fields` are the rest of an `ExamReport`."""
        work = partial(_render, form, result, reviews, fields)
        if form in _TEXT_FORMATS:
            return await self.run(work, result, *reviews)
        return await _in_process(work, self._slow if form in _SLOW_FORMATS else self._quick)

    async def captures(self, result: bytes, **fields: Any) -> list[bytes]:
        return await _in_process(partial(_captures, result, fields), self._slow)

    async def write_video(
        self, result: bytes, files: Sequence[Path], target: Path, patient: Patient
    ) -> None:
        """Write the `mp4` report, while holding `video_turn`. Cancelling it kills its process."""
        await _in_process(partial(_write_video, result, files, target, patient), self._videos)


def parse_result(stored: bytes) -> Result:
    """Parse a result. Of a long one, the store has checked only that it looks whole."""
    try:
        return RESULT.validate_json(stored)
    except ValidationError:
        raise DamagedError(
            "The exam's result is damaged. Restore it from a backup, or run the exam again."
        ) from None


async def _in_process(work: Callable[[], _Value], queue: CapacityLimiter) -> _Value:
    return await run_in_process(partial(_on_one_thread, work), queue)


def _on_one_thread(work: Callable[[], _Value]) -> _Value:
    cv2.setNumThreads(1)
    return work()


def _summarise(
    stored: bytes, reviews: Sequence[bytes], patient: str, warnings: Sequence[Notice]
) -> bytes:
    found = summarise(result := parse_result(stored))
    summary = ExamSummary(
        conclusion=found.conclusion,
        table=list(map(list, found.table)),
        footnote=found.footnote,
        warnings=[*warnings, *found.warnings],
        gaps=list(found.gaps),
        not_assessed=list(found.not_assessed),
        withheld=list(found.withheld),
        length_s=found.length_s,
        reviews=[summarise_review(Review.model_validate_json(one), result) for one in reviews],
        patient=patient,
    )
    return summary.model_dump_json().encode()


def _pictures_shown(result: bytes) -> list[str]:
    summary = summarise(parse_result(result))
    return [figure.image.url for figure in (*summary.figures, *summary.appendix)]


def _render(
    form: ReportFormat, result: bytes, reviews: Sequence[bytes], fields: dict[str, Any]
) -> bytes:
    parsed = list(map(Review.model_validate_json, reviews))
    return render(ExamReport(result=parse_result(result), reviews=parsed, **fields), form)


def _captures(result: bytes, fields: dict[str, Any]) -> list[bytes]:
    from scopewise_service.reports.captures import render_captures  # Only a PACS needs it.

    return render_captures(ExamReport(result=parse_result(result), **fields))


def _write_video(result: bytes, files: Sequence[Path], target: Path, patient: Patient) -> None:
    write_video_report(parse_result(result), files, target, patient)
