"""Assembles the parts of a server or a worker, and runs their background work."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import Depends
from redis import RedisError
from starlette.requests import HTTPConnection

from scopewise_inference.runtime.threads import keep_libraries_to_one_thread
from scopewise_service.errors import BusyError, explain_storage_error
from scopewise_service.exams.intake import ExamIntake
from scopewise_service.exams.store import ExamStore, RetentionSweeper
from scopewise_service.exams.worker import ExamQueue, ExamWorker
from scopewise_service.live.checkpoint_cache import (
    FileCheckpointCache,
    RedisCheckpointCache,
    connect_redis,
)
from scopewise_service.live.manager import StreamManager
from scopewise_service.live.recovery import Journal
from scopewise_service.logs import AuditLog
from scopewise_service.metrics import Metrics
from scopewise_service.model_manager import ModelManager
from scopewise_service.priority import LivePriority
from scopewise_service.reports import ReportRenderer
from scopewise_service.settings import Settings
from scopewise_service.storage import open_storage

logger = logging.getLogger(__name__)

_POLL_EVERY_S = 1
_CLEAN_UP_EVERY_S = 60


class Service:
    def __init__(self, settings: Settings, shipped: Sequence[Path]) -> None:
        keep_libraries_to_one_thread()
        self.settings = settings
        self._files, self.scratch = files, scratch = open_storage(settings)
        scratch.join(alone=settings.redis_url is None)
        self._redis = settings.redis_url and connect_redis(settings.redis_url.get_secret_value())
        cache = (
            RedisCheckpointCache(self._redis, 2 * settings.resume_within_s)
            if self._redis
            else FileCheckpointCache(files)
        )

        self.audit, self.metrics, self.priority = AuditLog(settings), Metrics(), LivePriority()
        self.models = ModelManager(settings, shipped, files)
        self.store = ExamStore(files)
        self.sweeper = RetentionSweeper(files, lambda ref: Journal(ref, files, cache).erase())
        self.intake = ExamIntake(settings, self.store, self.models, scratch, self.priority)
        self.streams = StreamManager(settings, self.models, files, scratch, cache, self.store)
        self._worker = ExamWorker(
            settings, self.store, self.models, scratch, self.priority, self.metrics
        )
        self.queue = ExamQueue(settings, self._worker)
        self.reports = ReportRenderer()

        self.failure: Exception | None = None
        """This keeps the service from ever working, as a damaged bundle does."""
        self._trouble: str | None = "The models are still warming up."
        self._stopping = False
        self._background: asyncio.Task[None] | None = None
        self.metrics.streams.set_function(lambda: len(self.streams))
        self.metrics.ready.set_function(lambda: self.why_not_ready is None)
        self.metrics.bundles_refused.set_function(lambda: len(self.models.load_errors))

    @property
    def why_not_ready(self) -> str | None:
        return "The server is stopping." if self._stopping or self.failure else self._trouble

    @property
    def drained(self) -> bool:
        """Tell whether the background work is over, so that no exam will end here any more."""
        return self._background is not None and self._background.done()

    def refuse_if_stopping(self) -> None:
        if self._stopping:
            raise BusyError("The server is stopping. Try again shortly.")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Warm up in the background, so that the process answers as alive meanwhile."""
        self._background = asyncio.create_task(self._run_background())
        try:
            yield
        finally:
            self.stop(0 if not self._stopping else self.settings.drain_s)
            await asyncio.wait([self._background])
            self.audit.close()
            self.scratch.close()

    def stop(self, within_s: float) -> None:
        """Take no more work. Exams that haven't ended in time go back to the queue."""
        asyncio.get_running_loop().call_later(within_s, self._worker.give_up.set)
        if self._background and not self._stopping:
            self._background.cancel()
        self._stopping = True

    async def _run_background(self) -> None:
        settings = self.settings
        clean_up_every_s = min(
            _CLEAN_UP_EVERY_S, settings.retention_s / 2, settings.resume_within_s / 2
        )
        try:
            await asyncio.to_thread(self.scratch.sweep)
            await asyncio.to_thread(self.models.warm_up)
            self._trouble = "The queue is not open yet. Is Redis running?"
            async with self.queue.open(), asyncio.TaskGroup() as tasks:
                refresh = partial(asyncio.to_thread, self.models.refresh)
                clean_up = partial(asyncio.to_thread, self._clean_up)
                tasks.create_task(self._every(_POLL_EVERY_S, self._poll))
                tasks.create_task(self._every(_POLL_EVERY_S, refresh))
                tasks.create_task(self._every(max(clean_up_every_s, 0.2), clean_up))
                if settings.concurrent_exams:
                    tasks.create_task(self.queue.work())
        except Exception as error:
            self.failure = error

    async def _every(self, period_s: float, job: Callable[[], Awaitable[None]]) -> None:
        """Repeat a job for ever. One damaged file or one outage must not stop the service."""
        while True:
            started_at = time.monotonic()
            try:
                await job()
            except Exception as error:
                self.metrics.storage_errors.inc(isinstance(error, OSError))
                logger.exception("Background work failed, and will be tried again")
            await asyncio.sleep(max(period_s, time.monotonic() - started_at))

    async def _poll(self) -> None:
        """Check on storage and Redis, and offer the queue what it may have lost."""
        trouble = None
        try:
            pending = await asyncio.to_thread(self.store.pending)
            self.metrics.disk_room.set(await asyncio.to_thread(self.scratch.room))
            self.metrics.exams_pending.set(len(pending))
            self.metrics.oldest_pending.set(pending[0].age_s if pending else 0)
            if self._redis:
                await asyncio.to_thread(self._redis.ping)
        except RedisError:
            trouble = "Redis can't be reached. `scopewise doctor` says why."
        except OSError as error:
            trouble = explain_storage_error(error)
        else:
            await self.queue.refill(pending)
        if trouble and trouble != self._trouble:
            logger.warning(trouble)
        self._trouble = trouble

    def _clean_up(self) -> None:
        self.scratch.sweep()
        self.sweeper.sweep()
        retention_s, keep_reviewed = self.settings.retention_s, self.settings.keep_reviewed
        for ref in self.sweeper.erase_old_uploads(retention_s, keep_reviewed=keep_reviewed):
            self.audit.record("expire", None, ref)
        self.streams.end_abandoned()


async def _service_of(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service_of)]
