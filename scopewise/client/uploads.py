"""Sends large files by tus, and goes on where a lost connection or server left off."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO

import httpx

from scopewise.client.servers import (
    NOT_SCOPEWISE,
    RefusedError,
    Transport,
    is_passing,
    path_of,
)
from scopewise_schemas.errors import InputError
from scopewise_schemas.exams import Exam

RESUMABLE_FROM_BYTES = 8 * 2**20
"""A smaller recording is sent in one request, which is quick to repeat."""
CHUNK_BYTES = 8 * 2**20

_TUS = {"Tus-Resumable": "1.0.0"}
_CLEANUP_TIMEOUT_S = 2


class Upload:
    """Sends one open file."""

    def __init__(self, http: Transport, file: BinaryIO, path: str | None) -> None:
        """`path` is that of an earlier upload of this file, which the server may still have."""
        self._http, self._file = http, file
        self.length = os.fstat(file.fileno()).st_size
        self.path, self.offset = path or "", 0
        if path:
            self._ask_offset()
        else:
            self._create()

    def send_chunk(self) -> None:
        """Get further. After a failure it asks what has come, since that may be part of a chunk."""
        start, retries = self.offset, None
        while self.offset == start < self.length:
            self._file.seek(start)
            if not (chunk := self._file.read(min(CHUNK_BYTES, self.length - start))):
                raise InputError("A file became shorter while it was sent.")
            headers = _TUS | {
                "Upload-Offset": str(start),
                "Content-Type": "application/offset+octet-stream",
            }
            try:
                response = self._http.send_once("PATCH", self.path, content=chunk, headers=headers)
                self.offset = _offset_in(response)
            except InputError as error:
                is_out_of_step = isinstance(error, RefusedError) and error.status in (404, 409)
                if not (is_out_of_step or is_passing(error)):
                    raise
                retries = retries or self._http.retries()
                retries.wait(error)
                self._ask_offset()

    def _create(self) -> None:
        headers = _TUS | {"Upload-Length": str(self.length)}
        response = self._http.send("POST", "/v1/uploads", headers=headers)
        self.path, self.offset = path_of(response.headers.get("location", "")), 0

    def _ask_offset(self) -> None:
        try:
            self.offset = _offset_in(self._http.send("HEAD", self.path, headers=_TUS))
        except RefusedError as error:
            if error.status != 404:
                raise
            self._create()


class Uploads:
    """Remembers uploads until they are an exam, so that a second try sends only what is missing."""

    def __init__(self, http: Transport) -> None:
        self._http = http
        self._open: dict[tuple[int, ...], Upload] = {}

    def submit(
        self,
        files: Sequence[BinaryIO],
        create_exam: Callable[[list[str]], Exam],
        progress: Callable[[float], None],
    ) -> Exam | None:
        """Send the files, and make an exam of their paths. Return None if the server lacks tus."""
        keys = [_identify(file) for file in files]
        try:
            uploads = [self._begin(key, file) for key, file in zip(keys, files, strict=True)]
        except RefusedError as error:
            if error.status in (404, 405):
                return None
            raise
        uploads[0].send_chunk()
        try:
            # The server checks the form, and the patient against the header, before it misses the
            # rest. So a mistake is told now, and not after hours.
            exam = create_exam([upload.path for upload in uploads])
        except RefusedError as error:
            if error.status != 409:
                raise
            _send_rest(uploads, progress)
            exam = create_exam([upload.path for upload in uploads])
        for key in keys:
            self._open.pop(key, None)
        return exam

    def abandon(self) -> None:
        """Erase the uploads that nobody can resume any more. If that fails, they expire."""
        with suppress(InputError):
            while self._open:
                path = self._open.popitem()[1].path
                self._http.send_once("DELETE", path, headers=_TUS, timeout=_CLEANUP_TIMEOUT_S)

    def _begin(self, key: tuple[int, ...], file: BinaryIO) -> Upload:
        earlier = self._open.get(key)
        self._open[key] = Upload(self._http, file, earlier.path if earlier else None)
        return self._open[key]


def _identify(file: BinaryIO) -> tuple[int, ...]:
    """Tell files and their versions apart. Threads can't share an upload, as an exam uses it up."""
    status = os.fstat(file.fileno())
    return threading.get_ident(), status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def _send_rest(uploads: Sequence[Upload], progress: Callable[[float], None]) -> None:
    total = sum(upload.length for upload in uploads)
    for upload in uploads:
        while upload.offset < upload.length:
            progress(sum(one.offset for one in uploads) / total)
            upload.send_chunk()


def _offset_in(response: httpx.Response) -> int:
    if not (offset := response.headers.get("upload-offset", "")).isdecimal():
        raise InputError(NOT_SCOPEWISE)
    return int(offset)
