"""Hands jobs to workers. It carries only ids, and may lose them: storage offers them again."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta

from docket import Docket, Worker
from redis import RedisError

from scopewise_service.ids import new_id
from scopewise_service.settings import Settings

logger = logging.getLogger(__name__)

_OFFER_WITHIN_S = 2
_REFILL_BATCH = 16


class JobQueue:
    """Queues one kind of job, in memory or in Redis. A job's key is also its one argument."""

    def __init__(
        self, settings: Settings, name: str, kind: str, job: Callable[[str], Awaitable[None]]
    ) -> None:
        """The queue's `name` and the job's `kind` may be in Redis, so they must stay."""
        redis_url, self._lease_s, self._kind = settings.redis_url, settings.lease_s, kind
        url = redis_url.get_secret_value() if redis_url else f"memory://{new_id()}"
        self._docket = Docket(name, url, execution_ttl=timedelta(0))
        self._docket.register(job, names=[kind])
        self._open = False
        self._refilled_to = ""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self._docket:
            self._open = True
            try:
                yield
            finally:
                self._open = False

    async def offer(self, keys: Iterable[object]) -> None:
        """Queue these jobs. One that is queued or running already is not added again."""
        try:
            async with asyncio.timeout(_OFFER_WITHIN_S):
                for key in map(str, keys):
                    if self._open:
                        await self._docket.add(self._kind, key=key)(key)
        except (RedisError, OSError):
            logger.warning("Redis is unavailable. Work waits in storage until it is back.")

    async def refill(self, waiting: Sequence[object]) -> None:
        """Offer the next few of sorted keys, going round. All at once would stall the streams."""
        batch = [key for key in map(str, waiting) if key > self._refilled_to][:_REFILL_BATCH]
        self._refilled_to = batch[-1] if len(batch) == _REFILL_BATCH else ""
        await self.offer(batch)

    async def work(self, concurrency: int) -> None:
        """Take jobs until cancelled, and then wait for those that are running."""
        async with Worker(
            self._docket,
            name=new_id(),
            concurrency=concurrency,
            redelivery_timeout=timedelta(seconds=self._lease_s),
            reconnection_delay=timedelta(seconds=1),
        ) as worker:
            await worker.run_forever()
