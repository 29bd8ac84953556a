"""Outlines acetowhite areas in all of a colposcopy's acetic pictures, and redraws them."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.special import logit

from scopewise_inference.analyser import Analysis, ResultImages, nothing_usable
from scopewise_inference.bundle import Bundle
from scopewise_inference.counterfactual import CounterfactualAnalyser, add_counterfactual, withheld
from scopewise_inference.ddim import keyed_noise
from scopewise_inference.reader import FrameReader, FrameSource
from scopewise_inference.runtime import Runtime
from scopewise_inference.tasks.colposcopy.analyser import biopsy_hours
from scopewise_inference.tasks.colposcopy.combining import agreements, combined, whitening_evidence
from scopewise_inference.tasks.colposcopy.findings import Findings, find
from scopewise_inference.tasks.colposcopy.keyframes import (
    STAGE_OPTIONS,
    StageView,
    check_stage_options,
    find_stages,
    lacks_stage,
    with_centre_checked,
)
from scopewise_inference.tasks.colposcopy.mapping import SIDE, CervixMap, CervixMapper
from scopewise_inference.tasks.colposcopy.preprocessing import FLIPS, REFERENCE, colour_balanced
from scopewise_media.clock import Dial, draw_clock
from scopewise_media.frame import Frame, Mask, Picture, resize
from scopewise_media.outlines import draw_outlines, within_crop
from scopewise_media.recolouring import CervixRetoucher
from scopewise_schemas.base import Stage
from scopewise_schemas.manifest import ColposcopyConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColposcopyResult, Notice, StillScore

MOST_STILLS = 24
LONGEST_SIDE, STILL_SIDE = 1280, 640
"""The pictures of the still under the dial, and of the others, are at most this large."""
FEATHER = 0.035
"""A redrawn area fades out over this share of the cervix's width, beyond its outline."""
LEAST_HEALTHY = 0.08
"""At least this share of the cervix must be left to take the colour from."""
SHARPEST_ONLY = Notice(
    code="sharpest_stills", message=f"Only the {MOST_STILLS} sharpest acetic stills were judged."
)


