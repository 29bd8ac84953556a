"""Finds polyps in colonoscopies, with a detector that outlines them or with MedVCR's heads."""

from scopewise_inference.tasks.base import InferenceTask, LiveTask, Tracker
from scopewise_inference.tasks.colonoscopy.analyser import ColonoscopyAnalyser
from scopewise_inference.tasks.colonoscopy.episodes import PolypTimeline
from scopewise_inference.tasks.colonoscopy.live import PolypTracker, PolypTrackerState
from scopewise_inference.tasks.colonoscopy.outlines import (
    OutlineAnalyser,
    OutlineTracker,
    OutlineTrackerState,
)
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColonoscopyResult
from scopewise_schemas.streams import PolypReply


def _tracker(analyser: ColonoscopyAnalyser | OutlineAnalyser, options: Options) -> Tracker:
    if isinstance(analyser, OutlineAnalyser):
        return OutlineTracker(analyser, options)
    return PolypTracker(analyser, options)


TASK = InferenceTask(
    ColonoscopyAnalyser,
    LiveTask(
        tracker=_tracker,
        states=(PolypTrackerState, OutlineTrackerState),
        kept_fps=lambda manifest: max(manifest.fps, 1),
        reply=PolypReply,
        result=ColonoscopyResult,
        listed_as="frames",
        listed_without={"warnings"},
        timeline=PolypTimeline,
    ),
    outlining=OutlineAnalyser,
)
