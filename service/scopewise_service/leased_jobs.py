"""Runs the jobs that storage says are due, each in one process at a time.

The queue hands a job to one process. A lease in storage, `leases/QUEUE/SUBJECT`, keeps it so when
Redis comes back empty. A stalled process can outlast its lease, so a job must be safe to repeat.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from scopewise_service.background import repeat
from scopewise_service.metrics import Metrics
from scopewise_service.queue import JobQueue
from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files

logger = logging.getLogger(__name__)

_POLL_EVERY_S = 0.5
_POLLING_SHARE = 0.05
"""However long the list of waiting jobs is, reading it takes no more than this of the time."""
_SWEEP_EVERY_S = 3600
_SHORTEST_WAIT_S, _WAIT_SHARE = 1, 0.25


def backoff_s(waited_s: float, longest_s: float) -> float:
    """Return the wait before the next try. It grows exponentially, with no count of the tries."""
    return min(max(waited_s * _WAIT_SHARE, _SHORTEST_WAIT_S), longest_s)


class LeasedJobs:
    def __init__(
        self,
        settings: Settings,
        files: Files,
        metrics: Metrics,
        name: str,
        due: Callable[[], list[str]],
        job: Callable[[str], Awaitable[None]],
    ) -> None:
        """`due` blocks, and lists keys. Keys that agree up to an `@` share one lease."""
        self._files, self._metrics, self._due, self._job = files, metrics, due, job
        self._queue = JobQueue(settings, f"scopewise-{name}", "job", self._run_job)
        self._folder, self._lease_s = f"leases/{name}", settings.lease_s
        self._is_alone = settings.redis_url is None
        self._held: set[str] = set()

    async def run(self, concurrency: int) -> None:
        """Work until cancelled, and then wait for the jobs that are running."""
        await repeat(_POLL_EVERY_S, partial(self._work, concurrency), self._metrics)

    async def _work(self, concurrency: int) -> None:
        sweep = partial(asyncio.to_thread, self._remove_old_leases)
        async with self._queue.open(), asyncio.TaskGroup() as tasks:
            tasks.create_task(self._queue.work(concurrency))
            tasks.create_task(repeat(_POLL_EVERY_S, self._offer, self._metrics))
            tasks.create_task(repeat(_SWEEP_EVERY_S, sweep, self._metrics))

    async def _offer(self) -> None:
        while True:
            started_at = time.monotonic()
            keys = await asyncio.to_thread(self._due)
            took_s = time.monotonic() - started_at
            await self._queue.offer(keys)
            await asyncio.sleep(min(max(_POLL_EVERY_S, took_s / _POLLING_SHARE), self._lease_s))

    async def _run_job(self, key: str) -> None:
        subject = key.partition("@")[0]
        if subject in self._held:
            return
        self._held.add(subject)
        try:
            lease = f"{self._folder}/{subject}"
            if self._is_alone:
                await self._job(key)
            elif await asyncio.to_thread(self._acquire, lease):
                async with self._renewed(lease):
                    await self._job(key)
        except Exception as error:
            self._metrics.storage_errors.inc(isinstance(error, OSError))
            logger.exception("A job failed, and will be tried again")
        finally:
            self._held.discard(subject)

    def _acquire(self, lease: str) -> bool:
        if self._age_s(lease) > self._lease_s:
            self._files.remove(lease)
        return self._files.create(lease, _now())

    @asynccontextmanager
    async def _renewed(self, lease: str) -> AsyncIterator[None]:
        async def renew() -> None:
            while not (await asyncio.wait([over], timeout=self._lease_s / 4))[0]:
                with suppress(OSError):
                    await asyncio.to_thread(self._files.write_unsynced, lease, _now())
            with suppress(OSError):  # It then runs out by itself.
                await asyncio.to_thread(self._files.remove, lease)

        over = asyncio.get_running_loop().create_future()
        heartbeat = asyncio.create_task(renew())
        try:
            yield
        finally:
            over.set_result(None)
            await heartbeat

    def _age_s(self, lease: str) -> float:
        try:
            return abs(time.time() - float(self._files.read(lease)))
        except FileNotFoundError:
            return 0
        except ValueError:
            return float("inf")

    def _remove_old_leases(self) -> None:
        """Remove those of processes that died after their job's last step."""
        for name in self._files.names(self._folder):
            if self._age_s(lease := f"{self._folder}/{name}") > _SWEEP_EVERY_S:
                self._files.remove(lease)


def _now() -> bytes:
    return repr(time.time()).encode()
