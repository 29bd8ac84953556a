"""Whole recordings, from the first byte sent to the result. The long one is sent only once."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.speed import material
from benchmarks.speed.figures import Report, quotients, show, spread
from benchmarks.speed.floor import Cost, Floor, open_floor
from benchmarks.speed.processes import Seconds, cpu_use, scaled, stage_seconds
from benchmarks.speed.setup import Setup
from benchmarks.speed.targets import UPLOAD_FLOOR
from scopewise.client import Client
from scopewise_schemas.base import Task
from scopewise_schemas.options import Options
from scopewise_schemas.results import Result

ANSWERS = {Task.SURGERY: "steps", Task.COLONOSCOPY: "frames"}
"""This field of a result lists the frames that were assessed."""


class Upload(NamedTuple):
    seconds: float
    peak_mb: float
    result: Result
    cpu_s: Seconds
    wall_s: Seconds
    """This is the time of sending, of waiting for decoded frames, and of all threads in graphs."""

    @property
    def counterfactuals(self) -> int:
        """Without an episode, a result's picture is the observed one, and no graph draws it."""
        shown = sum(image.kind == "benign_counterfactual" for image in self.result.images)
        return min(shown, len(getattr(self.result, "episodes", [])))


def operation(setup: Setup, report: Report) -> None:
    _recordings(Task.SURGERY, setup, report)


def colonoscopy(setup: Setup, report: Report) -> None:
    _recordings(Task.COLONOSCOPY, setup, report)


def start(setup: Setup, report: Report) -> None:
    seconds, resident_mb = [], []
    for _ in range(setup.rounds):
        started_at = time.perf_counter()
        with setup.server() as server:
            seconds.append(time.perf_counter() - started_at)
            resident_mb.append(psutil.Process(server.running.pid).memory_info().rss / 1e6)
    show("from start to ready", seconds=spread(seconds), resident_mb=spread(resident_mb))


def _recordings(task: Task, setup: Setup, report: Report) -> None:
    with open_floor(setup, task) as floor:
        [long], times_the_floor = _rounds(task, setup, floor, setup.minutes, 1)
        note = f"{setup.minutes:g} minutes"
        if (timed := _floor_minutes(setup, setup.minutes)) < setup.minutes:
            note += f"; the floor is scaled from {timed:g}"
        report.judge(UPLOAD_FLOOR, task, times_the_floor, note)
        if "short-uploads" in setup.skip:
            return
        short, _ = _rounds(task, setup, floor, setup.minutes / 10, setup.rounds)
    show(
        "ten times the duration",
        task=task,
        times_as_long=spread([long.seconds / one.seconds for one in short]),
        times_the_memory=spread([long.peak_mb / median(one.peak_mb for one in short)]),
    )


def _rounds(
    task: Task, setup: Setup, floor: Floor, minutes: float, rounds: int
) -> tuple[list[Upload], list[float]]:
    """Return the uploads, and how many times as long as the floor each took."""
    path, uploads, least = material.recording(task, setup, minutes), [], []
    for _ in range(rounds):
        uploads.append(upload := _upload(setup, task, path))
        share = _floor_minutes(setup, minutes) / minutes
        cost = floor.video(path, 60 * minutes * share, round(upload.counterfactuals * share))
        cpu_s = scaled(cost.cpu_s, by=1 / share)
        least.append(Cost(cost.seconds / share, round(cost.frames / share), cpu_s))
    times_the_floor = quotients([one.seconds for one in uploads], [one.seconds for one in least])
    show(
        f"an upload of {minutes:g} minutes",
        task=task,
        seconds=spread([one.seconds for one in uploads]),
        times_real_time=spread([60 * minutes / one.seconds for one in uploads]),
        times_the_floor=spread(times_the_floor),
        peak_mb=spread([one.peak_mb for one in uploads]),
        frames=len(getattr(upload.result, ANSWERS[task])),
        counterfactuals=upload.counterfactuals,
        cpu_s=scaled(*(one.cpu_s for one in uploads), by=1 / rounds),
        wall_s=scaled(*(one.wall_s for one in uploads), by=1 / rounds),
    )
    show(
        f"the floor of {minutes:g} minutes",
        task=task,
        seconds=spread([one.seconds for one in least]),
        frames=least[0].frames,
        cpu_s=scaled(*(one.cpu_s for one in least), by=1 / rounds),
    )
    return uploads, times_the_floor


def _floor_minutes(setup: Setup, minutes: float) -> float:
    """A recording repeats itself, so its first minutes cost the floor as much as any others."""
    return min(setup.floor_minutes or minutes, minutes)


def _upload(setup: Setup, task: Task, path: Path) -> Upload:
    """To a new server, so that its memory is this recording's doing."""
    options = Options(steps=setup.steps) if task == Task.SURGERY else None
    with ThreadPoolExecutor() as pool, setup.server() as server, Client(server.url) as client:
        process, peak = psutil.Process(server.running.pid), 0

        def analyse() -> tuple[float, float, Result]:
            started_at = time.perf_counter()
            submitted = client.submit(task, path, Path(setup.bundle(task)).name, options)
            sending_s = time.perf_counter() - started_at
            if not (exam := client.wait(submitted)).result:
                raise RuntimeError(f"The exam has failed: {exam.error}")
            return time.perf_counter() - started_at, sending_s, exam.result

        with cpu_use(process.pid) as cpu_s:
            analysis = pool.submit(analyse)
            while wait([analysis], timeout=0.2).not_done:
                peak = max(peak, process.memory_info().rss)
        seconds, sending_s, result = analysis.result()
        wall_s = {"sending": sending_s, **stage_seconds(server.url, "exam_seconds")}
        return Upload(seconds, peak / 1e6, result, cpu_s, wall_s)
