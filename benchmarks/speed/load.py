"""Clients that send frames to any contender, and time the replies."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from benchmarks.speed.setup import Setup
from scopewise.client import Client
from scopewise_schemas.base import Task
from scopewise_schemas.streams import PhaseReply, PolypReply, StreamQuery

Ask = Callable[[bytes], None]
"""Sends one frame, and waits for its answer."""
Opener = Callable[[], AbstractContextManager[Ask]]


@dataclass(frozen=True)
class Timing:
    seconds: float
    round_trips_s: list[float]

    @property
    def fps(self) -> float:
        return len(self.round_trips_s) / self.seconds

    def percentile_ms(self, percent: float) -> float:
        return 1000 * float(np.percentile(self.round_trips_s, percent))


def query(setup: Setup, fps: float = 1) -> StreamQuery:
    return StreamQuery(task=Task.SURGERY, model=setup.model_name, fps=fps, steps=setup.steps)


def streams_of(url: str, setup: Setup, other: StreamQuery | None = None) -> Opener:
    """Open streams. Unless another query is given, each frame is a new second of a surgery."""

    @contextmanager
    def open_stream() -> Iterator[Ask]:
        def ask(file: bytes) -> None:
            if not isinstance(reply := live.ask(file), PhaseReply | PolypReply):
                raise RuntimeError(f"A frame was not answered with a finding: {reply}")

        with Client(url) as client, client.stream(other or query(setup)) as live:
            yield ask
            live.finish()

    return open_stream


def run(
    opener: Opener, files: Sequence[bytes], streams: int, each: int, period_s: float = 0
) -> Timing:
    """Without a period, a stream sends its next frame as soon as the last is answered. With one,
    the streams take turns, and a frame's delay counts from when it was due."""

    def talk(number: int, ask: Ask) -> list[float]:
        round_trips_s = []
        for turn in range(each):
            due_at = started_at + (turn + number / streams) * period_s
            time.sleep(max(0, due_at - time.perf_counter()))
            sent_at = due_at if period_s else time.perf_counter()
            ask(files[(number + turn) % len(files)])
            round_trips_s.append(time.perf_counter() - sent_at)
        return round_trips_s

    with ExitStack() as stack, ThreadPoolExecutor(streams) as pool:
        asks = [stack.enter_context(opener()) for _ in range(streams)]
        started_at = time.perf_counter()
        round_trips_s = [one for own in pool.map(talk, range(streams), asks) for one in own]
        return Timing(time.perf_counter() - started_at, round_trips_s)
