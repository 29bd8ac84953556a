"""Hands jobs to workers. It carries only ids, and may lose them: storage offers them again."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta

from docket import Disposition, Docket, Execution, ExecutionState, Worker
from redis import RedisError
from redis.exceptions import RedisClusterException

from scopewise_service.ids import new_id
from scopewise_service.settings import Settings

logger = logging.getLogger(__name__)

_OFFER_WITHIN_S = 2
_RETRY_AFTER_S = 1
_NOTHING_IS_SCHEDULED = timedelta(seconds=10)
"""Every job is due at once, so a worker need hardly look for those that have come due."""

Job = Callable[[str], Awaitable[None]]


class JobQueue:
    """Queues one kind of job, in memory or in Redis. A job's key is also its one argument."""

    def __init__(self, settings: Settings, name: str, kind: str, job: Job) -> None:
        """The queue's `name` and the job's `kind` may be in Redis, so they must stay."""
        redis_url, self._lease_s, self._kind = settings.redis_url, settings.lease_s, kind
        url = redis_url.get_secret_value() if redis_url else f"memory://{new_id()}"
        self._docket = Docket(name, url, execution_ttl=timedelta(0))
        self._docket.register(job, names=[kind])
        self.is_open = False

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Open the queue. With a Redis Cluster, that waits until the cluster answers."""
        async with AsyncExitStack() as stack:
            while not self.is_open:
                try:
                    await stack.enter_async_context(self._docket)
                    self.is_open = True
                except (RedisError, RedisClusterException, OSError):
                    logger.warning("Redis can't be reached, so the queue is not open yet.")
                    await asyncio.sleep(_RETRY_AFTER_S)
            try:
                yield
            finally:
                self.is_open = False

    async def offer(self, keys: Iterable[object]) -> None:
        """Queue these jobs. One that is queued or running already is not added again."""
        async with _if_redis_answers():
            for key in keys:
                await self._add(key)

    async def offer_next(self, keys: Iterable[object]) -> None:
        """Queue the first of these jobs that is not running, unless it is queued already."""
        async with _if_redis_answers():
            for key in keys:
                job = await self._add(key)
                if not job or job.disposition is Disposition.SCHEDULED:
                    return
                await job.sync()
                if job.state is ExecutionState.QUEUED:
                    return

    async def work(self, concurrency: int) -> None:
        """Take jobs until cancelled, and then wait for those that are running."""
        while True:
            try:
                async with Worker(
                    self._docket,
                    name=new_id(),
                    concurrency=concurrency,
                    redelivery_timeout=timedelta(seconds=self._lease_s),
                    reconnection_delay=timedelta(seconds=_RETRY_AFTER_S),
                    scheduling_resolution=_NOTHING_IS_SCHEDULED,
                    schedule_automatic_tasks=False,
                ) as worker:
                    return await worker.run_forever()
            except Exception:  # Docket waits out Redis's errors, but not a lack of descriptors.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
                logger.exception("The queue's worker has failed, and will start again")
            await asyncio.sleep(_RETRY_AFTER_S)

    async def _add(self, key: object) -> Execution | None:
        return await self._docket.add(self._kind, key=str(key))(str(key)) if self.is_open else None


@asynccontextmanager
async def _if_redis_answers() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_OFFER_WITHIN_S):
            yield
    except (RedisError, RedisClusterException, OSError):
        logger.warning("Redis is unavailable. Work waits in storage until it is back.")
