"""Describes the threads and the GPU that a caller lends for decoding video."""

from collections.abc import Callable
from dataclasses import dataclass


def _run_now(work: Callable[[], None]) -> None:
    work()


@dataclass(frozen=True)
class DecodingResources:
    """The default is one pass in software, on the caller's own thread."""

    threads: int = 1
    """This many pieces of a video may be decoded side by side."""
    submit: Callable[[Callable[[], None]], object] = _run_now
    """It queues a short job on one of those threads. No job waits for another."""
    before_step: Callable[[], None] = lambda: None
    """It is called before each job. It may wait, or raise to stop the decoding."""
    use_nvdec: bool = False
