"""Exams in storage. Storage is the truth, and processes agree through it without locks."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from scopewise_media.recording import open_recording
from scopewise_schemas.errors import InputError
from scopewise_schemas.results import Result
from scopewise_service.errors import ConflictError, NotFoundError
from scopewise_service.exams.facts import facts_of
from scopewise_service.exams.layout import key_of
from scopewise_service.exams.previews import INDEX_FILE, PICTURES_FILE
from scopewise_service.exams.records import (
    Attempt,
    Outcome,
    PreviewIndex,
    Record,
    ReviewRecord,
    UploadFacts,
)
from scopewise_service.ids import Ref, new_id, refs_among
from scopewise_service.storage.files import Files, dump

logger = logging.getLogger(__name__)

RESULT_FILE = "result.json"
EXAMS_PATH = "/v1/exams"
NO_EXAM = "There is no exam with that id."

_RESULT: TypeAdapter[Result] = TypeAdapter(Result)
_ARRIVAL_S, _SLOWEST_BYTES_A_SECOND = 600, 10**6
"""An exam that takes longer than these allow to store is taken for a dead server's."""


class ExamStore:
    """Every method blocks."""

    def __init__(self, files: Files) -> None:
        self._files = files

    # Adding

    def reserve(self, owner: str, key: str | None) -> Ref:
        """A new id, or the one that this idempotency key was first given."""
        if key is None:
            return Ref(new_id(), owner)
        self._files.create(f"keys/{owner}/{key}", new_id().encode())
        return Ref(self._files.read(f"keys/{owner}/{key}").decode(), owner)

    def knows(self, owner: str, key: str) -> bool:
        return self._files.exists(f"keys/{owner}/{key}")

    def add(self, ref: Ref, record: Record, draft: Path) -> Record:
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
            self._files.adopt(key_of(ref, folder), draft)
            if not record.outcome:
                self._files.write(f"pending/{ref}")
            self._files.create(key_of(ref, "exam.json"), dump(record))
        finally:
            # Only storage knows, since a write that failed may have happened all the same.
            kept = self._files.load(key_of(ref, "exam.json"), Record)
            if not kept or (kept.upload, kept.outcome) != (record.upload, record.outcome):
                self._files.remove_folder(key_of(ref, folder))
        self._files.remove(f"arriving/{ref}")
        if kept is None:
            raise NotFoundError(NO_EXAM)
        return kept

    # Reading

    def exists(self, ref: Ref) -> bool:
        return ref.is_well_formed and self._files.exists(key_of(ref, "exam.json"))

    def record(self, ref: Ref) -> Record:
        try:
            record = ref.is_well_formed and self._files.load(key_of(ref, "exam.json"), Record)
        except ValidationError:
            logger.warning("An exam's record can't be read", extra={"exam": ref.id})
            raise NotFoundError("The exam's record is damaged, or of a newer format.") from None
        if not record:
            raise NotFoundError(NO_EXAM)
        return record

    def records(self, owner: str, before: str | None = None) -> Iterator[tuple[Ref, Record]]:
        """The newest first, read one at a time."""
        for exam_id in reversed(self._files.names(f"exams/{owner}")):
            if before is None or exam_id < before:
                with suppress(NotFoundError):
                    yield Ref(exam_id, owner), self.record(Ref(exam_id, owner))

    def outcome(self, ref: Ref, record: Record) -> Outcome | None:
        return record.outcome or self._files.load(key_of(ref, "outcome.json"), Outcome)

    def attempt(self, ref: Ref) -> Attempt:
        return self._files.load(key_of(ref, "attempt.json"), Attempt) or Attempt()

    def result(self, ref: Ref, outcome: Outcome) -> bytes:
        """As JSON. Parsing hours of steps would hold up every stream of the process."""
        try:
            return self._files.read(key_of(ref, f"answers/{outcome.answer}/{RESULT_FILE}"))
        except FileNotFoundError:
            raise NotFoundError(NO_EXAM) from None

    def parsed_result(self, ref: Ref, record: Record) -> Result:
        outcome = self.outcome(ref, record)
        if not (outcome and outcome.answer):
            raise ConflictError("The exam has no result: it has failed, or has not ended.")
        return _RESULT.validate_json(self.result(ref, outcome))

    def picture(self, ref: Ref, name: str) -> bytes:
        outcome = self.outcome(ref, self.record(ref))
        folder = key_of(ref, f"answers/{outcome and outcome.answer}")
        if name.endswith(".png") and name in self._files.names(folder):
            with suppress(FileNotFoundError):
                return self._files.read(f"{folder}/{name}")
        raise NotFoundError("The exam has no picture of that name. Its result lists them.")

    def preview_times(self, ref: Ref) -> list[float]:
        index = self._files.load(self._previews(ref) + INDEX_FILE, PreviewIndex)
        return index.times_s if index else []

    def preview(self, ref: Ref, number: int) -> bytes:
        folder = self._previews(ref)
        index = self._files.load(folder + INDEX_FILE, PreviewIndex)
        if index and 0 <= number < len(index.times_s):
            start, end = index.offsets[number : number + 2]
            with suppress(FileNotFoundError):
                return self._files.read_part(folder + PICTURES_FILE, start, end)
        raise NotFoundError("The exam has no preview of that number.")

    def _previews(self, ref: Ref) -> str:
        outcome = self.outcome(ref, self.record(ref))
        return key_of(ref, f"previews/{outcome and outcome.answer}") + "/"

    def has_upload(self, ref: Ref, record: Record) -> bool:
        return bool(self._files.names(key_of(ref, f"uploads/{record.upload}")))

    def link_upload(self, ref: Ref, record: Record, draft: Path) -> bool:
        """Put the exam's files in a draft, at no cost in room. False if they are gone."""
        with suppress(FileNotFoundError), self.upload(ref, record) as folder:
            for path in folder.iterdir():
                (draft / path.name).hardlink_to(path)
            return any(draft.iterdir())
        return False

    def upload_facts(self, ref: Ref, record: Record) -> UploadFacts | None:
        if record.facts is None and self.has_upload(ref, record):
            with suppress(InputError, FileNotFoundError), self.upload(ref, record) as folder:
                files = sorted(folder.iterdir())
                return facts_of(open_recording(files), files)
        return record.facts

    # Reviewing

    def add_review(self, ref: Ref, review: ReviewRecord) -> None:
        self._files.write(key_of(ref, f"reviews/{new_id()}.json"), dump(review))
        if not self.exists(ref):  # It was erased meanwhile.
            self._files.remove_folder(key_of(ref))
            raise NotFoundError(NO_EXAM)

    def reviews(self, ref: Ref) -> Iterator[ReviewRecord]:
        """The newest first, read one at a time."""
        for name in reversed(self._files.names(key_of(ref, "reviews"))):
            try:
                review = self._files.load(key_of(ref, f"reviews/{name}"), ReviewRecord)
            except ValidationError:
                logger.warning("A review can't be read", extra={"exam": ref.id})
            else:
                yield from filter(None, [review])

    def latest_review(self, ref: Ref) -> ReviewRecord | None:
        return next(self.reviews(ref), None)

    # Working

    def pending(self) -> list[Ref]:
        """The oldest first."""
        return refs_among(self._files.names("pending"))

    def upload(self, ref: Ref, record: Record) -> AbstractContextManager[Path]:
        return self._files.borrow(key_of(ref, f"uploads/{record.upload}"))

    def note(self, ref: Ref, attempt: Attempt) -> None:
        self._files.write(key_of(ref, "attempt.json"), dump(attempt))

    def finish(
        self, ref: Ref, result: Result, pictures: Mapping[str, bytes], previews: Path
    ) -> bool:
        """False if another worker was first. `previews` is a draft, which is taken over."""
        images = [
            image.model_copy(update={"url": f"{EXAMS_PATH}/{ref.id}/images/{image.url}"})
            for image in result.images
        ]
        result, outcome = result.model_copy(update={"images": images}), Outcome(answer=new_id())
        folder = key_of(ref, f"answers/{outcome.answer}")
        for name, content in {**pictures, RESULT_FILE: _RESULT.dump_json(result)}.items():
            self._files.write(f"{folder}/{name}", content)
        self._files.adopt(key_of(ref, f"previews/{outcome.answer}"), previews)
        if not (first := self._files.create(key_of(ref, "outcome.json"), dump(outcome))):
            self._files.remove_folder(folder)
            self._files.remove_folder(key_of(ref, f"previews/{outcome.answer}"))
        return first

    def fail(self, ref: Ref, error: str) -> bool:
        return self._files.create(key_of(ref, "outcome.json"), dump(Outcome(error=error)))

    def settle(self, ref: Ref) -> None:
        """A worker's last step, which also erases what it wrote into an exam that was deleted."""
        # In this order, because an arriving exam has its record before it loses its marker.
        is_arriving = self._files.exists(f"arriving/{ref}")
        if not self.exists(ref):
            if is_arriving:
                return
            self._files.remove_folder(key_of(ref))
        elif self._files.exists(key_of(ref, "outcome.json")):
            self._files.write(f"retained/{ref}")
        else:
            return
        self._files.remove(f"pending/{ref}")
