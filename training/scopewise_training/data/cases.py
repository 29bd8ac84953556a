"""The form that every dataset takes, whatever its files look like, and the log of its faults."""

import hashlib
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from scopewise_media.fov import FovCropper
from scopewise_media.frame import Box, Frame, Mask, Picture, is_features
from scopewise_media.recording import open_recording
from scopewise_schemas.base import Side, Stage
from scopewise_schemas.errors import InputError
from scopewise_training.data.arrays import describe, is_feature_file, read_steps
from scopewise_training.settings import FeatureShape

BACKGROUND = "Background"
"""This is the phase of the gaps between a dataset's labelled segments."""
HASHED_BYTES = 1 << 22
"""This many bytes are hashed from each end of a large file."""

Part = Literal["train", "validation", "test"]


MAX_ALIKE = 20
"""Problems that differ only in their numbers are listed this often, and then counted."""


@dataclass(frozen=True, slots=True)
class Annotation:
    """Holds one moment's labels, and how to load its picture.

    Masks and the os refer to its picture before the crop.
    """

    time_s: float
    load: Callable[[], Picture] | None = None
    """It is None if the picture is in the case's video."""
    phase: str = ""
    """It is empty where no phase is known."""
    lesion: bool | None = None
    load_mask: Callable[[], Mask] | None = None
    """This loads the lesion's area, or its outline."""
    stage: Stage | None = None
    os: tuple[float, float] | None = None
    side: Side | None = None
    is_box: bool = False
    """It says that the mask is the lesions' boxes, filled."""
    boxes: tuple[tuple[int, ...], ...] = ()
    """These are the boxes that a table gives, which no hashed file holds."""
    out_of_body: bool | None = None
    """It says whether the scope is outside the patient, where that was labelled."""
    birads: int | None = None
    """This is the radiologist's category, where it is given beside the pathology."""
    cervix: tuple[float, ...] | None = None
    """The cervix is the ellipse within this left, top, right and bottom, as shares."""


@dataclass(frozen=True)
class CaseSample:
    """Holds an annotation's picture, cropped and judged as it would be in service.

    Precomputed features take the picture's place, as tokens × channels, and are always usable.
    """

    annotation: Annotation
    frame: Frame
    uncropped: Picture
    step: int = 0
    """This is the annotation's position in its case."""

    def mask(self) -> Mask | None:
        if self.annotation.load_mask is None:
            return None
        mask = self.annotation.load_mask()
        if mask.shape != self.uncropped.shape[:2]:
            raise InputError("A mask or outline differs in size from its picture.")
        return self.frame.box.crop(mask)

    def cervix(self) -> Mask | None:
        if self.annotation.cervix is None:
            return None
        (height, width), (left, top, right, bottom) = (
            self.uncropped.shape[:2],
            self.annotation.cervix,
        )
        x, y = (np.arange(width) + 0.5) / width, (np.arange(height)[:, None] + 0.5) / height
        across, down = (
            (2 * x - left - right) / (right - left),
            (2 * y - top - bottom) / (bottom - top),
        )
        return self.frame.box.crop(np.hypot(across, down) <= 1)

    def os(self) -> tuple[float, float] | None:
        if self.annotation.os is None:
            return None
        (height, width), (left, top, right, bottom) = self.uncropped.shape[:2], self.frame.box
        x, y = self.annotation.os[0] * width - left, self.annotation.os[1] * height - top
        return x / (right - left), y / (bottom - top)


@dataclass(frozen=True)
class SampledVideo:
    """Names the video that holds a case's pictures."""

    path: Path
    fps: float
    """The video is sampled at this rate."""


