"""Live frames go first. Exams in the same process pause for them, but are never starved."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_PAUSE_S = 0.9
_TURN_S = 0.1
"""After the longest pause, exams run for this long whatever the streams are doing."""
_NICENESS = 10


def lower_priority() -> None:
    """Make this thread yield to live frames even within a step. Only Linux can do that."""
    if sys.platform == "linux":
        os.nice(_NICENESS)


class LivePriority:
    def __init__(self) -> None:
        self._frames = 0
        self._quiet = threading.Event()
        self._quiet.set()
        self._turn_ends_at = 0.0

    @contextmanager
    def live(self) -> Iterator[None]:
        """Mark the work on one live frame. Only the event loop may call this."""
        self._frames += 1
        self._quiet.clear()
        try:
            yield
        finally:
            self._frames -= 1
            if not self._frames:
                self._quiet.set()

    def yield_to_streams(self) -> None:
        """Pause an exam's thread, between two steps, while live frames are being answered."""
        if time.monotonic() > self._turn_ends_at and not self._quiet.wait(_LONGEST_PAUSE_S):
            self._turn_ends_at = time.monotonic() + _TURN_S
