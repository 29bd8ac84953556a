"""Reads one video, whole or in parts, or several stills, as the frames that a model gets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image

from scopewise_media import limits
from scopewise_media.decoding.containers import EXPORT_AGAIN
from scopewise_media.decoding.files import Still, open_with_identity
from scopewise_media.decoding.identity import Identity, check_one_exam
from scopewise_media.decoding.joining import JoinedVideo
from scopewise_media.decoding.resources import DecodingResources
from scopewise_media.decoding.sampling import (
    DamageError,
    FrameSampler,
    LazyFrame,
    SampledFrame,
    VideoSource,
)
from scopewise_media.decoding.video import VideoFile
from scopewise_media.fov import FovCropper
from scopewise_media.frame import Box, Frame, Picture
from scopewise_media.shortage import reporting_shortage
from scopewise_media.stills import check_picture
from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError, LimitError
from scopewise_schemas.results import DecoderName, Input, Notice

FileOrPicture = str | PathLike[str] | Picture | Image.Image


class Recording(ABC):
    """Reads one video or a series of stills, as many times as it is asked to."""

    is_stills: bool
    file_count = 1
    """It counts the stills. A video is one, in however many parts it came."""
    stated_sides: Sequence[Side | None] = (None,)
    """It holds the patient's side for each file, if its header states one."""
    expected_duration_s: float | None = None
    """It comes from the header, so it is good for showing progress and for nothing else."""
    input = Input(duration_s=0, frames_read=0, partial=False)
    """It describes the last pass that was read to its end, as `warnings` do."""

    def __init__(self) -> None:
        self.warnings: list[Notice] = []
        self._videos: list[VideoFile] = []

    def decode_with(self, resources: DecodingResources) -> None:
        """Lend threads or a GPU for the passes that follow. Threads change no frame."""
        for video in self._videos:
            video.resources = resources

    @abstractmethod
    def frames(self, fps: float, least_side: int | None = None) -> Iterator[Frame]:
        """Yield the first frame of each 1/fps of a video, or each still, timed by its position.

        With a least side, frames may be reduced, so long as their uncropped sides stay that long.
        """

    @abstractmethod
    def pictures(self, fps: float) -> Iterator[tuple[float, Picture]]:
        """Yield the same frames' times and pictures, upright but not yet cropped or checked."""


def open_recording(items: Sequence[FileOrPicture]) -> Recording:
    """Open one video or its parts in order, or stills that are files or pictures in memory.

    The files' headers are checked, and no file is held open.
    """
    if not items:
        raise InputError("There is no file. Send one video, or one or more stills.")
    if len(items) > limits.MAX_STILLS:
        raise LimitError(f"There are more files than the limit of {limits.MAX_STILLS}. Send fewer.")
    if len(items) == 1:
        content, _ = _open(items[0])
        return (
            _StillsRecording([content]) if isinstance(content, Still) else _VideoRecording(content)
        )
    paths = [Path(item) for item in items if isinstance(item, str | PathLike)]
    contents, identities = zip(
        *(_open_numbered(item, number) for number, item in enumerate(items, 1)), strict=True
    )
    limits.check_bytes(sum(path.stat().st_size for path in paths), limits.MAX_BYTES)
    check_one_exam(identities)
    is_still = [isinstance(content, Still) for content in contents]
    if all(is_still):
        return _StillsRecording(contents)
    if any(is_still):
        raise InputError(
            f"File {is_still.index(False) + 1} is a video, among other files that are stills. "
            "Send only a video or its parts, or only stills."
        )
    return _VideoRecording(*contents)


def _open(item: FileOrPicture) -> tuple[Still | VideoSource, Identity]:
    if isinstance(item, str | PathLike):
        return open_with_identity(Path(item))
    # Each pass gets pixels of its own, as it does from a file.
    picture = check_picture(item, limits.MAX_STILL_PIXELS)
    return Still(lambda reduce: picture.copy()), Identity()


def _open_numbered(item: FileOrPicture, number: int) -> tuple[Still | VideoSource, Identity]:
    try:
        return _open(item)
    except InputError as error:
        kind = "File" if isinstance(item, str | PathLike) else "Picture"
        raise type(error)(f"{kind} {number}: {error}") from None


