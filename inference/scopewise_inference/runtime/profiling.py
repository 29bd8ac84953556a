"""Measures where work spends its time, and lets it be paused or stopped between steps."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["queue", "decode", "model"]


@dataclass
class Profile:
    before_each_step: Callable[[], None] = lambda: None
    """This callback may wait, or raise to stop the work."""
    seconds: dict[Kind, float] = field(default_factory=lambda: defaultdict(float))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Measure the steps that this thread takes, or hands to others."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Profile | None] = ContextVar("profile", default=None)


def note(kind: Kind, seconds: float) -> None:
    if profile := _current.get():
        profile.seconds[kind] += seconds


@contextmanager
def step(kind: Kind) -> Iterator[None]:
    if profile := _current.get():
        profile.before_each_step()
    started_at = time.perf_counter()
    try:
        yield
    finally:
        note(kind, time.perf_counter() - started_at)
