"""Renders an exam's result for people and for other systems. It knows no HTTP or storage."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pkgutil import resolve_name
from uuid import UUID, uuid5

from scopewise_schemas.reports import ReportFormat
from scopewise_schemas.results import Result
from scopewise_schemas.reviews import Review, ReviewSummary, Verdict
from scopewise_service.exams.patients import stated_in
from scopewise_service.exams.records import PatientRecord, Study
from scopewise_service.tasks import assessment_entries, summarise, summarise_review
from scopewise_service.tasks.base import LOCAL_SCHEME, CodedEntry, ResultSummary

_RESEARCH = "It comes from research software, which is no medical device."
DISCLAIMER = f"Preliminary and machine-made. No clinician has verified this report. {_RESEARCH}"
_UNCHANGED = "The model's answer is machine-made, and no review has changed it."
_TYPED_NAME = "A reviewer's name is no signature."
_VERIFIED_NAME = "Signing in has verified the reviewer's name, but the report bears no signature."
_PATIENT_LABELS = {
    "patient_name": "Patient",
    "patient_id": "Patient ID",
    "birth_date": "Born",
    "accession": "Accession",
    "operator": "Operator",
}
_WRITERS = {
    ReportFormat.HTML: "documents:render_html",
    ReportFormat.CSV: "documents:render_csv",
    ReportFormat.FHIR: "fhir:render_fhir",
    ReportFormat.DICOM: "dicom:render_dicom",
    ReportFormat.PDF: "pdf:render_pdf",
}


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
    damaged_reviews: int = 0
    """These earlier ones can't be read, but have made their versions."""
    patient_record: PatientRecord | None = None
    """By default, the patient and the order are those that `study` states."""

    @cached_property
    def subject(self) -> PatientRecord:
        stated = stated_in(self.study).patient_fields
        return self.patient_record or PatientRecord(format=1, **stated)

    @property
    def patient_entries(self) -> list[tuple[str, str]]:
        """Give the known fields of the patient and the order, each with its label."""
        known = self.subject.patient_fields
        return [(text, str(known[name])) for name, text in _PATIENT_LABELS.items() if name in known]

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
        return len(self.reviews) + self.damaged_reviews + 1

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
        if not self.reviews:
            return DISCLAIMER
        name = _VERIFIED_NAME if self.reviews[0].signed_in_as else _TYPED_NAME
        return f"{_UNCHANGED} {name} {_RESEARCH}"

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

    def revised_id_of(self, part: str, version: int = 1) -> UUID:
        """Return the id of a part that names the patient, which a correction makes anew."""
        if not self.subject.revision:
            return self.id_of(part, version)
        # Two corrections at once get the same revision, so the fields count too.
        return self.id_of(f"{part}/{self.subject.revision}/{self._patient_key()}", version)

    @property
    def study_id(self) -> UUID:
        """Return the id of the study for files that state none. Two patients never share one."""
        return self.id_of(f"study{self._patient_key(without='operator')}")

    def _patient_key(self, without: str = "") -> str:
        fields = self.subject.patient_fields.items()
        return "".join(f"\\{name}={value}" for name, value in fields if name != without)


def render(report: ExamReport, form: ReportFormat) -> bytes:
    """Write any report but `mp4`, which needs the recording and a file: see `write_video_report`.

    A format's module is imported on first use, since highdicom takes a second.
    """
    write: Callable[[ExamReport], bytes] = resolve_name(f"{__package__}.{_WRITERS[form]}")
    return write(report)
