"""Takes DICOM instances from a PACS, and makes exams of them once their study has gone quiet."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from fastapi import HTTPException, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool

from scopewise_service.errors import NotFoundError
from scopewise_service.exams.intake import ExamIntake
from scopewise_service.exams.scheduling import ExamQueue
from scopewise_service.exams.store import ExamStore
from scopewise_service.exams.uploads import check_size, chunks_of
from scopewise_service.leased_jobs import LeasedJobs, backoff_s
from scopewise_service.logs import AuditLog
from scopewise_service.metrics import Metrics
from scopewise_service.pacs.assembly import ExamAssembler
from scopewise_service.pacs.failures import add_refusal
from scopewise_service.pacs.instances import Instance, read_instance
from scopewise_service.pacs.stow import Failure, Receipt, StowParser, boundary_of
from scopewise_service.pacs.waiting import WaitingInstances
from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files
from scopewise_service.storage.scratch import Scratch

logger = logging.getLogger(__name__)

_KEPT, _IGNORED = "kept", "ignored"
_MOST_OFFERED, _LONGEST_WAIT_S = 16, 30


class Inbox:
    def __init__(
        self,
        settings: Settings,
        files: Files,
        scratch: Scratch,
        intake: ExamIntake,
        queue: ExamQueue,
        audit: AuditLog,
        metrics: Metrics,
        store: ExamStore,
    ) -> None:
        self._settings, self._files, self._scratch = settings, files, scratch
        self._store, self._audit, self._metrics = store, audit, metrics
        self._waiting = WaitingInstances(files, settings.pacs_rules)
        self._assembler = ExamAssembler(self._waiting, files, store, scratch, intake, queue, audit)
        self._received = metrics.counter("dicom_instances", "Instances sent here.", "outcome")
        for outcome in (_KEPT, _IGNORED, *(failure.name.lower() for failure in Failure)):
            self._received.labels(outcome)
        self._count = metrics.gauge("dicom_instances_waiting", "Those that are not yet an exam's.")
        self._offer_at: dict[str, float] = {}

    async def receive(self, request: Request, owner: str, study: str | None) -> list[Receipt]:
        """Store the instances of a STOW-RS request, and say what became of each."""
        if not self._settings.pacs_rules:
            raise NotFoundError("This server takes no DICOMweb. Set SCOPEWISE_PACS_RULES.")
        boundary = boundary_of(request.headers.get("content-type"))
        max_bytes = self._settings.max_upload_bytes
        check_size(size := int(request.headers.get("content-length", 0)), max_bytes)
        await run_in_threadpool(self._scratch.require_room, size)
        async with contextmanager_in_threadpool(self._scratch.folder()) as folder:
            with closing(StowParser(folder, boundary, max_bytes)) as parser:
                await self._read_body(request, parser)
            return await run_in_threadpool(self._keep, parser.files(), owner, study)

    def erase_patient(self, owner: str, patient_id: str) -> int:
        return self._waiting.erase_patient(owner, patient_id)

    async def run(self) -> None:
        if self._settings.pacs_rules:
            parts = self._settings, self._files, self._metrics
            await LeasedJobs(*parts, "inbox", self._due, self._assemble).run(concurrency=2)

    async def _read_body(self, request: Request, parser: StowParser) -> None:
        def write(chunk: bytes) -> None:
            self._scratch.require_room(len(chunk))
            parser.write(chunk)

        async for chunk in chunks_of(request, self._settings.idle_s):
            await run_in_threadpool(write, chunk)

    def _keep(self, paths: Sequence[Path], owner: str, study: str | None) -> list[Receipt]:
        receipts, kept, outcomes = [], [], Counter[str]()
        for path in paths:
            instance = read_instance(path, self._settings.pacs_rules)
            receipts.append(Receipt(instance, failure := _failure_of(instance, study)))
            if failure:
                outcomes[failure.name.lower()] += 1
                if instance and failure is Failure.NO_RULE:
                    self._show_refusal(instance, path, owner)
            elif instance and instance.task:
                kept.append((instance, path))
                outcomes[_KEPT] += 1
            else:
                outcomes[_IGNORED] += 1
        self._waiting.add(owner, kept)
        for outcome, count in outcomes.items():
            self._received.labels(outcome).inc(count)
        if outcomes.keys() - {_KEPT, _IGNORED}:
            logger.warning("DICOM instances were refused", extra=dict(outcomes))
        return receipts

    def _show_refusal(self, instance: Instance, path: Path, owner: str) -> None:
        if ref := add_refusal(self._store, instance, path, owner):
            self._audit.record("create", None, ref)

    def _due(self) -> list[str]:
        """List a few studies that have gone quiet. One that stays is offered ever more rarely."""
        self._count.set(len(arrivals := self._waiting.arrivals()))
        quiet_s, now = self._settings.pacs_quiet_s, time.monotonic()
        overdue_s = {arrival.job: arrival.ref.age_s - quiet_s for arrival in arrivals}
        self._offer_at = {job: self._offer_at.get(job, 0) for job, s in overdue_s.items() if s >= 0}
        due = [job for job, offer_at in self._offer_at.items() if offer_at <= now]
        room = self._settings.max_queued_exams - len(self._store.pending()) if due else 0
        due = due[: min(max(room, 0), _MOST_OFFERED)]
        self._offer_at |= {job: now + backoff_s(overdue_s[job], _LONGEST_WAIT_S) for job in due}
        return due

    async def _assemble(self, job: str) -> None:
        arrivals = [
            one for one in await asyncio.to_thread(self._waiting.arrivals) if one.job == job
        ]
        if arrivals and arrivals[-1].ref.age_s >= self._settings.pacs_quiet_s:
            try:
                await self._assembler.assemble(arrivals)
            except HTTPException:
                logger.info("The queue is full, so a study waits")


def _failure_of(instance: Instance | None, study: str | None) -> Failure | None:
    if not instance:
        return Failure.UNREADABLE
    if study not in (None, instance.study):
        return Failure.OTHER_STUDY
    return Failure.NO_RULE if instance.is_input and not instance.rule else None
