"""Defines what is stored about an exam, and reads it from an upload's files.

The names of the records' fields are a stored format.
"""

import hashlib
import re
from collections import ChainMap
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, TypeAdapter, field_serializer, model_validator
from pydicom import Dataset
from pydicom.multival import MultiValue

from scopewise_media.decoding.dicom import is_dicom
from scopewise_media.decoding.dicom_header import read_header
from scopewise_media.recording import Recording
from scopewise_schemas.base import Schema, Share, Task
from scopewise_schemas.options import Options
from scopewise_schemas.patients import Patient
from scopewise_schemas.results import Result
from scopewise_schemas.reviews import Review

_PATIENT = ("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex")
_STUDY = (
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "TimezoneOffsetFromUTC",
    "StudyID",
    "StudyDescription",
    "AccessionNumber",
    "ReferringPhysicianName",
    "OperatorsName",
)
_INSTANCE = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
_UID = re.compile(r"[0-9.]{1,64}")
_HEAD_BYTES = 132
_LONGEST_VALUE = 1024

Attributes = dict[str, str]
"""Values are keyed by DICOM keyword."""


class Study(Schema):
    """Holds what a DICOM report needs of an upload, which may be erased before it is asked for.

    This names the patient, so no log may have it.
    """

    attributes: Attributes
    """These describe the patient and the study, each as the first file that states it does."""
    instances: list[Attributes]
    """These are the UIDs of each file that states them all."""


def read_study(paths: Sequence[Path]) -> Study | None:
    """Read the study of files that `open_recording` has accepted. Two patients' files have none."""
    headers = [header for header in map(_read_header, paths) if header]
    # Spaces around an id are padding.
    if not headers or len({one.get("PatientID", "").strip() for one in headers} - {""}) > 1:
        return None
    return Study(
        attributes=_pick(dict(ChainMap(*headers)), (*_PATIENT, *_STUDY)),
        instances=[_pick(one, _INSTANCE) for one in headers if all(map(one.get, _INSTANCE))],
    )


def _read_header(path: Path) -> Attributes:
    keywords = [*_PATIENT, *_STUDY, *_INSTANCE]
    with path.open("rb") as file:
        if not is_dicom(file.read(_HEAD_BYTES)):
            return {}
        try:
            header, _ = read_header(file, _LONGEST_VALUE)
            return {keyword: text for keyword in keywords if (text := _text(header, keyword))}
        except Exception as error:  # pydicom raises many types.
            # The exam must not lose its patient to a passing fault of the machine.
            if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
                raise
            return {}


def _text(header: Dataset, keyword: str) -> str:
    """Return a value, or nothing if it is missing, too long to load, or a malformed UID."""
    element = header.get_item(keyword, keep_deferred=True) if keyword in header else None
    if element is None or not element.value:
        return ""
    value = header[keyword].value
    text = "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)
    return "" if keyword in _INSTANCE and not _UID.fullmatch(text) else text


def _pick(header: Attributes, keywords: Sequence[str]) -> Attributes:
    return {keyword: header[keyword] for keyword in keywords if keyword in header}


RESULT: TypeAdapter[Result] = TypeAdapter(Result)
LONGEST_PARSED_HERE = 2**18
"""This many bytes of JSON are parsed in less time than a live frame takes."""
PICTURES_FILE, INDEX_FILE = "pictures", "index.json"
"""An exam's previews are stored in these two files."""


class ExamOutcome(Schema):
    """Says how an exam ended. Whoever writes it first has given the exam its one result."""

    answer: str | None = None
    """This names the folder with the result and its pictures."""
    error: str | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.answer is None and self.error is None:
            raise ValueError("it has neither an answer nor an error")
        return self


class UploadFacts(Schema):
    is_stills: bool
    states_duration: bool
    fingerprint: str
    """It is the same for the same files, in any order."""
    is_in_parts: bool = False
    length: float | None = None
    """This counts the stills, or the seconds that a video states. Older records lack it."""


class ExamRecord(Schema):
    """Describes an exam, which exists from when this is written, once, until it is removed."""

    format: Literal[1]
    task: Task
    model: str
    options: Options
    created_at: datetime
    upload: str | None = None
    """This names the folder with the files. A stream has none."""
    facts: UploadFacts | None = None
    """Older records lack these facts."""
    study: Study | None = None
    """It is present if the files were DICOM."""
    rerun_of: str | None = None
    lineage: list[str] = Field(default_factory=list)
    """These are the exams that led to a rerun, the first one first. Older records lack them."""
    patient: str = ""
    """A rerun keeps the patient code of the earlier exam's reviews, as that exam may be erased."""
    outcome: ExamOutcome | None = None
    """Only a stream has it here, since it has ended before it is an exam."""
    idempotency_key: str | None = None
    """This is the SHA-256 of the client's key."""
    fingerprint: str | None = None
    """This is the SHA-256 of the request that came with that key."""

    @property
    def arrival(self) -> str:
        """Name the request that stored it. Two with one idempotency key may race for an id."""
        return self.upload or (self.outcome and self.outcome.answer) or ""

    @field_serializer("options")
    def _only_those_given(self, options: Options) -> dict[str, object]:
        return options.model_dump(mode="json", exclude_unset=True)


class PatientRecord(Patient):
    """Holds an exam's patient and order. A correction replaces it, and leaves no trace of it."""

    format: Literal[1]
    revision: int = 0
    """It has been corrected this many times."""


class ReviewRecord(Review):
    """Holds one review, and is written once. A change of mind is another review."""

    format: Literal[1]
    by_phantom_model: bool


class PreviewIndex(Schema):
    format: Literal[1]
    times_s: list[float]
    offsets: list[int]
    """Picture n is the bytes from the nth of these to the next."""
    crops: list[tuple[float, float, float, float]] = Field(default_factory=list)
    """These are as in `Previews`. Older indexes lack them."""
    screened: bool = False
    """It lists no withheld frame. An older index may, and is screened as it is read."""


class Attempt(Schema):
    """Holds an exam's lease and progress. The worker that has the exam keeps rewriting it."""

    number: int = 0
    running: bool = False
    progress: Share = 0
    alive_at: float = 0
    """This is the last heartbeat, by `time.time`."""


_HASHED_BYTES = 2**22
"""This much of each end of a file tells recordings apart, and costs the same for any size."""


def facts_of(recording: Recording, files: Sequence[Path]) -> UploadFacts:
    return UploadFacts(
        is_stills=recording.is_stills,
        states_duration=recording.expected_duration_s is not None,
        is_in_parts=not recording.is_stills and len(files) > 1,
        length=len(files) if recording.is_stills else recording.expected_duration_s,
        fingerprint=fingerprint_of(files),
    )


def fingerprint_of(files: Sequence[Path]) -> str:
    return hashlib.sha256(b"".join(sorted(map(_hash_ends, files)))).hexdigest()


def _hash_ends(path: Path) -> bytes:
    size = path.stat().st_size
    with path.open("rb") as file:
        digest = hashlib.sha256(file.read(_HASHED_BYTES))
        file.seek(max(size - _HASHED_BYTES, file.tell()))
        digest.update(file.read() + str(size).encode())
    return digest.digest()
