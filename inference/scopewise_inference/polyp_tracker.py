"""Polyp scores for a live colonoscopy, from past frames only.

A frame is scored as the last of a window that holds the first frame of each recent second. As in
surgery, no other frame leaves a trace. So a score depends neither on the camera's rate nor on what
a busy server has skipped, and a counterfactual is drawn only once a second.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from scopewise_inference.colonoscopy import ColonoscopyAnalyser
from scopewise_inference.effort import step
from scopewise_inference.familiarity import UNFAMILIAR_FRAME
from scopewise_inference.footage import Footage
from scopewise_inference.timeline import second_of
from scopewise_media.frame import Frame, Picture
from scopewise_media.viewfinder import Framing, Viewfinder
from scopewise_schemas.options import Options
from scopewise_schemas.streams import LiveScore


@dataclass(frozen=True)
class Glimpse:
    time_s: float
    embedding: bytes
    """As little-endian float32."""
    contrast: float
    """What Eq. 12 adds to this frame's logit."""


@dataclass(frozen=True)
class PolypState:
    """All that a tracker remembers. It holds no picture, and doesn't grow."""

    second: int
    glimpses: list[Glimpse]
    if_benign: float | None
    """The frame head's logit on a benign counterfactual that follows the last glimpse."""
    framing: Framing | None


class PolypTracker:
    def __init__(self, analyser: ColonoscopyAnalyser, options: Options) -> None:
        analyser.check_effort(options)
        self._analyser, self._options = analyser, options
        self._state = PolypState(second=-1, glimpses=[], if_benign=None, framing=None)
        self._viewfinder = Viewfinder()

    def advances(self, time_s: float) -> bool:
        return second_of(time_s) > self._state.second

    def feed(self, picture: Picture, time_s: float) -> LiveScore | str:
        """Answer an uncropped picture with its score, or with why it was not assessed."""
        with step("decode"):
            frame = self._viewfinder.look(picture, time_s, adapt=self.advances(time_s))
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
        window = self._window(Glimpse(frame.time_s, embedding, contrast))
        score = analyser.window_scores(
            [np.frombuffer(glimpse.embedding, "<f4")[None] for glimpse in window],
            [glimpse.contrast for glimpse in window],
            [self._place(glimpse) - self._place(window[0]) for glimpse in window],
            [glimpse.time_s for glimpse in window],
        )[-1]
        if advances:
            self._state = replace(after, glimpses=window)
        warnings = [UNFAMILIAR_FRAME] if analyser.lookout.is_unfamiliar(tokens) else []
        return LiveScore(time_s=frame.time_s, score=score, warnings=warnings)

    def state(self) -> PolypState:
        return replace(self._state, framing=self._viewfinder.framing)

    def restore(self, state: PolypState) -> None:
        self._state, self._viewfinder = state, Viewfinder(state.framing)

    def _window(self, latest: Glimpse) -> list[Glimpse]:
        """It spans no more time than the windows that the model was trained on."""
        size = self._analyser.config.window
        first = self._place(latest) - size + 1
        return [one for one in (*self._state.glimpses, latest) if self._place(one) >= first][-size:]

    def _place(self, glimpse: Glimpse) -> int:
        return second_of(glimpse.time_s * self._analyser.manifest.fps)


def replay(
    analyser: ColonoscopyAnalyser, footage: Footage, options: Options
) -> Iterator[LiveScore | str]:
    """What a stream of a recording's sampled frames would be answered, frame by frame."""
    tracker = PolypTracker(analyser, options)
    for time_s, picture in footage.pictures(analyser.manifest.fps):
        yield tracker.feed(picture, time_s)
