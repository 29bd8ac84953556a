"""Runs MedVCR's generator, for the benign frame in Eq. 12 and the one shown to people."""

import cv2
import numpy as np
from scipy.special import expit

from scopewise_inference.analyser import Analyser, ResultImages, model_input
from scopewise_inference.bundle import Bundle
from scopewise_inference.ddim import Sampler, keyed_noise
from scopewise_inference.runtime import Floats, Runtime
from scopewise_media.drawing import draw_difference, stamp_synthetic
from scopewise_media.frame import Box, Frame, Mask, Picture, resize
from scopewise_media.retouching import fit_patch
from scopewise_schemas.base import Side
from scopewise_schemas.errors import LimitError
from scopewise_schemas.manifest import MedVCRConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import COUNTERFACTUAL_WITHHELD, Notice

BENIGN = 0
MAX_GENERATOR_RUNS = 1000
"""This limits `steps` times `samples`, the generator's runs for one frame."""
SYNTHETIC = "Synthetic: the suspected region was redrawn as benign by a generative model."
UNCHANGED = "Nothing was suspected, so this is the observed picture."

RELATIVE_CUT = 0.6
"""A cell is suspected if its heatmap value is this far from the picture's floor towards its
peak."""
LARGEST_SHARE = 0.3
"""At most this share of a picture is redrawn. Beyond it, too little tissue is left to draw from."""
CONTEXT = 1.8
"""The generator sees a square this many times as wide as the area that it redraws."""
FEATHER = 0.015
"""A redrawn area's soft edge is this share of the picture's shorter side."""


def suspected_region(heatmap: Floats, width: int, height: int) -> Mask:
    """Return the pixels whose cells are highest in the heatmap."""
    smooth = cv2.resize(heatmap, (width, height), interpolation=cv2.INTER_CUBIC)
    floor, highest_share = np.quantile(heatmap, [0.1, 1 - LARGEST_SHARE])
    region: Mask = smooth > max(floor + RELATIVE_CUT * (heatmap.max() - floor), highest_share)
    return region


class CounterfactualGenerator:
    def __init__(self, generator: Sampler, size: int, steps: int | None) -> None:
        self._generator, self._size, self._steps = generator, size, steps
        self.noise_shape = (1, 3, size, size)

    def benign_frame(self, reference: Picture, stage: int, noise: Floats) -> Picture:
        """Draw what would follow the reference if the tissue were benign (Eq. 4)."""
        return self.draw(reference, np.ones((self._size, self._size), bool), stage, noise)

    def redraw(
        self, picture: Picture, region: Mask, stage: int, noise: Floats, *, folds: bool
    ) -> Picture:
        """Redraw each area of the region as benign. Beyond their soft edges, nothing changes."""
        feather = max(round(FEATHER * min(region.shape)), 1)
        outside = cv2.distanceTransform((~region).astype(np.uint8), cv2.DIST_L2, 5)
        opacity = np.clip((3 - outside / feather) / 2, 0, 1)
        count, areas, stats, _ = cv2.connectedComponentsWithStats((opacity > 0).astype(np.uint8))
        redrawn = picture.copy()
        for area in range(1, count):
            box = _surroundings(picture, *stats[area, :4].tolist())
            # Every area is hidden, so that one lesion is not painted into the place of another.
            mask = resize(box.crop(opacity), self._size, self._size) > 0
            drawn = self.draw(box.crop(picture), mask, stage, noise)
            patch = fit_patch(drawn, box.crop(picture), box.crop(opacity), folds=folds)
            target = box.crop(redrawn)
            weight = (box.crop(opacity) * (box.crop(areas) == area))[..., None]
            target[...] = np.rint(weight * patch + (1 - weight) * target)
        return redrawn

    def draw(self, reference: Picture, mask: Mask, stage: int, noise: Floats) -> Picture:
        """Inpaint a mask of the generator's size as benign, and return a picture of that size."""
        condition = {
            "reference": 2 * model_input(reference, self._size) - 1,
            "hole": mask[None, None],
            "health": np.array([BENIGN]),
            "stage": np.array([stage]),
        }
        drawn = self._generator.sample(noise, self._steps, **condition)[0].transpose(1, 2, 0)
        return np.ascontiguousarray(np.rint(127.5 * (drawn + 1)), np.uint8)