class _VideoRecording(Recording):
    """Samples a video, and crops its frames with one cropper."""

    is_stills = False

    def __init__(self, *parts: VideoSource) -> None:
        super().__init__()
        self._source = JoinedVideo(parts) if len(parts) > 1 else parts[0]
        self._videos = [part for part in parts if isinstance(part, VideoFile)]
        self._has_other_parts = len(self._videos) < len(parts)
        self.expected_duration_s = self._source.duration_s

    def frames(self, fps: float, least_side: int | None = None) -> Iterator[Frame]:
        cropper = FovCropper()
        for time_s, picture, lazy_frame in self._samples(fps, least_side):
            frame = cropper.crop(picture, time_s)
            unreduced = partial(_in_full, frame, _size(picture), lazy_frame)
            yield replace(frame, unreduced=unreduced) if least_side else frame

    def pictures(self, fps: float) -> Iterator[tuple[float, Picture]]:
        return ((time_s, picture) for time_s, picture, _ in self._samples(fps))

    def _samples(self, fps: float, least_side: int | None = None) -> Iterator[SampledFrame]:
        if not 0 < fps * limits.MAX_DURATION_S < math.inf:
            raise InputError(
                "The rate of sampling is not a positive number. Choose one, such as 1."
            )
        sampler, count = FrameSampler(self._source, fps, least_side), 0
        with reporting_shortage():
            for sample in sampler:
                count += 1
                yield sample
        if not count:
            raise InputError(f"The video holds no frame that can be decoded. {EXPORT_AGAIN}")
        self.input = Input(
            duration_s=round(sampler.end_s, 6),
            frames_read=count,
            partial=bool(sampler.missing),
            decoder=self._decoder(),
        )
        self.warnings = list(self._notices(sampler))

    def _decoder(self) -> DecoderName:
        used = {name for video in self._videos for name in video.decoders}
        if "nvdec" not in used:
            return "software"
        return "nvdec+software" if "software" in used or self._has_other_parts else "nvdec"

    def _notices(self, sampler: FrameSampler) -> Iterator[Notice]:
        if sampler.missing:
            yield _partial_notice(f"Missing: {sampler.describe_missing()}.")
        if fps := self._source.assumed_fps:
            message = f"The file states no frame rate. Times assume {fps:g} a second."
            yield Notice(code="assumed_frame_rate", message=message)
        if self._source.is_stereo:
            message = "The video is 3D. Only the left eye's picture was used."
            yield Notice(code="stereo_video", message=message)


class _StillsRecording(Recording):
    """Reads stills in order, and crops each by itself."""

    is_stills = True

    def __init__(self, stills: Sequence[Still]) -> None:
        super().__init__()
        self._stills = stills
        self.file_count = len(stills)
        self.stated_sides = [still.side for still in stills]

    def frames(self, fps: float, least_side: int | None = None) -> Iterator[Frame]:
        for time_s, picture in self._load_all():
            if picture is None:
                # It keeps its place, because options name the files by their order.
                yield Frame(time_s, np.zeros((1, 1, 3), np.uint8), Box(0, 0, 1, 1), "damaged")
            else:
                yield FovCropper().crop(picture, time_s)

    def pictures(self, fps: float) -> Iterator[tuple[float, Picture]]:
        return ((time_s, picture) for time_s, picture in self._load_all() if picture is not None)

    def _load_all(self) -> Iterator[tuple[float, Picture | None]]:
        damaged: list[str] = []
        for position, still in enumerate(self._stills):
            try:
                with reporting_shortage():
                    picture = still.load(True)
            except DamageError:
                damaged.append(f"file {position + 1}")
                if len(damaged) == len(self._stills):
                    raise
                picture = None
            yield float(position), picture
        self.input = Input(
            duration_s=0, frames_read=len(self._stills), partial=bool(damaged), decoder="software"
        )
        self.warnings = [_partial_notice(f"Missing: {', '.join(damaged)}.")] if damaged else []


@reporting_shortage()
def _in_full(frame: Frame, reduced_size: tuple[int, int], lazy_frame: LazyFrame) -> Frame:
    picture = lazy_frame.load(None)
    box = frame.box.rescaled(reduced_size, _size(picture))
    return replace(frame, picture=box.crop(picture), box=box, whole_size=_size(picture))


def _size(picture: Picture) -> tuple[int, int]:
    return picture.shape[1], picture.shape[0]


def _partial_notice(missing: str) -> Notice:
    message = f"The recording is damaged or cut short, and only what is left was read. {missing}"
    return Notice(code="partial_recording", message=message)
