"""Defines what a task supplies to be analysed, and to be streamed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from scopewise_inference.analyser import Analyser
from scopewise_media.frame import Frame, Picture
from scopewise_media.limits import MAX_DURATION_S
from scopewise_schemas.errors import InputError, LimitError
from scopewise_schemas.manifest import Manifest
from scopewise_schemas.options import Options
from scopewise_schemas.results import NO_FRAMES, BaseResult, Model, Phase, Stretch
from scopewise_schemas.streams import LiveScore, PhaseReply, PolypReply

LiveFinding = Phase | LiveScore
Answers = Iterable[tuple[float, Any]]
"""Each frame's time is paired with its finding, or with the reason why it has none."""


class Tracker(Protocol):
    """Answers one stream's frames in order, and holds its memory of the past."""

    def advances(self, time_s: float) -> bool:
        """Tell whether a frame at this time would change the memory, and so can't be skipped."""

    def feed(self, picture: Picture, time_s: float) -> LiveFinding | str:
        """Answer an uncropped picture with its finding, or with why it was not assessed."""

    def assess(self, frame: Frame) -> LiveFinding | str:
        """Answer a frame that has been cropped already."""

    def state(self) -> Any: ...
    def restore(self, state: Any) -> None: ...


class Timeline(Protocol):
    """Joins a stream's answers into stretches of time, as they come."""

    def add(self, time_s: float, answer: Any) -> None:
        """Take a frame's finding, or the reason why it has none."""

    def finish(self, end_s: float = 0) -> dict[str, Any]:
        """Return the fields that the stream's summary and its result share.

        The time from the last frame to `end_s` counts only if it is long enough to be a gap.
        """


@dataclass(frozen=True)
class LiveTask:
    """Describes a task's streams: who answers them, and how they are summed up."""

    tracker: Callable[[Any, Options], Tracker]
    states: tuple[type, ...]
    """A tracker's state is one of these dataclasses. Streams store it."""
    kept_fps: Callable[[Manifest], float]
    """This gives how many answers a second the stream's result keeps."""
    reply: type[PhaseReply | PolypReply]
    result: type[BaseResult]
    listed_as: str
    """The result lists the findings in this field."""
    listed_without: set[str]
    """These fields of a finding are left out of that list."""
    timeline: Callable[[Model, float], Timeline]
    """This starts a timeline that keeps so many answers a second."""

    def join(self, model: Model, fps: float, answers: Answers, end_s: float = 0) -> dict[str, Any]:
        timeline = self.timeline(model, fps)
        for time_s, answer in answers:
            timeline.add(time_s, answer)
        return timeline.finish(end_s)

    def gap(self, model: Model, fps: float, last_s: float | None, time_s: float) -> Stretch | None:
        """Return the gap that a timeline finds before a frame, given the time of the last one."""
        answers = [(at_s, "unknown") for at_s in (last_s, time_s) if at_s is not None]
        stretches: list[Stretch] = self.join(model, fps, answers)["not_assessed"]
        gaps = (one for one in stretches if one.reason == NO_FRAMES)
        return next((gap for gap in gaps if gap.start_s >= (last_s or 0)), None)


@dataclass(frozen=True)
class InferenceTask:
    analyser: type[Analyser]
    live: LiveTask | None
    """It is None for a task that can't be streamed."""
    outlining: type[Analyser] | None = None
    """This analyser serves the task's bundles that have `outlines`."""


def check_frame_time(time_s: float, previous_s: float) -> None:
    """Refuse a live frame whose time goes back, or lies past the limit."""
    if time_s < previous_s:
        raise InputError(f"Time can't go back: {time_s:g} s comes after {previous_s:g} s.")
    if time_s > MAX_DURATION_S:
        raise LimitError(
            f"The frame's time is past the limit of {MAX_DURATION_S} s. "
            "Count seconds from the start of the stream."
        )
