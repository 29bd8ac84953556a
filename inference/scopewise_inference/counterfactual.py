"""Runs MedVCR's generator, for the benign frame in Eq. 12 and the one shown to people."""

import cv2
import numpy as np

from scopewise_inference.analyser import model_input
from scopewise_inference.ddim import Sampler
from scopewise_inference.runtime import Floats
from scopewise_media.frame import Box, Mask, Picture, resize
from scopewise_media.retouching import fit_patch

BENIGN = 0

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
    """Return the pixels whose cells drive the frame head's score."""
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
        return self._draw(reference, np.ones((self._size, self._size), bool), stage, noise)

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
            drawn = self._draw(box.crop(picture), mask, stage, noise)
            patch = fit_patch(drawn, box.crop(picture), box.crop(opacity), folds=folds)
            target = box.crop(redrawn)
            weight = (box.crop(opacity) * (box.crop(areas) == area))[..., None]
            target[...] = np.rint(weight * patch + (1 - weight) * target)
        return redrawn

    def _draw(self, reference: Picture, mask: Mask, stage: int, noise: Floats) -> Picture:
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
