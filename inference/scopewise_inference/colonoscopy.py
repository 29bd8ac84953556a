"""Polyp-frame scores and episodes with MedVCR."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from scopewise_inference.analyser import Album, Analysis, nothing_usable, sequence_notices
from scopewise_inference.benign_logits import BenignLogits
from scopewise_inference.bundle import Bundle
from scopewise_inference.clips import in_clips, middle
from scopewise_inference.counterfactual import suspected_region
from scopewise_inference.episodes import EpisodeFinder, Scored
from scopewise_inference.footage import Survey
from scopewise_inference.medvcr import MedVCRAnalyser, Reading, whole_picture
from scopewise_inference.runtime import Runtime
from scopewise_inference.sessions import Floats
from scopewise_media.frame import Frame, Picture
from scopewise_schemas.manifest import ColonoscopyConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColonoscopyResult, FrameScore

Clip = list[tuple[Frame, float]]
"""Frames, each with the time until which it stands."""


@dataclass
class Snippet:
    """One frame, or for a video trunk a clip, whose frames share a score."""

    index: int
    key: Frame
    spans: list[tuple[float, float]]
    """The start and end of each frame."""
    reference: Picture
    """What its counterfactual follows."""
    observed: Reading
    """Of the key frame alone."""
    embeddings: Floats
    if_benign: float | None = None
    """The frame head's logit on its counterfactual, once that has been drawn."""


def sliding_windows(
    snippets: Iterable[Snippet], size: int
) -> Iterator[tuple[list[Snippet], slice]]:
    """Windows that overlap by half, each with the part that it answers for: its middle, and at
    the recording's ends those too."""
    margin = size // 4
    window: list[Snippet] = []
    first = 0
    for snippet in snippets:
        if len(window) == size:
            yield window, slice(first, size - margin)
            window, first = window[size - 2 * margin :], margin
        window.append(snippet)
    if window:
        yield window, slice(first, len(window))


def smoothed(logits: Floats, times_s: ArrayLike, smoothing_s: float) -> Floats:
    """A polyp stays in view for longer than a glint does."""
    if not smoothing_s:
        return logits
    weights = np.exp(-0.5 * (np.subtract.outer(times_s, times_s) / smoothing_s) ** 2)
    return np.asarray(weights @ logits / weights.sum(1), np.float32)


