"""Biopsy clock positions with MedVCR."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

import numpy as np

from scopewise_inference.analyser import Album, Analysis, nothing_usable
from scopewise_inference.bundle import Bundle
from scopewise_inference.clips import overlapping_clips
from scopewise_inference.counterfactual import suspected_region
from scopewise_inference.footage import Footage, Survey
from scopewise_inference.hours import biopsy_hours, sector_weights, upright
from scopewise_inference.keyframes import (
    StageView,
    Staging,
    check_stage_options,
    stage_stills,
    stage_video,
)
from scopewise_inference.medvcr import MedVCRAnalyser, Reading, whole_picture
from scopewise_inference.runtime import Runtime
from scopewise_inference.sessions import Floats
from scopewise_media.clock import HOURS, Dial
from scopewise_media.drawing import draw_clock
from scopewise_media.frame import Frame, Mask, Picture
from scopewise_media.retouching import with_shadows_of
from scopewise_schemas.base import Stage
from scopewise_schemas.manifest import ColposcopyConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColposcopyResult, HourScore, Keyframe, Notice

TELLING_STAGES = (Stage.ACETIC, Stage.IODINE)
"""The stages in which lesions show. The later one is judged, against the earlier one."""
STAGE_INDEX = {stage: index for index, stage in enumerate(Stage)}
CENTRE_UNUSED = Notice(
    code="centre_unused",
    message="This model reads all hours from the whole picture. `centre` moved only the dial.",
)


class Sighting(NamedTuple):
    dial: Dial
    regions: Floats
    reading: Reading


class ColposcopyAnalyser(MedVCRAnalyser):
    option_names = MedVCRAnalyser.option_names.union(
        {"stages", "stage_times_s", "centre", "rotation_deg", "mirrored"}
    )
    borrows_folds = False  # A cervix is smooth, and the vaginal wall beside it is not.

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, ColposcopyConfig)
        self.config = bundle.manifest.config
        self._os = runtime.session(bundle, "os") if "os" in self.manifest.graphs else None

    def check(self, recording: Footage, options: Options) -> None:
        super().check(recording, options)
        check_stage_options(options, recording.is_stills, recording.file_count)

    def _analyse(self, survey: Survey, options: Options) -> Analysis:
        staging = _find_stages(survey, options)
        views = {s: view for s, view in staging.views.items() if s in self.config.stages}
        telling = [views[stage] for stage in TELLING_STAGES if stage in views]
        notices = [*staging.warnings, *self._unused_stages(staging.views)]
        if not telling:
            reason = (
                self._lacks_stage()
                if survey.usable_frames
                else nothing_usable(survey.unassessed.stretches)
            )
            common = self._common_fields(survey, options, *notices, reason=reason)
            return Analysis(ColposcopyResult(**common, keyframes=_keyframes(staging, ())))

        key = telling[-1]
        sighting = self._sight(key.frame, self._look_at(key.frame.picture, survey), options)
        if self.manifest.preprocessing.clip > 1:
            video = self._read_clips(sighting, survey)
        else:
            video = self._read_views(sighting, telling, views, options)
        probabilities = self._probabilities(video, sighting, telling, options)
        if options.centre and self.config.head == "pooled":
            notices.append(CENTRE_UNUSED)
        biopsies = biopsy_hours(probabilities, self.config.threshold)

        album = Album()
        region = self._region(key.frame, sighting, probabilities)
        self._illustrate(album, key.frame, region, options, STAGE_INDEX[key.stage])
        clock = draw_clock(key.frame.picture, sighting.dial, probabilities, biopsies)
        album.add("clock", clock, key.frame.time_s)
        result = ColposcopyResult(
            **self._common_fields(survey, options, *notices),
            images=album.images,
            hours=[HourScore(hour=h, probability=p) for h, p in enumerate(probabilities, 1)],
            biopsy_hours=biopsies,
            keyframes=_keyframes(staging, views),
            centre=sighting.dial.centre,
            centre_source=self._centre_source(options),
            rotation_deg=options.rotation_deg,
            mirrored=options.mirrored,
        )
        return Analysis(result, album.pictures)

    def _sight(self, frame: Frame, tokens: Floats, options: Options) -> Sighting:
        centre = options.centre
        if centre is None and self._os:
            x, y = self._os(tokens=tokens)[0][0].tolist()
            centre = round(x, 4), round(y, 4)
        dial = Dial(centre or (0.5, 0.5), options.rotation_deg, options.mirrored)
        grid, (height, width) = self.manifest.preprocessing.grid, frame.picture.shape[:2]
        if self.config.head == "sectors":
            regions = sector_weights(upright(dial)[0], width / height, grid)
        else:
            regions = whole_picture(grid)
        return Sighting(dial, regions, self._read(tokens, regions))

    def _probabilities(
        self, video: Floats, sighting: Sighting, telling: list[StageView], options: Options
    ) -> list[float]:
        """Eq. 12, for hours 1 to 12 as the examiner counts them."""
        reference, stage = telling[0].frame.picture, STAGE_INDEX[telling[-1].stage]
        contrast = self._contrast(
            sighting.reading, reference, sighting.regions, options, stage=stage
        )
        logits = video + contrast
        return [self._probability(logits[index]) for index in upright(sighting.dial)[1]]

    def _read_views(
        self,
        sighting: Sighting,
        telling: list[StageView],
        views: Mapping[Stage, StageView],
        options: Options,
    ) -> Floats:
        """The video's logits, from the keyframes and other good views."""
        key = telling[-1]
        context = [(stage, view.frame) for stage, view in views.items() if view is not key]
        context += [(view.stage, frame) for view in reversed(telling) for frame in view.others]
        context = context[: self.config.context - 1]
        others = (self._sight(frame, self.encode(frame.picture), options) for _, frame in context)
        return self._read_video(
            [sighting.reading, *(other.reading for other in others)],
            [STAGE_INDEX[key.stage], *(STAGE_INDEX[stage] for stage, _ in context)],
        )[0]

    def _read_clips(self, sighting: Sighting, survey: Survey) -> Floats:
        """The video's logits, from a second pass over the whole recording."""
        usable = (frame for frame in survey.footage.frames(self.manifest.fps) if not frame.fault)
        length, most = self.manifest.preprocessing.clip, self.config.context
        clips = overlapping_clips(usable, survey.usable_frames, length, most)
        readings = [self._read_clip(clip, sighting.regions) for clip in clips]
        return self._read_video(readings, list(range(len(readings))))[0]

    def _region(self, frame: Frame, sighting: Sighting, probabilities: list[float]) -> Mask:
        """The evidence that lies in suspicious hours."""
        height, width = frame.picture.shape[:2]
        suspicious = np.arange(1, HOURS + 1)[np.array(probabilities) >= self.config.threshold]
        in_hours = np.isin(sighting.dial.hour_map(width, height), suspicious)
        return suspected_region(sighting.reading.evidence, width, height) & in_hours

    def _redraw(self, picture: Picture, region: Mask, options: Options, stage: int) -> Picture:
        """A lesion is paler than benign tissue in either stage. The os, blood and shadows stay."""
        return with_shadows_of(picture, super()._redraw(picture, region, options, stage))

    def _centre_source(self, options: Options) -> Literal["given", "found", "picture"]:
        if options.centre:
            return "given"
        return "found" if self._os else "picture"

    def _unused_stages(self, present: Collection[Stage]) -> list[Notice]:
        unused = ", ".join(stage for stage in present if stage not in self.config.stages)
        message = f"This model was not trained on these stages, and did not look at them: {unused}."
        return [Notice(code="unused_stage", message=message)] if unused else []

    def _lacks_stage(self) -> str:
        needed = " or ".join(stage for stage in TELLING_STAGES if stage in self.config.stages)
        return f"This model needs a usable view of the {needed} stage, and there is none."


def _find_stages(survey: Survey, options: Options) -> Staging:
    frames = (frame for frame, _ in survey.frames())
    if survey.footage.is_stills:
        return stage_stills(frames, options.stages)
    return stage_video(frames, options.stage_times_s or {})


def _keyframes(staging: Staging, used: Collection[Stage]) -> list[Keyframe]:
    return [
        Keyframe(stage=stage, time_s=view.frame.time_s, source=view.source, used=stage in used)
        for stage, view in staging.views.items()
    ]
