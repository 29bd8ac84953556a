"""Defines a task's entry in the table, and what all phantoms have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar
from zlib import crc32

import av
import numpy as np
from av.container import OutputContainer
from numpy.random import Generator

from scopewise_media.frame import Frame, Picture
from scopewise_media.recording import Recording
from scopewise_media.shortage import raise_if_shortage
from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError

WIDTH = 384
HEIGHT = 288

_DEMO_FPS = 5
"""No shipped model samples more frames a second."""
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


class BasePhantom(ABC):
    """Draws a synthetic exam, in which everything follows from the seed."""

    media_type: ClassVar[str]
    """It is the media type of the files that `encode` returns."""

    def __init__(self, seed: int) -> None:
        if seed < 0:
            raise InputError("The seed is negative: give a whole number from 0 up.")
        self.seed = seed

    @abstractmethod
    def truth(self) -> dict[str, Any]:
        """Return the right findings, ready for JSON and shaped as in a Result."""

    @abstractmethod
    def save(self, path: Path) -> dict[str, Any]:
        """Write the exam's files, and return its truth and the names of any further files."""

    @abstractmethod
    def encode(self) -> Mapping[Side, bytes]:
        """Return the demo file for each side. An exam without sides has one file for both."""

    def _random(self, purpose: str) -> Generator:
        """Return a generator for each purpose, so leaving out a lesion changes nothing else."""
        return np.random.default_rng([self.seed, crc32(purpose.encode())])


class Phantom(BasePhantom):
    """Draws a synthetic video. Each picture depends on the seed and the time alone."""

    media_type = "video/mp4"
    duration_s: float

    @abstractmethod
    def picture(self, time_s: float) -> Picture:
        """Return the whole picture at a time, with its border if the scope has one."""

    def save(self, path: Path) -> dict[str, Any]:
        write_video(self, path)
        return self.truth()

    def encode(self) -> Mapping[Side, bytes]:
        with TemporaryDirectory() as folder:
            write_video(self, path := Path(folder, "phantom.mp4"), _DEMO_FPS)
            return dict.fromkeys(Side, path.read_bytes())


@dataclass(frozen=True)
class MediaTask:
    """Holds what is particular to one task's pictures."""

    phantom: type[BasePhantom]
    crop: Callable[[Picture, float], Frame] | None = None
    """It crops and checks a picture, given its time. None stands for a scope's field of view."""
    demo_seed: int = 7
    """The server offers this seed's phantom to someone who has no recording."""

    def frames(self, recording: Recording, fps: float) -> Iterator[Frame]:
        """Return a recording's frames, cropped as this task's models get them."""
        if self.crop is None:
            return recording.frames(fps)
        return (self.crop(picture, time_s) for time_s, picture in recording.pictures(fps))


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
        raise_if_shortage(error)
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
