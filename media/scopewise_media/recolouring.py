"""Gives acetowhite tissue the colour of healthy tissue, and keeps all else that a picture shows.

A drawn patch in its place would lose the cervix's shape and wetness, and look airbrushed.
"""

import cv2
import numpy as np

from scopewise_media.frame import Mask, Picture, Plane, resize

GRAIN, PATTERN, SHADING = 0.004, 0.012, 0.06
"""These sigmas, as shares of a side, part a picture's grain, a lesion's pattern and the light."""
PATTERN_KEPT = 0.45
"""This share of the unevenness between those stays, since no tissue is perfectly even."""
SHADING_KEPT = 0.6
_DARKER = (0.2, 0.45)
"""From the first to the second of these logs of green below the tissue about it, a pixel turns from
tissue into the os, a fold or blood."""
_GLINT = (0.1, 0.22)
"""Between these logs of green above its near surroundings, a pixel turns into a glint."""


def plain_tissue(picture: Picture, cervix: Mask) -> Plane:
    """Weigh each pixel from 1 for tissue to 0 for glare, blood, the os and deep shadow."""
    green, side = _logs(picture)[..., 1], float(np.sqrt(cervix.size))
    inside = cervix.astype(np.float32)
    usual = np.maximum(_average(green, inside, 2 * SHADING * side), np.median(green[cervix]) - 0.15)
    darker = _ramp(_blurred(usual - green, GRAIN * side / 2), _DARKER)
    window = min(2 * round(2 * PATTERN * side) + 1, 255)
    near = _logs(np.asarray(cv2.medianBlur(picture, window), np.uint8))[..., 1]
    glint = np.maximum(_ramp(green - near, _GLINT), _ramp(picture.min(2), (215, 240)))
    return np.asarray((1 - darker) * (1 - glint), np.float32)


def recoloured(picture: Picture, healthy: Picture, tissue: Plane, opacity: Plane) -> Picture:
    """Move the tissue towards the colours of `healthy`, which may be small, where it is opaque."""
    (height, width), side = opacity.shape, float(np.sqrt(opacity.size))
    observed = _logs(picture)
    wanted = _blurred(resize(_logs(healthy), width, height), 2 * PATTERN * side)
    fine, broad = (_average(observed, tissue, sigma * side) for sigma in (GRAIN, SHADING))
    # Acid changes red the least, so red shows the light that falls on the tissue.
    light = SHADING_KEPT * (broad - wanted)[..., :1]
    uneven = PATTERN_KEPT * (fine - broad)[..., :1]
    change = np.clip(wanted + light + uneven - fine, -0.5, 0.2) * (opacity * tissue)[..., None]
    return np.asarray(np.clip(np.rint(np.exp(observed + change) - 8), 0, 255), np.uint8)


def _logs(picture: Picture) -> Plane:
    return np.log(picture + np.float32(8))


def _ramp(levels: np.ndarray, ends: tuple[float, float]) -> Plane:
    return np.asarray(np.interp(levels, ends, (0, 1)), np.float32)


def _blurred(levels: Plane, sigma: float) -> Plane:
    """Blur at a lower resolution where the sigma allows it, which is far quicker."""
    (height, width), step = levels.shape[:2], max(sigma / 4, 1)
    small = resize(levels, max(round(width / step), 1), max(round(height / step), 1))
    return resize(
        np.asarray(cv2.GaussianBlur(small, (0, 0), sigma / step), np.float32), width, height
    )


def _average(levels: Plane, weights: Plane, sigma: float) -> Plane:
    weights = (weights + np.float32(1e-3)).reshape(weights.shape + (1,) * (levels.ndim - 2))
    weights = np.broadcast_to(weights, levels.shape)
    return _blurred(levels * weights, sigma) / _blurred(np.ascontiguousarray(weights), sigma)
