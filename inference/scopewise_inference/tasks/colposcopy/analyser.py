"""Finds biopsy clock positions in colposcopies with MedVCR."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

import numpy as np

from scopewise_inference.analyser import Analysis, ResultImages, nothing_usable
from scopewise_inference.bundle import Bundle
from scopewise_inference.counterfactual import suspected_region
from scopewise_inference.medvcr import FrameOutput, MedVCRAnalyser, whole_picture
from scopewise_inference.reader import FrameReader, FrameSource, overlapping_clips
from scopewise_inference.runtime import Floats, Runtime
from scopewise_inference.tasks.colposcopy.keyframes import (
    STAGE_OPTIONS,
    Keyframes,
    StageView,
    check_stage_options,
    find_stages,
    lacks_stage,
    with_centre_checked,
)
from scopewise_media.clock import DEGREES_PER_HOUR, HOURS, Dial, draw_clock
from scopewise_media.frame import Frame, Mask, Picture, aspect_of
from scopewise_media.retouching import with_shadows_of
from scopewise_schemas.base import Stage
from scopewise_schemas.manifest import ColposcopyConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColposcopyResult, HourScore, Notice

DIAGNOSTIC_STAGES = (Stage.ACETIC, Stage.IODINE)
"""Lesions show in these stages. The later one is judged, against the earlier one."""
STAGE_INDEX = {stage: index for index, stage in enumerate(Stage)}
CENTRE_UNUSED = Notice(
    code="centre_unused",
    message="This model reads all hours from the whole picture. `centre` moved only the dial.",
)
MAX_BIOPSIES = 4
VALLEY = 0.1
"""Two peaks are separate areas only if the probability falls by this much between them."""
SUBSAMPLES = 8


class SectorPrediction(NamedTuple):
    dial: Dial
    regions: Floats
    output: FrameOutput


class ColposcopyAnalyser(MedVCRAnalyser):
    option_names = MedVCRAnalyser.option_names.union(STAGE_OPTIONS)
    copies_coarse_texture = False  # A cervix is smooth, and the vaginal wall beside it is not.

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, ColposcopyConfig)
        self.config = bundle.manifest.config
        self._os = runtime.session(bundle, "os") if "os" in self.manifest.graphs else None

    def check(self, recording: FrameSource, options: Options) -> None:
        super().check(recording, options)
        check_stage_options(options, recording.is_stills, recording.file_count)

    def _analyse(self, reader: FrameReader, options: Options) -> Analysis:
        keyframes = (_given_stages if self.reads_features else find_stages)(reader, options)
        views = {s: view for s, view in keyframes.views.items() if s in self.config.stages}
        diagnostic = [views[stage] for stage in DIAGNOSTIC_STAGES if stage in views]
        notices = [*keyframes.warnings, *keyframes.unused(self.config.stages)]
        if not diagnostic:
            reason = (
                lacks_stage(stage for stage in DIAGNOSTIC_STAGES if stage in self.config.stages)
                if reader.usable_frames
                else nothing_usable(reader.unassessed.stretches)
            )
            common = self._common_fields(reader, options, *notices, reason=reason)
            return Analysis(ColposcopyResult(**common, keyframes=keyframes.listed(())))

        key = diagnostic[-1]
        options, moved = with_centre_checked(options, key.frame.time_s)
        notices += moved
        prediction = self._predict_sectors(
            key.frame, self._encode_and_count(key.frame.picture, reader), options
        )
        if self.manifest.preprocessing.clip > 1:
            video = self._read_clips(prediction, reader)
        else:
            # Each still is framed anew, so a centre that was set on one says nothing of another.
            others = options.model_copy(update={"centre": None} if reader.source.is_stills else {})
            video = self._read_views(prediction, diagnostic, views, others)
        probabilities = self._probabilities(video, prediction, diagnostic, options)
        if options.centre and self.config.head == "pooled":
            notices.append(CENTRE_UNUSED)
        biopsies = biopsy_hours(probabilities, self.config.threshold)

        images = ResultImages()
        if not self.reads_features:
            region = self._region(key.frame, prediction, probabilities)
            self._illustrate(images, key.frame, region, options, STAGE_INDEX[key.stage])
            clock = draw_clock(key.frame.picture, prediction.dial, probabilities, biopsies)
            images.add("clock", clock, key.frame.time_s)
        result = ColposcopyResult(
            **self._common_fields(reader, options, *notices),
            images=images.images,
            hours=[HourScore(hour=h, probability=p) for h, p in enumerate(probabilities, 1)],
            biopsy_hours=biopsies,
            keyframes=keyframes.listed(views),
            centre=prediction.dial.centre,
            centre_source=self._centre_source(options),
            rotation_deg=options.rotation_deg,
            mirrored=options.mirrored,
        )
        return Analysis(result, images.pictures)

    def _predict_sectors(self, frame: Frame, tokens: Floats, options: Options) -> SectorPrediction:
        centre = options.centre
        if centre is None and self._os:
            x, y = self._os(tokens=tokens)[0][0].tolist()
            centre = round(x, 4), round(y, 4)
        dial = Dial(centre or (0.5, 0.5), options.rotation_deg, options.mirrored)
        grid = self.manifest.preprocessing.grid
        if self.config.head == "sectors":
            regions = sector_weights(upright(dial)[0], aspect_of(frame.picture), grid)
        else:
            regions = whole_picture(grid)
        return SectorPrediction(dial, regions, self._read(tokens, regions))

    def _probabilities(
        self,
        video: Floats,
        prediction: SectorPrediction,
        diagnostic: list[StageView],
        options: Options,
    ) -> list[float]:
        """Apply Eq. 12 to hours 1 to 12, as the examiner counts them."""
        reference, stage = diagnostic[0].frame.picture, STAGE_INDEX[diagnostic[-1].stage]
        contrast = self._contrast(
            prediction.output, reference, prediction.regions, options, stage=stage
        )
        logits = video + contrast
        return [self.probability(logits[index]) for index in upright(prediction.dial)[1]]

    def _read_views(
        self,
        prediction: SectorPrediction,
        diagnostic: list[StageView],
        views: Mapping[Stage, StageView],
        options: Options,
    ) -> Floats:
        """Return the video's logits, from the keyframes and other good views."""
        key = diagnostic[-1]
        context = [(stage, view.frame) for stage, view in views.items() if view is not key]
        context += [(view.stage, frame) for view in reversed(diagnostic) for frame in view.others]
        context = context[: self.config.context - 1]
        others = (
            self._predict_sectors(frame, self.encode(frame.picture), options)
            for _, frame in context
        )
        return self._read_video(
            [prediction.output, *(other.output for other in others)],
            [STAGE_INDEX[key.stage], *(STAGE_INDEX[stage] for stage, _ in context)],
        )[0]

    def _read_clips(self, prediction: SectorPrediction, reader: FrameReader) -> Floats:
        """Return the video's logits, from a second pass over the whole recording."""
        usable = (frame for frame in reader.source.frames(self.manifest.fps) if not frame.fault)
        length, most = self.manifest.preprocessing.clip, self.config.context
        clips = overlapping_clips(usable, reader.usable_frames, length, most)
        outputs = [self._read_clip(clip, prediction.regions) for clip in clips]
        return self._read_video(outputs, list(range(len(outputs))))[0]

    def _region(
        self, frame: Frame, prediction: SectorPrediction, probabilities: list[float]
    ) -> Mask:
        """Return the part of the heatmap's region that lies in suspicious hours."""
        height, width = frame.picture.shape[:2]
        suspicious = np.arange(1, HOURS + 1)[np.array(probabilities) >= self.config.threshold]
        in_hours = np.isin(prediction.dial.hour_map(width, height), suspicious)
        return suspected_region(prediction.output.heatmap, width, height) & in_hours

    def _redraw(self, picture: Picture, region: Mask, options: Options, stage: int) -> Picture:
        """Redraw a lesion, which is paler than benign tissue. The os, blood and shadows stay."""
        return with_shadows_of(picture, super()._redraw(picture, region, options, stage))

    def _centre_source(self, options: Options) -> Literal["given", "found", "picture"]:
        if options.centre:
            return "given"
        return "found" if self._os else "picture"


