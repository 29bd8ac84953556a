"""Limits the exams that wait, so that one workspace can't fill the queue against all others."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from scopewise_service.exams.store import ExamStore

_RETRY_AFTER_S = 5


class QueueLimit:
    """A full queue still takes from a workspace that has less than an equal share of the limit."""

    def __init__(self, limit: int, store: ExamStore) -> None:
        self._limit, self._store = limit, store
        self._arriving = Counter[str]()

    @asynccontextmanager
    async def place(self, owner: str, key: str | None) -> AsyncIterator[None]:
        """Hold a place while an exam arrives, or raise. `key` is its hashed idempotency key."""
        ahead = +self._arriving
        self._arriving[owner] += 1
        try:
            await run_in_threadpool(self._check, owner, key, ahead)
            yield
        finally:
            self._arriving[owner] -= 1

    def _check(self, owner: str, key: str | None, taken: Counter[str]) -> None:
        # A repeated request adds no work, and its client has to learn that it was accepted.
        if not (key and self._store.knows(owner, key)):
            taken.update(ref.owner for ref in self._store.pending())
        share = max(self._limit // len({*taken, owner}), 1)
        if taken.total() >= self._limit and taken[owner] >= share:
            raise HTTPException(
                429,
                f"The queue has its limit of {self._limit} exams. Send the upload again later.",
                {"Retry-After": str(_RETRY_AFTER_S)},
            )
