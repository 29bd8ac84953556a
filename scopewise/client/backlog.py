"""The frames between a source that can't wait and a server that may be slow or away."""

import math
import threading
import time
from collections import deque
from typing import NamedTuple

_MAX_BYTES = 64 * 2**20


class _Waiting(NamedTuple):
    time_s: float
    file: bytes
    since: float
    opens_second: bool


class Backlog:
    """A frame that has waited too long gives way to a newer one, unless it opens a second.

    Those are what a model remembers, so they are kept through an outage for as long as they fit.
    With no `patience_s`, as for a recording, nothing is dropped and `put` waits for room.
    """

    def __init__(self, patience_s: float | None, max_bytes: int = _MAX_BYTES) -> None:
        self.dropped = 0
        self._patience_s, self._max_bytes = patience_s, max_bytes
        self._frames: deque[_Waiting] = deque()
        self._second = -1
        self._closed = False
        self._changed = threading.Condition()

    def put(self, time_s: float, file: bytes) -> None:
        with self._changed:
            if self._patience_s is None:
                self._changed.wait_for(lambda: self._closed or not self._is_full())
            second = math.floor(time_s)
            self._frames.append(_Waiting(time_s, file, time.monotonic(), second > self._second))
            self._second = second
            self._shed()
            self._changed.notify_all()

    def get(self) -> tuple[float, bytes] | None:
        """None once it is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._frames or self._closed)
            self._shed()
            self._changed.notify_all()
            return self._frames.popleft()[:2] if self._frames else None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _shed(self) -> None:
        if self._patience_s is None or not self._frames:
            return
        *older, newest = self._frames
        stale = time.monotonic() - self._patience_s
        self._frames = deque(one for one in older if one.opens_second or one.since > stale)
        while self._is_full():
            self._frames.popleft()
        self.dropped += len(older) - len(self._frames)
        self._frames.append(newest)

    def _is_full(self) -> bool:
        return sum(len(frame.file) for frame in self._frames) > self._max_bytes
