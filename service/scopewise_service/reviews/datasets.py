"""Chooses the reviewed exams that make up a task's dataset, and streams them as a ZIP file."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile, ZipInfo

from scopewise_media.annotated_video import write_blanked_video
from scopewise_media.decoding.dicom import is_dicom
from scopewise_media.decoding.images import image_format
from scopewise_media.withholding import is_withheld_in, withheld_of
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.reviews import ColposcopyAssessment, DatasetSummary, Findings
from scopewise_service.errors import NotFoundError
from scopewise_service.exams.records import ExamRecord, ReviewRecord, UploadFacts
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.reports.video import open_video
from scopewise_service.storage.scratch import Scratch
from scopewise_service.tasks import TASKS
from scopewise_service.tasks.base import LabelSheet, Row

_CHUNK_BYTES = 2**20
_BLANKED_FPS = 5
"""No task's preset samples faster, and every frame would take longer than the video lasts."""
_VIDEO_MARKS = {b"ftyp": "mp4", b"\x1a\x45\xdf\xa3": "mkv", b"AVI ": "avi"}


class ReviewedExam(NamedTuple):
    ref: Ref
    record: ExamRecord
    findings: Findings
    is_stills: bool
    patient: str
    """It is named after the patient's first exam, so that the typed code stays on the server."""
    assessment: ColposcopyAssessment | None = None


@dataclass(frozen=True)
class DatasetSelection:
    task: Task
    exams: list[ReviewedExam]
    left_out: Counter[str]

    @property
    def summary(self) -> DatasetSummary:
        return DatasetSummary(task=self.task, exams=len(self.exams), left_out=self.left_out)


def select(store: ExamStore, owner: str, task: Task, *, phantoms: bool) -> DatasetSelection:
    """Choose a task's reviewed exams. Of one recording's exams, the latest labels count."""
    _sheet_of(task)  # A task without one is refused even before it has reviews.
    reviewed = sorted(_reviewed(store, owner, task), key=lambda one: one.review.created_at)
    # A code holds for every exam of the same files, and names a patient by their oldest exam.
    codes = {one.fingerprint: one.code for one in reviewed if one.code}
    newest_first = sorted(reviewed, key=lambda one: one.ref, reverse=True)
    patients = {
        codes[one.fingerprint]: one.ref.id for one in newest_first if one.fingerprint in codes
    }
    exams, left_out, seen = [], Counter[str](), set[str]()
    for one in reversed(reviewed):
        ref, record, review, facts = one.ref, one.record, one.review, one.facts
        if one.fingerprint in seen:
            left_out["a later review of the same recording counts"] += 1
        elif reason := _why_left_out(store, ref, record, review, facts, phantoms):
            left_out[reason] += 1
        else:
            assert review.findings
            assert facts
            patient = f"patient-{patients.get(codes.get(one.fingerprint, ''), ref.id)}"
            findings, assessment = review.findings, review.assessment
            exams.append(ReviewedExam(ref, record, findings, facts.is_stills, patient, assessment))
        # A rejection is of one answer, so it leaves the labels of another exam as they are.
        if review.findings:
            seen.add(one.fingerprint)
    return DatasetSelection(task, sorted(exams, key=lambda exam: exam.ref), left_out)


class _Candidate(NamedTuple):
    ref: Ref
    record: ExamRecord
    review: ReviewRecord
    facts: UploadFacts | None
    code: str

    @property
    def fingerprint(self) -> str:
        return self.facts.fingerprint if self.facts else self.ref.id


def _reviewed(store: ExamStore, owner: str, task: Task) -> Iterator[_Candidate]:
    for ref, record in store.records(owner):
        if record.task is task and (review := store.latest_review(ref)):
            with suppress(NotFoundError):  # It was erased meanwhile.
                code = unicodedata.normalize("NFKC", store.patient_code(ref, record)).casefold()
                yield _Candidate(ref, record, review, store.upload_facts(ref, record), code)


def _sheet_of(task: Task) -> LabelSheet:
    if sheet := TASKS[task].sheet:
        return sheet
    raise InputError(f"Reviewed {task} exams can't be exported as a dataset.")


