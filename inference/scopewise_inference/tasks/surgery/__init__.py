"""Surgical phases with MetaDiff."""

from typing import Any

from scopewise_inference.tasks.base import Answers, InferenceTask, LiveTask
from scopewise_inference.tasks.surgery.analyser import PhaseTimeline, PhaseTracker, SurgeryAnalyser
from scopewise_schemas.results import Model, SurgeryResult
from scopewise_schemas.streams import PhaseReply


def _join_segments(model: Model, fps: float, answers: Answers) -> dict[str, Any]:
    timeline = PhaseTimeline()
    for time_s, answer in answers:
        timeline.add(time_s, answer)
    return {"segments": timeline.segments, "not_assessed": timeline.unassessed.stretches}


TASK = InferenceTask(
    SurgeryAnalyser,
    LiveTask(
        tracker=PhaseTracker,
        kept_fps=lambda manifest: 1,
        reply=PhaseReply,
        result=SurgeryResult,
        listed_as="steps",
        listed_without=set(),
        join=_join_segments,
    ),
)