def _surroundings(picture: Picture, left: int, top: int, width: int, height: int) -> Box:
    """Return a box about an area, as nearly square as the picture allows."""
    rows, columns = picture.shape[:2]
    side = max(CONTEXT * max(width, height), 0.4 * min(rows, columns))
    wide, tall = min(round(side), columns), min(round(side), rows)
    left = min(max(left - (wide - width) // 2, 0), columns - wide)
    top = min(max(top - (tall - height) // 2, 0), rows - tall)
    return Box(left, top, left + wide, top + tall)


def add_counterfactual(
    images: ResultImages, frame: Frame, benign: Picture | None, side: Side | None = None
) -> None:
    """Add a frame's benign version and their difference. Without one, it is the frame itself."""
    shown, description = frame.picture, UNCHANGED
    if benign is not None:
        shown, description = stamp_synthetic(benign), SYNTHETIC
    images.add("benign_counterfactual", shown, frame.time_s, side, Description=description)
    difference = draw_difference(frame.picture, frame.picture if benign is None else benign)
    images.add("difference", difference, frame.time_s, side)


def withheld(subject: str, cause: str) -> Notice:
    message = f"The benign picture of {subject} is withheld: {cause}."
    return Notice(code=COUNTERFACTUAL_WITHHELD, message=message)


class CounterfactualAnalyser(Analyser):
    """Gives calibrated probabilities of a lesion, and pictures with that lesion redrawn."""

    copies_coarse_texture = True
    """This says whether redrawn tissue takes on the folds of what lies about it, or only the
    grain."""

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, MedVCRConfig)
        self._generator_size = bundle.manifest.config.generator_size
        self._calibration = bundle.manifest.config.scale, bundle.manifest.config.shift
        if not self.reads_features:
            self._generator = Sampler(bundle, "generator", runtime)
            bundle.require_input("generator", "noisy", self._generator_size)

    def check_options(self, options: Options) -> None:
        super().check_options(options)
        schedule = self.manifest.schedule
        if (options.steps or schedule.steps) * self._samples(options) > MAX_GENERATOR_RUNS:
            raise LimitError(
                f"For {self.model.task}, steps times samples may be {MAX_GENERATOR_RUNS} at most."
            )

    def threshold(self, options: Options) -> float:
        return self.model_for(options).threshold or 0

    def probability(self, logit: float) -> float:
        scale, shift = self._calibration
        return round(float(expit(scale * float(logit) + shift)), 6)

    def _illustrate(
        self,
        images: ResultImages,
        frame: Frame,
        region: Mask | None,
        options: Options,
        stage: int = 0,
        side: Side | None = None,
    ) -> None:
        """Add the frame, its benign version and their difference. Only the region changes."""
        if self.reads_features:
            return
        benign = None
        if region is not None and region.any():
            benign = self._redraw(frame.picture, region, options, stage)
        images.add("observed", frame.picture, frame.time_s, side)
        add_counterfactual(images, frame, benign, side)

    def _redraw(self, picture: Picture, region: Mask, options: Options, stage: int) -> Picture:
        generator = self._counterfactuals(options.steps)
        noise = keyed_noise(generator.noise_shape, options.seed)
        return generator.redraw(picture, region, stage, noise, folds=self.copies_coarse_texture)

    def _counterfactuals(self, steps: int | None) -> CounterfactualGenerator:
        return CounterfactualGenerator(self._generator, self._generator_size, steps)

    def _samples(self, options: Options) -> int:
        return options.samples or self.manifest.schedule.samples
