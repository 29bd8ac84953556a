"""Finds polyps in colonoscopies with MedVCR."""

from scopewise_inference.tasks.base import InferenceTask, LiveTask
from scopewise_inference.tasks.colonoscopy.analyser import ColonoscopyAnalyser
from scopewise_inference.tasks.colonoscopy.live import PolypTimeline, PolypTracker
from scopewise_schemas.results import ColonoscopyResult
from scopewise_schemas.streams import PolypReply

TASK = InferenceTask(
    ColonoscopyAnalyser,
    LiveTask(
        tracker=PolypTracker,
        kept_fps=lambda manifest: max(manifest.fps, 1),
        reply=PolypReply,
        result=ColonoscopyResult,
        listed_as="frames",
        listed_without={"warnings"},
        timeline=PolypTimeline,
    ),
)
