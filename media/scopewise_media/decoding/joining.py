"""Plays the parts into which a recorder has split a recording as one video, on one clock."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from scopewise_media import limits
from scopewise_media.decoding.sampling import FrameLoss, LazyFrame, VideoSource


class JoinedVideo:
    """Starts each part where the one before ends, as a `VideoSource`."""

    def __init__(self, parts: Sequence[VideoSource]) -> None:
        self._parts = parts
        limits.check_duration(sum(part.duration_s or 0 for part in parts))
        self.duration_s = _stated_length_s(parts)
        self.tick_s = max(part.tick_s for part in parts)
        self.assumed_fps = next((part.assumed_fps for part in parts if part.assumed_fps), None)

    @property
    def is_stereo(self) -> bool:
        return any(part.is_stereo for part in self._parts)

    def lazy_frames(self, slot_of: Callable[[float], int]) -> Iterator[LazyFrame | FrameLoss]:
        start_s = 0.0
        for part in self._parts:
            length_s, loss = 0.0, None
            for event in part.lazy_frames(partial(_shifted, slot_of, start_s)):
                if isinstance(event, FrameLoss):
                    loss = event
                    yield FrameLoss(event.recording_end_s and start_s + event.recording_end_s)
                else:
                    length_s, loss = max(length_s, event.end_s), None
                    yield LazyFrame(start_s + event.time_s, start_s + event.end_s, event.load)
            if not length_s and loss is None:
                loss = FrameLoss(part.duration_s)
                yield FrameLoss(part.duration_s and start_s + part.duration_s)
            # A part that is cut short still takes its stated time, so the next keeps its own.
            start_s += max(length_s, (loss and loss.recording_end_s) or 0)


def _stated_length_s(parts: Sequence[VideoSource]) -> float | None:
    lengths_s = [part.duration_s for part in parts if part.duration_s is not None]
    return round(sum(lengths_s), 6) if len(lengths_s) == len(parts) else None


def _shifted(slot_of: Callable[[float], int], start_s: float, time_s: float) -> int:
    return slot_of(start_s + time_s)
