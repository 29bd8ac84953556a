"""Outlines acetowhite areas in all of a colposcopy's acetic pictures."""

from dataclasses import replace

from scipy.special import logit

from scopewise_inference.analyser import Analysis, ResultImages, nothing_usable
from scopewise_inference.counterfactual import CounterfactualAnalyser
from scopewise_inference.reader import FrameReader, FrameSource
from scopewise_inference.runtime import Floats
from scopewise_inference.tasks.colposcopy.analyser import biopsy_hours
from scopewise_inference.tasks.colposcopy.benign import CervixCounterfactualAnalyser
from scopewise_inference.tasks.colposcopy.combining import agreements, combined, whitening_evidence
from scopewise_inference.tasks.colposcopy.findings import Findings, find, with_peak_added
from scopewise_inference.tasks.colposcopy.keyframes import (
    STAGE_OPTIONS,
    Keyframes,
    check_stage_options,
    find_stages,
    lacks_stage,
    with_centre_checked,
)
from scopewise_inference.tasks.colposcopy.mapping import CervixMap
from scopewise_inference.tasks.colposcopy.preprocessing import FLIPS
from scopewise_inference.tasks.colposcopy.views import Appearance, StageFeatures
from scopewise_media.clock import Dial, draw_clock
from scopewise_media.frame import Frame, Picture
from scopewise_media.outlines import draw_outlines, within_crop
from scopewise_schemas.base import Stage
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColposcopyResult, Notice, StillScore

MOST_STILLS = 24
LONGEST_SIDE, STILL_SIDE = 1280, 640
"""The pictures of the still under the dial, and of the others, are at most this large."""
SHARPEST_ONLY = Notice(
    code="sharpest_stills", message=f"Only the {MOST_STILLS} sharpest acetic stills were judged."
)


class AcetowhiteAnalyser(CervixCounterfactualAnalyser):
    option_names = CounterfactualAnalyser.option_names.union(STAGE_OPTIONS, {"threshold"})

    def check(self, recording: FrameSource, options: Options) -> None:
        super().check(recording, options)
        check_stage_options(options, recording.is_stills, recording.file_count)

    def as_judged(self, picture: Picture) -> Floats:
        return self.mapper.map(picture, FLIPS[:1]).tokens

    def read(self, mapped: CervixMap, frame: Frame, options: Options) -> Findings:
        threshold = self.threshold(options)
        level = (float(logit(threshold)) - self.config.shift) / self.config.scale
        mapped = replace(mapped, logits=with_peak_added(mapped.logits, mapped.cervix))
        return find(mapped, frame, _dial(mapped, options), self.probability, threshold, level)

    def _analyse(self, reader: FrameReader, options: Options) -> Analysis:
        keyframes = find_stages(reader, options, most_acetic=MOST_STILLS + 1)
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
        saline = _comparable_saline(keyframes)
        maps = self._maps(frames, saline, reader)
        # Each picture is framed anew, so a centre that was set on one says nothing of another.
        unplaced = options.model_copy(update={"centre": None})
        alone = [self.read(one, frame, unplaced) for one, frame in zip(maps, frames, strict=True)]
        agree = agreements([one.probabilities for one in alone], self.threshold(options))
        notices += _disagreement(agree)
        key, dial = frames[0], _dial(maps[0], options)
        alone[0] = self.read(maps[0], key, options)
        found = self.read(combined(maps[0], maps[1:]), key, options)
        biopsies = biopsy_hours(found.probabilities, self.threshold(options))

        images, outlined = ResultImages(), _outlined(key, found)
        images.add("observed", key.picture, key.time_s)
        notices += self._add_benign(images, key, maps[0], found, options)
        images.add("clock", draw_clock(outlined, dial, found.probabilities, biopsies), key.time_s)
        images.add("outlined", outlined, key.time_s)
        if others:
            for frame, own in zip(frames, alone, strict=True):
                images.add("outlined", _outlined(frame.reduced(STILL_SIDE), own), frame.time_s)
        used = {Stage.ACETIC, Stage.SALINE} if saline else {Stage.ACETIC}
        result = ColposcopyResult(
            **self._common_fields(reader, options, *notices),
            images=images.images,
            hours=found.hours,
            biopsy_hours=biopsies,
            keyframes=keyframes.listed(used),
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
        self, frames: list[Frame], saline: Frame | None, reader: FrameReader
    ) -> list[CervixMap]:
        """Map each picture, against the one from before the acid if there is one."""
        before = self.mapper.map(saline.reduced(LONGEST_SIDE).picture) if saline else None
        maps: list[CervixMap] = []
        for frame in frames:
            # A video's progress was counted as it was read. Any report may cancel the work.
            reader.progress(len(maps) / len(frames) if reader.source.is_stills else 0.99)
            mapped = self.mapper.map(frame.picture)
            reader.ood_counter.note(self.ood_detector.warnings(mapped.tokens))
            if before:
                mapped = replace(mapped, logits=mapped.logits + whitening_evidence(mapped, before))
            maps.append(mapped)
        return maps


def _comparable_saline(keyframes: Keyframes) -> Frame | None:
    """Return the picture from before the acid. Whitening shows only in colour, in white light."""
    if (saline := keyframes.views.get(Stage.SALINE)) is None:
        return None
    pair = saline.frame, keyframes.views[Stage.ACETIC].frame
    looks = {StageFeatures.at(frame.picture).appearance for frame in pair}
    return None if looks & {Appearance.MONOCHROME, Appearance.GREEN_FILTER} else saline.frame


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
