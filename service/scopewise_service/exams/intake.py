"""Turns a request's body, or an earlier exam's recording, into an exam in the store."""

import asyncio
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from anyio import CapacityLimiter, to_thread
from fastapi import HTTPException, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from python_multipart.multipart import parse_options_header

from scopewise_media.recording import open_recording
from scopewise_schemas.errors import InputError
from scopewise_schemas.exams import Rerun
from scopewise_schemas.options import parse_options
from scopewise_service.errors import ConflictError
from scopewise_service.exams.patients import reconcile
from scopewise_service.exams.records import ExamRecord, facts_of, read_study
from scopewise_service.exams.store import ExamStore
from scopewise_service.exams.uploads import UploadForm, UploadParser, check_size
from scopewise_service.ids import Ref, new_id
from scopewise_service.model_manager import ModelManager
from scopewise_service.priority import LivePriority
from scopewise_service.resumable import ResumableUploads
from scopewise_service.settings import Settings
from scopewise_service.storage.scratch import Scratch

_RETRY_AFTER_S = 5
_STORED_AT_ONCE = 4
"""Checking, hashing and storing an upload takes a core, which a burst must leave to the streams."""

_FIRST_OPTIONS = {"steps", "samples", "stages", "stage_times_s", "centre", "sides"}
"""The first release hashed these options even where they were not set."""


class ExamIntake:
    def __init__(
        self,
        settings: Settings,
        store: ExamStore,
        models: ModelManager,
        scratch: Scratch,
        uploads: ResumableUploads,
        priority: LivePriority,
    ) -> None:
        self._settings, self._store = settings, store
        self._models, self._scratch, self._uploads = models, scratch, uploads
        self._priority, self._store_limiter = priority, CapacityLimiter(_STORED_AT_ONCE)
        self._arriving = 0

    async def admit(self, request: Request, owner: str, idempotency_key: str | None) -> Ref:
        """Store the upload as a pending exam, or raise and keep none of it."""
        media_type, parameters = parse_options_header(request.headers.get("content-type"))
        if media_type.lower() != b"multipart/form-data" or not parameters.get(b"boundary"):
            raise HTTPException(415, "Send multipart/form-data, with the fields `task` and `file`.")
        size = int(request.headers.get("content-length", 0))
        max_bytes = self._settings.max_upload_bytes
        check_size(size, max_bytes)
        key = _hashed(idempotency_key)
        with self._slot() as ahead:
            await run_in_threadpool(self._check_room, owner, key, size, ahead)
            async with contextmanager_in_threadpool(self._scratch.folder()) as draft:
                with closing(UploadParser(draft, parameters[b"boundary"], max_bytes)) as upload:
                    await self._receive(request, upload)
                return await to_thread.run_sync(
                    self._store_exam, upload.form(), draft, owner, key, limiter=self._store_limiter
                )

    async def admit_files(
        self, form: UploadForm, draft: Path, owner: str, idempotency_key: str | None
    ) -> Ref:
        """Store files that have come in another way. They lie in a draft, named by position."""
        key = _hashed(idempotency_key)
        with self._slot() as ahead:
            await run_in_threadpool(self._check_room, owner, key, 0, ahead)
            return await to_thread.run_sync(
                self._store_exam, form, draft, owner, key, limiter=self._store_limiter
            )

    async def admit_rerun(self, earlier: Ref, rerun: Rerun, idempotency_key: str | None) -> Ref:
        """Store a rerun with its own link to the recording, so either exam can be erased alone."""
        key = _hashed(idempotency_key)
        with self._slot() as ahead:
            await run_in_threadpool(self._check_room, earlier.owner, key, 0, ahead)
            return await to_thread.run_sync(
                self._store_rerun, earlier, rerun, key, limiter=self._store_limiter
            )

    @contextmanager
    def _slot(self) -> Iterator[int]:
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

    async def _receive(self, request: Request, upload: UploadParser) -> None:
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
                await run_in_threadpool(self._check_early, upload)

    def _write(self, upload: UploadParser, chunk: bytes) -> None:
        self._scratch.require_room(len(chunk))
        upload.write(chunk)

    def _check_early(self, upload: UploadParser) -> None:
        parse_options(upload.fields.get("options"))
        if "task" in upload.fields and (form := upload.form()).model:
            self._models.analyser(form.task, form.model)

    def _store_rerun(self, earlier: Ref, rerun: Rerun, key: str | None) -> Ref:
        record = self._store.record(earlier)
        model, options = rerun.model or record.model, rerun.options or record.options
        with self._scratch.folder() as draft:
            if not self._store.link_upload(earlier, record, draft):
                raise ConflictError(
                    "The exam's recording is not stored: it was live, or is past its retention. "
                    "Upload it again."
                )
            form = UploadForm.model_construct(
                task=record.task,
                model=model,
                options=options,
                file=sorted(draft.iterdir()),
                **self._store.patient(earlier, record).patient_fields,
            )
            lineage = [*self._store.lineage(earlier, record), earlier.id]
            code = self._store.patient_code(earlier, record)
            return self._store_exam(form, draft, earlier.owner, key, lineage, code)

    def _store_exam(
        self,
        form: UploadForm,
        draft: Path,
        owner: str,
        key: str | None,
        lineage: Sequence[str] = (),
        patient_code: str = "",
    ) -> Ref:
        self._priority.yield_to_streams()
        task, options, files = form.task, form.options, form.file
        analyser = self._models.analyser(task, form.model or None)
        if not files:
            raise InputError("The form has no `file`. Send one video, or several stills.")
        recording = open_recording(files)
        analyser.check(recording, options)
        patient = reconcile(form, study := read_study(files))
        # A stored key must still match its request after a release has added options.
        unset = {name for name, value in options if value is None} - _FIRST_OPTIONS
        unset |= set() if options.hindsight else {"hindsight"}
        asked = f"{analyser.model.name} {options.model_dump_json(exclude=unset)}"
        # A rerun's patient is not part of its request, and may be corrected between two tries.
        asked += f" {form.patient_fields}" if form.patient_fields and not lineage else ""
        record = ExamRecord(
            format=1,
            task=task,
            model=analyser.model.name,
            options=options,
            created_at=datetime.now(UTC),
            upload=new_id(),
            facts=facts_of(recording, files),
            study=study,
            rerun_of=lineage[-1] if lineage else None,
            lineage=list(lineage),
            patient=patient_code,
            idempotency_key=key,
            fingerprint=_fingerprint(asked, files) if key else None,
        )
        ref = self._store.reserve(owner, key)
        repeated = key and self._store.exists(ref)
        kept = self._store.record(ref) if repeated else self._store.add(ref, record, draft, patient)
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
