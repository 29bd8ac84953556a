"""A live colonoscopy's scores, joined into episodes as an upload's are."""

import numpy as np

from scopewise_inference.episodes import EpisodeFinder, Scored
from scopewise_inference.footage import LONGEST_HOLD_S, Unassessed
from scopewise_media.frame import Box, Frame
from scopewise_schemas.results import Episode, FrameScore, Model

_NOTHING_SHOWN = Frame(0, np.zeros((1, 1, 3), np.uint8), Box(0, 0, 1, 1))
"""A stream keeps no picture to show for an episode."""
_NO_EVIDENCE = np.zeros((1, 1), np.float32)


class PolypTimeline:
    """An answer stands until the next, so it is counted only when that comes, or at the `end`."""

    def __init__(self, model: Model, fps: float) -> None:
        assert model.threshold is not None
        self.unassessed = Unassessed()
        self._finder, self._step_s = EpisodeFinder(model.threshold), 1 / fps
        self._held: tuple[float, FrameScore | str] | None = None

    @property
    def episodes(self) -> list[Episode]:
        return self._finder.episodes

    def add(self, time_s: float, answer: FrameScore | str) -> None:
        """A score, or why there is none."""
        self.end(time_s)
        self._held = time_s, answer

    def end(self, end_s: float) -> None:
        if self._held is None:
            return
        (start_s, answer), self._held = self._held, None
        if end_s - start_s > LONGEST_HOLD_S:
            end_s = round(start_s + self._step_s, 9)
        if isinstance(answer, str):
            self.unassessed.add(start_s, end_s, answer)
        else:
            self._finder.add(Scored(_NOTHING_SHOWN, start_s, end_s, answer.score, _NO_EVIDENCE))