@dataclass(frozen=True)
class Case:
    """Holds one recording, or one examination's stills."""

    patient: str
    fingerprint: str
    """It recognises the recording again without naming it."""
    annotations: list[Annotation]
    """A video has one for each step of 1/fps from its start, or none if no frame has a label."""
    is_stills: bool = False
    video: SampledVideo | None = None
    files: tuple[Path, ...] = ()
    """These are the videos, pictures and masks that it reads, so that a change is noticed."""
    part: Part | None = None
    """This is the side of the split on which its dataset or sheet puts it."""
    lesion: bool | None = None
    """This labels the whole recording."""
    hours: frozenset[int] | None = None
    """These are a colposcopy's biopsy hours, where they are given in place of outlines."""
    stage_times_s: Mapping[Stage, float] = field(default_factory=dict)
    crop: Callable[[Picture, float], Frame] | None = None
    """It crops and checks a picture, given its time. None stands for a scope's field of view."""
    centre: str | None = None
    """This is the hospital that it comes from, in lower case."""

    @property
    def has_lesion(self) -> bool:
        return bool(self.lesion or self.hours or any(one.lesion for one in self.annotations))

    @property
    def has_features(self) -> bool:
        """Tell whether it holds precomputed features in place of pictures."""
        return any(map(is_feature_file, self.files[:1]))

    def samples(self, steps: Container[int] | None = None) -> Iterator[CaseSample]:
        """Yield every sample, or those at these steps. One picture is in memory at a time."""
        cropper, steps = FovCropper(), range(sys.maxsize) if steps is None else steps
        for step, annotation, picture in self._pictures(steps):
            crop = self.crop or (FovCropper() if self.is_stills else cropper).crop
            if is_features(picture):
                frame = Frame(annotation.time_s, picture, Box(0, 0, *picture.shape[::-1]))
            else:
                frame = crop(picture, annotation.time_s)
            yield CaseSample(annotation, frame, picture, step)

    def usable(self, steps: Container[int] | None = None) -> Iterator[CaseSample]:
        return (sample for sample in self.samples(steps) if not sample.frame.fault)

    def count_steps(self) -> int:
        if self.annotations or self.video is None:
            return len(self.annotations)
        if self.has_features:
            return len(describe(self.video.path).rows(self.video.fps))
        recording, fps = open_recording([self.video.path]), self.video.fps
        if recording.expected_duration_s:
            return math.ceil(recording.expected_duration_s * fps)
        return sum(1 for _ in recording.pictures(fps))

    @cached_property
    def digest(self) -> str:
        """Return a hash that changes with any label, and with any file's length or ends."""
        labels = [
            (s.time_s, s.phase, s.lesion, s.stage, s.os, s.side, s.load_mask is None, *s.boxes)
            + ("out of body",) * bool(s.out_of_body)
            + (s.birads,) * bool(s.birads)
            for s in self.annotations
        ]
        whole = (self.lesion, self.hours and sorted(self.hours), sorted(self.stage_times_s.items()))
        contents = (self.fingerprint, self.video and self.video.fps, *map(fingerprint, self.files))
        return hashlib.sha256(repr((labels, whole, contents)).encode()).hexdigest()

    def _pictures(self, steps: Container[int]) -> Iterator[tuple[int, Annotation, Picture]]:
        if self.video is None:
            for step, annotation in enumerate(self.annotations):
                if annotation.load and step in steps:
                    yield step, annotation, annotation.load()
            return
        path, fps = self.video.path, self.video.fps
        timed = read_steps(path, fps) if self.has_features else open_recording([path]).pictures(fps)
        for time_s, picture in timed:
            step = math.floor(time_s * fps + 1e-6)
            if 0 < len(self.annotations) <= step:
                return
            if step in steps:
                annotation = (
                    replace(self.annotations[step], time_s=time_s)
                    if self.annotations
                    else Annotation(time_s)
                )
                yield step, annotation, picture


@dataclass(frozen=True)
class Dataset:
    """Holds the cases that were read, and what was found on the way."""

    cases: list[Case]
    phases: list[str] = field(default_factory=list)
    """They are in the dataset's own order. `BACKGROUND`, if it occurs, is last."""
    timelines: dict[str, list[str]] = field(default_factory=dict)
    """These are whole operations by patient, as a phase for each second, with no pictures."""
    caveats: dict[str, str] = field(default_factory=dict)
    """Every result of a model trained on this data has to state these."""
    name: str = ""
    """This is the layout that it was read as, such as `cholec80` or `sheet`."""
    problems: list[str] = field(default_factory=list)
    """This lists every fault that was found, a line each. A dataset that has any is not used."""
    notes: list[str] = field(default_factory=list)
    """These say what was left out or assumed. They are no faults."""
    features: FeatureShape | None = None
    """It is set if the cases hold precomputed features in place of pictures."""

    def sound(self) -> "Dataset":
        """Return the dataset, or refuse it if it has any problem."""
        refuse(self.problems)
        return self


def refuse(problems: list[str]) -> None:
    """Raise an error that names the first problem, if there is any."""
    if len(problems) > 1:
        raise InputError(
            f"{problems[0]} That is the first of {len(problems)} problems, "
            "which `scopewise train --dry-run` lists."
        )
    if problems:
        raise InputError(problems[0])


def fingerprint(path: Path) -> str:
    """Return a hash of a small file, or of a large one's length and ends."""
    size = path.stat().st_size
    with path.open("rb") as file:
        content = file.read(HASHED_BYTES)
        if size > HASHED_BYTES:
            file.seek(size - HASHED_BYTES)
            content += file.read() + str(size).encode()
    return hashlib.sha256(content).hexdigest()[:16]


class ProblemLog:
    """Gathers a dataset's faults and notes, so that one run shows them all."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._listed: list[str] = []
        self._counts: Counter[str] = Counter()
        self._latest: dict[str, str] = {}

    @property
    def problems(self) -> list[str]:
        return self._listed + [
            f"{self._latest[kind]} Like it, {count - MAX_ALIKE - 1} more are not listed."
            if count > MAX_ALIKE + 1
            else self._latest[kind]
            for kind, count in self._counts.items()
            if count > MAX_ALIKE
        ]

    def problem(self, line: str) -> None:
        kind = re.sub(r"\d+", "", line)
        self._counts[kind] += 1
        self._latest[kind] = line
        if self._counts[kind] <= MAX_ALIKE:
            self._listed.append(line)

    def note(self, line: str) -> None:
        if line not in self.notes:
            self.notes.append(line)

    def left_out(self, what: str, count: int) -> None:
        if count:
            self.note(f"Left out: {what} ({count}).")

    @contextmanager
    def attempt(self, place: str) -> Iterator[None]:
        """Let an `InputError` end the block, and log it as a problem at `place`."""
        try:
            yield
        except InputError as error:
            self.problem(f"{place}: {error}")


def nth(thing: str, number: int) -> str:
    """Point to a file without its name, which may name a patient."""
    return f"{thing} {number} in order of name"
