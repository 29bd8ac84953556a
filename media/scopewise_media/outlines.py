"""Turns lesions' outlines, which are shares of the whole picture, into pixels."""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_media.frame import Mask, Picture
from scopewise_schemas.results import Lesion

OUTLINE_COLOUR = (0, 255, 140)
"""Tissue is never this green. A dark edge keeps it visible on glare and under a green filter."""
_SUBPIXEL_BITS = 4


def fill_outlines(lesions: Iterable[Lesion], width: int, height: int) -> Mask:
    filled = np.zeros((height, width), np.uint8)
    for lesion in lesions:
        cv2.fillPoly(filled, [_points(lesion, width, height)], 1, shift=_SUBPIXEL_BITS)
    return filled.astype(bool)


def draw_outlines(picture: Picture, lesions: Iterable[Lesion]) -> Picture:
    """Return a copy of a whole, uncropped picture, with the outlines drawn on it."""
    (height, width), drawn = picture.shape[:2], picture.copy()
    polygons = [_points(lesion, width, height) for lesion in lesions]
    thickness = max(round(min(width, height) / 240), 1)
    for colour, line in (((0, 0, 0), thickness + 2), (OUTLINE_COLOUR, thickness)):
        cv2.polylines(drawn, polygons, True, colour, line, cv2.LINE_AA, _SUBPIXEL_BITS)
    return drawn


def _points(lesion: Lesion, width: int, height: int) -> NDArray[np.int32]:
    """Return fixed-point pixels. OpenCV counts from the first pixel's centre, not its corner."""
    pixels = np.array(lesion.outline) * (width, height) - 0.5
    return np.asarray(np.rint(pixels * 2**_SUBPIXEL_BITS), np.int32)
