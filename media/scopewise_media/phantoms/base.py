"""What all phantoms have in common."""

from abc import ABC, abstractmethod
from fractions import Fraction
from math import ceil
from pathlib import Path
from typing import Any
from zlib import crc32

import av
import numpy as np
from av.container import OutputContainer
from numpy.random import Generator

from scopewise_media.frame import Picture
from scopewise_schemas.errors import InputError

WIDTH = 384
HEIGHT = 288


class Patient(ABC):
    """A synthetic patient, of whom everything follows from the seed."""

    def __init__(self, seed: int) -> None:
        if seed < 0:
            raise InputError("The seed is negative: give a whole number from 0 up.")
        self.seed = seed

    @abstractmethod
    def truth(self) -> dict[str, Any]:
        """The right findings, ready for JSON and shaped as in a Result."""

    def _random(self, purpose: str) -> Generator:
        """One stream for each purpose, so that leaving out a lesion changes nothing else."""
        return np.random.default_rng([self.seed, crc32(purpose.encode())])


class Phantom(Patient):
    """A synthetic recording. Each picture depends on the seed and the time alone."""

    duration_s: float

    @abstractmethod
    def picture(self, time_s: float) -> Picture:
        """The whole picture at a time, with its border if the scope has one."""


# Without B-frames, the frames keep their times in AVI too.
_X264 = {"crf": "18", "preset": "veryfast", "bf": "0"}
_CONTAINERS = {
    ".avi": "avi",
    ".m4v": "mp4",
    ".mkv": "matroska",
    ".mov": "mov",
    ".mp4": "mp4",
    ".ts": "mpegts",
}


def write_video(phantom: Phantom, path: Path | str, fps: float = 10) -> None:
    """Write H.264, in the container that the path's extension names."""
    path = Path(path)
    container = _CONTAINERS.get(path.suffix.lower())
    if container is None:
        raise InputError(f"The file can't hold H.264: end its name in {', '.join(_CONTAINERS)}.")
    try:
        with path.open("wb") as file, av.open(file, "w", format=container) as output:
            _encode(phantom, output, Fraction(fps).limit_denominator(1001))
    except OSError as error:
        raise InputError(
            f"The file can't be written ({error.strerror}): choose another path."
        ) from error


def _encode(phantom: Phantom, output: OutputContainer, rate: Fraction) -> None:
    stream = output.add_stream("libx264", rate, _X264)
    stream.width, stream.height, stream.pix_fmt = WIDTH, HEIGHT, "yuv420p"
    # x264's output depends on its number of threads, and a seed should give one file.
    stream.codec_context.thread_count = 1
    for index in range(ceil(round(phantom.duration_s * rate, 6))):
        frame = av.VideoFrame.from_ndarray(phantom.picture(float(index / rate)), format="rgb24")
        frame.pts = index
        output.mux(stream.encode(frame))
    output.mux(stream.encode())
