"""Whole recordings, from the first byte sent to the result. The long one is sent only once."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.speed import material
from benchmarks.speed.figures import ratios, show, spread
from benchmarks.speed.floor import open_floor
from benchmarks.speed.setup import Setup
from scopewise.client import Client
from scopewise_schemas.base import Task
from scopewise_schemas.options import Options
from scopewise_schemas.results import Result


class Upload(NamedTuple):
    seconds: float
    peak_mb: float
    result: Result


def operation(setup: Setup) -> None:
    by_length = []
    with open_floor(setup) as floor:
        for minutes, rounds in _lengths(setup):
            path, uploads, least = material.recording(Task.SURGERY, setup, minutes), [], []
            for _ in range(rounds):
                uploads.append(_upload(setup, Task.SURGERY, path))
                least.append(floor.video(path, 60 * minutes))
            show(
                f"an operation of {minutes:g} minutes",
                **_described(uploads, minutes),
                times_the_floor=ratios([one.seconds for one in uploads], least),
            )
            by_length.append(uploads)
    _show_growth(*by_length)


def colonoscopy(setup: Setup) -> None:
    by_length = []
    for minutes, rounds in _lengths(setup):
        path = material.recording(Task.COLONOSCOPY, setup, minutes)
        by_length.append(uploads := [_upload(setup, Task.COLONOSCOPY, path) for _ in range(rounds)])
        result = uploads[0].result
        show(
            f"a colonoscopy of {minutes:g} minutes",
            **_described(uploads, minutes),
            frames=len(result.frames),
            episodes=len(result.episodes),
            counterfactuals=sum(one.kind == "benign_counterfactual" for one in result.images),
        )
    _show_growth(*by_length)


def start(setup: Setup) -> None:
    seconds, resident_mb = [], []
    for _ in range(setup.rounds):
        started_at = time.perf_counter()
        with setup.server() as server:
            seconds.append(time.perf_counter() - started_at)
            resident_mb.append(psutil.Process(server.running.pid).memory_info().rss / 1e6)
    show("from start to ready", seconds=spread(seconds), resident_mb=spread(resident_mb))


def _lengths(setup: Setup) -> list[tuple[float, int]]:
    return [(setup.minutes / 10, setup.rounds), (setup.minutes, 1)]


def _upload(setup: Setup, task: Task, path: Path) -> Upload:
    """To a new server, so that its memory is this recording's doing."""
    chosen = (setup.model_name, Options(steps=setup.steps)) if task == Task.SURGERY else ()
    with setup.server() as server, Client(server.url) as client, ThreadPoolExecutor() as pool:
        process, peak = psutil.Process(server.running.pid), 0
        started_at = time.perf_counter()
        exam = pool.submit(client.analyze, task, path, *chosen)
        while wait([exam], timeout=0.2).not_done:
            peak = max(peak, process.memory_info().rss)
        return Upload(time.perf_counter() - started_at, peak / 1e6, exam.result())


def _described(uploads: list[Upload], minutes: float) -> dict[str, str]:
    return {
        "seconds": spread([one.seconds for one in uploads]),
        "times_real_time": spread([60 * minutes / one.seconds for one in uploads]),
        "peak_mb": spread([one.peak_mb for one in uploads]),
    }


def _show_growth(short: list[Upload], long: list[Upload]) -> None:
    show(
        "ten times the duration",
        times_as_long=spread([long[0].seconds / one.seconds for one in short]),
        times_the_memory=spread([long[0].peak_mb / median(one.peak_mb for one in short)]),
    )
