"""Scores each breast with MedVCR. The other breast is the generator's reference."""

from scopewise_inference.analyser import Analysis, ResultImages, nothing_usable
from scopewise_inference.bundle import Bundle
from scopewise_inference.counterfactual import suspected_region
from scopewise_inference.medvcr import FrameOutput, MedVCRAnalyser, whole_picture
from scopewise_inference.reader import FrameReader, FrameSource
from scopewise_inference.runtime import Floats, Runtime
from scopewise_inference.tasks.mammography.sides import (
    chest_left,
    side_notices,
    sides_of_files,
    usable_frames,
)
from scopewise_media.frame import Frame, Mask, Picture
from scopewise_media.retouching import with_grey_change
from scopewise_schemas.base import Side
from scopewise_schemas.manifest import MammographyConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import MammographyResult, SideScore


class MammographyAnalyser(MedVCRAnalyser):
    option_names = MedVCRAnalyser.option_names.union({"sides"})

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, MammographyConfig)
        self.config = bundle.manifest.config

    def check(self, recording: FrameSource, options: Options) -> None:
        super().check(recording, options)
        sides_of_files(recording, options)

    def _analyse(self, reader: FrameReader, options: Options) -> Analysis:
        sides = sides_of_files(reader.source, options)
        frames = usable_frames(reader, sides)
        if not frames:
            reason = nothing_usable(reader.unassessed.stretches)
            return Analysis(
                MammographyResult(**self._common_fields(reader, options, reason=reason))
            )

        seen = {side: chest_left(frame.picture, frame.picture) for side, frame in frames.items()}
        images, scores = ResultImages(), []
        for side, frame in frames.items():
            reference = next((seen[other] for other in seen if other != side), seen[side])
            tokens = self._encode_and_count(seen[side], reader)
            output, probability = self._judge(tokens, reference, side, options)
            scores.append(SideScore(side=side, probability=probability))
            region = _region(frame, output) if probability >= self.config.threshold else None
            self._illustrate(images, frame, region, options, side=side)
        notices = side_notices(reader.source, sides, list(frames))
        common = self._common_fields(reader, options, *notices)
        return Analysis(
            MammographyResult(**common, images=images.images, sides=scores), images.pictures
        )

    def _judge(
        self, tokens: Floats, reference: Picture, side: Side, options: Options
    ) -> tuple[FrameOutput, float]:
        """Apply Eq. 12. The noise is keyed by the side, so the files' order does not matter."""
        regions = whole_picture(self.manifest.preprocessing.grid)
        output = self._read(tokens, regions)
        _, by_frame = self._read_video([output], [0])
        contrast = self._contrast(output, reference, regions, options, key=list(Side).index(side))
        return output, self.probability((by_frame[0] + contrast)[0])

    def _redraw(self, picture: Picture, region: Mask, options: Options, stage: int) -> Picture:
        """Redraw in the one orientation that the generator knows, and keep the change grey."""
        turned = (chest_left(picture, picture), chest_left(region, picture))
        return with_grey_change(
            picture, chest_left(super()._redraw(*turned, options, stage), picture)
        )


def _region(frame: Frame, output: FrameOutput) -> Mask:
    height, width = frame.picture.shape[:2]
    return chest_left(suspected_region(output.heatmap, width, height), frame.picture)
