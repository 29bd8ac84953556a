"""Keeps exams. Storage is the truth, and processes agree through it without locks.

    exams/OWNER/ID/exam.json       the record
    exams/OWNER/ID/patient/NAME    the patient and the order
    exams/OWNER/ID/uploads/NAME/   the files, until the retention period ends
    exams/OWNER/ID/attempt.json    progress
    exams/OWNER/ID/answers/NAME/   the result and its pictures
    exams/OWNER/ID/previews/NAME/  that answer's small frames, for as long as the files
    exams/OWNER/ID/outcome.json    which answer counts
    exams/OWNER/ID/reviews/NAME    the clinicians' reviews, in order
    keys/OWNER/HASH                the id that an Idempotency-Key leads to

Markers, each named ID.OWNER, say what is left to do if a process dies:

    pending/    it has to be analysed
    retained/   its upload has yet to be erased
    arriving/   it is being stored, until the time that the marker holds
    erasing/    it is being erased
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from pydantic import ValidationError

from scopewise_media.recording import open_recording
from scopewise_media.withholding import is_withheld_in
from scopewise_schemas.errors import InputError
from scopewise_schemas.exams import Previews
from scopewise_schemas.patients import Patient
from scopewise_schemas.results import Result
from scopewise_schemas.reviews import Verdict
from scopewise_service.errors import ConflictError, DamagedError, NotFoundError
from scopewise_service.exams.index import FAILED, ExamIndex, task_list, verdict_list
from scopewise_service.exams.patients import stated_in
from scopewise_service.exams.records import (
    INDEX_FILE,
    PICTURES_FILE,
    RESULT,
    Attempt,
    ExamOutcome,
    ExamRecord,
    PatientRecord,
    PreviewIndex,
    ReviewRecord,
    UploadFacts,
    facts_of,
)
from scopewise_service.ids import Ref, ids_among, key_of, new_id, refs_among
from scopewise_service.storage.files import Files, dump

RESULT_FILE = "result.json"
EXAMS_PATH = "/v1/exams"
PNG_END = b"IEND\xaeB`\x82"
NO_EXAM = "There is no exam with that id."

ENDED, REVIEWED, CORRECTED = "ended", "reviewed", "corrected"
Listener = Callable[[Ref, str, str], None]
"""It is told of an event and its name *before* the fact is stored, which may then never be. The
name is a review's, or a correction's revision."""
DAMAGED_OUTCOME = ExamOutcome(
    error="The exam's stored answer is damaged. Run the exam again, or restore it from a backup."
)

_RESULT_HEAD_BYTES = 256
_LONGEST_PARSED = 2**18
"""A result of this many bytes is parsed in less time than a live frame takes."""
_ARRIVAL_S, _SLOWEST_BYTES_A_SECOND = 600, 10**6
"""An exam that takes longer than these allow to store is taken for a dead server's."""


class DamagedRecordError(NotFoundError):
    """Without its record there is nothing to say of an exam, so its routes answer 404."""

    code = "damaged"


