"""Clients that send frames to any contender, and time the replies."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.speed.processes import Seconds, cpu_use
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
    cpu_s: Seconds

    @property
    def fps(self) -> float:
        return len(self.round_trips_s) / self.seconds

    def percentile_ms(self, percent: float) -> float:
        return 1000 * float(np.percentile(self.round_trips_s, percent))


def query(setup: Setup, task: Task, fps: float) -> StreamQuery:
    steps = setup.steps if task == Task.SURGERY else None
    return StreamQuery(task=task, model=Path(setup.bundle(task)).name, fps=fps, steps=steps)


def streams_of(url: str, asked: StreamQuery) -> Opener:
    @contextmanager
    def open_stream() -> Iterator[Ask]:
        def ask(file: bytes) -> None:
            if not isinstance(reply := live.ask(file), PhaseReply | PolypReply):
                raise RuntimeError(f"A frame was not answered with a finding: {reply}")

        with Client(url) as client, client.stream(asked) as live:
            yield ask
            live.finish()

    return open_stream


def run(
    opener: Opener,
    files: Sequence[bytes],
    streams: int,
    each: int,
    period_s: float = 0,
    pid: int | None = None,
) -> Timing:
    """Without a period, a stream sends its next frame as soon as the last is answered. With one,
    the streams take turns, and a frame's delay counts from when it was due. With the server's
    `pid`, the use of the cores is measured too."""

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
        with cpu_use(pid) if pid else nullcontext({}) as cpu_s:
            started_at = time.perf_counter()
            round_trips_s = [one for own in pool.map(talk, range(streams), asks) for one in own]
            seconds = time.perf_counter() - started_at
        return Timing(seconds, round_trips_s, cpu_s)
