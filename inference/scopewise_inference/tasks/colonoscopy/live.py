"""Scores a live colonoscopy from past frames only.

A frame is scored as the last of a window that holds the first frame of each recent second. As in
surgery, no other frame leaves a trace. So a score depends neither on the camera's rate nor on what
a busy server has skipped, and a counterfactual is drawn only once a second.
"""

from dataclasses import dataclass, replace

import numpy as np

from scopewise_inference.reader import (
    second_of,
)
from scopewise_inference.runtime.profiling import step
from scopewise_inference.tasks.colonoscopy.analyser import ColonoscopyAnalyser
from scopewise_media.fov import CropState, FovCropper
from scopewise_media.frame import Frame, Picture
from scopewise_schemas.options import Options
from scopewise_schemas.streams import LiveScore


@dataclass(frozen=True)
class FrameFeatures:
    time_s: float
    embedding: bytes
    """It is stored as little-endian float32."""
    contrast: float
    """Eq. 12 adds this to the frame's logit."""


@dataclass(frozen=True)
class PolypTrackerState:
    """Holds all that a tracker remembers. It holds no picture, and doesn't grow."""

    second: int
    glimpses: list[FrameFeatures]
    """These are the window's frames. Stream states store every field by its name."""
    if_benign: float | None
    """This is the frame head's logit on a counterfactual that follows the last frame kept."""
    framing: CropState | None


class PolypTracker:
    def __init__(self, analyser: ColonoscopyAnalyser, options: Options) -> None:
        analyser.check_options(options)
        self._analyser, self._options = analyser, options
        self._state = PolypTrackerState(second=-1, glimpses=[], if_benign=None, framing=None)
        self._cropper = FovCropper()

    def advances(self, time_s: float) -> bool:
        return second_of(time_s) > self._state.second

    def feed(self, picture: Picture, time_s: float) -> LiveScore | str:
        """Answer an uncropped picture with its score, or with why it was not assessed."""
        with step("decode"):
            frame = self._cropper.crop(picture, time_s, adapt=self.advances(time_s))
        return self.assess(frame)

    def assess(self, frame: Frame) -> LiveScore | str:
        analyser, before, advances = self._analyser, self._state, self.advances(frame.time_s)
        after = replace(before, second=second_of(frame.time_s)) if advances else before
        if frame.fault:
            self._state = after
            return frame.fault
        tokens = analyser.encode(frame.picture)
        observed, if_benign = analyser.read_alone(frame, tokens), before.if_benign
        if analyser.config.dual and (advances or if_benign is None):
            drawn = analyser.benign_logit(frame.picture, self._options, key=after.second)
            after = replace(after, if_benign=drawn)
            # The first frame is its own reference, as it is in an upload.
            if_benign = drawn if if_benign is None else if_benign
        contrast = 0.0 if if_benign is None else float(observed.logits[0]) - if_benign
        embedding = observed.embeddings.astype("<f4").tobytes()
        window = self._window(FrameFeatures(frame.time_s, embedding, contrast))
        score = analyser.window_scores(
            [np.frombuffer(features.embedding, "<f4")[None] for features in window],
            [features.contrast for features in window],
            [self._place(features) - self._place(window[0]) for features in window],
            [features.time_s for features in window],
        )[-1]
        if advances:
            self._state = replace(after, glimpses=window)
        warnings = analyser.ood_detector.warnings(tokens)
        return LiveScore(time_s=frame.time_s, score=score, warnings=warnings)

    def state(self) -> PolypTrackerState:
        return replace(self._state, framing=self._cropper.state)

    def restore(self, state: PolypTrackerState) -> None:
        self._state, self._cropper = state, FovCropper(state.framing)

    def _window(self, latest: FrameFeatures) -> list[FrameFeatures]:
        """Return the frames to score together. They span no longer than a window in training."""
        size = self._analyser.config.window
        first = self._place(latest) - size + 1
        return [one for one in (*self._state.glimpses, latest) if self._place(one) >= first][-size:]

    def _place(self, features: FrameFeatures) -> int:
        return second_of(features.time_s * self._analyser.manifest.fps)
