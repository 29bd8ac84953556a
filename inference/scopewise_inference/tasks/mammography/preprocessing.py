"""Prepares a breast for the mass detector, in the one way that training and serving share.

What tells of the scanner or the clinic is taken out: the grey scale, the breast's size and side,
and the markers that are stuck over lumps that can be felt.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_media.frame import Mask, Picture, resize, resize_mask
from scopewise_media.tasks.mammography import Grey, breast_tissue, chest_is_on_the_right

MEAN, DEVIATION = 128, 40
"""The tissue's grey levels are given this mean and this standard deviation."""
SPECK = 1.5
"""A dot or a wire is brighter than all about it by this many of those deviations."""
_THINNER_THAN_A_MASS = np.ones((5, 5), np.uint8)


@dataclass(frozen=True)
class PreparedBreast:
    """Holds a breast at the top left of a square, with its chest wall on the left."""

    grey: Grey
    tissue: Mask
    size: tuple[int, int]
    """The cropped picture takes up this width and height of the square."""
    mirrored: bool

    @classmethod
    def of(cls, picture: Picture, side: int) -> "PreparedBreast":
        """Prepare a picture that is cropped to the breast."""
        scale = side / max(picture.shape[:2])
        height, width = (max(round(scale * length), 1) for length in picture.shape[:2])
        mirrored = chest_is_on_the_right(picture)
        fitted = resize(
            np.ascontiguousarray(picture[:, ::-1]) if mirrored else picture, width, height
        )
        tissue = breast_tissue(fitted)
        grey = _standardised(np.asarray(cv2.cvtColor(fitted, cv2.COLOR_RGB2GRAY), np.uint8), tissue)
        padding = (0, side - height), (0, side - width)
        return cls(np.pad(grey, padding), np.pad(tissue, padding), (width, height), mirrored)

    @property
    def picture(self) -> Picture:
        return np.repeat(self.grey[..., None], 3, axis=2)

    def to_square(self, mask: Mask) -> Mask:
        """Move a mask of the cropped picture onto the square."""
        (width, height), side = self.size, len(self.grey)
        fitted = resize_mask(mask, width, height)
        turned = fitted[:, ::-1] if self.mirrored else fitted
        return np.pad(turned, ((0, side - height), (0, side - width)))

    def to_crop(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Turn x and y, in the square's pixels, into shares of the cropped picture."""
        shares = np.clip(points / self.size, 0, 1)
        return np.abs(shares - (self.mirrored, 0))


def _standardised(grey: Grey, tissue: Mask) -> Grey:
    levels = grey[tissue] if tissue.any() else grey
    mean, deviation = levels.mean(), max(levels.std(), 1)
    ground = cv2.morphologyEx(grey, cv2.MORPH_OPEN, _THINNER_THAN_A_MASS)
    specks = (grey.astype(np.int16) - ground > SPECK * deviation).astype(np.uint8)
    cleaned = np.where(cv2.dilate(specks, np.ones((3, 3), np.uint8)), ground, grey)
    return np.asarray(np.clip(MEAN + DEVIATION * (cleaned - mean) / deviation, 0, 255), np.uint8)
