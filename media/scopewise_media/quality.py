"""Measures whether a cropped picture can be assessed, and how sharp it is.

The measures are taken on a thumbnail. Only the disc inside it counts, so that the field's own edge
and corners do not. Lengths are in its pixels, and so are relative to the size of the field.
"""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_media.frame import Mask, Picture, Plane, thumbnail
from scopewise_media.lazy import lazy_property

SIDE = 160
_OFFSETS = np.arange(SIDE) - (SIDE - 1) / 2
_RADII = np.hypot(_OFFSETS, _OFFSETS[:, None]) / SIDE
_FIELD = (_RADII < 0.485).astype(np.float32)
DISC: Mask = _RADII < 0.45
_DISC_MASK, _DISC_PIXELS = DISC.astype(np.uint8), np.count_nonzero(DISC)
BLURS = (0.8, 1.6, 3.2, 6.4)

DARK = 28
"""A pixel shows nothing up to this level, of 255."""

# Hues in degrees. Under white light, tissue, fat and iodine are all warm.
WARM = ((0, 50), (300, 360))
GREEN = (90, 180)
BLUE = (190, 270)
BLUE_TO_MAGENTA = (220, 320)
COOL = (70, 270)


class QualityMeasures:
    """Computes each measure of a picture when it is first asked for. Shares are of the disc."""

    def __init__(self, picture: Picture) -> None:
        self._small = thumbnail(picture, SIDE, SIDE)
        self._grey = cv2.cvtColor(self._small, cv2.COLOR_RGB2GRAY).astype(np.float32)
        red, green, blue = cv2.split(self._small)
        self._value = np.maximum(np.maximum(red, green), blue)

    # Light

    @lazy_property
    def brightness(self) -> float:
        return _mean(self._grey)

    def share_lit(self, level: int) -> float:
        """Return the share of pixels in which any channel passes the level."""
        return _share(self._value > level)

    @property
    def share_saturated(self) -> float:
        return _share((self._grey > 225) & (self._value > 245))

    # Detail

    @lazy_property
    def _blurred(self) -> list[Plane]:
        """Return each blur as a mean of the field alone, lest the border leak into the disc."""
        field = self._grey * _FIELD
        return [_blur(field, sigma) / _coverage(sigma) for sigma in BLURS]

    @lazy_property
    def octaves(self) -> list[float]:
        """Return the RMS of the detail in four octaves, finest first, in grey levels."""
        pairs = zip([self._grey, *self._blurred], self._blurred, strict=False)
        return [cv2.norm(*pair, cv2.NORM_L2, _DISC_MASK) / _DISC_PIXELS**0.5 for pair in pairs]

    @lazy_property
    def spread(self) -> float:
        """Return the standard deviation of the grey levels."""
        return _deviation(self._grey)

    @property
    def coarse_spread(self) -> float:
        """Return what is left of `spread` when all but the large shapes are blurred away."""
        return _deviation(self._blurred[2])

    @lazy_property
    def share_flat(self) -> float:
        """Return the share, of the pixels clear of any edge, that have not even shading."""
        kernel = np.ones((5, 5), np.uint8)
        clear = DISC & (cv2.morphologyEx(self._blurred[0], cv2.MORPH_GRADIENT, kernel) < 24)
        clear = cv2.erode(clear.view(np.uint8), np.ones((7, 7), np.uint8)).view(np.bool_)
        slope = cv2.magnitude(*self._soft_slopes)
        return _share(clear & (slope < 0.2)) / max(_share(clear), 0.01)

    @lazy_property
    def _soft_slopes(self) -> tuple[Plane, Plane]:
        return _slopes(self._blurred[1])

    @property
    def share_commonest(self) -> float:
        """Return the share of pixels close to the median colour."""
        pixels = self._small[DISC][::5].astype(np.int16)
        return float((np.abs(pixels - np.median(pixels, axis=0)).max(axis=1) < 16).mean())

    @property
    def stripiness(self) -> float:
        """Return near 1 if the picture changes along one axis only, near 0 if along both alike."""
        across, down = (cv2.norm(slope, cv2.NORM_L1, _DISC_MASK) for slope in self._soft_slopes)
        return abs(across - down) / max(across + down, 1)

    # Scene

    @lazy_property
    def _matte(self) -> Plane:
        """Return the brightest channel without its glints. Blood vessels barely show in it."""
        kernel = np.ones((3, 3), np.uint8)
        return cv2.morphologyEx(self._value, cv2.MORPH_OPEN, kernel).astype(np.float32)

    @property
    def share_glints(self) -> float:
        kernel = np.ones((5, 5), np.uint8)
        return _share(
            cv2.morphologyEx(self._grey, cv2.MORPH_TOPHAT, kernel) > 0.3 * self.brightness
        )

    @lazy_property
    def _log_slopes(self) -> tuple[Plane, Plane]:
        return _slopes(np.log(self._matte + 0.15 * _mean(self._matte) + 6))

    @lazy_property
    def share_hard_edges(self) -> float:
        """Return the share of pixels at which the light changes by over 15% to the next."""
        return _share(cv2.magnitude(*self._log_slopes) > 0.15)

    @lazy_property
    def share_ruled(self) -> float:
        """Return the share of pixels on long edges that run exactly across or down."""
        across, down = (np.abs(slope) for slope in _slopes(self._grey))
        line = np.ones((SIDE // 8, 1), np.uint8)
        upright = _opened((across > 4) & (across > 6 * down), line)
        level = _opened((down > 4) & (down > 6 * across), line.T)
        return _share(upright | level)

    @lazy_property
    def _hsv(self) -> NDArray[np.uint8]:
        return np.asarray(cv2.cvtColor(cv2.blur(self._small, (3, 3)), cv2.COLOR_RGB2HSV), np.uint8)

    def share_hued(self, from_deg: int, to_deg: int, *, saturation: float) -> float:
        """Return the share of pixels that are not dark, this saturated, and within these hues."""
        low, high = (from_deg // 2, round(255 * saturation), 30), (to_deg // 2, 255, 255)
        return _share(cv2.inRange(self._hsv, np.array(low), np.array(high)) > 0)


def sharpness(picture: Picture) -> float:
    """Return fine detail as a share of brightness, so that one recording's frames compare."""
    measures = QualityMeasures(picture)
    return measures.octaves[1] / max(measures.brightness, 1)


def find_fault(picture: Picture) -> str | None:
    """Return the first reason that holds not to assess the picture, or None."""
    measures = QualityMeasures(picture)
    if measures.share_lit(DARK) < 0.01:
        return "black"
    if measures.spread < 2.5:
        return "blank"
    if measures.share_saturated > 0.4:
        return "overexposed"
    if screen := _kind_of_screen(measures):
        return screen
    if measures.coarse_spread < 0.4 * measures.spread:
        return "noise"
    if measures.share_lit(DARK) < 0.1:
        return "black"
    if _is_outside_the_body(measures):
        return "out_of_body"
    return "blurred" if _is_blurred(measures) else None


def _kind_of_screen(measures: QualityMeasures) -> str | None:
    """Name a generated screen by its flat colours and crisp edges. Tissue is shaded all over."""
    finest, fine, coarse, _ = measures.octaves
    flat = measures.share_flat
    vivid = (measures.share_hued(*hues, saturation=0.8) > 0.04 for hues in (GREEN, BLUE_TO_MAGENTA))
    if all(vivid) and (measures.share_ruled > 0.03 or flat > 0.5):
        return "colour_bars"
    if fine < 1.5 or fine < 0.55 * coarse:  # No crisp edges, so no text.
        return "blank" if flat > 0.88 or measures.stripiness > 0.75 else None
    if flat > 0.75:
        return "no_signal" if measures.share_commonest > 0.75 else "menu"
    rows_of_text = measures.stripiness > 0.42 and finest > 1.3 * coarse
    ruled = measures.share_ruled
    panels = ruled > 0.1 or (ruled > 0.03 and flat > 0.55)
    return "menu" if rows_of_text or panels else None


def _is_outside_the_body(measures: QualityMeasures) -> bool:
    """Tell a room from wet tissue lit head-on, which has glints, few hard shadows and few hues."""
    warm = sum(measures.share_hued(*hues, saturation=0.15) for hues in WARM)
    cool = measures.share_hued(*COOL, saturation=0.3)
    # Without red light, as under a green filter or in grey, blood vessels have hard edges too.
    if warm > 0.5 or (warm > 0.1 and cool < 0.1):
        most_hard_edges = 0.145
    else:
        finest, _, coarse, _ = measures.octaves
        most_hard_edges = 0.165 if cool < 0.5 and finest < 1.2 * coarse else 0.22
    cluttered = measures.share_hard_edges > most_hard_edges
    dry_cloth = cool > 0.6 and warm < 0.35 and measures.share_glints < 0.0005
    all_blue = warm < 0.1 and measures.share_hued(*BLUE, saturation=0.3) > 0.8
    green_beside_warm = warm > 0.1 and measures.share_hued(*GREEN, saturation=0.75) > 0.15
    return cluttered or dry_cloth or all_blue or green_beside_warm


def _is_blurred(measures: QualityMeasures) -> bool:
    """Detect blur, which empties each octave faster than the next, whatever the contrast.

    Sensor noise refills the finest octaves, so the heavier a blur, the coarser the test it fails.
    """
    finest, fine, coarse, coarsest = measures.octaves
    return finest < 0.3 * coarse or fine < 0.44 * coarse or coarse < 0.42 * coarsest


def _share(mask: Mask) -> float:
    return float(np.count_nonzero(mask & DISC) / _DISC_PIXELS)


def _mean(plane: Plane) -> float:
    return cv2.mean(plane, _DISC_MASK)[0]


def _deviation(plane: Plane) -> float:
    return float(cv2.meanStdDev(plane, mask=_DISC_MASK)[1].item())


def _opened(mask: Mask, kernel: NDArray[np.uint8]) -> Mask:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, kernel) > 0


def _blur(plane: Plane, sigma: float) -> Plane:
    return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma), np.float32)


@cache
def _coverage(sigma: float) -> Plane:
    return np.maximum(_blur(_FIELD, sigma), 1e-6)


def _slopes(plane: Plane) -> tuple[Plane, Plane]:
    """Return the change for each pixel across, and for each pixel down."""
    across = cv2.Sobel(plane, cv2.CV_32F, 1, 0, scale=1 / 8)
    down = cv2.Sobel(plane, cv2.CV_32F, 0, 1, scale=1 / 8)
    return np.asarray(across, np.float32), np.asarray(down, np.float32)
