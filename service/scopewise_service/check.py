"""Reads all that is stored, and lists the files that are damaged. It changes none of them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from scopewise_schemas.base import Schema
from scopewise_service.exams.pictures import PNG_END
from scopewise_service.exams.reader import RESULT_FILE, ExamReader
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
    fingerprint_of,
)
from scopewise_service.ids import Ref, key_of, refs_among
from scopewise_service.live.recovery import FencingToken, JournalSegment, StreamHeader
from scopewise_service.outbox.records import DeliveryRecord, Marker, exam_of
from scopewise_service.pacs.waiting import Entry, WaitingInstances
from scopewise_service.resumable import UploadRecord
from scopewise_service.reviews import pseudonyms
from scopewise_service.storage.files import Files

_ADVICE = {
    "record": "Restore it from a backup, or erase the exam.",
    "answer": "Restore it from a backup, or run the exam again and erase this one.",
    "review": "Restore it from a backup, or review the exam again.",
    "patient": "Restore it from a backup, or correct the exam's patient.",
    "upload": "Restore it from a backup, or upload the recording again.",
    "delivery": "See whether it has arrived, and if not, send it again.",
    "stream": "The stream will end with the answers that can be read, or can be erased.",
    "key": "Restore it from a backup before the next export, or every pseudonym will change.",
    "marker": "The server does without it, or writes it anew.",
}


class Damage(Schema):
    file: str
    kind: str
    exam: str | None
    workspace: str
    advice: str


class StorageCheck:
    def __init__(self, files: Files) -> None:
        self._files, self._store = files, ExamReader(files)
        self.exams = 0
        self.found: list[Damage] = []

    def run(self) -> list[Damage]:
        for owner in self._store.owners():
            for exam_id in self._store.ids(owner):
                self._exam(Ref(exam_id, owner))
            for name in self._files.names(f"keys/{owner}"):
                self._read(f"keys/{owner}/{name}", "marker", Ref("", owner), _parse_id)
        for ref in refs_among(self._files.names("arriving")):
            self._read(f"arriving/{ref}", "marker", ref, float)
        for ref in refs_among(self._files.names("streams")):
            self._stream(ref)
        self._waiting()
        self._read(pseudonyms.KEY_FILE, "key", Ref("", ""), _check_key)
        return self.found

    def _exam(self, ref: Ref) -> None:
        if not self._store.exists(ref):  # It is arriving, or being erased.
            return
        self.exams += 1
        record: ExamRecord | None = self._load(key_of(ref, "exam.json"), "record", ref, ExamRecord)
        self._load(key_of(ref, "attempt.json"), "marker", ref, Attempt)
        self._load_all(key_of(ref, "reviews"), "review", ref, ReviewRecord)
        self._load_all(key_of(ref, "patient"), "patient", ref, PatientRecord)
        self._load_all(key_of(ref, "deliveries"), "delivery", ref, DeliveryRecord)
        outcome = self._load(key_of(ref, "outcome.json"), "answer", ref, ExamOutcome)
        if (outcome := (record and record.outcome) or outcome) and outcome.answer:
            self._answer(ref, outcome.answer)
        if record and record.facts and self._store.has_upload(ref, record):
            # It may expire, or be erased, while it is read.
            with suppress(FileNotFoundError), self._store.upload(ref, record) as folder:
                if fingerprint_of(list(folder.iterdir())) != record.facts.fingerprint:
                    self._note(key_of(ref, f"uploads/{record.upload}"), "upload", ref)

    def _answer(self, ref: Ref, answer: str) -> None:
        folder = key_of(ref, f"answers/{answer}")
        result = self._read(f"{folder}/{RESULT_FILE}", "answer", ref, RESULT.validate_json, True)
        for image in result.images if result else ():
            self._read(f"{folder}/{image.url.rpartition('/')[2]}", "answer", ref, _check_png, True)
        previews = key_of(ref, f"previews/{answer}")
        index = self._load(f"{previews}/{INDEX_FILE}", "answer", ref, PreviewIndex)
        if index and index.times_s:
            key, end, last_byte = f"{previews}/{PICTURES_FILE}", index.offsets[-1], b""
            with suppress(FileNotFoundError):
                last_byte = self._files.read_part(key, end - 1, end)
            if not last_byte and self._files.exists(f"{previews}/{INDEX_FILE}"):
                self._note(key, "answer", ref)

    def _stream(self, ref: Ref) -> None:
        self._load(f"streams/{ref}/head.json", "stream", ref, StreamHeader)
        self._load(f"streams/{ref}/patient.json", "stream", ref, PatientRecord)
        self._load_all(f"streams/{ref}/claims", "stream", ref, FencingToken)
        self._load_all(f"streams/{ref}/chapters", "stream", ref, JournalSegment)

    def _waiting(self) -> None:
        """Read what waits to be delivered, or to become an exam."""
        for key in self._files.walk("outbox"):
            if (ref := exam_of(key.rpartition("/")[2])).is_well_formed:
                self._load(f"outbox/{key}", "marker", ref, Marker)
        for arrival in WaitingInstances(self._files, ()).arrivals():
            self._load(arrival.entry_key, "marker", Ref("", arrival.ref.owner), Entry)
        for key in self._files.walk("resumable"):
            if key.endswith("/upload.json"):
                self._load(
                    f"resumable/{key}", "upload", Ref("", key.partition("/")[0]), UploadRecord
                )

    def _load_all(self, folder: str, kind: str, ref: Ref, model: type[BaseModel]) -> None:
        for name in self._files.names(folder):
            if not name.startswith("."):
                self._load(f"{folder}/{name}", kind, ref, model)

    def _load(self, key: str, kind: str, ref: Ref, model: type[BaseModel]) -> Any:
        return self._read(key, kind, ref, model.model_validate_json)

    def _read(
        self, key: str, kind: str, ref: Ref, parse: Callable[[bytes], Any], required: bool = False
    ) -> Any:
        try:
            return parse(self._files.read(key))
        except FileNotFoundError:
            if required and self._store.exists(ref):
                self._note(key, kind, ref)
        except ValueError:
            self._note(key, kind, ref)
        return None

    def _note(self, key: str, kind: str, ref: Ref) -> None:
        self.found.append(
            Damage(
                file=key, kind=kind, exam=ref.id or None, workspace=ref.owner, advice=_ADVICE[kind]
            )
        )


def _parse_id(content: bytes) -> None:
    if not Ref(content.decode(), "").is_well_formed:
        raise ValueError


def _check_key(content: bytes) -> None:
    if len(content) != pseudonyms.KEY_BYTES:
        raise ValueError


def _check_png(content: bytes) -> None:
    if not content.endswith(PNG_END):
        raise ValueError
