"""Encodes an exam's `mp4` report for one request, and sends it. No copy outlasts the request."""

import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import BinaryIO, TypeVar

import anyio
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from scopewise_schemas.errors import InputError
from scopewise_schemas.reports import ReportFormat
from scopewise_service.errors import ConflictError, NotFoundError
from scopewise_service.exams.records import ExamRecord
from scopewise_service.exams.store import NO_EXAM, ExamStore
from scopewise_service.ids import Ref
from scopewise_service.lifecycle import Service
from scopewise_service.reports.video import NEEDS_VIDEO, annotator_of

_CHECK_EVERY_S = 0.5
_CHUNK_BYTES = 2**20
_EXPIRED = "The recording is past its retention, and erased. Upload it again for an `mp4` report."
_Value = TypeVar("_Value")
_Check = Callable[[], Awaitable[None]]
"""This raises an error once there is no point in going on."""


async def video_response(
    ref: Ref,
    record: ExamRecord,
    result: bytes,
    request: Request,
    service: Service,
    headers: Mapping[str, str],
) -> Response:
    """Wait for the encoder's turn, and return the download. Both end if the exam is erased."""

    async def check_wanted() -> None:
        if await request.is_disconnected():
            raise ClientDisconnect
        with suppress(OSError):  # A passing fault of the storage must not cost minutes of work.
            if not await run_in_threadpool(service.store.exists, ref):
                raise NotFoundError(NO_EXAM)

    async def check_running() -> None:
        service.refuse_if_stopping()
        await check_wanted()

    await run_in_threadpool(_check_recording, ref, record, service.store)
    file = await _while(check_running, partial(_encode, ref, record, result, service))
    return _Download(file, headers, check_wanted)


def _check_recording(ref: Ref, record: ExamRecord, store: ExamStore) -> None:
    annotator_of(record.task)
    if record.upload is None:
        raise ConflictError(
            "A live stream's frames are not stored, so it has no `mp4` report.",
            code="no_video_report",
        )
    if record.facts and record.facts.is_stills:
        raise InputError(NEEDS_VIDEO, code="no_video_report")
    if not store.has_upload(ref, record):
        raise ConflictError(_EXPIRED, code="recording_erased")


async def _encode(ref: Ref, record: ExamRecord, result: bytes, service: Service) -> BinaryIO:
    """Return the open file. It has no name any more, so closing it frees its room."""
    async with service.reports.renderer.video_turn:
        await run_in_threadpool(service.scratch.require_room, 0)
        with service.scratch.folder() as folder:
            if not await run_in_threadpool(service.store.link_upload, ref, record, folder):
                raise ConflictError(_EXPIRED, code="recording_erased")
            files, target = sorted(folder.iterdir()), folder / "report.mp4"
            patient = await run_in_threadpool(service.store.patient, ref, record)
            await service.reports.renderer.write_video(result, files, target, patient)
            return target.open("rb")


async def _while(check: _Check, work: Callable[[], Awaitable[_Value]]) -> _Value:
    """Do the work, but cancel it and raise the error as soon as the check fails."""

    async def watch() -> None:
        while True:
            await anyio.sleep(_CHECK_EVERY_S)
            await check()

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            value = await work()
            tasks.cancel_scope.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return value


class _Download(Response):
    """Sends an open file in chunks, and closes it however the request ends."""

    media_type = ReportFormat.MP4.media_type

    def __init__(self, file: BinaryIO, headers: Mapping[str, str], check: _Check) -> None:
        size = os.fstat(file.fileno()).st_size
        super().__init__(headers={**headers, "Content-Length": str(size), "Accept-Ranges": "none"})
        self._file, self._check = file, check

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file, suppress(ClientDisconnect, NotFoundError):
            await _while(self._check, partial(self._send, send))

    async def _send(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        while chunk := await run_in_threadpool(self._file.read, _CHUNK_BYTES):
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})
