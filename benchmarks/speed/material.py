"""What is sent: a recording, or else a phantom, enlarged to 1080p."""

import hashlib
import os
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks import looping
from benchmarks.speed.setup import Setup
from scopewise_media.frame import Picture, resize
from scopewise_media.phantoms import phantom
from scopewise_media.stills import encode_jpeg
from scopewise_schemas.base import Task

WIDTH, HEIGHT = 1920, 1080
LONGEST_LOOP_S = 60
X264 = {"preset": "veryfast", "b": "6M"}
GRAIN = 4
"""An enlarged picture has none, and would decode faster than a camera's."""


@cache
def live_frames(setup: Setup, task: Task, fps: int) -> list[bytes]:
    return [encode_jpeg(picture) for picture in islice(_pictures(task, setup, fps), 16)]


def recording(task: Task, setup: Setup, minutes: float) -> Path:
    name = f"{task}-{hashlib.sha256(str(_source(task, setup)).encode()).hexdigest()[:8]}"
    if not (short := setup.work / f"{name}.mp4").exists():
        pictures = islice(_pictures(task, setup, looping.RATE), LONGEST_LOOP_S * looping.RATE)
        looping.encode(draft := setup.work / "draft.mp4", pictures, **X264)
        draft.rename(short)
    looping.repeat(short, path := setup.work / "upload.mp4", 60 * minutes)
    with path.open("rb") as written:
        os.fsync(written.fileno())  # Or the disk would be busy with it while the server is timed.
    return path


def _source(task: Task, setup: Setup) -> Path | None:
    return setup.operation if task == Task.SURGERY else setup.colonoscopy


def _pictures(task: Task, setup: Setup, fps: int) -> Iterator[Picture]:
    grains = np.random.default_rng(0).normal(0, GRAIN, (3, HEIGHT, WIDTH, 1)).astype(np.int8)
    grains = grains.repeat(3, axis=3)
    for number, picture in enumerate(_small(task, _source(task, setup), fps)):
        yield cv2.add(resize(picture, WIDTH, HEIGHT), grains[number % 3], dtype=cv2.CV_8U)


def _small(task: Task, source: Path | None, fps: int) -> Iterator[Picture]:
    if source is None:
        drawn = phantom(task, 0)
        yield from (drawn.picture(number / fps) for number in range(int(drawn.duration_s * fps)))
        return
    with av.open(source) as container:
        for frame in islice(container.decode(video=0), 0, None, looping.RATE // fps):
            yield frame.to_ndarray(format="rgb24")
