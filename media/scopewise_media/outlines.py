"""Turns areas into lesions' outlines, which are shares of the whole picture, and back to pixels."""

from collections.abc import Iterable
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_media.frame import Frame, Mask, Picture
from scopewise_schemas.results import Lesion

OUTLINE_COLOUR = (0, 255, 140)
"""Tissue is never this green. A dark edge keeps it visible on glare and under a green filter."""
DECIMALS = 4
_SUBPIXEL_BITS = 4

Points = NDArray[np.float64]
AnyLesion = TypeVar("AnyLesion", bound=Lesion)


def trace(area: Mask, count: int) -> Points:
    """Return evenly spaced points along an area's outer edge, as shares of its picture."""
    # A contour runs through pixels' centres. At twice the size, those lie nearer the true edge.
    doubled = cv2.resize(area.astype(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contour = max(cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
    ring = np.asarray(contour, np.float64)[:, 0] + 0.5
    places = np.linspace(0, len(ring), count, endpoint=False)
    axes = [np.interp(places, np.arange(len(ring)), axis, period=len(ring)) for axis in ring.T]
    return np.asarray(np.column_stack(axes) / doubled.shape[::-1], np.float64)


def placed(outline: Points, frame: Frame) -> dict[str, Any]:
    """Return a lesion's `outline` and `box`, given points that are shares of the cropped frame."""
    points = frame.place_in_whole(outline).clip(0, 1).round(DECIMALS)
    return {"outline": points.tolist(), "box": (*points.min(0).tolist(), *points.max(0).tolist())}


def within_crop(lesion: AnyLesion, frame: Frame) -> AnyLesion:
    """Return the lesion with an outline that can be drawn on the cropped frame."""
    corner, opposite = frame.place_in_whole(np.array([[0.0, 0.0], [1.0, 1.0]]))
    outline = (np.array(lesion.outline) - corner) / (opposite - corner)
    return lesion.model_copy(update={"outline": outline.tolist()})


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
