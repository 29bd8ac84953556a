"""Mammograms, which are no scope's pictures and so are framed by rules of their own."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_media.frame import Box, Frame, Mask, Picture, resize, thumbnail

Grey = NDArray[np.uint8]

SKETCH_SIDE = 192
"""The longer side of the small copy on which the breast is found. Widths below are its pixels."""
THINNEST_TISSUE = 7
"""Lettering, tape and a scanner's lines are thinner."""
MARGIN = 4
"""About the breast, for the skin and the nipple, which are too faint or too thin to be found."""
BURNT = 240
LEAST_AIR = 0.13
"""The dark share of a mammogram. An inverted one has less, and so has a grey photograph."""
LEAST_LEAN = 0.2
"""A half ellipse leans by 0.5, a scope's round picture by nothing."""


def frame_mammogram(picture: Picture, time_s: float) -> Frame:
    """Cropped to the breast, cleared of labels that lie apart from it, and judged. Not mirrored."""
    height, width = picture.shape[:2]
    sketch = _Sketch(picture)
    if fault := sketch.fault():
        return Frame(time_s, picture, Box(0, 0, width, height), fault)
    kept = _grow(sketch.breast, MARGIN) & ~sketch.border
    box = _bounds(kept, width, height)
    cropped = box.crop(picture).copy()
    labels = _grow(sketch.lit & ~kept, 2) & ~kept
    if labels.any():
        full_size = resize(labels.astype(np.uint8), width, height)
        cropped[box.crop(full_size) > 0] = sketch.background
    return Frame(time_s, cropped, box)


def chest_is_on_the_right(picture: Picture) -> bool:
    """Models see every breast with its chest wall on the left, so such a picture is mirrored."""
    return _Sketch(picture).lean > 0


class _Sketch:
    """A small copy of a picture, parted into background, border, breast and other lit things."""

    def __init__(self, picture: Picture) -> None:
        scale = SKETCH_SIDE / max(picture.shape[:2])
        height, width = (max(round(scale * side), 1) for side in picture.shape[:2])
        self._colours = thumbnail(picture, width, height)
        self._grey = np.asarray(cv2.cvtColor(self._colours, cv2.COLOR_RGB2GRAY), np.uint8)
        self.border = _white_border(self._grey)
        self.background = _background(self._grey)
        brightest = np.quantile(np.where(self.border, 0, self._grey), 0.98)
        self.lit: Mask = self._grey > self.background + max(0.05 * (brightest - self.background), 4)
        self.breast = _largest_body(self.lit & ~self.border)

    @property
    def lean(self) -> float:
        """How much taller the breast is at its right end than at its left, from -1 to 1.

        In every view it is tallest at the chest wall, wherever on the film that lies.
        """
        heights = np.trim_zeros(self.breast.sum(axis=0))
        if not heights.size:
            return 0
        end = math.ceil(heights.size / 4)
        return float((heights[-end:].mean() - heights[:end].mean()) / heights.max())

    def fault(self) -> str | None:
        grey = self._grey
        if (grey > 20).mean() < 0.01:
            return "black"
        if grey.std() < 2.5:
            return "blank"
        # A tinted film has one hue, and a marker takes little room.
        if (np.ptp(self._colours, axis=2) > 40).mean() > 0.1:
            return "not_a_mammogram"
        if cv2.blur(grey, (5, 5)).std() < 0.4 * grey.std():
            return "noise"
        air = 1 - self.lit.mean()
        if self.breast.mean() < 0.03 or air < LEAST_AIR or abs(self.lean) < LEAST_LEAN:
            return "not_a_mammogram"
        tissue = grey[self.breast]
        if (tissue > BURNT).mean() > 0.6:
            return "overexposed"
        return "blank" if tissue.std() < 2.5 else None


def _background(grey: Grey) -> int:
    """The level of the air. A film's fog is lighter than the pure black that it is padded with."""
    padding = (grey.max(axis=0) == 0) | (grey.max(axis=1) == 0)[:, None]
    film = grey[~padding]
    return int(np.quantile(film, 0.05)) if film.size else 0


def _white_border(grey: Grey) -> Mask:
    """The clear rims of a scanned film: burnt rows and columns that run in from an edge."""
    burnt = grey > BURNT
    rows, columns = (_from_the_ends(burnt.mean(axis=axis) > 0.9) for axis in (1, 0))
    return _grow(rows[:, None] | columns, 1)


def _from_the_ends(flags: Mask) -> Mask:
    leading, trailing = (np.logical_and.accumulate(order) for order in (flags, flags[::-1]))
    return leading | trailing[::-1]


def _largest_body(lit: Mask) -> Mask:
    solid = cv2.morphologyEx(
        lit.astype(np.uint8), cv2.MORPH_OPEN, _disc(THINNEST_TISSUE), borderValue=(0,)
    )
    count, bodies, stats, _ = cv2.connectedComponentsWithStats(solid)
    if count == 1:
        return np.zeros_like(lit)
    largest: Mask = bodies == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    return largest


def _grow(mask: Mask, pixels: int) -> Mask:
    return np.asarray(cv2.dilate(mask.astype(np.uint8), _disc(2 * pixels + 1)), bool)


def _disc(diameter: int) -> Grey:
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter)), np.uint8)


def _bounds(mask: Mask, width: int, height: int) -> Box:
    """The mask's bounding box, in a picture of this size."""
    left, top, wide, tall = cv2.boundingRect(mask.astype(np.uint8))
    rows, columns = mask.shape
    return Box(
        left * width // columns,
        top * height // rows,
        math.ceil((left + wide) * width / columns),
        math.ceil((top + tall) * height / rows),
    )
