"""Measures whether a cropped picture can be assessed, and how sharp it is."""

from functools import cache, cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_media.frame import Mask, Picture, thumbnail

Plane = NDArray[np.float32]

SIDE = 160
_OFFSETS = np.arange(SIDE) - (SIDE - 1) / 2
_RADII = np.hypot(_OFFSETS, _OFFSETS[:, None]) / SIDE
_FIELD = (_RADII < 0.485).astype(np.float32)
DISC: Mask = _RADII < 0.45
BLURS = (0.8, 1.6, 3.2, 6.4)


class Measures:
    """Each measure is computed when it is first asked for. Shares are of the disc."""

    def __init__(self, picture: Picture) -> None:
        self._small = thumbnail(picture, SIDE, SIDE)
        self._grey = cv2.cvtColor(self._small, cv2.COLOR_RGB2GRAY).astype(np.float32)
        red, green, blue = cv2.split(self._small)
        self._value = np.maximum(np.maximum(red, green), blue)

    # Light

    @cached_property
    def brightness(self) -> float:
        return float(self._grey[DISC].mean())

    def share_lit(self, level: int) -> float:
        """Pixels in which any channel passes the level."""
        return _share(self._value > level)

    @property
    def share_burnt(self) -> float:
        return _share((self._grey > 225) & (self._value > 245))

    # Detail

    @cached_property
    def _blurred(self) -> list[Plane]:
        """Each is a weighted mean of the field alone, lest the border leak into the disc."""
        return [_blur(self._grey * _FIELD, sigma) / _coverage(sigma) for sigma in BLURS]

    @cached_property
    def octaves(self) -> list[float]:
        """The root mean square of the detail in four octaves, finest first, in grey levels."""
        pairs = zip([self._grey, *self._blurred], self._blurred, strict=False)
        return [float(np.sqrt(np.square((fine - soft)[DISC]).mean())) for fine, soft in pairs]

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the grey levels."""
        return float(self._grey[DISC].std())

    @property
    def coarse_spread(self) -> float:
        """What is left of `spread` when all but the large shapes are blurred away."""
        return float(self._blurred[2][DISC].std())

    @cached_property
    def share_flat(self) -> float:
        """Of the pixels that lie clear of any edge, those without even a slope of shading."""
        brush = np.ones((5, 5), np.uint8)
        clear = DISC & (cv2.morphologyEx(self._blurred[0], cv2.MORPH_GRADIENT, brush) < 24)
        clear = cv2.erode(clear.view(np.uint8), np.ones((7, 7), np.uint8)).view(np.bool_)
        slope = np.hypot(*_slopes(self._blurred[1]))
        return _share(clear & (slope < 0.2)) / max(_share(clear), 0.01)

    @property
    def share_commonest(self) -> float:
        """Pixels close to the median colour."""
        pixels = self._small[DISC][::5].astype(np.int16)
        return float((np.abs(pixels - np.median(pixels, axis=0)).max(axis=1) < 16).mean())

    @property
    def stripiness(self) -> float:
        """Near 1 if the picture changes along one axis only, and near 0 if along both alike."""
        across, down = (float(np.abs(slope[DISC]).sum()) for slope in _slopes(self._blurred[1]))
        return abs(across - down) / max(across + down, 1)

    # Scene

    @cached_property
    def _matte(self) -> Plane:
        """The brightest channel without its glints. Blood vessels barely show in it."""
        brush = np.ones((3, 3), np.uint8)
        return cv2.morphologyEx(self._value, cv2.MORPH_OPEN, brush).astype(np.float32)

    @property
    def share_glints(self) -> float:
        brush = np.ones((5, 5), np.uint8)
        return _share(cv2.morphologyEx(self._grey, cv2.MORPH_TOPHAT, brush) > 0.3 * self.brightness)

    @cached_property
    def _log_slopes(self) -> tuple[Plane, Plane]:
        return _slopes(np.log(self._matte + 0.15 * self._matte[DISC].mean() + 6))

    @cached_property
    def share_hard_edges(self) -> float:
        """Pixels at which the light changes by more than 15% from one to the next."""
        return _share(np.hypot(*self._log_slopes) > 0.15)

    @property
    def share_ruled(self) -> float:
        """Pixels on long edges that run exactly across or down."""
        across, down = (np.abs(slope) for slope in _slopes(self._grey))
        line = np.ones((SIDE // 8, 1), np.uint8)
        upright = _opened((across > 4) & (across > 6 * down), line)
        level = _opened((down > 4) & (down > 6 * across), line.T)
        return _share(upright | level)

    @cached_property
    def _hsv(self) -> NDArray[np.uint8]:
        return np.asarray(cv2.cvtColor(cv2.blur(self._small, (3, 3)), cv2.COLOR_RGB2HSV), np.uint8)

    def share_hued(self, from_deg: int, to_deg: int, *, saturation: float) -> float:
        """Pixels that are not dark, at least this saturated, and in this range of hues."""
        low, high = (from_deg // 2, round(255 * saturation), 30), (to_deg // 2, 255, 255)
        return _share(cv2.inRange(self._hsv, np.array(low), np.array(high)) > 0)


def _share(mask: Mask) -> float:
    return float(np.count_nonzero(mask & DISC) / np.count_nonzero(DISC))


def _opened(mask: Mask, brush: NDArray[np.uint8]) -> Mask:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, brush) > 0


def _blur(plane: Plane, sigma: float) -> Plane:
    return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma), np.float32)


@cache
def _coverage(sigma: float) -> Plane:
    return np.maximum(_blur(_FIELD, sigma), 1e-6)


def _slopes(plane: Plane) -> tuple[Plane, Plane]:
    """The change for each pixel across, and for each pixel down."""
    across = cv2.Sobel(plane, cv2.CV_32F, 1, 0, scale=1 / 8)
    down = cv2.Sobel(plane, cv2.CV_32F, 0, 1, scale=1 / 8)
    return np.asarray(across, np.float32), np.asarray(down, np.float32)


DARK = 28
"""The level, of 255, up to which a pixel shows nothing."""

# Hues in degrees. Under white light, tissue, fat and iodine are all warm.
WARM = ((0, 50), (300, 360))
GREEN = (90, 180)
BLUE = (190, 270)
BLUE_TO_MAGENTA = (220, 320)
COOL = (70, 270)


def sharpness(picture: Picture) -> float:
    """Fine detail as a share of brightness, so that the frames of one recording compare."""
    seen = Measures(picture)
    return seen.octaves[1] / max(seen.brightness, 1)


def find_fault(picture: Picture) -> str | None:
    """The reason not to assess the picture, or None. The first rule that holds gives the reason."""
    seen = Measures(picture)
    if seen.share_lit(DARK) < 0.01:
        return "black"
    if seen.spread < 2.5:
        return "blank"
    if seen.share_burnt > 0.4:
        return "overexposed"
    if screen := _kind_of_screen(seen):
        return screen
    if seen.coarse_spread < 0.4 * seen.spread:
        return "noise"
    if seen.share_lit(DARK) < 0.1:
        return "black"
    if _is_outside_the_body(seen):
        return "out_of_body"
    return "blurred" if _is_blurred(seen) else None


def _kind_of_screen(seen: Measures) -> str | None:
    """Drawn pictures are flat colours with crisp, often ruled edges. Tissue is shaded all over."""
    finest, fine, coarse, _ = seen.octaves
    flat, ruled = seen.share_flat, seen.share_ruled
    vivid = min(seen.share_hued(*hues, saturation=0.8) for hues in (GREEN, BLUE_TO_MAGENTA))
    if vivid > 0.04 and (ruled > 0.03 or flat > 0.5):
        return "colour_bars"
    if fine < 1.5 or fine < 0.55 * coarse:  # No crisp edges, so no text.
        return "blank" if flat > 0.88 or seen.stripiness > 0.75 else None
    if flat > 0.75:
        return "no_signal" if seen.share_commonest > 0.75 else "menu"
    rows_of_text = seen.stripiness > 0.42 and finest > 1.3 * coarse
    panels = ruled > 0.1 or (ruled > 0.03 and flat > 0.55)
    return "menu" if rows_of_text or panels else None


def _is_outside_the_body(seen: Measures) -> bool:
    """A scope lights wet tissue head-on, so it sees glints, few hard shadows and few hues."""
    warm = sum(seen.share_hued(*hues, saturation=0.15) for hues in WARM)
    cool = seen.share_hued(*COOL, saturation=0.3)
    # Without red light, as under a green filter or in grey, blood vessels have hard edges too.
    if warm > 0.5 or (warm > 0.1 and cool < 0.1):
        most_hard_edges = 0.145
    else:
        finest, _, coarse, _ = seen.octaves
        most_hard_edges = 0.165 if cool < 0.5 and finest < 1.2 * coarse else 0.22
    cluttered = seen.share_hard_edges > most_hard_edges
    dry_cloth = cool > 0.6 and warm < 0.35 and seen.share_glints < 0.0005
    all_blue = warm < 0.1 and seen.share_hued(*BLUE, saturation=0.3) > 0.8
    green_beside_warm = warm > 0.1 and seen.share_hued(*GREEN, saturation=0.75) > 0.15
    return cluttered or dry_cloth or all_blue or green_beside_warm


def _is_blurred(seen: Measures) -> bool:
    """Blur empties each octave faster than the next, whatever the picture's contrast.

    Sensor noise refills the finest octaves, so the heavier a blur, the coarser the test it fails.
    """
    finest, fine, coarse, coarsest = seen.octaves
    return finest < 0.3 * coarse or fine < 0.44 * coarse or coarse < 0.42 * coarsest
