"""Scores a colonoscopy's frames with MedVCR, and joins the high scores into episodes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np
from numpy.typing import ArrayLike

from scopewise_inference.analyser import Analysis, ResultImages, nothing_usable, sequence_notices
from scopewise_inference.bundle import Bundle
from scopewise_inference.counterfactual import suspected_region
from scopewise_inference.medvcr import FrameOutput, MedVCRAnalyser, whole_picture
from scopewise_inference.reader import LONGEST_HOLD_S, FrameReader, in_clips, middle
from scopewise_inference.runtime import Floats, Runtime
from scopewise_media.drawing import BLUE, Band, Lane, draw_timeline, spans_of
from scopewise_media.frame import Frame, Picture
from scopewise_schemas.manifest import ColonoscopyConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColonoscopyResult, Episode, FrameScore, Result

Clip = list[tuple[Frame, float]]
"""A clip lists frames, each with the time until which it stands."""


@dataclass
class Snippet:
    """Holds one frame, or for a video backbone a clip, whose frames share a score."""

    index: int
    key: Frame
    spans: list[tuple[float, float]]
    """These are the start and end of each frame."""
    reference: Picture
    """Its counterfactual is drawn to follow this picture."""
    observed: FrameOutput
    """This comes from the key frame alone."""
    embeddings: Floats
    if_benign: float | None = None
    """This is the frame head's logit on its counterfactual, once that has been drawn."""


class BenignLogits:
    """Chooses the snippets of a long colonoscopy that get a counterfactual of their own.

    Each costs the generator and a second pass through the backbone, and Eq. 12 takes only its
    logit. The mean of those drawn so far replaces it, unless that could decide whether a frame
    is in an episode.
    """

    def __init__(self, window: int) -> None:
        self._window = window
        self._count, self._sum = 0, 0.0
        self._lowest, self._highest = math.inf, -math.inf

    def is_due(self, index: int) -> bool:
        """Choose the first window, which shows how the logit varies, and a few later snippets."""
        return index < self._window or index % (2 * self._window) == 0

    def add(self, logit: float) -> None:
        self._count, self._sum = self._count + 1, self._sum + logit
        self._lowest, self._highest = min(self._lowest, logit), max(self._highest, logit)

    @property
    def usual(self) -> float:
        return self._sum / self._count

    @property
    def extremes(self) -> tuple[float, float]:
        return self._lowest, self._highest


BRIDGED_DIP_S = 0.5
"""An episode goes on through a dip below the threshold that is no longer than this."""
MAX_ILLUSTRATED = 8


@dataclass(frozen=True)
class Scored:
    frame: Frame
    """This frame is shown for this time."""
    start_s: float
    end_s: float
    score: float
    heatmap: Floats


class EpisodeFinder:
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self.episodes: list[Episode] = []
        self.highest: Scored | None = None
        self._peaks: dict[int, Scored] = {}
        self._seen_until_s = 0.0
        self._open = False

    def add(self, scored: Scored) -> None:
        start_s = scored.start_s
        # Time that was not assessed ends an episode.
        self._open &= start_s <= self._seen_until_s
        self._seen_until_s = scored.end_s
        if self.highest is None or scored.score > self.highest.score:
            self.highest = scored
        if scored.score < self._threshold:
            return
        peak = scored.score
        if self._open and start_s - self.episodes[-1].end_s <= BRIDGED_DIP_S:
            last = self.episodes.pop()
            start_s, peak = last.start_s, max(last.peak_score, peak)
        self.episodes.append(Episode(start_s=start_s, end_s=scored.end_s, peak_score=peak))
        self._open = True
        if scored.score == peak:
            self._peaks[len(self.episodes)] = scored
            if len(self._peaks) > MAX_ILLUSTRATED:
                del self._peaks[min(self._peaks, key=lambda number: self._peaks[number].score)]

    def peaks(self) -> list[Scored]:
        """Return the peak frames of the highest episodes, in order of time."""
        return [self._peaks[number] for number in sorted(self._peaks)]


