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

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from scopewise_schemas.patients import Patient
from scopewise_schemas.results import Result
from scopewise_schemas.reviews import Verdict
from scopewise_service.errors import DamagedError, NotFoundError
from scopewise_service.exams.index import FAILED, ExamIndex, task_list, verdict_list
from scopewise_service.exams.pictures import ExamPictures
from scopewise_service.exams.reader import (
    DAMAGED_OUTCOME,
    NO_EXAM,
    RESULT_FILE,
    DamagedRecordError,
    ExamReader,
    patient_key,
)
from scopewise_service.exams.records import (
    RESULT,
    Attempt,
    ExamOutcome,
    ExamRecord,
    PatientRecord,
    ReviewRecord,
)
from scopewise_service.ids import Ref, key_of, new_id, refs_among
from scopewise_service.storage.files import Files, dump

__all__ = ["DAMAGED_OUTCOME", "NO_EXAM", "RESULT_FILE", "DamagedRecordError", "ExamStore"]

EXAMS_PATH = "/v1/exams"

ENDED, REVIEWED, CORRECTED = "ended", "reviewed", "corrected"
Listener = Callable[[Ref, str, str], None]
"""It is told of an event and its name *before* the fact is stored, which may then never be. The
name is a review's, or a correction's revision."""

_ARRIVAL_S, _SLOWEST_BYTES_A_SECOND = 600, 10**6


def longest_arrival_s(size: int) -> float:
    """Return the time after which files that are still being stored count as a dead server's."""
    return _ARRIVAL_S + size / _SLOWEST_BYTES_A_SECOND


def stored_key(idempotency_key: str) -> str:
    return hashlib.sha256(idempotency_key.encode()).hexdigest()


class ExamStore(ExamReader):
    """Adds, changes and ends exams in storage. Every method blocks."""

    def __init__(self, files: Files) -> None:
        super().__init__(files)
        self.pictures = ExamPictures(files, self)
        self.listeners: list[Listener] = []

    def index(self, owner: str) -> ExamIndex:
        return ExamIndex(self._files, owner)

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
        deadline = time.time() + longest_arrival_s(size)
        self._files.write(f"arriving/{ref}", str(deadline).encode())
        try:
            self._files.move_in(key_of(ref, folder), draft)
            if patient and patient.patient_fields:
                stored = PatientRecord(format=1, **patient.patient_fields)
                self._files.write(patient_key(ref, record), dump(stored))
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
                self._files.remove(patient_key(ref, record))
        self._files.remove(f"arriving/{ref}")
        if kept is None:
            raise NotFoundError(NO_EXAM)
        return kept

    # Correcting and reviewing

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
            self._files.write(patient_key(ref, record), dump(stored))
            # Another correction may have come meanwhile, and the last one counts.
            while True:
                index.keep_only(ref.id, patient)
                index.add(ref.id, now := self.patient(ref, record))
                if now.patient_fields == patient.patient_fields:
                    break
                patient = now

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

    # Working

    def pending(self) -> list[Ref]:
        """List the exams that have yet to be analysed, the oldest first."""
        return refs_among(self._files.names("pending"))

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
