"""Outlines polyps with a fine-tuned detector, in uploads and in live streams.

Both follow lesions through the same tracker. They differ in one thing: an upload smooths a frame's
logit with the frames before and after it, and a stream with those before it alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from scopewise_inference.analyser import ResultImages
from scopewise_inference.bundle import Bundle
from scopewise_inference.reader import FrameReader, second_of
from scopewise_inference.runtime import Floats, Runtime
from scopewise_inference.runtime.profiling import step
from scopewise_inference.tasks.colonoscopy.episodes import PolypAnalyser, Scored
from scopewise_inference.tasks.colonoscopy.tracking import (
    STEADYING_S,
    Track,
    find_candidates,
    follow,
    kept_share,
    smoothed_in_time,
)
from scopewise_media.fov import CropState, FovCropper
from scopewise_media.frame import Frame, Picture
from scopewise_media.outlines import draw_outlines, fill_outlines, placed, within_crop
from scopewise_schemas.manifest import ColonoscopyConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import Lesion
from scopewise_schemas.streams import LiveScore

LONGEST_SIDE = 640
"""An episode's pictures are at most this large, so that every episode can have them."""


class Detection(NamedTuple):
    """Holds the detector's maps of logits for one frame."""

    mask: Floats
    presence: Floats
    tokens: Floats

    @property
    def logit(self) -> float:
        return float(self.presence.max())


class OutlineAnalyser(PolypAnalyser):
    most_illustrated = 300

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, ColonoscopyConfig)
        self.config = bundle.manifest.config
        self._head = runtime.session(bundle, "lesions")

    def detect(self, picture: Picture) -> Detection:
        mask, presence = self._head(tokens=(tokens := self.encode(picture)))
        return Detection(mask[0, 0], presence[0, 0], tokens[:, :1].copy())

    def _scored_frames(self, reader: FrameReader, options: Options) -> Iterator[Scored]:
        usable = (timed for timed in reader.frames(self.least_side) if not timed[0].fault)
        detected = self.threads.prefetch_map(lambda timed: self.detect(timed[0].picture), usable)
        timed = ((one[0][0].time_s, one[1].logit, one) for one in detected)
        tracker = OutlineTracker(self, options)
        for logit, ((frame, end_s), found) in smoothed_in_time(timed, self.config.smoothing_s):
            reader.ood_counter.note(self.ood_detector.warnings(found.tokens))
            lesions = tracker.outline(frame, found, logit)
            shown = frame.reduced(LONGEST_SIDE) if lesions else frame
            yield Scored(frame.time_s, end_s, self.probability(logit), shown, lesions)

    def _illustrate_peak(self, images: ResultImages, peak: Scored, options: Options) -> None:
        assert peak.frame is not None
        frame = peak.frame.reduced(LONGEST_SIDE)
        lesions = [within_crop(lesion, frame) for lesion in peak.lesions]
        region = fill_outlines(lesions, *frame.picture.shape[1::-1])
        self._illustrate(images, frame, region, options)
        if lesions:
            images.add("outlined", draw_outlines(frame.picture, lesions), frame.time_s)


@dataclass(frozen=True)
class OutlineTrackerState:
    """Holds all that a tracker remembers. It has no picture, and doesn't grow."""

    tracks: list[Track]
    next_track: int = 1
    second: int = -1
    time_s: float | None = None
    """This is the time of the last frame that was assessed."""
    logit: float = 0
    maps: list[bytes] = field(default_factory=list)
    """These are the moving averages of the mask and presence maps, as little-endian float16."""
    crop: CropState | None = None


class OutlineTracker:
    """Follows the lesions of one recording or stream, from past frames only."""

    def __init__(self, analyser: OutlineAnalyser, options: Options) -> None:
        analyser.check_options(options)
        self._analyser, self._threshold = analyser, analyser.threshold(options)
        self._state, self._cropper = OutlineTrackerState(tracks=[]), FovCropper()

    def advances(self, time_s: float) -> bool:
        return second_of(time_s) > self._state.second

    def feed(self, picture: Picture, time_s: float) -> LiveScore | str:
        with step("decode"):
            frame = self._cropper.crop(picture, time_s, adapt=self.advances(time_s))
        return self.assess(frame)

    def assess(self, frame: Frame) -> LiveScore | str:
        analyser, before = self._analyser, self._state
        self._state = replace(before, second=max(before.second, second_of(frame.time_s)))
        if frame.fault:
            return frame.fault
        found = analyser.detect(frame.picture)
        kept = self._kept_share(frame, analyser.config.smoothing_s)
        logit = kept * before.logit + (1 - kept) * found.logit
        return LiveScore(
            time_s=frame.time_s,
            score=analyser.probability(logit),
            lesions=self.outline(frame, found, logit),
            warnings=analyser.ood_detector.warnings(found.tokens),
        )

    def outline(self, frame: Frame, found: Detection, logit: float) -> list[Lesion]:
        """Return the lesions that reach the threshold, given the frame's smoothed logit."""
        state, maps, probability = self._state, found[:2], self._analyser.probability
        if kept := self._kept_share(frame, STEADYING_S):
            earlier = (np.frombuffer(one, "<f2").astype(np.float32) for one in state.maps)
            mask, presence = (
                kept * old.reshape(new.shape) + (1 - kept) * new
                for old, new in zip(earlier, maps, strict=True)
            )
            maps = mask, presence
        candidates = find_candidates(*maps) if probability(logit) >= self._threshold else []
        scored = [(probability(logit - one.shortfall), one.outline) for one in candidates]
        shown = [
            (score, placed(outline, frame)) for score, outline in scored if score >= self._threshold
        ]
        boxes = [place["box"] for _, place in shown]
        seen, others = follow(state.tracks, boxes, frame.time_s, state.next_track)
        self._state = replace(
            state,
            tracks=seen + others,
            next_track=max([state.next_track, *(track.number + 1 for track in seen)]),
            time_s=frame.time_s,
            logit=logit,
            maps=[one.astype("<f2").tobytes() for one in maps],
        )
        return [
            Lesion(score=score, box=track.box, outline=place["outline"], track=track.number)
            for (score, place), track in zip(shown, seen, strict=True)
        ]

    def state(self) -> OutlineTrackerState:
        return replace(self._state, crop=self._cropper.state)

    def restore(self, state: OutlineTrackerState) -> None:
        self._state, self._cropper = state, FovCropper(state.crop)

    def _kept_share(self, frame: Frame, time_constant_s: float) -> float:
        """Return how much of the past counts. None does for a frame that repeats a time."""
        last_s = self._state.time_s
        is_later = last_s is not None and frame.time_s > last_s
        return kept_share(frame.time_s - (last_s or 0), time_constant_s) if is_later else 0
