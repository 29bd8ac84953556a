"""Samples a video's frames in one pass, and notes which times are missing.

Time is divided into slots of 1/fps seconds, and the first whole frame of each slot is taken.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from scopewise_media import limits
from scopewise_media.frame import Picture
from scopewise_schemas.errors import InputError

_FLOAT_ERROR_S = 1e-7
_SHORTEST_LOSS_S = 0.002
_MOST_LOSSES_NAMED = 10


class DamageError(InputError):
    """One picture can't be decoded. Those around it may be whole."""


class LazyFrame(NamedTuple):
    """Holds a frame's times, and puts off making its picture until that is asked for."""

    time_s: float
    end_s: float
    load: Callable[[int | None], Picture]
    """It makes the upright RGB picture, which is costly, or raises `DamageError`. Given a least
    side, it may make a smaller picture whose sides are no shorter than that."""


class FrameLoss(NamedTuple):
    """Marks that frames are missing from here to the next frame, or to the end if there is none."""

    recording_end_s: float | None = None
    """The recording should end at this time, if that is known."""


class VideoSource(Protocol):
    """Gives the sampler the frames of any kind of moving picture."""

    duration_s: float | None
    """It is the duration that the header states."""
    tick_s: float
    """Rounding may have moved a time by this much."""
    assumed_fps: float | None
    """It is set if the file states neither times nor a frame rate."""

    @property
    def is_stereo(self) -> bool:
        """Return whether any frame so far was 3D, and gave only its left eye."""

    def lazy_frames(self, slot_of: Callable[[float], int]) -> Iterator[LazyFrame | FrameLoss]:
        """Yield frames and losses. Only each slot's first frame and the very last are needed."""


class SampledFrame(NamedTuple):
    """Holds a slot's picture, and the frame from which it can be made again at full size."""

    time_s: float
    picture: Picture
    lazy_frame: LazyFrame


class FrameSampler:
    """Takes the first whole frame of each slot, and collects the stretches that are missing."""

    def __init__(self, source: VideoSource, fps: float, least_side: int | None = None) -> None:
        self._source, self._fps, self._least_side = source, fps, least_side
        # Just under a tick, so that a time that is exactly one tick early stays in its own slot.
        self._tolerance_s = max(0.99 * source.tick_s, _FLOAT_ERROR_S)
        self.end_s = 0.0
        """The last whole frame ends at this time."""
        self.missing: list[tuple[float, float | None]] = []
        """Each stretch has a start and an end, which is None if it is not known."""

    def __iter__(self) -> Iterator[SampledFrame]:
        """Yield the first whole frame of each slot, with its time."""
        last_slot = -1
        loss: FrameLoss | None = None
        for lazy_frame in self._source.lazy_frames(self._slot_of):
            if isinstance(lazy_frame, FrameLoss):
                loss = lazy_frame
                continue
            limits.check_duration(lazy_frame.time_s)
            if (slot := self._slot_of(lazy_frame.time_s)) > last_slot:
                try:
                    picture = lazy_frame.load(self._least_side)
                except DamageError:
                    loss = FrameLoss(self._source.duration_s)
                    continue
                last_slot = slot
                yield SampledFrame(
                    max(round(lazy_frame.time_s, 9), slot / self._fps), picture, lazy_frame
                )
            self._reach(lazy_frame, after_loss=loss is not None)
            loss = None
        if loss is not None:
            is_known = (loss.recording_end_s or 0) > self.end_s + _SHORTEST_LOSS_S
            self.missing.append((self.end_s, loss.recording_end_s if is_known else None))

    def _slot_of(self, time_s: float) -> int:
        return math.floor((time_s + self._tolerance_s) * self._fps)

    def _reach(self, lazy_frame: LazyFrame, *, after_loss: bool) -> None:
        if after_loss:
            is_known = lazy_frame.time_s > self.end_s + _SHORTEST_LOSS_S
            self.missing.append((self.end_s, lazy_frame.time_s if is_known else self.end_s))
        self.end_s = max(self.end_s, lazy_frame.end_s)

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