def _why_left_out(
    store: ExamStore,
    ref: Ref,
    record: ExamRecord,
    review: ReviewRecord,
    facts: UploadFacts | None,
    phantoms: bool,
) -> str | None:
    # Only an assessment lets such an exam be reviewed, so no other result needs to be read.
    outcome = store.outcome(ref, record) if review.assessment else None
    if outcome and not store.is_assessed(ref, outcome):
        return "not assessed by the model"
    if review.findings is None:
        return "rejected"
    if review.by_phantom_model and not phantoms:
        return "answered by a phantom model"
    if record.upload is None:
        return "a live stream, whose frames are not stored"
    if facts is None or not store.has_upload(ref, record):
        return "the recording is past its retention, and erased"
    if not (facts.is_stills or facts.states_duration):
        return "a video that doesn't state its length"
    if facts.is_in_parts:
        return "a video in several files, where a label sheet names one"
    return _sheet_of(record.task).why_unfit(review.findings, facts.is_stills)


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


def zipped(
    selection: DatasetSelection,
    store: ExamStore,
    scratch: Scratch,
    before_each: Callable[[Ref], None],
    give_way: Callable[[], None],
) -> Iterator[bytes]:
    """Yield a ZIP file as it is made, with the recordings, labels and model's answers."""
    buffer, text = _ZipBuffer(), io.StringIO()
    columns = ("recording", "patient", *_sheet_of(selection.task).columns)
    sheet = csv.DictWriter(text, columns, extrasaction="ignore")
    sheet.writeheader()
    with ZipFile(buffer, "w") as archive:
        for exam in selection.exams:
            before_each(exam.ref)
            # An exam that is erased meanwhile gets no rows.
            with suppress(NotFoundError, FileNotFoundError):
                rows: list[Row] = []
                for _ in _add_exam(exam, store, scratch, archive, rows):
                    give_way()
                    yield buffer.take()
                sheet.writerows(rows)
        archive.writestr("labels.csv", text.getvalue())
    yield buffer.take()


def _add_exam(
    exam: ReviewedExam,
    store: ExamStore,
    scratch: Scratch,
    archive: ZipFile,
    rows: list[Row],
) -> Iterator[None]:
    """Add one exam without its withheld frames, and pause after each chunk or frame."""
    result = store.parsed_result(exam.ref, exam.record)
    is_withheld = is_withheld_in(result)
    common: Row = {"patient": exam.patient, "exam": f"exam-{exam.ref.id}"}
    if terms := TASKS[exam.record.task].assessment:
        common |= terms.cells(exam.assessment)
    names: dict[int, str] = {}
    label_rows = _sheet_of(exam.record.task).rows
    with store.upload(exam.ref, exam.record) as folder, scratch.folder() as drafts:
        for position, labels in label_rows(
            exam.findings, result, exam.record.options, exam.is_stills
        ):
            if exam.is_stills and is_withheld(position):
                continue
            if position not in names:
                path = folder / f"{position:06d}"
                if withheld_of(result) and not exam.is_stills:
                    scratch.require_room(0)
                    video, path = open_video([path]), drafts / path.name
                    fps = max(exam.record.options.fps or 0, _BLANKED_FPS)
                    yield from write_blanked_video(video, path, fps, is_withheld)
                names[position] = f"recordings/{exam.ref.id}-{position + 1}.{_suffix(path)}"
                yield from _copy(path, archive, names[position])
            rows.append({"recording": names[position], **common, **labels})
    archive.writestr(f"answers/{exam.ref.id}.json", result.model_dump_json())


def _copy(path: Path, archive: ZipFile, name: str) -> Iterator[None]:
    entry = ZipInfo.from_file(path, name, strict_timestamps=False)
    with path.open("rb") as source, archive.open(entry, "w") as target:
        while chunk := source.read(_CHUNK_BYTES):
            target.write(chunk)
            yield


def _suffix(path: Path) -> str:
    """Guess a suffix for people, since the name was not kept. Training goes by the content."""
    with path.open("rb") as file:
        head = file.read(132)
    if is_dicom(head):
        return "dcm"
    video = next((suffix for mark, suffix in _VIDEO_MARKS.items() if mark in head[:12]), "video")
    return (image_format(head) or video).lower()
