"""The least that a job can cost: the bare graphs and the least decoding, a process on each core."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import islice
from multiprocessing import get_context
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.speed.decoding import least_decoded, sampled_pictures
from benchmarks.speed.pipelines import GRAPHS, Graphs, PolypGraphs
from benchmarks.speed.processes import Seconds
from benchmarks.speed.setup import Setup
from scopewise_inference.runtime.threads import keep_libraries_to_one_thread
from scopewise_media.frame import Picture
from scopewise_schemas.base import Task

_graphs: Graphs
_all_loaded: Barrier


class Cost(NamedTuple):
    seconds: float
    frames: int
    cpu_s: Seconds
    """This is the CPU time of decoding and of the graphs, over all processes."""


class Floor:
    def __init__(self, pool: ProcessPoolExecutor, workers: int) -> None:
        self._pool, self._workers = pool, workers

    def frames(self, files: Sequence[bytes]) -> Cost:
        return self._timed(_frames, [(files[n :: self._workers],) for n in range(self._workers)])

    def video(self, path: Path, seconds: float, counterfactuals: int = 0) -> Cost:
        """The parts run side by side, as if no second depended on the one before."""
        count = self._workers
        parts = [
            (path, n * seconds / count, (n + 1) * seconds / count, (counterfactuals + n) // count)
            for n in range(count)
        ]
        return self._timed(_video, parts)

    def _timed(self, work: Callable[..., Cost], shares: Sequence[tuple[Any, ...]]) -> Cost:
        started_at = time.perf_counter()
        costs = [begun.result() for begun in [self._pool.submit(work, *one) for one in shares]]
        cpu_s = {name: sum(one.cpu_s[name] for one in costs) for name in costs[0].cpu_s}
        return Cost(time.perf_counter() - started_at, sum(one.frames for one in costs), cpu_s)


@contextmanager
def open_floor(setup: Setup, task: Task) -> Iterator[Floor]:
    context = get_context("spawn")
    arguments = setup, task, context.Barrier(setup.workers, timeout=setup.patience_s)
    with ProcessPoolExecutor(setup.workers, context, _load, arguments) as pool:
        for begun in [pool.submit(_wait_for_all) for _ in range(setup.workers)]:
            begun.result()
        yield Floor(pool, setup.workers)


def _load(setup: Setup, task: Task, all_loaded: Barrier) -> None:
    global _graphs, _all_loaded
    keep_libraries_to_one_thread()
    _graphs = GRAPHS[task](setup.bundle(task), setup.device, setup.steps, setup.threads)
    _all_loaded = all_loaded


def _wait_for_all() -> None:
    _all_loaded.wait()


def _frames(files: Sequence[bytes]) -> Cost:
    return _run(_graphs.side_by_side(lambda file: least_decoded(file, _graphs.size), files))


def _video(path: Path, start_s: float, end_s: float, counterfactuals: int) -> Cost:
    pictures = sampled_pictures(path, start_s, end_s, _graphs.fps, _graphs.size, _graphs.threads)
    return _run(pictures, counterfactuals)


def _run(pictures: Iterator[Picture], counterfactuals: int = 0) -> Cost:
    started_at, started_s, model_s, frames = time.perf_counter(), time.process_time(), 0.0, 0
    while batch := list(islice(pictures, _graphs.batch)):
        decoded_s = time.process_time()
        _graphs.run(batch, [_graphs.blank_memory] * len(batch))
        for _ in range(counterfactuals if not frames else 0):
            assert isinstance(_graphs, PolypGraphs)
            _graphs.draw_counterfactual(batch[0])
        model_s, frames = model_s + time.process_time() - decoded_s, frames + len(batch)
    cpu_s = {"decode": time.process_time() - started_s - model_s, "model": model_s}
    return Cost(time.perf_counter() - started_at, frames, cpu_s)
