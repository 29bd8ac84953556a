"""One video, or several stills, as the frames that a model gets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from scopewise_media import limits
from scopewise_media.decoding.containers import EXPORT_AGAIN
from scopewise_media.decoding.files import Still, open_file
from scopewise_media.decoding.sampling import (
    DamageError,
    FrameSampler,
    LazyFrame,
    SampledFrame,
    VideoSource,
)
from scopewise_media.fov import FovCropper
from scopewise_media.frame import Box, Frame, Picture
from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError, LimitError
from scopewise_schemas.results import Input, Notice


class Recording(ABC):
    is_stills: bool
    file_count = 1
    stated_sides: Sequence[Side | None] = (None,)
    """For each file, the patient's side if its header states one."""
    expected_duration_s: float | None = None
    """From the header, so good for showing progress and for nothing else."""
    input = Input(duration_s=0, frames_read=0, partial=False)
    """Of the last pass that was read to its end, as are `warnings`."""

    def __init__(self) -> None:
        self.warnings: list[Notice] = []

    @abstractmethod
    def frames(self, fps: float, least_side: int | None = None) -> Iterator[Frame]:
        """The first frame of each 1/fps of a video. Of stills, each one, timed by its position.

        With a least side, frames may be reduced, so long as their uncropped sides stay that long.
        """

    @abstractmethod
    def pictures(self, fps: float) -> Iterator[tuple[float, Picture]]:
        """The same frames with their times, upright but not yet cropped or judged."""


def open_recording(paths: Sequence[Path]) -> Recording:
    """Check the files' headers. Nothing is held open."""
    if not paths:
        raise InputError("There is no file. Send one video, or one or more stills.")
    if len(paths) > limits.MAX_STILLS:
        raise LimitError(f"There are more files than the limit of {limits.MAX_STILLS}. Send fewer.")
    if len(paths) == 1:
        content = open_file(paths[0])
        return _Stills([content]) if isinstance(content, Still) else _Video(content)
    stills = [_open_still(path, number) for number, path in enumerate(paths, 1)]
    limits.check_bytes(sum(path.stat().st_size for path in paths), limits.MAX_BYTES)
    return _Stills(stills)


def _open_still(path: Path, number: int) -> Still:
    try:
        content = open_file(path)
    except InputError as error:
        raise type(error)(f"File {number}: {error}") from None
    if not isinstance(content, Still):
        raise InputError(
            f"File {number} is a video, among other files. Send one video alone, or only stills."
        )
    return content


class _Video(Recording):
    is_stills = False

    def __init__(self, footage: VideoSource) -> None:
        super().__init__()
        self._footage = footage
        self.expected_duration_s = footage.duration_s

    def frames(self, fps: float, least_side: int | None = None) -> Iterator[Frame]:
        cropper = FovCropper()
        for time_s, picture, shot in self._samples(fps, least_side):
            frame = cropper.crop(picture, time_s)
            unreduced = partial(_in_full, frame, _size(picture), shot)
            yield replace(frame, unreduced=unreduced) if least_side else frame

    def pictures(self, fps: float) -> Iterator[tuple[float, Picture]]:
        return ((time_s, picture) for time_s, picture, _ in self._samples(fps))

    def _samples(self, fps: float, least_side: int | None = None) -> Iterator[SampledFrame]:
        if not 0 < fps * limits.MAX_DURATION_S < math.inf:
            raise InputError(
                "The rate of sampling is not a positive number. Choose one, such as 1."
            )
        sampling, count = FrameSampler(self._footage, fps, least_side), 0
        for sample in sampling:
            count += 1
            yield sample
        if not count:
            raise InputError(f"The video holds no frame that can be decoded. {EXPORT_AGAIN}")
        self.input = Input(
            duration_s=round(sampling.end_s, 6), frames_read=count, partial=bool(sampling.missing)
        )
        self.warnings = list(self._notices(sampling))

    def _notices(self, sampling: FrameSampler) -> Iterator[Notice]:
        if sampling.missing:
            yield _partial(f"Missing: {sampling.describe_missing()}.")
        if fps := self._footage.assumed_fps:
            message = f"The file states no frame rate. Times assume {fps:g} a second."
            yield Notice(code="assumed_frame_rate", message=message)


class _Stills(Recording):
    is_stills = True

    def __init__(self, stills: Sequence[Still]) -> None:
        super().__init__()
        self._stills = stills
        self.file_count = len(stills)
        self.stated_sides = [still.side for still in stills]

    def frames(self, fps: float, least_side: int | None = None) -> Iterator[Frame]:
        for time_s, picture in self._develop():
            if picture is None:
                # It keeps its place, because options name the files by their order.
                yield Frame(time_s, np.zeros((1, 1, 3), np.uint8), Box(0, 0, 1, 1), "damaged")
            else:
                yield FovCropper().crop(picture, time_s)

    def pictures(self, fps: float) -> Iterator[tuple[float, Picture]]:
        return ((time_s, picture) for time_s, picture in self._develop() if picture is not None)

    def _develop(self) -> Iterator[tuple[float, Picture | None]]:
        damaged: list[str] = []
        for position, still in enumerate(self._stills):
            try:
                picture = still.develop()
            except DamageError:
                damaged.append(f"file {position + 1}")
                if len(damaged) == len(self._stills):
                    raise
                picture = None
            yield float(position), picture
        self.input = Input(duration_s=0, frames_read=len(self._stills), partial=bool(damaged))
        self.warnings = [_partial(f"Missing: {', '.join(damaged)}.")] if damaged else []


def _in_full(frame: Frame, reduced_size: tuple[int, int], shot: LazyFrame) -> Frame:
    picture = shot.develop(None)
    box = frame.box.rescaled(reduced_size, _size(picture))
    return replace(frame, picture=box.crop(picture), box=box)


def _size(picture: Picture) -> tuple[int, int]:
    return picture.shape[1], picture.shape[0]


def _partial(missing: str) -> Notice:
    message = f"The recording is damaged or cut short, and only what is left was read. {missing}"
    return Notice(code="partial_recording", message=message)
