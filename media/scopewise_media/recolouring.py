"""Gives a lesion of the cervix the colour and grain of healthy tissue, in the picture's own light.

The os and the glare stay. Without them a cervix looks airbrushed, and is no longer the patient's.
"""

import cv2
import numpy as np

from scopewise_media.frame import Mask, Picture, Plane, resize

GRAIN, PATTERN, SHADING = 0.004, 0.015, 0.06
"""These sigmas, as shares of a side, part a picture's grain, a lesion's pattern and the light."""
PATTERN_KEPT, SHADING_KEPT = 0.3, 0.6
"""These shares of the tissue's own unevenness stay, since they give it its shape."""
_BLUSH = np.array([0.5, 1, 0.9], np.float32)
"""Healthy tissue's grain comes from its blood supply, which shows least in red."""
_DARKER = (0.25, 0.55)
"""Between these logs below the tissue about it, a pixel turns into the os, a fold or blood."""
_GLINT = (0.18, 0.32)
"""Between these logs of green above its near surroundings, a pixel turns into a glint."""
_GROOVE = (0.04, 0.14)
"""Between these logs of green below them, it turns into a groove, as a shallow os is."""
_OS_ITSELF, _ABOUT_THE_OS = (0.015, 0.06), (0.07, 0.15)
"""The first distances from the os's centre are spared, and within the second all that is dark."""


class CervixRetoucher:
    def __init__(self, picture: Picture, cervix: Mask) -> None:
        self._logs, self._side = _logs(picture), float(np.sqrt(cervix.size))
        window = min(2 * round(2 * PATTERN * self._side) + 1, 255)
        green = self._logs[..., 1]
        near = _logs(np.asarray(cv2.medianBlur(picture, window), np.uint8))[..., 1]
        # Tissue between two pools of blood is brighter than they are, and no glint.
        glint = _ramp(green - np.maximum(near, np.median(green[cervix]) - 0.1), _GLINT)
        self._groove = _ramp(near - green, _GROOVE)
        self._glint = np.maximum(glint, _ramp(picture.min(2), (215, 240)))
        self._shadow, bloody = (self._darker(channel, cervix) for channel in (0, 1))
        self.tissue: Plane = (1 - bloody) * (1 - self._glint)
        """It is 1 for plain tissue, and 0 for glare, blood, the os and deep shadow."""

    def retouched(
        self, healthy: Picture, opacity: Plane, os: np.ndarray, rng: np.random.Generator
    ) -> Picture:
        """Redraw what is opaque in the colours of the small `healthy`. `os` is in pixels."""
        (height, width), side = opacity.shape, self._side
        wanted = _blurred(resize(_logs(healthy), width, height), SHADING * side)
        # Acid changes red the least, so red shows the light that falls on the tissue.
        red = self._logs[..., 0]
        fine, broad = (_average(red, self.tissue, sigma * side) for sigma in (PATTERN, SHADING))
        light = SHADING_KEPT * (broad - wanted[..., 0]) + PATTERN_KEPT * (fine - broad)
        grain = sum(self._grain(opacity, octave * GRAIN * side, rng) for octave in (1, 3))
        drawn = wanted + light[..., None] + np.multiply.outer(grain, _BLUSH)

        from_os = np.hypot(np.arange(width) - os[0], np.arange(height)[:, None] - os[1]) / side
        is_dark = np.maximum(1 - self.tissue, self._groove)
        spared = np.max(
            [
                0.85 * (1 - _ramp(from_os, _OS_ITSELF)),
                is_dark * (1 - _ramp(from_os, _ABOUT_THE_OS)),
                self._shadow,
            ],
            axis=0,
        )
        weight = (opacity * (1 - spared) * (1 - self._glint))[..., None]
        levels = np.exp(self._logs + weight * (drawn - self._logs)) - 8
        return np.asarray(np.clip(np.rint(levels), 0, 255), np.uint8)

    def _darker(self, channel: int, cervix: Mask) -> Plane:
        levels = self._logs[..., channel]
        about = _average(levels, cervix.astype(np.float32), 2 * SHADING * self._side)
        usual = np.maximum(about, np.median(levels[cervix]) - 0.15)
        return _ramp(_blurred(usual - levels, GRAIN * self._side / 2), _DARKER)

    def _grain(self, opacity: Plane, sigma: float, rng: np.random.Generator) -> Plane:
        """Return noise that is as strong, at this scale, as the grain of the tissue which stays."""
        green = np.ascontiguousarray(self._logs[..., 1])
        band = _blurred(green, sigma / 3) - _blurred(green, sigma)
        own = abs(band[(opacity < 1) & (self.tissue > 0.9)])
        noise = _blurred(rng.standard_normal(green.shape, np.float32), sigma / 2.5)
        noise -= _blurred(noise, 2 * sigma)
        strength = np.median(own) / np.maximum(np.median(abs(noise)), 1e-6) if own.size else 0
        return np.asarray(strength * noise, np.float32)


def _logs(picture: Picture) -> Plane:
    return np.asarray(np.log(picture + np.float32(8)), np.float32)


def _ramp(levels: np.ndarray, ends: tuple[float, float]) -> Plane:
    return np.asarray(np.interp(levels, ends, (0, 1)), np.float32)


def _blurred(levels: Plane, sigma: float) -> Plane:
    """Blur at a lower resolution where the sigma allows it, which is far quicker."""
    (height, width), step = levels.shape[:2], max(sigma / 4, 1)
    small = resize(levels, max(round(width / step), 1), max(round(height / step), 1))
    blurred = np.asarray(cv2.GaussianBlur(small, (0, 0), sigma / step), np.float32)
    return resize(blurred, width, height)


def _average(levels: Plane, weights: Plane, sigma: float) -> Plane:
    weights = weights + np.float32(1e-3)
    return _blurred(levels * weights, sigma) / _blurred(weights, sigma)
