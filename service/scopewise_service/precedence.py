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
    """For the step that an exam is in when a frame comes. Only Linux can do this to one thread."""
    if sys.platform == "linux":
        os.nice(_NICENESS)


class Precedence:
    def __init__(self) -> None:
        self._frames = 0
        self._quiet = threading.Event()
        self._quiet.set()
        self._turn_ends_at = 0.0

    @contextmanager
    def live(self) -> Iterator[None]:
        """For the event loop, around the work on one frame."""
        self._frames += 1
        self._quiet.clear()
        try:
            yield
        finally:
            self._frames -= 1
            if not self._frames:
                self._quiet.set()

    def give_way(self) -> None:
        """For an exam's thread, between two steps."""
        if time.monotonic() > self._turn_ends_at and not self._quiet.wait(_LONGEST_PAUSE_S):
            self._turn_ends_at = time.monotonic() + _TURN_S
