"""The least that a job can cost: the bare graphs and the least decoding, a process on each core."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import get_context
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import av

from benchmarks.speed.pipelines import Graphs, least_decoded
from benchmarks.speed.setup import Setup
from scopewise_inference.runtime.threads import keep_libraries_to_one_thread

_graphs: Graphs


class Floor:
    """Each method gives the seconds that its work took."""

    def __init__(self, pool: Pool, workers: int) -> None:
        self._pool, self._workers = pool, workers

    def frames(self, files: Sequence[bytes]) -> float:
        return self._timed(_frames, [(files[n :: self._workers],) for n in range(self._workers)])

    def video(self, path: Path, seconds: float) -> float:
        """The parts run side by side, as if no second depended on the one before."""
        part_s = seconds / self._workers
        parts = [(path, n * part_s, (n + 1) * part_s) for n in range(self._workers)]
        return self._timed(_video, parts)

    def _timed(self, work: Callable[..., None], shares: Sequence[tuple[Any, ...]]) -> float:
        started_at = time.perf_counter()
        self._pool.starmap(work, shares, chunksize=1)
        return time.perf_counter() - started_at


@contextmanager
def open_floor(setup: Setup) -> Iterator[Floor]:
    context = get_context("spawn")
    loaded = context.Barrier(setup.workers + 1)
    with context.Pool(setup.workers, _load, (setup, loaded.wait)) as pool:
        loaded.wait(timeout=1800)
        yield Floor(pool, setup.workers)


def _load(setup: Setup, done: Callable[[], object]) -> None:
    global _graphs
    keep_libraries_to_one_thread()
    _graphs = Graphs(setup.model, setup.device, setup.steps, threads=1)
    done()


def _frames(files: Sequence[bytes]) -> None:
    for file in files:
        _graphs.run([least_decoded(file, _graphs.size)], [_graphs.blank_memory])


def _video(path: Path, start_s: float, end_s: float) -> None:
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.skip_frame, stream.codec_context.thread_count = "NONREF", 1
        container.seek(int(start_s * av.time_base))
        due_s, scaler = start_s, av.video.reformatter.VideoReformatter()
        for frame in container.decode(stream):
            if frame.time >= end_s:
                return
            if frame.time >= due_s:
                due_s += 1
                small = scaler.reformat(frame, _graphs.size, _graphs.size, "rgb24", threads=1)
                _graphs.run([small.to_ndarray()], [_graphs.blank_memory])
