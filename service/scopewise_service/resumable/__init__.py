"""Keeps uploads that can be resumed, until they become an exam.

resumable/OWNER/ID/upload.json    its length
resumable/OWNER/ID/content        its bytes, in a folder
resumable/OWNER/ID/parts/OFFSET   its bytes, in a bucket
used/EXAM.OWNER                   the uploads of an exam that is being stored
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from fastapi import HTTPException
from pydantic import NonNegativeInt

from scopewise_media.decoding.dicom import is_dicom
from scopewise_media.limits import MAX_STILLS
from scopewise_schemas.base import Schema
from scopewise_schemas.errors import LimitError
from scopewise_service.errors import ConflictError, DamagedError, NotFoundError
from scopewise_service.exams.patients import is_same
from scopewise_service.exams.records import Study, read_study
from scopewise_service.exams.store import ExamStore
from scopewise_service.exams.uploads import check_size
from scopewise_service.ids import Ref, ids_among, new_id, refs_among
from scopewise_service.resumable.content import Content, GrowingFile, Parts
from scopewise_service.resumable.header import read_patient_id
from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files, dump
from scopewise_service.storage.scratch import Scratch

MAX_OPEN_UPLOADS = 2 * MAX_STILLS
"""A workspace may have this many uploads that are not yet an exam."""

_MAGIC_BYTES, _DICOM_HEADER_BYTES = 132, 8 * 2**20


class UploadRecord(Schema):
    format: Literal[1]
    length: NonNegativeInt


class Upload(NamedTuple):
    ref: Ref
    length: int
    offset: int
    expires_at: float

    def check_fits(self, size: int) -> None:
        if self.offset + size > self.length:
            raise LimitError(f"The body goes past the upload's length of {self.length:,} bytes.")


class WrongOffsetError(ConflictError):
    code = "wrong_offset"

    def __init__(self) -> None:
        super().__init__("The upload is not at that offset. Ask with HEAD, and go on from there.")


class NoUploadError(NotFoundError):
    code = "upload_not_found"

    def __init__(self) -> None:
        super().__init__(
            "There is no such upload: it has expired, was erased, or is an exam by now. "
            "Send the file again."
        )


class ResumableUploads:
    """Stores uploads for any server to continue. Every method blocks."""

    def __init__(self, settings: Settings, files: Files, scratch: Scratch) -> None:
        self._settings, self._files, self._scratch = settings, files, scratch
        root = settings.data_folder
        self._content: Content = (
            GrowingFile(files, root, scratch) if root else Parts(files, scratch)
        )
        self.block_bytes = self._content.block_bytes

    # Receiving

    def create(self, owner: str, length: int) -> Upload:
        check_size(length, self._settings.max_upload_bytes)
        self._scratch.require_room(length)
        if len(self._refs(owner)) >= MAX_OPEN_UPLOADS:
            raise HTTPException(
                429,
                f"The workspace has its limit of {MAX_OPEN_UPLOADS:,} open uploads. "
                "Make exams of them, delete them, or wait until they expire.",
                {"Retry-After": "60"},
            )
        ref = Ref(new_id(), owner)
        self._content.begin(_folder(ref))
        self._files.write(_record_key(ref), dump(UploadRecord(format=1, length=length)))
        return self._stored(ref)

    def get(self, ref: Ref) -> Upload:
        if (upload := self._stored(ref)).expires_at < time.time():
            raise NoUploadError
        return upload

    def append(self, upload: Upload, block: bytes) -> Upload:
        """Add a block at the upload's offset. Of two callers at one offset, the first succeeds."""
        upload.check_fits(len(block))
        with _if_readable():
            is_added = self._content.append(_folder(upload.ref), upload.offset, block)
        if not self._files.exists(_record_key(upload.ref)):
            self.remove(upload.ref)  # It was erased meanwhile, and a bucket has taken the part.
            raise NoUploadError
        if not is_added:
            raise WrongOffsetError
        return upload._replace(offset=upload.offset + len(block))

    def flush(self, ref: Ref) -> Upload:
        with _if_readable():
            self._content.flush(_folder(ref))
        return self._stored(ref)

    def _stored(self, ref: Ref) -> Upload:
        with _if_readable():
            if not (
                record := ref.is_well_formed and self._files.load(_record_key(ref), UploadRecord)
            ):
                raise NoUploadError
            offset, written_at = self._content.progress(_folder(ref))
        active_at = max(written_at, time.time() - ref.age_s)
        return Upload(ref, record.length, offset, active_at + self._settings.upload_expiry_s)

    # Becoming an exam

    def study(self, ref: Ref) -> Study | None:
        """Read an upload's study as soon as all of its header must have come."""
        if (upload := self.get(ref)).offset < min(upload.length, _DICOM_HEADER_BYTES):
            return None
        with self._dicom_head(ref) as head:
            return read_study([head]) if head else None

    def provide(self, refs: Sequence[Ref], draft: Path) -> list[Path]:
        """Put finished uploads in a draft, named by position. They stay until `remove_used`."""
        uploads = [self.get(ref) for ref in refs]
        check_size(sum(upload.length for upload in uploads), self._settings.max_upload_bytes)
        for number, upload in enumerate(uploads, 1):
            if upload.offset != upload.length:
                raise ConflictError(
                    f"Upload {number} has {upload.offset:,} of its {upload.length:,} bytes. "
                    "Send the rest first.",
                    code="upload_unfinished",
                )
        paths = [draft / f"{position:06d}" for position in range(len(uploads))]
        for upload, path in zip(uploads, paths, strict=True):
            try:
                self._content.provide(_folder(upload.ref), path)
                is_whole = path.stat().st_size == upload.length
            except (FileNotFoundError, DamagedError):
                is_whole = False
            if not is_whole:
                self.remove(upload.ref)
                raise NoUploadError
        return paths

    def mark_used(self, exam: Ref, upload_ids: Sequence[str]) -> None:
        """Call this before the exam is stored, so that no crash leaves a copy that outlives it."""
        self._files.write(f"used/{exam}", " ".join(upload_ids).encode())

    def remove_used(self, exam: Ref) -> bool:
        """Remove the uploads that an exam was made of, once it is stored or being erased."""
        with suppress(FileNotFoundError):
            names = self._files.read(f"used/{exam}").decode(errors="replace").split()
            for upload_id in ids_among(names):
                self.remove(Ref(upload_id, exam.owner))
            self._files.remove(f"used/{exam}")
        return True

    # Erasing

    def remove(self, ref: Ref) -> None:
        # The record goes first, so that a request that still writes will notice.
        self._files.remove(_record_key(ref))
        self._files.remove_folder(_folder(ref))

    def erase_patient(self, owner: str, patient_id: str) -> int:
        """Erase the uploads, finished or not, whose DICOM header has this id. Count them."""
        own = [ref for ref in self._refs(owner) if is_same(self._patient_id(ref), patient_id)]
        for ref in own:
            self.remove(ref)
        return len(own)

    def sweep(self) -> None:
        """Remove the uploads that have expired, and those that a dead server had used."""
        expiry_s, exams = self._settings.upload_expiry_s, ExamStore(self._files)
        for exam in refs_among(self._files.names("used")):
            if exams.exists(exam):
                self.remove_used(exam)
            elif exam.age_s > expiry_s:
                self._files.remove(f"used/{exam}")
        for owner in self._files.names("resumable"):
            for ref in self._refs(owner):
                if ref.age_s > expiry_s:
                    try:
                        self.get(ref)
                    except (NoUploadError, LimitError):
                        self.remove(ref)

    def _patient_id(self, ref: Ref) -> str:
        with self._dicom_head(ref) as head:
            return read_patient_id(head) if head else ""

    @contextmanager
    def _dicom_head(self, ref: Ref) -> Iterator[Path | None]:
        """Provide an upload's beginning as a file, if it is DICOM."""
        with self._scratch.folder() as folder:
            head, key = folder / "head", _folder(ref)
            with suppress(FileNotFoundError, DamagedError):
                if is_dicom(self._content.head(key, _MAGIC_BYTES)):
                    head.write_bytes(self._content.head(key, _DICOM_HEADER_BYTES))
            yield head if head.exists() else None

    def _refs(self, owner: str) -> list[Ref]:
        return [Ref(name, owner) for name in ids_among(self._files.names(f"resumable/{owner}"))]


@contextmanager
def _if_readable() -> Iterator[None]:
    """Take a damaged upload for a missing one, so that its client sends the file again."""
    try:
        yield
    except (FileNotFoundError, DamagedError):
        raise NoUploadError from None


def _folder(ref: Ref) -> str:
    return f"resumable/{ref.owner}/{ref.id}"


def _record_key(ref: Ref) -> str:
    return f"{_folder(ref)}/upload.json"