class ExamStore:
    """Adds, reads and ends exams in storage. Every method blocks."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self.listeners: list[Listener] = []
        # A result takes too long to parse for each picture of a scrub.
        self._is_withheld_in = lru_cache(16)(
            lambda ref: is_withheld_in(self.parsed_result(ref, self.record(ref)))
        )

    # Adding

    def reserve(self, owner: str, key: str | None) -> Ref:
        """Return a new id, or the one that this idempotency key was first given."""
        if key is None:
            return Ref(new_id(), owner)
        self._files.create(path := f"keys/{owner}/{key}", new_id().encode())
        ref = Ref(self._files.read(path).decode(errors="replace"), owner)
        if ref.is_well_formed:
            return ref
        self._files.note_damage(path)
        # Its exam still knows the key, and must not be made a second time.
        ref = next(
            (known for known, record in self.records(owner) if record.idempotency_key == key),
            Ref(new_id(), owner),
        )
        self._files.write(path, ref.id.encode())
        self._files.damaged.discard(path)
        return ref

    def knows(self, owner: str, key: str) -> bool:
        return self._files.exists(f"keys/{owner}/{key}")

    def add(
        self, ref: Ref, record: ExamRecord, draft: Path, patient: Patient | None = None
    ) -> ExamRecord:
        """Keep a draft as an exam's upload, or as its answer if it has an outcome already.

        Returns the record that counts, which is an earlier one if the id was taken.
        """
        folder = (
            f"answers/{record.outcome.answer}" if record.outcome else f"uploads/{record.upload}"
        )
        size = sum(path.stat().st_size for path in draft.iterdir())
        deadline = time.time() + _ARRIVAL_S + size / _SLOWEST_BYTES_A_SECOND
        self._files.write(f"arriving/{ref}", str(deadline).encode())
        try:
            self._files.move_in(key_of(ref, folder), draft)
            if patient and patient.patient_fields:
                stored = PatientRecord(format=1, **patient.patient_fields)
                self._files.write(_patient_key(ref, record), dump(stored))
            index = self.index(ref.owner)
            index.add(ref.id, patient or Patient(), next(iter(record.lineage), None))
            index.enlist(task_list(record.task), ref.id)
            if record.outcome:
                self._announce(ref, ENDED)
            else:
                self._files.write(f"pending/{ref}")
            self._files.create(key_of(ref, "exam.json"), dump(record))
        finally:
            # Only storage knows, since a write that failed may have happened all the same.
            kept = self._files.load(key_of(ref, "exam.json"), ExamRecord)
            if not kept or (kept.upload, kept.outcome) != (record.upload, record.outcome):
                self._files.remove_folder(key_of(ref, folder))
                self._files.remove(_patient_key(ref, record))
        self._files.remove(f"arriving/{ref}")
        if kept is None:
            raise NotFoundError(NO_EXAM)
        return kept

    # Reading

    def index(self, owner: str) -> ExamIndex:
        return ExamIndex(self._files, owner)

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

    def result(self, ref: Ref, outcome: ExamOutcome) -> bytes:
        """Return the result as JSON. Parsing hours of steps would hold up every stream here."""
        key = key_of(ref, f"answers/{outcome.answer}/{RESULT_FILE}")
        try:
            content = self._files.read(key)
            if len(content) <= _LONGEST_PARSED or not _looks_whole(content):
                RESULT.validate_json(content)
        except (FileNotFoundError, ValidationError):
            if not self.exists(ref):
                raise NotFoundError(NO_EXAM) from None
            raise self._files.note_damage(key) from None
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

    def picture(self, ref: Ref, name: str) -> bytes:
        outcome = self.outcome(ref, self.record(ref))
        folder = key_of(ref, f"answers/{outcome and outcome.answer}")
        if name.endswith(".png") and name in self._files.names(folder):
            with suppress(FileNotFoundError):
                if (png := self._files.read(f"{folder}/{name}")).endswith(PNG_END):
                    return png
                raise self._files.note_damage(f"{folder}/{name}")
        raise NotFoundError("The exam has no picture of that name. Its result lists them.")

    def list_previews(self, ref: Ref) -> Previews:
        index = self._files.load(self._previews(ref) + INDEX_FILE, PreviewIndex)
        if not index:
            return Previews(times_s=[])
        shown = self._shown(ref, index)
        crops = [index.crops[place] for place in shown] if index.crops else []
        return Previews(times_s=[index.times_s[place] for place in shown], crops=crops)

    def preview(self, ref: Ref, number: int) -> bytes:
        folder = self._previews(ref)
        index = self._files.load(folder + INDEX_FILE, PreviewIndex)
        if index and 0 <= number < len(shown := self._shown(ref, index)):
            start, end = index.offsets[shown[number] : shown[number] + 2]
            with suppress(FileNotFoundError):
                if len(jpeg := self._files.read_part(folder + PICTURES_FILE, start, end)) == (
                    end - start
                ):
                    return jpeg
                raise self._files.note_damage(folder + PICTURES_FILE)
        raise NotFoundError("The exam has no preview of that number.")

    def _shown(self, ref: Ref, index: PreviewIndex) -> Sequence[int]:
        """Return the places of an index's pictures that are not withheld."""
        if index.screened:
            return range(len(index.times_s))
        is_withheld = self._is_withheld_in(ref)
        return [place for place, time_s in enumerate(index.times_s) if not is_withheld(time_s)]

    def _previews(self, ref: Ref) -> str:
        outcome = self.outcome(ref, self.record(ref))
        return key_of(ref, f"previews/{outcome and outcome.answer}") + "/"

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

    # The patient

    def patient(self, ref: Ref, record: ExamRecord) -> PatientRecord:
        """Return an exam's patient. One from before patients were kept has that of its files."""
        stored = self._files.load(_patient_key(ref, record), PatientRecord)
        return stored or PatientRecord(format=1, **stated_in(record.study).patient_fields)

    def correct_patient(self, ref: Ref, record: ExamRecord, patient: Patient) -> None:
        revision = 1
        with suppress(DamagedError):  # A correction mends it.
            before = self.patient(ref, record)
            if before.patient_fields == patient.patient_fields:
                return
            revision += before.revision
        stored = PatientRecord(format=1, revision=revision, **patient.patient_fields)
        with self.unless_erased(ref, patient):
            index = self.index(ref.owner)
            index.add(ref.id, patient)
            self._announce(ref, CORRECTED, str(revision))
            self._files.write(_patient_key(ref, record), dump(stored))
            # Another correction may have come meanwhile, and the last one counts.
            while True:
                index.keep_only(ref.id, patient)
                index.add(ref.id, now := self.patient(ref, record))
                if now.patient_fields == patient.patient_fields:
                    break
                patient = now

    # Reviewing

    def add_review(self, ref: Ref, review: ReviewRecord) -> None:
        with self.unless_erased(ref):
            index, name = self.index(ref.owner), new_id()
            index.enlist(verdict_list(review.verdict), ref.id)
            self._announce(ref, REVIEWED, name)
            self._files.write(key_of(ref, f"reviews/{name}.json"), dump(review))
            listed = None
            # Another review may have come meanwhile, and the last one counts.
            while (latest := self.latest_review(ref)) and latest.verdict is not listed:
                listed = latest.verdict
                index.enlist(verdict_list(listed), ref.id)
                index.unlist((verdict_list(one) for one in Verdict if one is not listed), ref.id)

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

    # Working

    def pending(self) -> list[Ref]:
        """List the exams that have yet to be analysed, the oldest first."""
        return refs_among(self._files.names("pending"))

    def upload(self, ref: Ref, record: ExamRecord) -> AbstractContextManager[Path]:
        return self._files.local_folder(key_of(ref, f"uploads/{record.upload}"))

    def save_attempt(self, ref: Ref, attempt: Attempt) -> None:
        self._files.write(key_of(ref, "attempt.json"), dump(attempt))

    def finish(
        self, ref: Ref, result: Result, pictures: Mapping[str, bytes], previews: Path
    ) -> bool:
        """Store a result, and take over the draft `previews`. Return whether it was the first."""
        images = [
            image.model_copy(update={"url": f"{EXAMS_PATH}/{ref.id}/images/{image.url}"})
            for image in result.images
        ]
        result, outcome = result.model_copy(update={"images": images}), ExamOutcome(answer=new_id())
        folder = key_of(ref, f"answers/{outcome.answer}")
        for name, content in {**pictures, RESULT_FILE: RESULT.dump_json(result)}.items():
            self._files.write(f"{folder}/{name}", content)
        self._files.move_in(key_of(ref, f"previews/{outcome.answer}"), previews)
        if not (first := self._end(ref, outcome)):
            self._files.remove_folder(folder)
            self._files.remove_folder(key_of(ref, f"previews/{outcome.answer}"))
        return first

    def fail(self, ref: Ref, error: str) -> bool:
        return self._end(ref, ExamOutcome(error=error))

    def _end(self, ref: Ref, outcome: ExamOutcome) -> bool:
        self._announce(ref, ENDED)
        return self._files.create(key_of(ref, "outcome.json"), dump(outcome))

    def settle(self, ref: Ref) -> None:
        """Update the markers after an attempt, and erase what it wrote into a deleted exam."""
        # The order matters: an arriving exam has its record before it loses its marker.
        is_arriving = self._files.exists(f"arriving/{ref}")
        if not self.exists(ref):
            if is_arriving:
                return
            self.remove_files(ref)
        elif (outcome := self._last_outcome(ref)) is not None:
            with suppress(NotFoundError), self.unless_erased(ref):
                if not outcome.answer:
                    self.index(ref.owner).enlist(FAILED, ref.id)
                self._files.write(f"retained/{ref}")
        else:
            return
        self._files.remove(f"pending/{ref}")

    def restore_markers(self, ref: Ref, *, has_ended: bool) -> None:
        """Mark an exam that came from a backup, so that it is analysed and its upload expires."""
        if not has_ended:
            self._files.touch(f"pending/{ref}")
        elif self._files.exists(key_of(ref, "uploads")):
            self._files.touch(f"retained/{ref}", synced=False)

    def _last_outcome(self, ref: Ref) -> ExamOutcome | None:
        """Return how an exam has ended. One whose record is damaged can never begin."""
        try:
            return self.outcome(ref, self.record(ref))
        except NotFoundError:
            return DAMAGED_OUTCOME

    # Erasing

    @contextmanager
    def unless_erased(self, ref: Ref, patient: Patient | None = None) -> Iterator[None]:
        """Write into an exam. If it is erased meanwhile, erase that too, and say so."""
        try:
            yield
        finally:
            if not self.exists(ref):
                self.remove_files(ref, patient)
                raise NotFoundError(NO_EXAM) from None

    def remove_files(self, ref: Ref, patient: Patient | None = None) -> None:
        """Remove all that is left of an exam whose record is gone."""
        self.index(ref.owner).remove(ref.id, patient)
        self._files.remove_folder(key_of(ref))
        self._files.remove(f"retained/{ref}")

    def _announce(self, ref: Ref, event: str, name: str = "") -> None:
        for listener in self.listeners:
            listener(ref, event, name)


def _patient_key(ref: Ref, record: ExamRecord) -> str:
    return key_of(ref, f"patient/{record.arrival}.json")


def _looks_whole(result: bytes) -> bool:
    """Tell in milliseconds that a long result is neither cut short, zeroed, nor other JSON."""
    return (
        result.endswith(b"}")
        and result.count(b"{") == result.count(b"}")
        and b"\0" not in result
        and b'"assessed":' in result
    )
