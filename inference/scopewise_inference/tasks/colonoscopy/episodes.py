"""Joins polyp scores into episodes and a result, whichever model gave them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Any, ClassVar

from scopewise_inference.analyser import Analysis, ResultImages, nothing_usable, sequence_notices
from scopewise_inference.counterfactual import CounterfactualAnalyser
from scopewise_inference.reader import (
    LONGEST_HOLD_S,
    FrameReader,
    FrameSource,
    UnassessedTime,
    end_of_step,
    longest_hold_s,
    second_of,
)
from scopewise_inference.runtime import Floats
from scopewise_media.drawing import BLUE, Band, Lane, draw_timeline, spans_of
from scopewise_media.frame import Frame, Picture
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_schemas.results import (
    ColonoscopyResult,
    Episode,
    FrameScore,
    Lesion,
    Model,
    Notice,
    Result,
    Withdrawal,
)

BRIDGED_DIP_S = 0.5
"""An episode goes on through a dip below the threshold that is no longer than this. It also goes
on through a longer one, if a lesion that it held is followed across."""
_NO_WITHDRAWAL = Notice(
    code="no_withdrawal",
    message="No frame was assessed after `caecum_s`, so there is no withdrawal time.",
)


@dataclass(frozen=True)
class Scored:
    """Holds the answer for one frame, which stands from `start_s` to `end_s`."""

    start_s: float
    end_s: float
    score: float
    frame: Frame | None = None
    """This frame is shown for this time. A stream keeps none."""
    lesions: Sequence[Lesion] = ()
    heatmap: Floats | None = None


class EpisodeFinder:
    """Finds episodes as frames go by, and keeps the peaks of the highest `most_peaks`."""

    def __init__(self, threshold: float, most_peaks: int = 0) -> None:
        self._threshold, self._most_peaks = threshold, most_peaks
        self.episodes: list[Episode] = []
        self.highest: Scored | None = None
        self._peaks: dict[int, Scored] = {}
        self._tracks: set[int] = set()
        self._seen_until_s = 0.0
        self._open = False

    def add(self, scored: Scored) -> None:
        start_s, peak, peak_s = scored.start_s, scored.score, scored.start_s
        # Time that was not assessed ends an episode.
        self._open &= start_s <= self._seen_until_s
        self._seen_until_s = scored.end_s
        if self.highest is None or scored.score > self.highest.score:
            self.highest = scored
        if scored.score < self._threshold:
            return
        tracks = {lesion.track for lesion in scored.lesions}
        if self._open and (
            tracks & self._tracks or start_s - self.episodes[-1].end_s <= BRIDGED_DIP_S
        ):
            last, tracks = self.episodes.pop(), tracks | self._tracks
            start_s = last.start_s
            if last.peak_score > peak:
                peak, peak_s = last.peak_score, last.peak_s or 0
        self.episodes.append(
            Episode(start_s=start_s, end_s=scored.end_s, peak_score=peak, peak_s=peak_s)
        )
        self._open, self._tracks = True, tracks
        if scored.score == peak:
            self._peaks[len(self.episodes)] = scored
            if len(self._peaks) > self._most_peaks:
                del self._peaks[min(self._peaks, key=lambda number: self._peaks[number].score)]

    def peaks(self) -> list[Scored]:
        """Return the peak frames that were kept, in order of time."""
        return [self._peaks[number] for number in sorted(self._peaks)]


class PolypAnalyser(CounterfactualAnalyser):
    """Makes a colonoscopy's result from its scored frames."""

    option_names = CounterfactualAnalyser.option_names.union({"threshold", "fps", "caecum_s"})
    most_illustrated: ClassVar[int] = 8
    """This many episodes, the highest, get pictures."""

    def check(self, recording: FrameSource, options: Options) -> None:
        super().check(recording, options)
        if recording.is_stills and (options.fps or options.caecum_s is not None):
            raise InputError(
                "`fps` and `caecum_s` are for a video, and not for stills.", code="needs_video"
            )

    @staticmethod
    def draw_timeline(result: Result) -> Picture | None:
        assert isinstance(result, ColonoscopyResult)
        lanes = [Lane("Episodes", BLUE, spans_of(result.episodes))]
        return draw_timeline(result, lanes, "Polyp score", BLUE, _score_bands(result))

    @abstractmethod
    def _scored_frames(self, reader: FrameReader, options: Options) -> Iterator[Scored]: ...

    @abstractmethod
    def _illustrate_peak(self, images: ResultImages, peak: Scored, options: Options) -> None: ...

    def _analyse(self, reader: FrameReader, options: Options) -> Analysis:
        frames, finder = [], EpisodeFinder(self.threshold(options), self.most_illustrated)
        caecum_s, assessed_s, end_s = options.caecum_s or 0, 0.0, 0.0
        for one in self._scored_frames(reader, options):
            frames.append(FrameScore(time_s=one.start_s, score=one.score, lesions=[*one.lesions]))
            finder.add(one)
            assessed_s, end_s = (
                assessed_s + max(one.end_s - max(one.start_s, caecum_s), 0),
                one.end_s,
            )
        if finder.highest is None:
            reason = nothing_usable(reader.unassessed.stretches)
            return Analysis(
                ColonoscopyResult(**self._common_fields(reader, options, reason=reason))
            )

        def illustrated(peak: Scored) -> ResultImages:
            self._illustrate_peak(own := ResultImages(), peak, options)
            return own

        images, notices, withdrawal = ResultImages(), sequence_notices(reader), None
        for _, own in self.map_sampling(illustrated, finder.peaks() or [finder.highest], options):
            images.extend(own)
        if options.caecum_s is not None and not assessed_s:
            notices.append(_NO_WITHDRAWAL)
        elif options.caecum_s is not None:
            withdrawal = Withdrawal(
                start_s=caecum_s,
                end_s=end_s,
                duration_s=round(end_s - caecum_s, 6),
                assessed_share=round(assessed_s / (end_s - caecum_s), 6),
            )
        result = ColonoscopyResult(
            **self._common_fields(reader, options, *notices),
            images=images.images,
            frames=frames,
            episodes=finder.episodes,
            withdrawal=withdrawal,
        )
        return Analysis(result, images.pictures)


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


