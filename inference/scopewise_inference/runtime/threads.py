"""Shares one budget of threads among all the models of a process."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import Literal, TypeVar

import cv2
import joblib
import threadpoolctl

from scopewise_inference.runtime.profiling import note

Item = TypeVar("Item")
Value = TypeVar("Value")

_may_spread = ContextVar("may_spread", default=True)


def usable_cores() -> int:
    """Return what the container's limit and the affinity allow, or OMP_NUM_THREADS if that is
    less."""
    allowed: int = joblib.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(asked) or allowed, allowed) if asked.isdecimal() else allowed


def idle_cores() -> int:
    """Count the machine's cores on which nothing runs just now. Only Linux tells."""
    running = 1
    with suppress(OSError):
        running = int(Path("/proc/loadavg").read_bytes().split()[3].partition(b"/")[0])
    return (os.cpu_count() or 1) - running


def keep_libraries_to_one_thread() -> None:
    """Stop OpenCV and BLAS from adding threads, for work too small to gain by them."""
    cv2.setNumThreads(1)
    threadpoolctl.threadpool_limits(1, user_api="blas")


class FifoSemaphore:
    """Serves threads in the order in which they came, which `threading.Semaphore` does not."""

    def __init__(self, count: int) -> None:
        self._free, self._lock = count, threading.Lock()
        self._waiting: deque[threading.Lock] = deque()

    def acquire(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            self._waiting.append(turn := threading.Lock())
            turn.acquire()
        turn.acquire()

    def release(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().release()
            else:
                self._free += 1


@contextmanager
def on_one_core() -> Iterator[None]:
    """Keep the caller's graphs from being spread over idle cores."""
    token = _may_spread.set(False)
    try:
        yield
    finally:
        _may_spread.reset(token)


class ThreadBudget:
    """Gives each picture one core, which gets most done. Only a lone one is spread over all.

    A live frame runs in its stream's own thread, so that none waits in line behind a recording.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.for_costly_frames = FifoSemaphore(max(count - 1, 1))
        """Frames that run at low priority take turns here, and leave a core to recordings."""
        self._for_frames = FifoSemaphore(count)
        self._frame_threads: set[int] = set()
        self._for_recordings = ThreadPoolExecutor(count, "recording")
        self._in_hand = Counter(frames=0, recordings=0)
        self._counting, self._spread = threading.Lock(), threading.Lock()

    @property
    def is_live(self) -> bool:
        """Tell whether the calling thread holds a core for a live frame."""
        return threading.get_ident() in self._frame_threads

    def live(self, work: Callable[[], Value]) -> Value:
        with self.live_frame():
            return work()

    @contextmanager
    def live_frame(self) -> Iterator[None]:
        """Hold a core for one live frame, in the order of arrival. Any thread may end that."""
        asked_at, thread = time.perf_counter(), threading.get_ident()
        with self._counted("frames"):
            self._for_frames.acquire()
            try:
                note("queue", time.perf_counter() - asked_at)
                self._frame_threads.add(thread)
                yield
            finally:
                self._frame_threads.discard(thread)
                self._for_frames.release()

    def submit(self, work: Callable[[], None]) -> None:
        """Queue a short job of a recording, such as a few packets to decode."""
        self._for_recordings.submit(copy_context().run, work)

    def prefetch_map(
        self, work: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Value]]:
        """Yield each item with its result, in order. The next few are worked on meanwhile."""
        if self.count == 1:
            yield from ((item, work(item)) for item in items)
            return
        begun: deque[tuple[Item, Future[Value]]] = deque()
        submit = self._for_recordings.submit
        with self._counted("recordings"):
            try:
                for item in items:
                    begun.append((item, submit(copy_context().run, work, item)))
                    if len(begun) > 2 * self.count:
                        yield _finished(*begun.popleft())
                while begun:
                    yield _finished(*begun.popleft())
            finally:
                for _, future in begun:
                    future.cancel()

    @contextmanager
    def all_if_idle(self) -> Iterator[bool]:
        """Tell whether the caller may use every core. Recordings give way to a live frame."""
        others = self._in_hand["frames"] - 1 if self.is_live else self._in_hand.total()
        may_spread = not others and _may_spread.get()
        if may_spread and self.is_live:
            # A spread graph waits for its slowest thread, so a busy core costs more than all gain.
            may_spread = idle_cores() >= self.count - 1
        is_idle = may_spread and self._spread.acquire(blocking=False)
        try:
            yield is_idle
        finally:
            if is_idle:
                self._spread.release()

    @contextmanager
    def _counted(self, kind: Literal["frames", "recordings"]) -> Iterator[None]:
        with self._counting:
            self._in_hand[kind] += 1
        try:
            yield
        finally:
            with self._counting:
                self._in_hand[kind] -= 1


def _finished(item: Item, future: Future[Value]) -> tuple[Item, Value]:
    try:
        return item, future.result()
    finally:
        del future  # Or it and its error would hold each other, and the recording would stay open.