def sliding_windows(
    snippets: Iterable[Snippet], size: int
) -> Iterator[tuple[list[Snippet], slice]]:
    """Yield windows that overlap by half, each with the part that it answers for: its middle, and
    at the recording's ends those too."""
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
    """Average logits over time, since a polyp stays in view for longer than a glint does."""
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

    @staticmethod
    def draw_timeline(result: Result) -> Picture | None:
        assert isinstance(result, ColonoscopyResult)
        lanes = [Lane("Episodes", BLUE, spans_of(result.episodes))]
        return draw_timeline(result, lanes, "Polyp score", BLUE, _score_bands(result))

    def read_alone(self, frame: Frame, tokens: Floats) -> FrameOutput:
        """Read a live frame. A video backbone gets a clip in which it stands still."""
        observed = self._read(tokens, self._regions)
        if self.manifest.preprocessing.clip == 1:
            return observed
        return observed._replace(embeddings=self._read_clip([frame], self._regions).embeddings)

    def benign_logit(self, reference: Picture, options: Options, key: int) -> float:
        return float(self._if_benign(reference, self._regions, options, stage=0, key=key)[0])

    def window_scores(
        self, embeddings: ArrayLike, contrasts: ArrayLike, places: list[int], times_s: list[float]
    ) -> list[float]:
        """Apply Eq. 12 to each snippet of one window, then smooth and calibrate the scores."""
        window = np.array([embeddings], np.float32)
        video_logits = self._video(embeddings=window, positions=np.array([places]))[1][0, :, 0]
        logits = video_logits + np.array(contrasts, np.float32)
        return list(map(self._probability, smoothed(logits, times_s, self.config.smoothing_s)))

    def _analyse(self, reader: FrameReader, options: Options) -> Analysis:
        frames, finder = [], EpisodeFinder(self.config.threshold)
        for scored in self._score(self._snippets(reader), options):
            frames.append(FrameScore(time_s=scored.start_s, score=scored.score))
            finder.add(scored)
        if finder.highest is None:
            reason = nothing_usable(reader.unassessed.stretches)
            return Analysis(
                ColonoscopyResult(**self._common_fields(reader, options, reason=reason))
            )

        images = ResultImages()
        for peak in finder.peaks():
            frame = peak.frame.in_full()
            height, width = frame.picture.shape[:2]
            region = suspected_region(peak.heatmap, width, height)
            self._illustrate(images, frame, region, options)
        if not finder.episodes:
            self._illustrate(images, finder.highest.frame.in_full(), None, options)
        result = ColonoscopyResult(
            **self._common_fields(reader, options, *sequence_notices(reader)),
            images=images.images,
            frames=frames,
            episodes=finder.episodes,
        )
        return Analysis(result, images.pictures)

    def _snippets(self, reader: FrameReader) -> Iterator[Snippet]:
        length, previous = self.manifest.preprocessing.clip, None
        usable = (timed for timed in reader.frames(self.least_side) if not timed[0].fault)
        clips = self.threads.ahead(self._read_snippet, in_clips(usable, length, length))
        for index, (clip, (tokens, observed, embeddings)) in enumerate(clips):
            reader.ood_counter.count(self.ood_detector.is_unfamiliar(tokens))
            key = middle([frame for frame, _ in clip])
            spans = [(frame.time_s, end_s) for frame, end_s in clip]
            yield Snippet(index, key, spans, (previous or key).picture, observed, embeddings)
            previous = key

    def _read_snippet(self, clip: Clip) -> tuple[Floats, FrameOutput, Floats]:
        """Return the key frame's tokens and output, and the embeddings of the whole."""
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
                    yield Scored(snippet.key, start_s, end_s, score, snippet.observed.heatmap)

    def _scores(self, window: list[Snippet], default_logit: float | None) -> list[float]:
        """Score a window. A counterfactual not drawn has `default_logit`; None is no contrast."""
        contrasts = np.zeros(len(window))
        if default_logit is not None:
            if_benign = [
                default_logit if one.if_benign is None else one.if_benign for one in window
            ]
            contrasts = np.subtract([one.observed.logits[0] for one in window], if_benign)
        embeddings, times_s = [one.embeddings for one in window], [one.key.time_s for one in window]
        return self.window_scores(embeddings, contrasts, list(range(len(window))), times_s)

    def _undecided(self, window: list[Snippet], part: slice, benign: BenignLogits) -> list[Snippet]:
        """Return the snippets that a counterfactual so far would put across the threshold."""
        highest, lowest = (self._scores(window, logit)[part] for logit in benign.extremes)
        ranges = zip(window[part], lowest, highest, strict=True)
        return [snippet for snippet, low, high in ranges if low < self.config.threshold <= high]

    def _draw(self, snippets: list[Snippet], benign: BenignLogits, options: Options) -> None:
        drawn = self.threads.ahead(
            lambda snippet: self.benign_logit(snippet.reference, options, snippet.index),
            (snippet for snippet in snippets if snippet.if_benign is None),
        )
        for snippet, logit in drawn:
            snippet.if_benign = logit
            benign.add(logit)


def _score_bands(result: ColonoscopyResult) -> list[Band]:
    """Give each score the time until the next frame, scored or not, unless a gap comes first."""
    times_s = [frame.time_s for frame in result.frames]
    starts_s = sorted([*times_s, *(gap.start_s for gap in result.not_assessed)])
    holds_s = {before: after - before for before, after in pairwise(starts_s)}
    usual_s = median(holds_s.values() or [1])
    holds_s = {time_s: hold_s for time_s, hold_s in holds_s.items() if hold_s <= LONGEST_HOLD_S}
    return [
        Band(frame.time_s, frame.time_s + holds_s.get(frame.time_s, usual_s), 0, frame.score)
        for frame in result.frames
    ]
