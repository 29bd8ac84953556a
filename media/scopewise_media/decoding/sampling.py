"""Sampling a video: which frames are taken in one pass, and which times are missing."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from scopewise_media import limits
from scopewise_media.frame import Picture
from scopewise_schemas.errors import InputError


class DamageError(InputError):
    """One picture can't be decoded. Those around it may be whole."""


class LazyFrame(NamedTuple):
    time_s: float
    end_s: float
    develop: Callable[[int | None], Picture]
    """Makes the upright RGB picture, which is costly, or raises `DamageError`. Given a least side,
    it may make a smaller picture whose sides are no shorter than that."""


class FrameLoss(NamedTuple):
    """Frames are missing from here to the next shot, or to the end if there is none."""

    recording_end_s: float | None = None
    """Where the recording should end, if that is known."""


class VideoSource(Protocol):
    duration_s: float | None
    """As the header states it."""
    tick_s: float
    """How far rounding may have moved a time."""
    assumed_fps: float | None
    """Set if the file states neither times nor a frame rate."""

    def shots(self, slot_of: Callable[[float], int]) -> Iterator[LazyFrame | FrameLoss]:
        """It may leave out a shot that is neither the first in its slot nor the last of all."""


_FLOAT_ERROR_S = 1e-7
_SHORTEST_LOSS_S = 0.002
_MOST_LOSSES_NAMED = 10


class SampledFrame(NamedTuple):
    time_s: float
    picture: Picture
    shot: LazyFrame


class FrameSampler:
    def __init__(self, footage: VideoSource, fps: float, least_side: int | None = None) -> None:
        self._footage, self._fps, self._least_side = footage, fps, least_side
        # Just under a tick, so that a time that is exactly one tick early stays in its own slot.
        self._tolerance_s = max(0.99 * footage.tick_s, _FLOAT_ERROR_S)
        self.end_s = 0.0
        """Where the last whole frame ends."""
        self.missing: list[tuple[float, float | None]] = []
        """From and to, or to an end that is not known."""

    def __iter__(self) -> Iterator[SampledFrame]:
        """The first whole frame of each slot, with its time."""
        last_slot = -1
        loss: FrameLoss | None = None
        for shot in self._footage.shots(self._slot_of):
            if isinstance(shot, FrameLoss):
                loss = shot
                continue
            limits.check_duration(shot.time_s)
            if (slot := self._slot_of(shot.time_s)) > last_slot:
                try:
                    picture = shot.develop(self._least_side)
                except DamageError:
                    loss = FrameLoss(self._footage.duration_s)
                    continue
                last_slot = slot
                yield SampledFrame(max(round(shot.time_s, 9), slot / self._fps), picture, shot)
            self._reach(shot, after_loss=loss is not None)
            loss = None
        if loss is not None:
            is_known = (loss.recording_end_s or 0) > self.end_s + _SHORTEST_LOSS_S
            self.missing.append((self.end_s, loss.recording_end_s if is_known else None))

    def _slot_of(self, time_s: float) -> int:
        return math.floor((time_s + self._tolerance_s) * self._fps)

    def _reach(self, shot: LazyFrame, *, after_loss: bool) -> None:
        if after_loss:
            is_known = shot.time_s > self.end_s + _SHORTEST_LOSS_S
            self.missing.append((self.end_s, shot.time_s if is_known else self.end_s))
        self.end_s = max(self.end_s, shot.end_s)

    def describe_missing(self) -> str:
        named = [_describe(*stretch) for stretch in self.missing[:_MOST_LOSSES_NAMED]]
        if rest := self.missing[_MOST_LOSSES_NAMED:]:
            named.append(f"{len(rest)} more stretches after {rest[0][0]:.2f} s")
        return "; ".join(named)


def _describe(start_s: float, end_s: float | None) -> str:
    if end_s is None:
        return f"from {start_s:.2f} s to the end"
    if end_s == start_s:
        return f"a stretch of unknown length at {start_s:.2f} s, so later times may be early"
    return f"from {start_s:.2f} s to {end_s:.2f} s"
