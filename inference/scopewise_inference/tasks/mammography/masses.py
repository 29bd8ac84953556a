"""Marks and grades masses with a fine-tuned detector, and redraws them as normal tissue."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from scipy.special import expit

from scopewise_inference.analyser import Analysis, ResultImages, nothing_usable
from scopewise_inference.bundle import Bundle
from scopewise_inference.counterfactual import CounterfactualAnalyser, add_counterfactual, withheld
from scopewise_inference.reader import FrameReader, FrameSource
from scopewise_inference.runtime import Floats, Runtime
from scopewise_inference.tasks.mammography.candidates import (
    FLIPS,
    Candidate,
    against_other_breast,
    averaged,
    breast_logit,
    find_candidates,
    unflipped,
)
from scopewise_inference.tasks.mammography.preprocessing import PreparedBreast
from scopewise_inference.tasks.mammography.sides import side_notices, sides_of_files, usable_frames
from scopewise_media.frame import Frame, Mask, Picture
from scopewise_media.outlines import DECIMALS, draw_outlines, placed, within_crop
from scopewise_media.retouching import with_grey_change
from scopewise_schemas.base import Side
from scopewise_schemas.manifest import MammographyConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import MammographyResult, Mass, Notice, SideScore

LONGEST_SIDE = 1024
"""A result's pictures are at most this large. The detector sees less detail than that."""
REDRAWN_GROWTH = 1.15
"""A mass is redrawn this far past its outline, or its faint rim would stay."""
LARGEST_REDRAWN = 0.2
"""Beyond this share of the breast, too little normal tissue is left to draw from."""


