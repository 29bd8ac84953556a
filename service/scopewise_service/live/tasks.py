"""What differs between the tasks that can be streamed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from scopewise_inference.polyp_timeline import PolypTimeline
from scopewise_inference.polyp_tracker import PolypTracker
from scopewise_inference.surgery import PhaseTracker
from scopewise_inference.timeline import Timeline
from scopewise_media.frame import Picture
from scopewise_schemas.base import Task
from scopewise_schemas.manifest import Manifest
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColonoscopyResult, SurgeryResult
from scopewise_schemas.streams import PhaseReply, PolypReply
from scopewise_service.live.records import Finding, Head

Answers = Iterable[tuple[float, Any]]
"""Each time, with its finding or the reason why it has none."""


class Tracker(Protocol):
    """One stream's memory of the past."""

    def advances(self, time_s: float) -> bool: ...
    def feed(self, picture: Picture, time_s: float) -> Finding | str: ...
    def state(self) -> Any: ...
    def restore(self, state: Any) -> None: ...


@dataclass(frozen=True)
class LiveTask:
    tracker: Callable[[Any, Options], Tracker]
    kept_fps: Callable[[Manifest], float]
    reply: type[PhaseReply | PolypReply]
    result: type[SurgeryResult | ColonoscopyResult]
    listed_as: str
    """The result's field for the findings."""
    listed_without: set[str]
    join: Callable[[Head, Answers], dict[str, Any]]
    """Gives the stretches that the result and the summary share, by field."""


def _join_phases(head: Head, answers: Answers) -> dict[str, Any]:
    timeline = Timeline()
    for time_s, answer in answers:
        timeline.add(time_s, answer)
    return {"segments": timeline.segments, "not_assessed": timeline.unassessed.stretches}


def _join_polyps(head: Head, answers: Answers) -> dict[str, Any]:
    timeline, time_s = PolypTimeline(head.model, head.kept_fps), 0.0
    for time_s, answer in answers:
        timeline.add(time_s, answer)
    timeline.end(head.end_of_step(time_s))
    return {"episodes": timeline.episodes, "not_assessed": timeline.unassessed.stretches}


LIVE_TASKS = {
    Task.SURGERY: LiveTask(
        tracker=PhaseTracker,
        kept_fps=lambda _: 1,
        reply=PhaseReply,
        result=SurgeryResult,
        listed_as="steps",
        listed_without=set(),
        join=_join_phases,
    ),
    Task.COLONOSCOPY: LiveTask(
        tracker=PolypTracker,
        kept_fps=lambda manifest: max(manifest.fps, 1),
        reply=PolypReply,
        result=ColonoscopyResult,
        listed_as="frames",
        listed_without={"warnings"},
        join=_join_polyps,
    ),
}
