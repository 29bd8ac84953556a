"""Assembles the parts of a server or a worker, and runs their background work."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import Depends
from redis import OutOfMemoryError, RedisError, ResponseError
from starlette.requests import HTTPConnection

from scopewise_inference.runtime.threads import keep_libraries_to_one_thread
from scopewise_service.auth.keys import hidden_exams_notice
from scopewise_service.background import repeat
from scopewise_service.errors import DISK_FULL, BusyError, explain_storage_error
from scopewise_service.exams.erasing import RetentionSweeper
from scopewise_service.exams.index import read_key
from scopewise_service.exams.intake import ExamIntake
from scopewise_service.exams.scheduling import ExamQueue
from scopewise_service.exams.store import ExamStore
from scopewise_service.exams.worker import ExamWorker
from scopewise_service.exams.worklist import Worklist
from scopewise_service.live.checkpoint_cache import FileCheckpointCache, RedisCheckpointCache
from scopewise_service.live.manager import StreamManager
from scopewise_service.live.recovery import Journal
from scopewise_service.logs import AuditLog
from scopewise_service.metrics import Metrics
from scopewise_service.model_manager import ModelManager
from scopewise_service.outbox import Outbox
from scopewise_service.pacs import Inbox
from scopewise_service.priority import LivePriority
from scopewise_service.redis_client import check_writable, connect_redis
from scopewise_service.reports.stored import StoredReports
from scopewise_service.resumable import ResumableUploads
from scopewise_service.settings import Settings
from scopewise_service.storage import open_storage

logger = logging.getLogger(__name__)

_POLL_EVERY_S = 1
_CLEAN_UP_EVERY_S = 60
_COMPLETE_INDEX_EVERY_S = 3600
_MOST_BACKGROUND_THREADS = 64
"""asyncio has six on two cores. Long housekeeping would take them from leases and deliveries."""


class Service:
    def __init__(self, settings: Settings, shipped: Sequence[Path]) -> None:
        keep_libraries_to_one_thread()
        self.settings = settings
        self.files, self.scratch = files, scratch = open_storage(settings)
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
        self.worklist, self.reports = Worklist(files, self.store), StoredReports(self.store)
        self.outbox = Outbox(settings, files, self.store, self.reports, self.audit, self.metrics)
        self.uploads = ResumableUploads(settings, files, scratch)
        self.sweeper = RetentionSweeper(
            files,
            lambda ref: Journal(ref, files, cache).erase(),
            self.outbox.erase,
            self.uploads.remove_used,
        )
        self.intake = ExamIntake(
            settings, self.store, self.models, scratch, self.uploads, self.priority, self.sweeper
        )
        self.streams = StreamManager(
            settings, self.models, files, scratch, cache, self.store, self.priority
        )
        self._worker = ExamWorker(
            settings, self.store, self.models, scratch, self.priority, self.metrics
        )
        self.queue = ExamQueue(settings, self.store, self._worker)
        self.inbox = Inbox(
            settings, files, scratch, self.intake, self.queue, self.audit, self.metrics, self.store
        )

        self.failure: Exception | None = None
        """This keeps the service from ever working, as a damaged bundle does."""
        self._trouble: str | None = "The models are still warming up."
        self._stopping = False
        self._background: asyncio.Task[None] | None = None
        self.metrics.streams.set_function(lambda: len(self.streams))
        self.metrics.damaged_files.set_function(lambda: len(files.damaged))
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
        threads = ThreadPoolExecutor(_MOST_BACKGROUND_THREADS, "background")
        asyncio.get_running_loop().set_default_executor(threads)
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
        try:
            await asyncio.to_thread(self.scratch.sweep)
            with suppress(OSError):  # The first search or upload will try again.
                await asyncio.to_thread(read_key, self.files)
                if notice := await asyncio.to_thread(
                    hidden_exams_notice, self.settings, self.store
                ):
                    logger.warning(notice)
            await asyncio.to_thread(self.models.warm_up)
            self._trouble = "The queue is not open yet. Is Redis running?"
            async with self.queue.open(), asyncio.TaskGroup() as tasks:
                tasks.create_task(repeat(_POLL_EVERY_S, self._poll, self.metrics))
                for period_s, job in self._housekeeping():
                    in_thread = partial(asyncio.to_thread, job)
                    tasks.create_task(repeat(period_s, in_thread, self.metrics))
                tasks.create_task(self.outbox.run())
                tasks.create_task(self.inbox.run())
                if self.settings.concurrent_exams:
                    tasks.create_task(self.queue.work())
        except Exception as error:
            self.failure = error

    def _housekeeping(self) -> Iterator[tuple[float, Callable[[], object]]]:
        """Yield each blocking job with its period. They run apart, so that one can fail alone."""

        def often_enough(time_s: float) -> float:
            return min(max(time_s / 2, 0.2), _CLEAN_UP_EVERY_S)

        settings, sweeper = self.settings, self.sweeper
        period_s = often_enough(min(settings.retention_s, settings.resume_within_s))
        yield _POLL_EVERY_S, self.models.refresh
        yield _COMPLETE_INDEX_EVERY_S, self.worklist.complete_index
        yield period_s, self.scratch.sweep
        yield period_s, sweeper.sweep
        yield period_s, self.files.forget_erased_damage
        yield period_s, self.streams.end_abandoned
        yield often_enough(settings.upload_expiry_s), self.uploads.sweep
        audit, spare = partial(self.audit.record, "expire", None), settings.keep_reviewed
        expire = partial(
            sweeper.erase_old_uploads, settings.retention_s, audit, keep_reviewed=spare
        )
        yield period_s, expire
        if kept_s := settings.result_retention_s:
            audit = partial(self.audit.record, "expire_exam", None)
            yield often_enough(kept_s), partial(sweeper.erase_old_exams, kept_s, audit)

    async def _poll(self) -> None:
        """Check on storage and Redis, and offer the queue what it may have lost."""
        trouble = None
        try:
            pending = await asyncio.to_thread(self.store.pending)
            self.metrics.disk_room.set(room := await asyncio.to_thread(self.scratch.room))
            self.metrics.exams_pending.set(len(pending))
            self.metrics.oldest_pending.set(pending[0].age_s if pending else 0)
            if self._redis:
                await asyncio.to_thread(check_writable, self._redis)
        except OutOfMemoryError:
            trouble = "Redis is full. Raise its `maxmemory`."
        except ResponseError:
            trouble = "Redis refuses to write. `scopewise doctor` says why."
        except RedisError:
            trouble = "Redis can't be reached. `scopewise doctor` says why."
        except OSError as error:
            trouble = explain_storage_error(error)
        else:
            trouble = DISK_FULL if room <= 0 else None
            await self.queue.refill(pending)
        if trouble and trouble != self._trouble:
            logger.warning(trouble)
        self._trouble = trouble


async def _service_of(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service_of)]
