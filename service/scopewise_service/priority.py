"""Ordinary live frames go first. Exams and costly frames pause for them, but are never starved."""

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


def lower_priority(native_id: int = 0) -> None:
    """Make a thread, by default this one, yield to live frames even within a step.

    Only Linux can do that, and it can't be undone.
    """
    if sys.platform == "linux":
        niceness = os.getpriority(os.PRIO_PROCESS, native_id)
        os.setpriority(os.PRIO_PROCESS, native_id, niceness + _NICENESS)


class LivePriority:
    def __init__(self) -> None:
        self._frames, self._counting = 0, threading.Lock()
        self._quiet = threading.Event()
        self._quiet.set()
        self._turn_ends_at = 0.0

    @contextmanager
    def live(self) -> Iterator[None]:
        """Mark the work on one ordinary live frame."""
        with self._counting:
            self._frames += 1
            self._quiet.clear()
        try:
            yield
        finally:
            with self._counting:
                self._frames -= 1
                if not self._frames:
                    self._quiet.set()

    def yield_to_streams(self) -> None:
        """Pause a thread of low priority, between two steps, while ordinary frames are in hand."""
        if time.monotonic() > self._turn_ends_at and not self._quiet.wait(_LONGEST_PAUSE_S):
            self._turn_ends_at = time.monotonic() + _TURN_S
