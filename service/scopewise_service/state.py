"""The parts of a server or a worker, and their life cycle."""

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
from scopewise_service.audit import Audit
from scopewise_service.errors import BusyError, storage_trouble
from scopewise_service.exams.eraser import Eraser
from scopewise_service.exams.examiner import Examiner
from scopewise_service.exams.intake import Intake
from scopewise_service.exams.queue import ExamQueue
from scopewise_service.exams.store import ExamStore
from scopewise_service.library import Library
from scopewise_service.live.journal import Journal
from scopewise_service.live.streams import Streams
from scopewise_service.live.tails import RedisTails, StoredTails, connect_redis
from scopewise_service.metrics import Metrics
from scopewise_service.precedence import Precedence
from scopewise_service.reports.press import Press
from scopewise_service.settings import Settings
from scopewise_service.storage.opening import open_storage

logger = logging.getLogger(__name__)

_LOOK_EVERY_S = 1
_TIDY_EVERY_S = 60


class Service:
    def __init__(self, settings: Settings, shipped: Sequence[Path]) -> None:
        keep_libraries_to_one_thread()
        self.settings = settings
        self._files, self._scratch = files, scratch = open_storage(settings)
        scratch.join(alone=settings.redis_url is None)
        self._redis = settings.redis_url and connect_redis(settings.redis_url.get_secret_value())
        tails = (
            RedisTails(self._redis, 2 * settings.resume_within_s)
            if self._redis
            else StoredTails(files)
        )

        self.audit, self.metrics, self.precedence = Audit(settings), Metrics(), Precedence()
        self.library = Library(settings, shipped, files)
        self.store = ExamStore(files)
        self.eraser = Eraser(files, lambda ref: Journal(ref, files, tails).erase())
        self.intake = Intake(settings, self.store, self.library, scratch, self.precedence)
        self.streams = Streams(settings, self.library, files, scratch, tails, self.store)
        self._examiner = Examiner(
            settings, self.store, self.library, scratch, self.precedence, self.metrics
        )
        self.queue = ExamQueue(settings, self._examiner)
        self.press = Press()

        self.failure: Exception | None = None
        """What keeps the service from ever working, such as a damaged bundle."""
        self._trouble: str | None = "The models are still warming up."
        self._stopping = False
        self._life: asyncio.Task[None] | None = None
        self.metrics.streams.set_function(lambda: len(self.streams))
        self.metrics.ready.set_function(lambda: self.why_not_ready is None)
        self.metrics.bundles_refused.set_function(lambda: len(self.library.complaints))

    @property
    def why_not_ready(self) -> str | None:
        return "The server is stopping." if self._stopping or self.failure else self._trouble

    @property
    def drained(self) -> bool:
        """No exam will end here any more."""
        return self._life is not None and self._life.done()

    def refuse_if_stopping(self) -> None:
        if self._stopping:
            raise BusyError("The server is stopping. Try again shortly.")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Warm up in the background, so that the process answers as alive meanwhile."""
        self._life = asyncio.create_task(self._live())
        try:
            yield
        finally:
            self.stop(0 if not self._stopping else self.settings.drain_s)
            await asyncio.wait([self._life])
            self.audit.close()
            self._scratch.close()

    def stop(self, within_s: float) -> None:
        """Take no more work. Exams that haven't ended in time go back to the queue."""
        asyncio.get_running_loop().call_later(within_s, self._examiner.give_up.set)
        if self._life and not self._stopping:
            self._life.cancel()
        self._stopping = True

    async def _live(self) -> None:
        settings = self.settings
        tidy_every_s = min(_TIDY_EVERY_S, settings.retention_s / 2, settings.resume_within_s / 2)
        try:
            await asyncio.to_thread(self._scratch.sweep)
            await asyncio.to_thread(self.library.warm_up)
            self._trouble = "The queue is not open yet. Is Redis running?"
            async with self.queue.open(), asyncio.TaskGroup() as tasks:
                tasks.create_task(self._every(_LOOK_EVERY_S, self._look))
                tasks.create_task(
                    self._every(_LOOK_EVERY_S, partial(asyncio.to_thread, self.library.refresh))
                )
                tasks.create_task(
                    self._every(max(tidy_every_s, 0.2), partial(asyncio.to_thread, self._tidy))
                )
                if settings.concurrent_exams:
                    tasks.create_task(self.queue.work())
        except Exception as error:
            self.failure = error

    async def _every(self, period_s: float, chore: Callable[[], Awaitable[None]]) -> None:
        """One damaged file or one outage must not stop the service."""
        while True:
            started_at = time.monotonic()
            try:
                await chore()
            except Exception as error:
                self.metrics.storage_errors.inc(isinstance(error, OSError))
                logger.exception("Background work failed, and will be tried again")
            await asyncio.sleep(max(period_s, time.monotonic() - started_at))

    async def _look(self) -> None:
        """Check on storage and Redis, and offer the queue what it may have lost."""
        trouble = None
        try:
            pending = await asyncio.to_thread(self.store.pending)
            self.metrics.disk_room.set(await asyncio.to_thread(self._scratch.room))
            self.metrics.exams_pending.set(len(pending))
            self.metrics.oldest_pending.set(pending[0].age_s if pending else 0)
            if self._redis:
                await asyncio.to_thread(self._redis.ping)
        except RedisError:
            trouble = "Redis can't be reached. `scopewise doctor` says why."
        except OSError as error:
            trouble = storage_trouble(error)
        else:
            await self.queue.refill(pending)
        if trouble and trouble != self._trouble:
            logger.warning(trouble)
        self._trouble = trouble

    def _tidy(self) -> None:
        self._scratch.sweep()
        self.eraser.sweep()
        retention_s, keep_reviewed = self.settings.retention_s, self.settings.keep_reviewed
        for ref in self.eraser.erase_old_uploads(retention_s, keep_reviewed=keep_reviewed):
            self.audit.note("expire", None, ref)
        self.streams.end_abandoned()


async def _service_of(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service_of)]