def _given_stages(reader: FrameReader, options: Options) -> Keyframes:
    """Take each stage's first features as its keyframe, since none can be seen to be sharper."""
    staged = list(zip(options.stages or [], (frame for frame, _ in reader.frames()), strict=True))
    frames = {stage: [frame for own, frame in staged if own == stage] for stage in Stage}
    views = {s: StageView(s, own[0], "given", own[1:]) for s, own in frames.items() if own}
    return Keyframes(views, [])


def sector_weights(dial: Dial, aspect: float, grid: int) -> Floats:
    """Return each cell's share of each hour's sector, as hours × cells. `aspect` is width over
    height."""
    side = grid * SUBSAMPLES
    hours = dial.hour_map(side, side, pixel_aspect=aspect)
    inside = hours == np.arange(1, HOURS + 1)[:, None, None]
    weights = inside.reshape(HOURS, grid, SUBSAMPLES, grid, SUBSAMPLES).sum((2, 4), np.float32)
    # With the centre on an edge, some sectors lie outside the picture. They get the centre's cell.
    column, row = (min(int(share * grid), grid - 1) for share in dial.centre)
    weights[:, row, column] += 1e-3
    shares: Floats = (weights / weights.sum((1, 2), keepdims=True)).reshape(HOURS, -1)
    return shares


def upright(dial: Dial) -> tuple[Dial, list[int]]:
    """Return a clockwise dial with the same sectors and 12 nearest the top, as in training.

    It also gives, for hours 1 to 12 of `dial`, the index of that sector on the new one.
    """
    turns = round(dial.rotation_deg / DEGREES_PER_HOUR)
    sense = -1 if dial.mirrored else 1
    order = [(turns + sense * hour - 1) % HOURS for hour in range(1, HOURS + 1)]
    return Dial(dial.centre, dial.rotation_deg - turns * DEGREES_PER_HOUR), order


def biopsy_hours(probabilities: Sequence[float], threshold: float) -> list[int]:
    """Return the peak hour of each separate suspicious area, the most suspicious first."""
    # Ties go to the earlier hour, so that a plateau has one peak.
    ring = np.asarray(probabilities, np.float64) - 1e-9 * np.arange(HOURS)
    peaks = np.flatnonzero((ring > np.roll(ring, 1)) & (ring > np.roll(ring, -1)))
    separate = [
        index
        for index in peaks.tolist()
        if index == ring.argmax() or prominence(ring.tolist(), index) >= VALLEY
    ]
    suspicious = [index for index in separate if probabilities[index] >= threshold]
    return [index + 1 for index in sorted(suspicious, key=lambda i: -ring[i])[:MAX_BIOPSIES]]


def prominence(ring: list[float], peak: int) -> float:
    """Return a peak's least descent to higher ground. SciPy's takes a second to import."""
    height, onward = ring[peak], ring[peak + 1 :] + ring[:peak]
    ways = (takewhile(lambda level: level <= height, way) for way in (onward, onward[::-1]))
    return height - max(map(min, ways))