class AcetowhiteAnalyser(CounterfactualAnalyser):
    option_names = CounterfactualAnalyser.option_names.union(STAGE_OPTIONS, {"threshold"})

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, ColposcopyConfig)
        self.config = bundle.manifest.config
        self.mapper = CervixMapper(bundle, runtime, self.encode)

    def check(self, recording: FrameSource, options: Options) -> None:
        super().check(recording, options)
        check_stage_options(options, recording.is_stills, recording.file_count)

    def read(self, mapped: CervixMap, frame: Frame, options: Options) -> Findings:
        threshold = options.threshold or self.config.threshold
        level = (float(logit(threshold)) - self.config.shift) / self.config.scale
        return find(mapped, frame, _dial(mapped, options), self.probability, threshold, level)

    def _analyse(self, reader: FrameReader, options: Options) -> Analysis:
        keyframes = find_stages(reader, options, MOST_STILLS + 1)
        notices = [*keyframes.warnings, *keyframes.unused(self.config.stages)]
        if (acetic := keyframes.views.get(Stage.ACETIC)) is None:
            reason = (
                lacks_stage([Stage.ACETIC])
                if reader.usable_frames
                else nothing_usable(reader.unassessed.stretches)
            )
            common = self._common_fields(reader, options, *notices, reason=reason)
            return Analysis(ColposcopyResult(**common, keyframes=keyframes.listed(())))

        options, moved = with_centre_checked(options, acetic.frame.time_s)
        notices += moved + [SHARPEST_ONLY] * (len(acetic.others) >= MOST_STILLS)
        others = sorted(acetic.others[: MOST_STILLS - 1], key=lambda frame: frame.time_s)
        frames = [frame.reduced(LONGEST_SIDE) for frame in (acetic.frame, *others)]
        maps = self._maps(frames, keyframes.views.get(Stage.SALINE), reader)
        # Each picture is framed anew, so a centre that was set on one says nothing of another.
        unplaced = options.model_copy(update={"centre": None})
        alone = [
            self.read(mapped, frame, unplaced if number else options)
            for number, (mapped, frame) in enumerate(zip(maps, frames, strict=True))
        ]
        key, dial = frames[0], _dial(maps[0], options)
        found = self.read(combined(maps[0], maps[1:]), key, options)
        threshold = options.threshold or self.config.threshold
        biopsies = biopsy_hours(found.probabilities, threshold)
        agree = agreements([one.probabilities for one in alone], threshold)
        notices += _disagreement(agree)

        images = ResultImages()
        images.add("observed", key.picture, key.time_s)
        notices += self._add_benign(images, key, maps[0], found, options)
        images.add(
            "clock",
            draw_clock(_outlined(key, found), dial, found.probabilities, biopsies),
            key.time_s,
        )
        images.add("outlined", _outlined(key, found), key.time_s)
        for frame, own in zip(frames[1:], alone[1:], strict=True):
            images.add("outlined", _outlined(frame.reduced(STILL_SIDE), own), frame.time_s)
        result = ColposcopyResult(
            **self._common_fields(reader, options, *notices),
            images=images.images,
            hours=found.hours,
            biopsy_hours=biopsies,
            keyframes=keyframes.listed(self.config.stages),
            centre=dial.centre,
            centre_source="given" if options.centre else "found",
            rotation_deg=options.rotation_deg,
            mirrored=options.mirrored,
            lesions=found.lesions,
            extent=found.extent,
            stills=[
                StillScore(
                    time_s=frame.time_s,
                    stage=Stage.ACETIC,
                    hours=own.hours,
                    lesions=own.lesions,
                    agrees=agrees,
                )
                for frame, own, agrees in zip(frames, alone, agree, strict=True)
            ],
        )
        return Analysis(result, images.pictures)

    def _maps(
        self, frames: list[Frame], saline: StageView | None, reader: FrameReader
    ) -> list[CervixMap]:
        """Map each picture, against the one from before the acid if there is one."""
        maps = [self.mapper.map(frame.picture) for frame in frames]
        for mapped in maps:
            reader.ood_counter.note(self.ood_detector.warnings(mapped.tokens))
        if saline is None:
            return maps
        before = self.mapper.map(saline.frame.reduced(LONGEST_SIDE).picture)
        return [replace(one, logits=one.logits + whitening_evidence(one, before)) for one in maps]

    def _add_benign(
        self,
        images: ResultImages,
        frame: Frame,
        mapped: CervixMap,
        found: Findings,
        options: Options,
    ) -> list[Notice]:
        """Add the benign picture, or say why it is withheld."""
        if not found.lesions:
            add_counterfactual(images, frame, None)
            return []
        if found.lesions[0].score < self.config.redraw_from:
            return [withheld("the cervix", "the model is not sure enough of any area to redraw it")]
        benign = self.redraw(frame.picture, mapped, found.area, options)
        if benign is None:
            return [withheld("the cervix", "too little healthy tissue is in view to draw from")]
        again = self.mapper.map_within(benign, mapped.box, mapped.cervix, FLIPS[:1]).logits
        if self.probability(np.median(again[found.area])) >= (
            options.threshold or self.config.threshold
        ):
            return [withheld("the cervix", "the model still finds a lesion where it was redrawn")]
        add_counterfactual(images, frame, benign)
        return []

    def redraw(
        self, picture: Picture, mapped: CervixMap, area: Mask, options: Options
    ) -> Picture | None:
        """Give an area of the map the colours that the generator draws from the healthy cervix."""
        crop, size = mapped.box.crop(picture), self.config.generator_size
        height, width = crop.shape[:2]
        beyond = np.asarray(cv2.distanceTransform((~area).astype(np.uint8), cv2.DIST_L2, 5))
        opacity = np.clip(2 - beyond / (FEATHER * SIDE), 0, 1).astype(np.float32)
        cervix = resize(mapped.cervix.astype(np.float32), width, height) > 0
        retoucher = CervixRetoucher(crop, cervix)
        is_healthy = (
            resize(mapped.cervix * (opacity < 0.5).astype(np.float32), size, size)
            * resize(retoucher.tissue, size, size)
            > 0.9
        )
        if is_healthy.mean() < LEAST_HEALTHY * mapped.cervix.mean():
            return None
        small = resize(crop, size, size)
        generator = self._counterfactuals(options.steps)
        noise = keyed_noise(generator.noise_shape, options.seed)
        drawn = generator.draw(colour_balanced(small, is_healthy), ~is_healthy, 0, noise)
        own_colours = np.clip(drawn * np.median(small[is_healthy], 0) / REFERENCE, 0, 255).astype(
            np.uint8
        )
        benign = picture.copy()
        mapped.box.crop(benign)[...] = retoucher.retouched(
            own_colours,
            resize(opacity, width, height),
            mapped.os - mapped.box[:2],
            np.random.default_rng(options.seed),
        )
        return benign


def _dial(mapped: CervixMap, options: Options) -> Dial:
    return Dial(options.centre or mapped.centre, options.rotation_deg, options.mirrored)


def _outlined(frame: Frame, found: Findings) -> Picture:
    return draw_outlines(frame.picture, [within_crop(lesion, frame) for lesion in found.lesions])


def _disagreement(agree: list[bool]) -> list[Notice]:
    message = (
        f"The pictures disagree: {agree.count(False)} of {len(agree)} mark other hours than the "
        "rest. The result averages them all. Look at each."
    )
    return [] if all(agree) else [Notice(code="stills_disagree", message=message)]