class ColonoscopyAnalyser(MedVCRAnalyser):
    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, ColonoscopyConfig)
        self.config = bundle.manifest.config
        self._regions = whole_picture(self.manifest.preprocessing.grid)

    def read_alone(self, frame: Frame, tokens: Floats) -> Reading:
        """For a live frame. A video trunk gets a clip in which it stands still."""
        observed = self._read(tokens, self._regions)
        if self.manifest.preprocessing.clip == 1:
            return observed
        return observed._replace(embeddings=self._read_clip([frame], self._regions).embeddings)

    def benign_logit(self, reference: Picture, options: Options, key: int) -> float:
        return float(self._if_benign(reference, self._regions, options, stage=0, key=key)[0])

    def window_scores(
        self, embeddings: ArrayLike, contrasts: ArrayLike, places: list[int], times_s: list[float]
    ) -> list[float]:
        """Eq. 12 for each snippet of one window, smoothed and calibrated."""
        window = np.array([embeddings], np.float32)
        video_logits = self._video(embeddings=window, positions=np.array([places]))[1][0, :, 0]
        logits = video_logits + np.array(contrasts, np.float32)
        return list(map(self._probability, smoothed(logits, times_s, self.config.smoothing_s)))

    def _analyse(self, survey: Survey, options: Options) -> Analysis:
        frames, finder = [], EpisodeFinder(self.config.threshold)
        for scored in self._score(self._snippets(survey), options):
            frames.append(FrameScore(time_s=scored.start_s, score=scored.score))
            finder.add(scored)
        if finder.highest is None:
            reason = nothing_usable(survey.unassessed.stretches)
            return Analysis(
                ColonoscopyResult(**self._common_fields(survey, options, reason=reason))
            )

        album = Album()
        for peak in finder.peaks():
            frame = peak.frame.in_full()
            height, width = frame.picture.shape[:2]
            region = suspected_region(peak.evidence, width, height)
            self._illustrate(album, frame, region, options)
        if not finder.episodes:
            self._illustrate(album, finder.highest.frame.in_full(), None, options)
        result = ColonoscopyResult(
            **self._common_fields(survey, options, *sequence_notices(survey)),
            images=album.images,
            frames=frames,
            episodes=finder.episodes,
        )
        return Analysis(result, album.pictures)

    def _snippets(self, survey: Survey) -> Iterator[Snippet]:
        length, previous = self.manifest.preprocessing.clip, None
        usable = (timed for timed in survey.frames(self.least_side) if not timed[0].fault)
        clips = self.cores.ahead(self._read_snippet, in_clips(usable, length, length))
        for index, (clip, (tokens, observed, embeddings)) in enumerate(clips):
            survey.strangers.count(self.lookout.is_unfamiliar(tokens))
            key = middle([frame for frame, _ in clip])
            spans = [(frame.time_s, end_s) for frame, end_s in clip]
            yield Snippet(index, key, spans, (previous or key).picture, observed, embeddings)
            previous = key

    def _read_snippet(self, clip: Clip) -> tuple[Floats, Reading, Floats]:
        """The key frame's tokens and reading, and the embeddings of the whole."""
        frames = [frame for frame, _ in clip]
        tokens = self.encode(middle(frames).picture)
        whole = observed = self._read(tokens, self._regions)
        if self.manifest.preprocessing.clip > 1:
            whole = self._read_clip(frames, self._regions)
        return tokens, observed, whole.embeddings

    def _score(self, snippets: Iterable[Snippet], options: Options) -> Iterator[Scored]:
        benign = BenignLogits(self.config.window)
        for window, answered in sliding_windows(snippets, self.config.window):
            if self.config.dual:
                self._draw([one for one in window if benign.is_due(one.index)], benign, options)
                self._draw(self._undecided(window, answered, benign), benign, options)
            scores = self._scores(window, benign.usual if self.config.dual else None)
            for snippet, score in zip(window[answered], scores[answered], strict=True):
                for start_s, end_s in snippet.spans:
                    yield Scored(snippet.key, start_s, end_s, score, snippet.observed.evidence)

    def _scores(self, window: list[Snippet], stand_in: float | None) -> list[float]:
        """`stand_in` is the logit of each counterfactual not drawn. None is for no contrast."""
        contrasts = np.zeros(len(window))
        if stand_in is not None:
            if_benign = [stand_in if one.if_benign is None else one.if_benign for one in window]
            contrasts = np.subtract([one.observed.logits[0] for one in window], if_benign)
        embeddings, times_s = [one.embeddings for one in window], [one.key.time_s for one in window]
        return self.window_scores(embeddings, contrasts, list(range(len(window))), times_s)

    def _undecided(self, window: list[Snippet], part: slice, benign: BenignLogits) -> list[Snippet]:
        """Those that one of the counterfactuals so far would put across the threshold."""
        highest, lowest = (self._scores(window, logit)[part] for logit in benign.extremes)
        ranges = zip(window[part], lowest, highest, strict=True)
        return [snippet for snippet, low, high in ranges if low < self.config.threshold <= high]

    def _draw(self, snippets: list[Snippet], benign: BenignLogits, options: Options) -> None:
        drawn = self.cores.ahead(
            lambda snippet: self.benign_logit(snippet.reference, options, snippet.index),
            (snippet for snippet in snippets if snippet.if_benign is None),
        )
        for snippet, logit in drawn:
            snippet.if_benign = logit
            benign.add(logit)
