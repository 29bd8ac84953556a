"""Reads a recording's frames for an analyser, and cuts them into clips."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar, runtime_checkable

from scopewise_inference.ood import OodCounter
from scopewise_inference.runtime.profiling import step
from scopewise_inference.runtime.providers import CUDA, TENSORRT, Runtime
from scopewise_media.decoding.resources import DecodingResources
from scopewise_media.frame import Frame, Picture
from scopewise_schemas.base import Side
from scopewise_schemas.results import CUT_SHORT, NO_FRAMES, Input, Notice, Stretch

Progress = Callable[[float], None]
"""This is told the share of the work that is done. An exception from it cancels the work."""

LONGEST_HOLD_S = 2.0
"""A frame stands for the time until the next one. A longer wait is a gap in the recording."""
_SHORTEST_TAIL_S = 0.25
"""A header's length may count sound that runs on this long after the last frame."""


class FrameSource(Protocol):
    """Gives an analyser a recording's frames, and the facts about it."""

    @property
    def is_stills(self) -> bool: ...
    @property
    def file_count(self) -> int: ...
    @property
    def stated_sides(self) -> Sequence[Side | None]: ...
    @property
    def expected_duration_s(self) -> float | None: ...
    @property
    def input(self) -> Input: ...
    @property
    def warnings(self) -> list[Notice]: ...
    def frames(self, fps: float, least_side: int | None = None) -> Iterator[Frame]: ...
    def pictures(self, fps: float) -> Iterator[tuple[float, Picture]]: ...


@runtime_checkable
class DecodingSource(Protocol):
    """Is a frame source that decodes files, and can use threads or a GPU for that."""

    def decode_with(self, resources: DecodingResources) -> None: ...


def decoding_resources(runtime: Runtime) -> DecodingResources:
    """Let video be decoded on the threads that run the models, and on their GPU."""
    on_gpu = runtime.provider in (CUDA, TENSORRT)
    return DecodingResources(runtime.threads.count, runtime.threads.submit, _give_way, on_gpu)


def _give_way() -> None:
    # The reader's wait for frames is timed already, so this step is empty.
    with step("decode"):
        pass


def second_of(time_s: float) -> int:
    """Return a time's second. A rounding error short of a whole one counts as that one."""
    return math.floor(time_s + 1e-6)


def end_of_step(time_s: float, fps: float) -> float:
    """Return the end of the step of 1/fps seconds in which a time lies."""
    return round((second_of(time_s * fps) + 1) / fps, 9)


def longest_hold_s(fps: float) -> float:
    """Return the longest wait that is no gap. Slow sampling's own steps are a little uneven."""
    return max(LONGEST_HOLD_S, 1.5 / fps)


class UnassessedTime:
    """Collects gaps and unusable frames in order, and joins neighbours that have one reason."""

    def __init__(self) -> None:
        self.stretches: list[Stretch] = []

    def add(self, start_s: float, end_s: float, reason: str) -> None:
        last = self.stretches[-1] if self.stretches else None
        if last and last.reason == reason and last.end_s >= start_s:
            start_s = self.stretches.pop().start_s
        self.stretches.append(Stretch(start_s=start_s, end_s=end_s, reason=reason))

    def begin(self, first_s: float, fps: float) -> None:
        """Note the wait for the first frame, if it is a gap."""
        if first_s > longest_hold_s(fps):
            self.add(0, first_s, NO_FRAMES)

    def hold(self, time_s: float, next_s: float, fps: float, fault: str | None) -> float:
        """Note a frame and any gap after it, and return the time until which the frame stands."""
        before_gap = round(next_s - time_s, 6) > longest_hold_s(fps)
        end_s = round(time_s + 1 / fps, 9) if before_gap else next_s
        if fault:
            self.add(time_s, end_s, fault)
        if before_gap:
            self.add(end_s, next_s, NO_FRAMES)
        return end_s


class FrameReader:
    def __init__(
        self,
        source: FrameSource,
        fps: float,
        progress: Progress,
        resources: DecodingResources | None = None,
    ) -> None:
        if resources and isinstance(source, DecodingSource):
            source.decode_with(resources)
        self.source, self._fps, self.progress = source, fps, progress
        self.unassessed = UnassessedTime()
        self.ood_counter = OodCounter()
        self.usable_frames = 0
        self.faults: Counter[str] = Counter()

    def frames(self, least_side: int | None = None) -> Iterator[tuple[Frame, float]]:
        """Yield each sampled frame, with the time until which it stands."""
        held = None
        for frame in _decoded(self.source.frames(self._fps, least_side)):
            expected_s = self.source.expected_duration_s
            self.progress(min(frame.time_s / expected_s, 0.99) if expected_s else 0)
            if held:
                yield self._note(held, frame.time_s)
            else:
                self.unassessed.begin(frame.time_s, self._fps)
            held = frame
        if held:
            yield self._note(held, self.end_s(held.time_s))

    def end_s(self, last_s: float) -> float:
        """Return where the last frame ends. Stills have no duration, and count as a second each."""
        return last_s + 1 if self.source.is_stills else max(self.source.input.duration_s, last_s)

    @property
    def length_s(self) -> float:
        """Return the length of a recording that has been read, with any end that is missing."""
        read, stated_s = self.source.input, round(self.source.expected_duration_s or 0, 6)
        if self.source.is_stills:
            return read.frames_read
        is_cut = read.partial and stated_s - read.duration_s > _SHORTEST_TAIL_S
        return stated_s if is_cut else read.duration_s

    def not_assessed(self) -> list[Stretch]:
        """List all that was not assessed of a recording that has been read."""
        read_s = self.source.input.duration_s
        if self.source.is_stills or self.length_s == read_s:
            return self.unassessed.stretches
        tail = Stretch(start_s=read_s, end_s=self.length_s, reason=CUT_SHORT)
        return [*self.unassessed.stretches, tail]

    def _note(self, frame: Frame, next_s: float) -> tuple[Frame, float]:
        end_s = self.unassessed.hold(frame.time_s, next_s, self._fps, frame.fault)
        if frame.fault:
            self.faults[frame.fault] += 1
        else:
            self.usable_frames += 1
        return frame, end_s


def _decoded(frames: Iterator[Frame]) -> Iterator[Frame]:
    while True:
        with step("decode"):
            frame = next(frames, None)
        if frame is None:
            return
        yield frame


Item = TypeVar("Item")


def in_clips(frames: Iterable[Item], length: int, stride: int) -> Iterator[list[Item]]:
    """Cut frames into clips. Every frame lies in one, so the last one may be short."""
    clip: list[Item] = []
    for frame in frames:
        if len(clip) == length:
            yield clip
            clip = clip[stride:]
        clip.append(frame)
    if clip:
        yield clip


def overlapping_clips(
    frames: Iterable[Item], count: int, length: int, most: int
) -> Iterator[list[Item]]:
    """Yield clips that overlap by half (MedVCR §A.2): at most `most`, evenly spread."""
    stride = max(length // 2, 1)
    chosen = evenly_spaced(1 + max(-((length - count) // stride), 0), most)
    return (clip for n, clip in enumerate(in_clips(frames, length, stride)) if n in chosen)


def evenly_spaced(count: int, most: int) -> set[int]:
    """Choose at most this many of the first `count` places, evenly spaced."""
    kept = min(count, most)
    return {place * count // kept for place in range(kept)}


def middle(clip: list[Item]) -> Item:
    return clip[len(clip) // 2]


def padded(clip: list[Item], length: int) -> list[Item]:
    return clip + clip[-1:] * (length - len(clip))
