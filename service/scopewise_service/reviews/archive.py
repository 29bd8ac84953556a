"""Streams a dataset as a ZIP file. Each exam is prepared whole before any of it is sent."""

import csv
import errno
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zipfile import ZipFile, ZipInfo

from anyio import BrokenWorkerProcess, from_thread

from scopewise_media.annotated_video import write_blanked_video
from scopewise_media.decoding.dicom import is_dicom
from scopewise_media.decoding.images import image_format
from scopewise_media.withholding import is_withheld_in, withheld_of
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_schemas.results import Result
from scopewise_schemas.reviews import Review
from scopewise_service.errors import DamagedError, NotFoundError
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.reports.rendering import parse_result
from scopewise_service.reports.stored import StoredReports
from scopewise_service.reports.video import open_video
from scopewise_service.reviews.datasets import DAMAGED, DatasetSelection, ReviewedExam, sheet_of
from scopewise_service.reviews.deidentify import deidentify
from scopewise_service.reviews.deidentify.edits import Edit, edited
from scopewise_service.reviews.pseudonyms import Pseudonyms
from scopewise_service.storage.scratch import Scratch
from scopewise_service.tasks import TASKS
from scopewise_service.tasks.base import Row

LEFT_OUT_FILE = "left-out.txt"
_UNREADABLE = "the recording is damaged, or its identifiers can't be removed"
_ERASED = "it was erased during the export"
_BLANKED_FPS = 5
"""No task's preset samples faster, and every frame would take longer than the video lasts."""
_VIDEO_MARKS = {b"ftyp": "mp4", b"\x1a\x45\xdf\xa3": "mkv", b"AVI ": "avi"}


class _Job(NamedTuple):
    exam_id: str
    review: bytes
    result: bytes
    options: Options
    is_stills: bool
    patient: str
    pseudonyms: Pseudonyms
    upload: Path
    drafts: Path
    has_room: bool


class _Prepared(NamedTuple):
    recordings: dict[str, tuple[Path, list[Edit]]]
    """These are keyed by their names in the archive."""
    rows: str
    answer: bytes


class _ZipBuffer(io.RawIOBase):
    """Acts as a file that can't seek, and holds only what has yet to be sent."""

    def __init__(self) -> None:
        self._waiting = bytearray()

    def write(self, content: bytes) -> int:  # type: ignore[override]
        self._waiting += content
        return len(content)

    def take(self) -> bytes:
        waiting, self._waiting = self._waiting, bytearray()
        return bytes(waiting)


@dataclass(frozen=True)
class DatasetArchive:
    store: ExamStore
    reports: StoredReports
    scratch: Scratch
    pseudonyms: Pseudonyms

    def zipped(
        self,
        selection: DatasetSelection,
        before_each: Callable[[Ref], None],
        give_way: Callable[[], None],
    ) -> Iterator[bytes]:
        """Yield the recordings, labels and model's answers, in a thread of the event loop."""
        buffer, sheet, left_out = _ZipBuffer(), io.StringIO(), list[str]()
        _writer(sheet, sheet_of(selection.task).columns).writeheader()
        with ZipFile(buffer, "w") as archive:
            for exam in selection.exams:
                before_each(exam.ref)
                with ExitStack() as held:
                    try:
                        prepared = self._prepared(exam, held)
                        files = {
                            name: (held.enter_context(path.open("rb")), edits)
                            for name, (path, edits) in prepared.recordings.items()
                        }
                    except (InputError, FileNotFoundError, BrokenWorkerProcess) as error:
                        left_out.append(f"{exam.ref.id}: {self._cause(exam.ref, error)}\n")
                        continue
                    for name, (file, edits) in files.items():
                        for _ in _add(archive, name, file, edits):
                            give_way()
                            yield buffer.take()
                archive.writestr(f"answers/{exam.ref.id}.json", prepared.answer)
                sheet.write(prepared.rows)
            archive.writestr("labels.csv", sheet.getvalue())
            if left_out:
                archive.writestr(LEFT_OUT_FILE, "".join(left_out))
        yield buffer.take()

    def _prepared(self, exam: ReviewedExam, held: ExitStack) -> _Prepared:
        record, result = self.reports.answered(exam.ref)
        job = _Job(
            exam.ref.id,
            exam.review,
            result,
            record.options,
            exam.is_stills,
            self.pseudonyms.patient(exam.patient),
            self.pseudonyms,
            held.enter_context(self.store.upload(exam.ref, record)),
            held.enter_context(self.scratch.folder()),
            has_room=self.scratch.room() > 0,
        )
        return from_thread.run(self.reports.renderer.export, partial(_prepare, job))

    def _cause(self, ref: Ref, error: Exception) -> str:
        if not self.store.exists(ref):
            return _ERASED
        return DAMAGED if isinstance(error, DamagedError | NotFoundError) else _UNREADABLE


