"""Reads exams from storage, whose layout `store.py` describes, and notices damaged files."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from pydantic import ValidationError

from scopewise_media.recording import open_recording
from scopewise_schemas.errors import InputError
from scopewise_schemas.results import Result
from scopewise_service.errors import ConflictError, DamagedError, NotFoundError
from scopewise_service.exams.patients import mentions_patient, stated_in
from scopewise_service.exams.records import (
    LONGEST_PARSED_HERE,
    RESULT,
    Attempt,
    ExamOutcome,
    ExamRecord,
    PatientRecord,
    ReviewRecord,
    UploadFacts,
    facts_of,
)
from scopewise_service.ids import Ref, ids_among, key_of
from scopewise_service.storage.files import Files

RESULT_FILE = "result.json"
NO_EXAM = "There is no exam with that id."
DAMAGED_OUTCOME = ExamOutcome(
    error="The exam's stored answer is damaged. Run the exam again, or restore it from a backup."
)

_RESULT_HEAD_BYTES = 256


class DamagedRecordError(NotFoundError):
    """Without its record there is nothing to say of an exam, so its routes answer 404."""

    code = "damaged"


class ExamReader:
    """Changes nothing. Every method blocks."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def owners(self) -> list[str]:
        return [name for name in self._files.names("exams") if not name.startswith(".")]

    def ids(self, owner: str) -> list[str]:
        """List an owner's folders, the oldest first. One may be still arriving, or half erased."""
        return ids_among(self._files.names(f"exams/{owner}"))

    def exists(self, ref: Ref) -> bool:
        return ref.is_well_formed and self._files.exists(key_of(ref, "exam.json"))

    def record(self, ref: Ref) -> ExamRecord:
        try:
            record = ref.is_well_formed and self._files.load(key_of(ref, "exam.json"), ExamRecord)
        except DamagedError:
            raise DamagedRecordError(
                "The exam's record is damaged, or of a newer format."
            ) from None
        if not record:
            raise NotFoundError(NO_EXAM)
        return record

    def records(self, owner: str, before: str | None = None) -> Iterator[tuple[Ref, ExamRecord]]:
        """Yield an owner's exams one at a time, the newest first."""
        for exam_id in reversed(self.ids(owner)):
            if before is None or exam_id < before:
                with suppress(NotFoundError):
                    yield Ref(exam_id, owner), self.record(Ref(exam_id, owner))

    def outcome(self, ref: Ref, record: ExamRecord) -> ExamOutcome | None:
        try:
            return record.outcome or self._files.load(key_of(ref, "outcome.json"), ExamOutcome)
        except DamagedError:
            return DAMAGED_OUTCOME

    def attempt(self, ref: Ref) -> Attempt:
        with suppress(DamagedError):  # The next attempt writes it anew.
            return self._files.load(key_of(ref, "attempt.json"), Attempt) or Attempt()
        return Attempt()

    def lineage(self, ref: Ref, record: ExamRecord) -> list[str]:
        """List the exams that led to a rerun, the first one first."""
        later: list[str] = []
        with suppress(NotFoundError):  # An older record names only the one before it.
            while record.rerun_of and not record.lineage and record.rerun_of not in later:
                later.insert(0, record.rerun_of)
                record = self.record(Ref(record.rerun_of, ref.owner))
        return [*record.lineage, *later]

    # The result

    def result(self, ref: Ref, outcome: ExamOutcome) -> bytes:
        """Return the result as JSON. Parsing hours of steps would hold up every stream here."""
        key = key_of(ref, f"answers/{outcome.answer}/{RESULT_FILE}")
        try:
            content = self._files.read(key)
            if len(content) <= LONGEST_PARSED_HERE or not _looks_whole(content):
                RESULT.validate_json(content)
        except (FileNotFoundError, ValidationError):
            if not self.exists(ref):
                raise NotFoundError(NO_EXAM) from None
            raise self._files.note_damage(key) from None
        if len(content) <= LONGEST_PARSED_HERE:
            self._files.damaged.discard(key)  # It may have been restored.
        return content

    def is_assessed(self, ref: Ref, outcome: ExamOutcome) -> bool:
        """Tell from the result's start, where the field stands unless findings come first."""
        with suppress(FileNotFoundError):
            key = key_of(ref, f"answers/{outcome.answer}/{RESULT_FILE}")
            return b'"assessed":false' not in self._files.read_part(key, 0, _RESULT_HEAD_BYTES)
        return False

    def parsed_result(self, ref: Ref, record: ExamRecord) -> Result:
        outcome = self.outcome(ref, record)
        if not (outcome and outcome.answer):
            raise ConflictError("The exam has no result: it has failed, or has not ended.")
        try:
            return RESULT.validate_json(self.result(ref, outcome))
        except ValidationError:
            key = key_of(ref, f"answers/{outcome.answer}/{RESULT_FILE}")
            raise self._files.note_damage(key) from None

    # The upload

    def upload(self, ref: Ref, record: ExamRecord) -> AbstractContextManager[Path]:
        return self._files.local_folder(key_of(ref, f"uploads/{record.upload}"))

    def has_upload(self, ref: Ref, record: ExamRecord) -> bool:
        return bool(self._files.names(key_of(ref, f"uploads/{record.upload}")))

    def link_upload(self, ref: Ref, record: ExamRecord, draft: Path) -> bool:
        """Link the exam's files into a draft, at no cost in room. Return False if they are gone."""
        with suppress(FileNotFoundError), self.upload(ref, record) as folder:
            for path in folder.iterdir():
                (draft / path.name).hardlink_to(path)
            return any(draft.iterdir())
        return False

    def upload_facts(self, ref: Ref, record: ExamRecord) -> UploadFacts | None:
        if record.facts is None and self.has_upload(ref, record):
            with suppress(InputError, FileNotFoundError), self.upload(ref, record) as folder:
                files = sorted(folder.iterdir())
                return facts_of(open_recording(files), files)
        return record.facts

    # The patient and the reviews

    def patient(self, ref: Ref, record: ExamRecord) -> PatientRecord:
        """Return an exam's patient. One from before patients were kept has that of its files."""
        stored = self._files.load(patient_key(ref, record), PatientRecord)
        return stored or PatientRecord(format=1, **stated_in(record.study).patient_fields)

    def mentions_patient(self, ref: Ref, patient_id: str) -> bool:
        """Tell whether an exam is this patient's, from what is left of its damaged files."""
        names = (f"patient/{name}" for name in self._files.names(key_of(ref, "patient")))
        for name in ("exam.json", *names):
            with suppress(FileNotFoundError):
                if mentions_patient(self._files.read(key_of(ref, name)), patient_id):
                    return True
        return False

    def review_names(self, ref: Ref) -> list[str]:
        """List the names of an exam's reviews, the oldest first."""
        names = self._files.names(key_of(ref, "reviews"))
        return ids_among([name.removesuffix(".json") for name in names])

    def review(self, ref: Ref, name: str) -> ReviewRecord | None:
        return self._files.load(key_of(ref, f"reviews/{name}.json"), ReviewRecord)

    def reviews(self, ref: Ref) -> Iterator[ReviewRecord]:
        """Yield the reviews that can be read, one at a time, the newest first."""
        for name in reversed(self.review_names(ref)):
            with suppress(DamagedError):
                yield from filter(None, [self.review(ref, name)])

    def latest_review(self, ref: Ref) -> ReviewRecord | None:
        """Return the review that counts. If it is damaged, an earlier one must not stand in."""
        names = self.review_names(ref)
        return self.review(ref, names[-1]) if names else None

    def patient_code(self, ref: Ref, record: ExamRecord) -> str:
        """Return the latest code among the exam's reviews, or else those of the exam it reruns."""
        kept = ""
        with suppress(NotFoundError):  # An earlier exam may have been erased.
            while True:
                if code := next((one.patient for one in self.reviews(ref) if one.patient), ""):
                    return code
                kept = kept or record.patient
                if not record.rerun_of:
                    break
                record = self.record(ref := Ref(record.rerun_of, ref.owner))
        return kept


def patient_key(ref: Ref, record: ExamRecord) -> str:
    return key_of(ref, f"patient/{record.arrival}.json")


def _looks_whole(result: bytes) -> bool:
    """Tell in milliseconds that a long result is neither cut short, zeroed, nor other JSON."""
    return (
        result.endswith(b"}")
        and result.count(b"{") == result.count(b"}")
        and b"\0" not in result
        and b'"assessed":' in result
    )
