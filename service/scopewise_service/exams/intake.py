"""From a request's body, or an earlier exam's recording, to an exam in the store."""

import asyncio
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from anyio import CapacityLimiter, to_thread
from fastapi import HTTPException, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from python_multipart.multipart import parse_options_header

from scopewise_media.recording import open_recording
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.exams import Rerun
from scopewise_schemas.options import Options, parse_options
from scopewise_service.errors import ConflictError
from scopewise_service.exams.facts import facts_of
from scopewise_service.exams.records import Record
from scopewise_service.exams.store import ExamStore
from scopewise_service.exams.study import read_study
from scopewise_service.exams.uploads import Upload, check_size
from scopewise_service.ids import Ref, new_id
from scopewise_service.library import Library
from scopewise_service.precedence import Precedence
from scopewise_service.settings import Settings
from scopewise_service.storage.scratch import Scratch

_TASKS = ", ".join(Task)
_RETRY_AFTER_S = 5
_KEPT_AT_ONCE = 4
"""Checking, hashing and storing an upload takes a core, which a burst must leave to the streams."""


class _Order(NamedTuple):
    task: Task
    model: str | None
    options: Options
    rerun_of: str | None = None


class Intake:
    def __init__(
        self,
        settings: Settings,
        store: ExamStore,
        library: Library,
        scratch: Scratch,
        precedence: Precedence,
    ) -> None:
        self._settings, self._store = settings, store
        self._library, self._scratch = library, scratch
        self._precedence, self._keepers = precedence, CapacityLimiter(_KEPT_AT_ONCE)
        self._arriving = 0

    async def admit(self, request: Request, owner: str, idempotency_key: str | None) -> Ref:
        """Store the upload as a pending exam, or raise and keep none of it."""
        media_type, parameters = parse_options_header(request.headers.get("content-type"))
        if media_type.lower() != b"multipart/form-data" or not parameters.get(b"boundary"):
            raise HTTPException(415, "Send multipart/form-data, with the fields `task` and `file`.")
        size, max_bytes = (
            int(request.headers.get("content-length", 0)),
            self._settings.max_upload_bytes,
        )
        check_size(size, max_bytes)
        key = _hashed(idempotency_key)
        with self._place() as ahead:
            await run_in_threadpool(self._check_room, owner, key, size, ahead)
            async with contextmanager_in_threadpool(self._scratch.folder()) as draft:
                with closing(Upload(draft, parameters[b"boundary"], max_bytes)) as upload:
                    await self._receive(request, upload)
                return await to_thread.run_sync(
                    self._keep_upload, upload, draft, owner, key, limiter=self._keepers
                )

    async def admit_again(self, earlier: Ref, rerun: Rerun, idempotency_key: str | None) -> Ref:
        """The new exam has the recording as its own, so either can be erased without the other."""
        key = _hashed(idempotency_key)
        with self._place() as ahead:
            await run_in_threadpool(self._check_room, earlier.owner, key, 0, ahead)
            return await to_thread.run_sync(
                self._keep_again, earlier, rerun, key, limiter=self._keepers
            )

    @contextmanager
    def _place(self) -> Iterator[int]:
        self._arriving += 1
        try:
            yield self._arriving - 1
        finally:
            self._arriving -= 1

    def _check_room(self, owner: str, key: str | None, size: int, arriving: int) -> None:
        self._scratch.require_room(size)
        limit = self._settings.max_queued_exams
        # A repeated request adds no work, and its client has to learn that it was accepted.
        waiting = 0 if key and self._store.knows(owner, key) else len(self._store.pending())
        if waiting + arriving >= limit:
            raise HTTPException(
                429,
                f"The queue has its limit of {limit} exams. Send the upload again later.",
                {"Retry-After": str(_RETRY_AFTER_S)},
            )

    async def _receive(self, request: Request, upload: Upload) -> None:
        checked, chunks, idle_s = False, request.stream(), self._settings.idle_s
        while True:
            try:
                chunk = await asyncio.wait_for(anext(chunks), idle_s)
            except StopAsyncIteration:
                return upload.check_whole()
            except TimeoutError:
                raise HTTPException(408, f"The upload stalled for {idle_s:g} s.") from None
            await run_in_threadpool(self._write, upload, chunk)
            # Fields that come before the files are checked before the files are taken in.
            if upload.files and not checked:
                checked = True
                await run_in_threadpool(self._check_early, upload.fields)

    def _write(self, upload: Upload, chunk: bytes) -> None:
        self._scratch.require_room(len(chunk))
        upload.write(chunk)

    def _check_early(self, fields: Mapping[str, str]) -> None:
        parse_options(fields.get("options"))
        if "task" in fields:
            task = _task(fields)
            if fields.get("model"):
                self._library.analyser(task, fields["model"])

    def _keep_upload(self, upload: Upload, draft: Path, owner: str, key: str | None) -> Ref:
        fields = upload.fields
        order = _Order(_task(fields), fields.get("model"), parse_options(fields.get("options")))
        return self._keep(order, draft, owner, key)

    def _keep_again(self, earlier: Ref, rerun: Rerun, key: str | None) -> Ref:
        record = self._store.record(earlier)
        model, options = rerun.model or record.model, rerun.options or record.options
        with self._scratch.folder() as draft:
            if not self._store.link_upload(earlier, record, draft):
                raise ConflictError(
                    "The exam's recording is not stored: it was live, or is past its retention. "
                    "Upload it again."
                )
            order = _Order(record.task, model, options, earlier.id)
            return self._keep(order, draft, earlier.owner, key)

    def _keep(self, order: _Order, draft: Path, owner: str, key: str | None) -> Ref:
        self._precedence.give_way()
        task, options, files = order.task, order.options, sorted(draft.iterdir())
        analyser = self._library.analyser(task, order.model or None)
        if not files:
            raise InputError("The form has no `file`. Send one video, or several stills.")
        recording = open_recording(files)
        analyser.check(recording, options)
        asked = f"{analyser.model.name} {options.model_dump_json()}"
        record = Record(
            format=1,
            task=task,
            model=analyser.model.name,
            options=options,
            created_at=datetime.now(UTC),
            upload=new_id(),
            facts=facts_of(recording, files),
            study=read_study(files),
            rerun_of=order.rerun_of,
            idempotency_key=key,
            fingerprint=_fingerprint(asked, files) if key else None,
        )
        ref = self._store.reserve(owner, key)
        repeated = key and self._store.exists(ref)
        kept = self._store.record(ref) if repeated else self._store.add(ref, record, draft)
        if kept.fingerprint != record.fingerprint:
            raise InputError("This Idempotency-Key was used for another request. Make a new one.")
        return ref


def _hashed(idempotency_key: str | None) -> str | None:
    return hashlib.sha256(idempotency_key.encode()).hexdigest() if idempotency_key else None


def _fingerprint(asked: str, files: list[Path]) -> str:
    digest = hashlib.sha256(asked.encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _task(fields: Mapping[str, str]) -> Task:
    if "task" not in fields:
        raise InputError(f"The form has no `task`. The tasks are {_TASKS}.")
    try:
        return Task(fields["task"])
    except ValueError:
        raise InputError(f"Unknown task {fields['task'][:40]!r}. The tasks are {_TASKS}.") from None