class PolypTimeline:
    """Joins a stream's scores into episodes, as an upload's are.

    The first answer of each 1/fps stands until the next, so it counts only when that comes.
    """

    def __init__(self, model: Model, fps: float) -> None:
        assert model.threshold is not None
        self._finder, self._unassessed = EpisodeFinder(model.threshold), UnassessedTime()
        self._fps = fps
        self._held: tuple[float, FrameScore | str] | None = None

    def add(self, time_s: float, answer: FrameScore | str) -> None:
        if self._held is None:
            self._unassessed.begin(time_s, self._fps)
        elif self._slot(time_s) == self._slot(self._held[0]):
            return
        self._count_held(time_s)
        self._held = time_s, answer

    def finish(self, end_s: float = 0) -> dict[str, Any]:
        if self._held:
            last_s = self._held[0]
            has_stalled = end_s - last_s > longest_hold_s(self._fps)
            self._count_held(end_s if has_stalled else end_of_step(last_s, self._fps))
        else:
            self._unassessed.begin(end_s, self._fps)
        return {"episodes": self._finder.episodes, "not_assessed": self._unassessed.stretches}

    def _slot(self, time_s: float) -> tuple[int, int]:
        """Number a time's slot. A second starts a new one, as its first frame is always kept."""
        return second_of(time_s), second_of(time_s * self._fps)

    def _count_held(self, next_s: float) -> None:
        if self._held is None:
            return
        (start_s, answer), self._held = self._held, None
        fault = answer if isinstance(answer, str) else None
        end_s = self._unassessed.hold(start_s, next_s, self._fps, fault)
        if not isinstance(answer, str):
            self._finder.add(Scored(start_s, end_s, answer.score, lesions=answer.lesions))
