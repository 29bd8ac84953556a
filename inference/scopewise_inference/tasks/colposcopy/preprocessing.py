"""Prepares a cervix for the acetowhite map, in the one way that training and serving share."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_media.frame import Box, Mask, Picture, Pixel

REFERENCE = (172, 112, 118)
"""Every cervix is given this median colour, whatever the lamp and the camera."""
MARGIN = 0.04
"""The crop reaches this share of the cervix's width and height past it."""
UNLIT, GLARE = 30, 240
"""Tissue has some colour above the first of these levels, and some below the second."""


class Flip(NamedTuple):
    """Flips a square, so that no side of the picture is favoured. Flipping again undoes it."""

    across: bool
    down: bool

    def pixels(self, pixels: NDArray[Pixel]) -> NDArray[Pixel]:
        return np.ascontiguousarray(pixels[:: -1 if self.down else 1, :: -1 if self.across else 1])

    def point(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.where(self, 1 - shares, shares)


FLIPS = (Flip(False, False), Flip(True, False), Flip(True, True), Flip(False, True))
"""The answers for these are averaged. Mirroring a picture or turning it over only reorders them."""


def colour_balanced(picture: Picture, cervix: Mask | None = None) -> Picture:
    """Scale each colour so that the cervix, or else the picture's middle, has the usual one."""
    height, width = picture.shape[:2]
    middle = picture[height // 4 : height - height // 4, width // 4 : width - width // 4]
    colours = picture[cervix] if cervix is not None and cervix.any() else middle.reshape(-1, 3)
    is_tissue = (colours.max(1) > UNLIT) & (colours.min(1) < GLARE)
    medians = np.median(colours[is_tissue] if is_tissue.any() else colours, 0).clip(8, 245)
    scaled = np.minimum(picture * (REFERENCE / medians).astype(np.float32), 255)
    # Glare has the lamp's colour at best, and is mostly clipped, so scaling would tint it.
    glare = np.clip((picture.min(2, keepdims=True) - np.float32(GLARE)) / 30 + 1, 0, 1)
    return np.asarray(np.rint(scaled + glare * (255 - scaled)), np.uint8)


def box_about(cervix: Mask, margin: float = MARGIN) -> Box:
    """Return the crop that shows the cervix, or the whole picture if there is none."""
    (height, width), (left, top, wide, tall) = (
        cervix.shape,
        cv2.boundingRect(cervix.astype(np.uint8)),
    )
    across, down, whole = round(margin * wide), round(margin * tall), Box(0, 0, width, height)
    box = Box(left - across, top - down, left + wide + across, top + tall + down)
    return box.intersection(whole) if wide else whole
