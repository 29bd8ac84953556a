"""Decides which exam a worker takes next."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager

from scopewise_service.exams.store import ExamStore
from scopewise_service.exams.worker import ExamWorker
from scopewise_service.ids import Ref
from scopewise_service.priority import lower_priority
from scopewise_service.queue import JobQueue
from scopewise_service.settings import Settings


class ExamQueue:
    def __init__(self, settings: Settings, store: ExamStore, worker: ExamWorker) -> None:
        self._concurrency, self._store, self._worker = settings.concurrent_exams, store, worker
        self._jobs = JobQueue(settings, "scopewise", "exam", self._job)
        self._threads = ThreadPoolExecutor(max(self._concurrency, 1), "exam", lower_priority)

    def open(self) -> AbstractAsyncContextManager[None]:
        return self._jobs.open()

    async def offer(self, refs: Iterable[Ref]) -> None:
        await self._jobs.offer(refs)

    async def refill(self, pending: list[Ref]) -> None:
        await self._jobs.refill(pending)

    async def work(self) -> None:
        await self._jobs.work(self._concurrency)

    async def _job(self, ref: str) -> None:
        await asyncio.wrap_future(self._threads.submit(self._worker.run, Ref.parse(ref)))
