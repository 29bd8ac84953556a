"""Recovers exams after a crash, by leases and retries.

Storage is the truth. An accepted exam has a `pending/` marker until it has an outcome, and every
process keeps offering the next of those to the queue (`ExamQueue.refill`), so Redis may lose
everything. A worker holds a `Lease` on its exam. If it dies the lease runs out, and `RetryPolicy`
says whether the exam is tried again. Attempts may overlap, but only the first outcome is stored
(`ExamStore.finish`). `RetentionSweeper.sweep` finishes the uploads and erasures that broke off.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scopewise_service.errors import NotFoundError, is_disk_full
from scopewise_service.exams.records import Attempt
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.settings import Settings
from scopewise_service.shortage import is_out_of_memory, is_shortage

_HEARTBEAT_S = 0.5
_SUSPECT_AFTER = 2
"""An exam that broke off this often goes to the back. At the front it would hold up all others, or,
if it is not the cause, use up its tries on every worker that is in trouble."""
_MEMORY_RETURNS_WITHIN_S = 300
"""An exam that keeps running out of memory for longer than this is taken to be the cause."""


class Lease:
    """Tells other workers that this one is alive, and learns whether the exam still exists."""

    def __init__(self, store: ExamStore, ref: Ref, number: int) -> None:
        self.progress = 0.0
        self.frames = 0
        self.erased = False
        self._store, self._ref, self._number = store, ref, number

    def report(self, progress: float) -> None:
        """Note the progress, which an analyser reports for each frame that it reads."""
        self.progress = min(progress, 1.0)
        self.frames += 1

    @contextmanager
    def renewed(self) -> Iterator[None]:
        def beat() -> None:
            while not over.wait(_HEARTBEAT_S) and not self.erased:
                with suppress(OSError, MemoryError):
                    self._renew()

        self._renew()
        over, heart = threading.Event(), threading.Thread(target=beat, name="heartbeat")
        heart.start()
        try:
            yield
        finally:
            over.set()
            heart.join()

    def _renew(self) -> None:
        if self._store.exists(self._ref):
            now = Attempt(
                number=self._number, running=True, progress=self.progress, alive_at=time.time()
            )
            self._store.save_attempt(self._ref, now)
        else:
            self.erased = True


class RetryPolicy:
    """Decides what becomes of a pending exam, from its last attempt."""

    def __init__(self, settings: Settings, store: ExamStore) -> None:
        self._store, self._max_attempts = store, settings.max_attempts
        # A process that is alone knows that whoever had an exam before it is dead.
        self._lease_s = settings.lease_s if settings.redis_url else 0
        self._suspect_running = threading.Lock()
        self._short_of_memory_since: dict[Ref, float] = {}

    def is_leased(self, last: Attempt) -> bool:
        """Tell whether a living worker has the exam."""
        # A heartbeat from the future is damaged, and would never run out.
        return last.running and abs(time.time() - last.alive_at) < self._lease_s

    def why_give_up(self, last: Attempt) -> str | None:
        if last.number < self._max_attempts:
            return None
        return (
            f"The analysis broke off {last.number} times, and was given up. The recording may "
            "crash the worker or exhaust its memory. See the worker's log."
        )

    def costs_a_try(self, ref: Ref, error: Exception) -> bool:
        """Tell whether an attempt that this error broke off may be the exam's fault."""
        if is_out_of_memory(error):
            since = self._short_of_memory_since.setdefault(ref, time.monotonic())
            return time.monotonic() - since > _MEMORY_RETURNS_WITHIN_S
        return not (is_shortage(error) or (isinstance(error, OSError) and is_disk_full(error)))

    def forget(self, ref: Ref) -> None:
        self._short_of_memory_since.pop(ref, None)

    @contextmanager
    def turn(self, ref: Ref, last: Attempt) -> Iterator[bool]:
        """Tell whether an exam may run now.

        A process runs one suspect at a time, or those that died beside the cause would go on
        dying with it.
        """
        if last.number < _SUSPECT_AFTER:
            yield True
        elif self._defers(ref, last) or not self._suspect_running.acquire(blocking=False):
            yield False
        else:
            try:
                yield True
            finally:
                self._suspect_running.release()

    def _defers(self, ref: Ref, last: Attempt) -> bool:
        """Send an exam that keeps breaking off behind those that wait, and tell whether it was."""
        if not self._others_waited_since(last.alive_at):
            return False
        if last.running:
            self._store.save_attempt(ref, Attempt(number=last.number, alive_at=last.alive_at))
        return True

    def _others_waited_since(self, moment: float) -> bool:
        for other in self._store.pending():
            if other.age_s > time.time() - moment and not self._store.attempt(other).number:
                with suppress(NotFoundError):
                    if not self._store.outcome(other, self._store.record(other)):
                        return True
        return False