class MassAnalyser(CounterfactualAnalyser):
    option_names = CounterfactualAnalyser.option_names.union({"sides", "threshold"})

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, MammographyConfig)
        self.config = bundle.manifest.config
        self._head = runtime.session(bundle, "masses")

    def check(self, recording: FrameSource, options: Options) -> None:
        super().check(recording, options)
        sides_of_files(recording, options)

    def prepare(self, picture: Picture) -> PreparedBreast:
        return PreparedBreast.of(picture, self.manifest.preprocessing.size)

    def as_judged(self, picture: Picture) -> Floats:
        return self.encode(self.prepare(picture).picture)

    def maps(
        self,
        breast: PreparedBreast,
        encode: Callable[[Picture], Floats] | None = None,
        flips: Sequence[tuple[int, ...]] = FLIPS,
    ) -> Floats:
        """Return the detector's maps, averaged over flips. `encode` reads the unflipped picture."""
        views = []
        for axes in flips:
            picture = np.ascontiguousarray(np.flip(breast.picture, axes))
            tokens = (encode if encode and not axes else self.encode)(picture)
            views.append(unflipped(np.concatenate(self._head(tokens=tokens), 1)[0], axes))
        return averaged(views)

    def mass_probability(self, logit: float) -> float:
        return round(float(expit(self.config.mass_scale * logit + self.config.mass_shift)), 6)

    def side_probability(self, candidates: Sequence[Candidate]) -> float:
        return self.probability(
            breast_logit(candidates, self.config.mass_scale, self.config.mass_shift)
        )

    def _analyse(self, reader: FrameReader, options: Options) -> Analysis:
        sides = sides_of_files(reader.source, options)
        frames = {
            s: frame.reduced(LONGEST_SIDE) for s, frame in usable_frames(reader, sides).items()
        }
        if not frames:
            reason = nothing_usable(reader.unassessed.stretches)
            return Analysis(
                MammographyResult(**self._common_fields(reader, options, reason=reason))
            )

        found = {}
        for side, frame in frames.items():
            breast = self.prepare(frame.picture)
            maps = self.maps(breast, lambda picture: self._encode_and_count(picture, reader))
            found[side] = breast, find_candidates(maps, breast.tissue)
        images, scores = ResultImages(), []
        notices = [*side_notices(reader.source, sides, list(frames), expected=sides)]
        for side, (breast, candidates) in found.items():
            other = next((found[one] for one in found if one != side), (breast, []))
            weighed = [against_other_breast(one, breast, *other) for one in candidates]
            marked = self._marked(candidates, weighed, options)
            masses = [self._mass(one, n, breast, frames[side]) for n, one in enumerate(marked, 1)]
            scores.append(
                SideScore(side=side, probability=self.side_probability(weighed), lesions=masses)
            )
            notices += self._show(images, frames[side], side, breast, marked, masses, options)
        common = self._common_fields(reader, options, *notices)
        return Analysis(
            MammographyResult(**common, images=images.images, sides=scores), images.pictures
        )

    def _marked(
        self, candidates: Sequence[Candidate], weighed: Sequence[Candidate], options: Options
    ) -> list[Candidate]:
        """Choose the masses, the likeliest first. The other breast lowers only their scores.

        A suspicious side always shows the candidate that made it so, however faint that is.
        """
        deciding = max(weighed, key=lambda one: self.side_probability([one]))
        is_suspicious = self.side_probability(weighed) >= self.threshold(options)
        marked = [
            one
            for alone, one in zip(candidates, weighed, strict=True)
            if self.mass_probability(alone.mass_logit) >= self.config.mass_threshold
            or (is_suspicious and one is deciding)
        ]
        return sorted(marked, key=lambda one: -one.mass_logit)

    def _mass(
        self, candidate: Candidate, number: int, breast: PreparedBreast, frame: Frame
    ) -> Mass:
        return Mass(
            score=self.mass_probability(candidate.mass_logit),
            **placed(breast.to_crop(candidate.outline()), frame),
            track=number,
            peak=frame.place_in_whole(breast.to_crop(candidate.centre)).round(DECIMALS).tolist(),
            malignancy=round(float(expit(candidate.malignancy_logit)), 6),
        )

    def _show(
        self,
        images: ResultImages,
        frame: Frame,
        side: Side,
        breast: PreparedBreast,
        marked: list[Candidate],
        masses: list[Mass],
        options: Options,
    ) -> list[Notice]:
        """Add a side's pictures, and say why if the benign one is withheld."""
        images.add("observed", frame.picture, frame.time_s, side)
        if not marked:
            add_counterfactual(images, frame, None, side)
            return []
        outlined = draw_outlines(frame.picture, [within_crop(mass, frame) for mass in masses])
        images.add("outlined", outlined, frame.time_s, side)
        region = region_of(marked, breast, frame.picture)
        if breast.to_square(region).sum() > LARGEST_REDRAWN * breast.tissue.sum():
            return [withheld(f"the {side} breast", "too much of the breast would be made up")]
        benign = self.redraw(frame.picture, region, options)
        again = self.maps(self.prepare(benign), flips=FLIPS[:1])[0]
        redrawn = (
            cv2.resize(
                breast.to_square(region).astype(np.float32),
                again.shape,
                interpolation=cv2.INTER_AREA,
            )
            > 0
        )
        if (
            self.mass_probability(again.max(where=redrawn, initial=-np.inf))
            >= self.config.mass_threshold
        ):
            return [
                withheld(f"the {side} breast", "the model still finds a mass where it was redrawn")
            ]
        add_counterfactual(images, frame, benign, side)
        return []

    def redraw(self, picture: Picture, region: Mask, options: Options) -> Picture:
        return with_grey_change(picture, self._redraw(picture, region, options, 0))


def region_of(candidates: Sequence[Candidate], breast: PreparedBreast, picture: Picture) -> Mask:
    """Mark what is to be redrawn of the cropped picture."""
    region = np.zeros(picture.shape[:2], np.uint8)
    for one in candidates:
        points = breast.to_crop(one.outline(REDRAWN_GROWTH)) * region.shape[::-1] - 0.5
        cv2.fillPoly(region, [np.rint(points).astype(np.int32)], 1)
    return region.astype(bool)
