"""Decides which exam a worker takes next.

Exams wait in three queues, by how much work they are, and each queue has threads of its own. So a
short exam never waits for a long one, and short ones can't keep a long one from ending.

A queue is first in, first out, but holds only each workspace's next exam. When that one starts,
the one after it joins at the back. So workspaces take turns, however many exams each has sent.
"""

import asyncio
import logging
import math
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from anyio import to_thread

from scopewise_service.errors import NotFoundError
from scopewise_service.exams.store import ExamStore
from scopewise_service.exams.worker import ExamWorker, OverrunError
from scopewise_service.ids import Ref
from scopewise_service.priority import lower_priority
from scopewise_service.queue import Job, JobQueue
from scopewise_service.settings import Settings

logger = logging.getLogger(__name__)

_QUEUES = {30: "scopewise-short", 400: "scopewise-medium", math.inf: "scopewise"}
"""Each is known by the most work that it takes, in frames. Earlier releases had only the last."""
_SHORTEST, _LONGEST = min(_QUEUES), max(_QUEUES)
_OVERRUN = 4
"""A header may understate a video's length. At this many times its queue's limit, it is moved."""
_REFILL_BATCH = 16

Backlogs = dict[tuple[float, str], list[Ref]]
"""These are the pending exams of each queue and workspace, the oldest first."""


class ExamQueue:
    def __init__(self, settings: Settings, store: ExamStore, worker: ExamWorker) -> None:
        self._concurrency, self._store, self._worker = settings.concurrent_exams, store, worker
        self._queues = {
            limit: JobQueue(settings, name, "exam", self._job_for(limit))
            for limit, name in _QUEUES.items()
        }
        threads = len(_QUEUES) * max(self._concurrency, 1)
        self._threads = ThreadPoolExecutor(threads, "exam", lower_priority)
        self._running: set[Ref] = set()
        self._limits: dict[Ref, float | None] = {}
        """Each pending exam's record is read once. None means that it could not be."""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for queue in self._queues.values():
                await stack.enter_async_context(queue.open())
            yield

    async def offer(self, refs: Iterable[Ref]) -> None:
        """Queue new exams if they are next. If this fails, `refill` does it."""
        if self._queues[_LONGEST].is_open:
            new = set(refs)
            with suppress(OSError):
                backlogs = await to_thread.run_sync(self._list_backlogs, new)
                for (limit, _), backlog in backlogs.items():
                    if not new.isdisjoint(backlog):
                        await self._queues[limit].offer_next(backlog)

    async def refill(self, pending: list[Ref]) -> None:
        """Offer what the queues may have lost, for a few workspaces at a time."""
        for ref in self._limits.keys() - pending:
            self._limits.pop(ref, None)
        backlogs = await to_thread.run_sync(self._sort, pending, set(pending))
        for limit, owner in random.sample(list(backlogs), min(len(backlogs), _REFILL_BATCH)):
            await self._queues[limit].offer_next(backlogs[limit, owner])

    async def work(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for queue in self._queues.values():
                tasks.create_task(queue.work(self._concurrency))

    def _job_for(self, limit: float) -> Job:
        async def job(ref: str) -> None:  # Docket reads a job's name and its parameters.
            await self._take(limit, Ref.parse(ref))

        return job

    async def _take(self, limit: float, ref: Ref) -> None:
        backlogs = await to_thread.run_sync(self._list_backlogs, {ref})
        # Only later ones, so that exams which can't run just now don't keep offering each other.
        later = [other for other in backlogs[limit, ref.owner] if other > ref]
        await self._queues[limit].offer_next(later)
        own = next((one for one in _QUEUES if ref in backlogs[one, ref.owner]), None)
        if own is None or ref in self._running:
            return
        if own > limit:
            await self._queues[own].offer_next(backlogs[own, ref.owner])
            return
        self._running.add(ref)
        try:
            await asyncio.wrap_future(self._threads.submit(self._worker.run, ref, _OVERRUN * limit))
        except OverrunError:
            logger.info("An exam is longer than its header says", extra={"exam": ref.id})
            self._limits[ref] = _LONGEST
        finally:
            self._running.discard(ref)

    def _list_backlogs(self, reread: set[Ref]) -> Backlogs:
        return self._sort(self._store.pending(), reread)

    def _sort(self, pending: list[Ref], reread: set[Ref]) -> Backlogs:
        """Group exams. Of the records that could not be read, try those in `reread` again."""
        backlogs: Backlogs = defaultdict(list)
        for ref in pending:
            limit = self._limits.get(ref)
            if limit is None and (ref in reread or ref not in self._limits):
                limit = self._limits[ref] = self._limit_of(ref)
            # One that is erased or damaged takes a worker no time.
            backlogs[limit or _SHORTEST, ref.owner].append(ref)
        return backlogs

    def _limit_of(self, ref: Ref) -> float | None:
        try:
            work = self._worker.expected_work(self._store.record(ref))
        except (NotFoundError, OSError):
            return None
        return min(limit for limit in _QUEUES if work <= limit)
