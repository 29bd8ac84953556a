"""Turns a request's body, finished uploads or an earlier exam's recording into a stored exam."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, to_thread
from fastapi import HTTPException, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from python_multipart.multipart import parse_options_header

from scopewise_media.recording import open_recording
from scopewise_schemas.errors import InputError
from scopewise_schemas.exams import Rerun
from scopewise_schemas.options import parse_options
from scopewise_service.errors import BusyError, ConflictError, DamagedError, NotFoundError
from scopewise_service.exams.erasing import RetentionSweeper
from scopewise_service.exams.patients import reconcile
from scopewise_service.exams.queue_limit import QueueLimit
from scopewise_service.exams.records import ExamRecord, facts_of, fingerprint_of, read_study
from scopewise_service.exams.store import NO_EXAM, ExamStore, stored_key
from scopewise_service.exams.uploads import (
    UploadForm,
    UploadParser,
    check_size,
    chunks_of,
    parse_urlencoded,
)
from scopewise_service.ids import Ref, new_id
from scopewise_service.model_manager import ModelManager
from scopewise_service.priority import LivePriority
from scopewise_service.resumable import NoUploadError, ResumableUploads
from scopewise_service.settings import Settings
from scopewise_service.shortage import is_shortage
from scopewise_service.storage.scratch import Scratch

_URLENCODED, _MAX_URLENCODED_BYTES = b"application/x-www-form-urlencoded", 10**6
_NOT_MULTIPART = "Send multipart/form-data, with the fields `task` and `file`."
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
        sweeper: RetentionSweeper,
    ) -> None:
        self._settings, self._store, self._sweeper = settings, store, sweeper
        self._models, self._scratch, self._uploads = models, scratch, uploads
        self._priority, self._store_limiter = priority, CapacityLimiter(_STORED_AT_ONCE)
        self._queue = QueueLimit(settings.max_queued_exams, store)
        self._joining: WeakValueDictionary[Ref, asyncio.Lock] = WeakValueDictionary()

    async def admit(self, request: Request, owner: str, idempotency_key: str | None) -> Ref:
        """Store the form's recording as a pending exam, or raise and keep none of the body."""
        media_type, parameters = parse_options_header(request.headers.get("content-type"))
        key, max_bytes = _hashed(idempotency_key), self._settings.max_upload_bytes
        if media_type.lower() == _URLENCODED:
            form = await self._receive_urlencoded(request)
            async with self._queue.place(owner, key):
                return await self._admit_uploads(form, owner, key)
        if media_type.lower() != b"multipart/form-data" or not parameters.get(b"boundary"):
            raise HTTPException(415, _NOT_MULTIPART)
        check_size(size := int(request.headers.get("content-length", 0)), max_bytes)
        await run_in_threadpool(self._scratch.require_room, size)
        async with (
            self._queue.place(owner, key),
            contextmanager_in_threadpool(self._scratch.folder()) as draft,
        ):
            with closing(UploadParser(draft, parameters[b"boundary"], max_bytes)) as upload:
                await self._receive(request, upload)
            if (form := upload.form()).upload:
                return await self._admit_uploads(form, owner, key)
            return await self._storing(self._store_exam, form, draft, owner, key)

    async def admit_files(
        self, form: UploadForm, draft: Path, owner: str, idempotency_key: str | None
    ) -> Ref:
        """Store files that have come in another way. They lie in a draft, named by position."""
        async with self._queue.place(owner, key := _hashed(idempotency_key)):
            return await self._storing(self._store_exam, form, draft, owner, key)

    async def admit_rerun(self, earlier: Ref, rerun: Rerun, idempotency_key: str | None) -> Ref:
        """Store a rerun with its own link to the recording, so either exam can be erased alone."""
        async with self._queue.place(earlier.owner, key := _hashed(idempotency_key)):
            return await self._storing(self._store_rerun, earlier, rerun, key)

    async def _admit_uploads(self, form: UploadForm, owner: str, key: str | None) -> Ref:
        # Joining a bucket's parts may outlast a proxy, and the repeat must not begin it again.
        async with self._joining.setdefault(Ref(form.upload[0], owner), asyncio.Lock()):
            return await self._storing(self._store_uploads, form, owner, key)

    async def _storing(self, store: Callable[..., Ref], *arguments: object) -> Ref:
        await run_in_threadpool(self._scratch.require_room, 0)
        try:
            return await to_thread.run_sync(store, *arguments, limiter=self._store_limiter)
        except Exception as error:
            if is_shortage(error):
                raise BusyError(
                    "The server is short of memory or file descriptors. Try again shortly."
                ) from error
            raise

    # Receiving

    async def _receive(self, request: Request, upload: UploadParser) -> None:
        checked = False
        async for chunk in chunks_of(request, self._settings.idle_s):
            await run_in_threadpool(self._write, upload, chunk)
            # Fields that come before the files are checked before the files are taken in.
            if upload.files and not checked:
                checked = True
                await run_in_threadpool(self._check_early, upload)
        upload.check_whole()

    async def _receive_urlencoded(self, request: Request) -> UploadForm:
        body = bytearray()
        async for chunk in chunks_of(request, self._settings.idle_s):
            body += chunk
            if len(body) > _MAX_URLENCODED_BYTES:
                raise HTTPException(415, _NOT_MULTIPART)
        if b"&upload=" in b"&" + body:
            form = await run_in_threadpool(lambda: parse_urlencoded(bytes(body)).form())
            if form.upload:
                return form
        raise HTTPException(415, _NOT_MULTIPART)

    def _write(self, upload: UploadParser, chunk: bytes) -> None:
        self._scratch.require_room(len(chunk))
        upload.write(chunk)

    def _check_early(self, upload: UploadParser) -> None:
        parse_options(upload.texts.get("options"))
        if "task" in upload.texts and (form := upload.form()).model:
            self._models.analyser(form.task, form.model)

    # Storing

    def _store_uploads(self, form: UploadForm, owner: str, key: str | None) -> Ref:
        """Make an exam of finished uploads. If it is refused, they stay for another try."""
        model = self._models.analyser(form.task, form.model or None).model.name
        uploads = [Ref(upload_id, owner) for upload_id in form.upload]
        try:
            reconcile(form, self._uploads.study(uploads[0]))
            with self._scratch.folder() as draft:
                files = self._uploads.provide(uploads, draft)
                ref = self._store_exam(form.model_copy(update={"file": files}), draft, owner, key)
        except NoUploadError:
            # An earlier try at this request may have used them up.
            if not (key and self._store.knows(owner, key)):
                raise
            if not self._store.exists(ref := self._store.reserve(owner, key)):
                raise
            _check_repeat(self._store.record(ref), _fingerprint(form, model, is_rerun=False))
        self._uploads.remove_used(ref)
        return ref

    def _store_rerun(self, earlier: Ref, rerun: Rerun, key: str | None) -> Ref:
        record = self._store.record(earlier)
        model, options = rerun.model or record.model, rerun.options or record.options
        with self._scratch.folder() as draft:
            if not self._store.link_upload(earlier, record, draft):
                raise ConflictError(
                    "The exam's recording is not stored: it was live, or is past its retention. "
                    "Upload it again."
                )
            # A rerun of part of a recording would pass for a rerun of all of it.
            files = sorted(draft.iterdir())
            if record.facts and fingerprint_of(files) != record.facts.fingerprint:
                raise DamagedError("The exam's stored recording is damaged. Upload it again.")
            form = UploadForm.model_construct(
                task=record.task,
                model=model,
                options=options,
                file=files,
                **self._store.patient(earlier, record).patient_fields,
            )
            lineage = [*self._store.lineage(earlier, record), earlier.id]
            code = self._store.patient_code(earlier, record)
            ref = self._store_exam(form, draft, earlier.owner, key, lineage, code)
        self._follow(earlier, record, ref)
        return ref

    def _follow(self, earlier: Ref, record: ExamRecord, rerun: Ref) -> None:
        """Give a stored rerun the correction or erasure that its exam got while it was made."""
        own = self._store.record(rerun)
        while True:
            patient = self._store.patient(earlier, record)
            if not self._store.exists(earlier):
                self._sweeper.erase(rerun)
                raise NotFoundError(NO_EXAM)
            if patient.patient_fields == self._store.patient(rerun, own).patient_fields:
                return
            self._store.correct_patient(rerun, own, patient)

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
        model = analyser.model.name
        record = ExamRecord(
            format=1,
            task=task,
            model=model,
            options=options,
            created_at=datetime.now(UTC),
            upload=new_id(),
            facts=facts_of(recording, files),
            study=study,
            rerun_of=lineage[-1] if lineage else None,
            lineage=list(lineage),
            patient=patient_code,
            idempotency_key=key,
            fingerprint=_fingerprint(form, model, is_rerun=bool(lineage)) if key else None,
        )
        ref = self._store.reserve(owner, key)
        if key and self._store.exists(ref):
            kept = self._store.record(ref)
        else:
            if form.upload:
                self._uploads.mark_used(ref, form.upload)
            kept = self._store.add(ref, record, draft, patient)
        _check_repeat(kept, record.fingerprint, record.rerun_of)
        return ref


def _hashed(idempotency_key: str | None) -> str | None:
    return stored_key(idempotency_key) if idempotency_key else None


def _check_repeat(kept: ExamRecord, fingerprint: str | None, rerun_of: str | None = None) -> None:
    # Two exams may have the same files and different patients.
    if (kept.fingerprint, kept.rerun_of) != (fingerprint, rerun_of):
        raise InputError("This Idempotency-Key was used for another request. Make a new one.")


def _fingerprint(form: UploadForm, model: str, *, is_rerun: bool) -> str:
    # A stored key must still match its request after a release has added options.
    unset = {name for name, value in form.options if value is None} - _FIRST_OPTIONS
    unset |= set() if form.options.hindsight else {"hindsight"}
    asked = f"{model} {form.options.model_dump_json(exclude=unset)}"
    # A rerun's patient is not part of its request, and may be corrected between two tries.
    asked += f" {form.patient_fields}" if form.patient_fields and not is_rerun else ""
    # A finished upload never changes, so its id stands for bytes that take minutes to hash.
    digest = hashlib.sha256(" ".join([asked, *form.upload]).encode())
    for path in [] if form.upload else form.file:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