def _add(archive: ZipFile, name: str, file: BinaryIO, edits: list[Edit]) -> Iterator[None]:
    """Add a file, and pause after each chunk. It bears no date, since that would be the exam's."""
    entry = ZipInfo(name)
    entry.file_size = file.seek(0, io.SEEK_END)  # This tells whether it needs ZIP64.
    with archive.open(entry, "w") as target:
        for chunk in edited(file, edits):
            target.write(chunk)
            yield


def _writer(text: io.StringIO, columns: Sequence[str]) -> "csv.DictWriter[str]":
    # Only these columns are written, so the free text of an assessment is not.
    return csv.DictWriter(text, ("recording", "patient", *columns), extrasaction="ignore")


def _prepare(job: _Job) -> _Prepared:
    """Label one exam, and work out its files. This runs in a process of its own."""
    result, review = parse_result(job.result), Review.model_validate_json(job.review)
    sheet, terms = sheet_of(result.task), TASKS[result.task].assessment
    common: Row = {"patient": job.patient, "exam": f"exam-{job.exam_id}"}
    common |= terms.cells(review.assessment) if terms else {}
    is_withheld = is_withheld_in(result)
    names: dict[int, str] = {}
    recordings, rows = {}, io.StringIO()
    writer = _writer(rows, sheet.columns)
    for position, labels in sheet.rows(review.findings, result, job.options, job.is_stills):
        if job.is_stills and is_withheld(position):
            continue
        if position not in names:
            path, edits = _copy_of(job, f"{position:06d}", result)
            names[position] = f"recordings/{job.exam_id}-{position + 1}.{_suffix(path)}"
            recordings[names[position]] = path, edits
        writer.writerow({"recording": names[position], **common, **labels})
    return _Prepared(recordings, rows.getvalue(), result.model_dump_json().encode())


def _copy_of(job: _Job, name: str, result: Result) -> tuple[Path, list[Edit]]:
    """Return a file and the edits that leave it without identifiers and withheld frames."""
    path, draft = job.upload / name, job.drafts / name
    try:
        if job.is_stills or not withheld_of(result):
            return deidentify(path, draft, job.patient, job.pseudonyms)
        if not job.has_room:
            raise OSError(errno.ENOSPC, "No space left on device")
        fps = max(job.options.fps or 0, _BLANKED_FPS)
        for _ in write_blanked_video(open_video([path]), draft, fps, is_withheld_in(result)):
            pass
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        # Parsers raise many types, which may quote the file.
        raise InputError(_UNREADABLE) from None
    return draft, []


def _suffix(path: Path) -> str:
    """Guess a suffix for people, since the name was not kept. Training goes by the content."""
    with path.open("rb") as file:
        head = file.read(132)
    if is_dicom(head):
        return "dcm"
    video = next((suffix for mark, suffix in _VIDEO_MARKS.items() if mark in head[:12]), "video")
    return (image_format(head) or video).lower()
