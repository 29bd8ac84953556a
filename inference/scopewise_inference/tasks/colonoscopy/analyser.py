"""Scores a colonoscopy's frames with MedVCR's frame and video heads, over a sliding window."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from scopewise_inference.analyser import ResultImages
from scopewise_inference.bundle import Bundle
from scopewise_inference.counterfactual import suspected_region
from scopewise_inference.medvcr import FrameOutput, MedVCRAnalyser, whole_picture
from scopewise_inference.reader import FrameReader, in_clips, middle
from scopewise_inference.runtime import Floats, Runtime
from scopewise_inference.tasks.colonoscopy.episodes import PolypAnalyser, Scored
from scopewise_media.frame import Frame, Picture
from scopewise_schemas.manifest import ColonoscopyConfig
from scopewise_schemas.options import Options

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


class ColonoscopyAnalyser(PolypAnalyser, MedVCRAnalyser):
    """Scores whole frames with the paper's heads. It gives no outlines."""

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, ColonoscopyConfig)
        self.config = bundle.manifest.config
        self._regions = whole_picture(self.manifest.preprocessing.grid)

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
        return list(map(self.probability, smoothed(logits, times_s, self.config.smoothing_s)))

    def _scored_frames(self, reader: FrameReader, options: Options) -> Iterator[Scored]:
        return self._score(self._snippets(reader), options)

    def _illustrate_peak(self, images: ResultImages, peak: Scored, options: Options) -> None:
        assert peak.frame is not None
        frame, region = peak.frame.in_full(), None
        if peak.heatmap is not None and peak.score >= self.threshold(options):
            region = suspected_region(peak.heatmap, *frame.picture.shape[1::-1])
        self._illustrate(images, frame, region, options)

    def _snippets(self, reader: FrameReader) -> Iterator[Snippet]:
        length, previous = self.manifest.preprocessing.clip, None
        usable = (timed for timed in reader.frames(self.least_side) if not timed[0].fault)
        clips = self.threads.prefetch_map(self._read_snippet, in_clips(usable, length, length))
        for index, (clip, (tokens, observed, embeddings)) in enumerate(clips):
            reader.ood_counter.note(self.ood_detector.warnings(tokens))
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
                self._draw(self._undecided(window, answered, benign, options), benign, options)
            scores = self._scores(window, benign.usual if self.config.dual else None)
            for snippet, score in zip(window[answered], scores[answered], strict=True):
                for start_s, end_s in snippet.spans:
                    yield Scored(
                        start_s, end_s, score, snippet.key, heatmap=snippet.observed.heatmap
                    )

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

    def _undecided(
        self, window: list[Snippet], part: slice, benign: BenignLogits, options: Options
    ) -> list[Snippet]:
        """Return the snippets that a counterfactual so far would put across the threshold."""
        highest, lowest = (self._scores(window, logit)[part] for logit in benign.extremes)
        ranges = zip(window[part], lowest, highest, strict=True)
        return [snippet for snippet, low, high in ranges if low < self.threshold(options) <= high]

    def _draw(self, snippets: list[Snippet], benign: BenignLogits, options: Options) -> None:
        drawn = self.map_sampling(
            lambda snippet: self.benign_logit(snippet.reference, options, snippet.index),
            (snippet for snippet in snippets if snippet.if_benign is None),
            options,
        )
        for snippet, logit in drawn:
            snippet.if_benign = logit
            benign.add(logit)
