"""One pass over a recording: its frames in turn, and a record of those not assessed."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from scopewise_inference.effort import step
from scopewise_inference.familiarity import Strangers
from scopewise_media.frame import Frame, Picture
from scopewise_schemas.base import Side
from scopewise_schemas.results import Input, Notice, Stretch

Progress = Callable[[float], None]
"""Told the share of the work that is done. An exception from it cancels the work."""

LONGEST_HOLD_S = 2.0
"""A frame stands for the time until the next one. A longer wait is a hole in the recording."""


class Footage(Protocol):
    """What an analyser needs of a recording."""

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


class Unassessed:
    """Joins neighbouring frames that were turned away for one reason into stretches."""

    def __init__(self) -> None:
        self.stretches: list[Stretch] = []

    def add(self, start_s: float, end_s: float, reason: str) -> None:
        last = self.stretches[-1] if self.stretches else None
        if last and last.reason == reason and last.end_s >= start_s:
            start_s = self.stretches.pop().start_s
        self.stretches.append(Stretch(start_s=start_s, end_s=end_s, reason=reason))


class Survey:
    def __init__(self, footage: Footage, fps: float, progress: Progress) -> None:
        self.footage, self._fps, self._progress = footage, fps, progress
        self.unassessed = Unassessed()
        self.strangers = Strangers()
        self.usable_frames = 0
        self.faults: Counter[str] = Counter()

    def frames(self, least_side: int | None = None) -> Iterator[tuple[Frame, float]]:
        """Each sampled frame, with the time until which it stands."""
        held = None
        for frame in _decoded(self.footage.frames(self._fps, least_side)):
            expected_s = self.footage.expected_duration_s
            self._progress(min(frame.time_s / expected_s, 0.99) if expected_s else 0)
            if held:
                yield self._note(held, frame.time_s)
            held = frame
        if held:
            yield self._note(held, self.end_s(held.time_s))

    def end_s(self, last_s: float) -> float:
        """Where the last frame ends. Stills have no duration, and count as a second each."""
        return last_s + 1 if self.footage.is_stills else max(self.footage.input.duration_s, last_s)

    def _note(self, frame: Frame, next_s: float) -> tuple[Frame, float]:
        before_hole = next_s - frame.time_s > LONGEST_HOLD_S
        end_s = round(frame.time_s + 1 / self._fps, 9) if before_hole else next_s
        if frame.fault:
            self.unassessed.add(frame.time_s, end_s, frame.fault)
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
