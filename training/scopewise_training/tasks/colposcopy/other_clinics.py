"""Imitates what another clinic's pictures would show: other optics, light, and things in the way.

There is one clinic's data, so this is all that tells the model what is not a lesion's doing.
Pictures are floats in 0…255 here, and square.
"""

import cv2
import numpy as np
from numpy.random import Generator

from scopewise_media.frame import Mask, Picture, Plane

_LUMA = np.array([0.3, 0.59, 0.11], np.float32)
_SURROUNDS = np.array(
    [
        (8, 6, 6),
        (25, 12, 12),
        (110, 55, 60),
        (190, 130, 125),
        (120, 80, 60),
        (150, 150, 155),
        (60, 110, 160),
    ],
    np.float32,
)
"""These are the colours of shadow, the vaginal wall, skin, steel and a drape."""


def smooth_noise(size: int, cells: int, rng: Generator, channels: int = 1) -> Plane:
    coarse = rng.standard_normal((cells, cells, channels), np.float32)
    return np.asarray(cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC), np.float32)


def blob(size: int, centre: np.ndarray, radius: float, rng: Generator) -> Plane:
    """Return a ragged area, which is positive inside. `centre` and `radius` are shares."""
    axis, (wide, tall) = (np.arange(size) + 0.5) / size, radius * np.exp(rng.normal(0, 0.3, 2))
    distance = np.hypot((axis - centre[0]) / wide, (axis[:, None] - centre[1]) / tall)
    ragged = 0.22 * smooth_noise(size, 7, rng) + 0.08 * smooth_noise(size, 24, rng)
    return np.asarray(1 - distance + ragged, np.float32)


def _mixed(picture: Plane, other: np.ndarray, opacity: np.ndarray) -> Plane:
    return np.asarray(picture + opacity.clip(0, 1)[..., None] * (other - picture), np.float32)


def whitened(picture: Plane, cervix: Mask, os: np.ndarray, rng: Generator) -> tuple[Plane, Mask]:
    """Paint an acetowhite area near the os, which keeps the tissue's shading, and return it too."""
    radius, angle = rng.uniform(0.07, 0.2), rng.uniform(0, 2 * np.pi)
    centre = os + radius * rng.uniform(0.6, 1.5) * np.array([np.cos(angle), np.sin(angle)])
    inside = blob(len(picture), centre, radius, rng) * cervix
    is_tissue = np.clip(picture[..., 1] / np.median(picture[..., 1]) * 4 - 2, 0, 1)
    white = picture[..., :1] * np.array([1.1, 1.04, rng.uniform(0.98, 1.1)], np.float32)
    opacity = rng.uniform(0.28, 0.7) * np.clip(inside * rng.uniform(4, 20), 0, 1) * is_tissue
    return _mixed(picture, white, opacity), (inside > 0.03) & (is_tissue > 0.5)


def obstructed(picture: Plane, os: np.ndarray, rng: Generator) -> Plane:
    """Add glare, blood, mucus and a speculum's blade, each now and then."""
    size = len(picture)
    if rng.random() < 0.3:
        patch = blob(size, rng.uniform(0.2, 0.8, 2), rng.uniform(0.05, 0.25), rng)
        glints = smooth_noise(size, size // 3, rng) + 2.5 * patch.clip(-1, 0.7) - 1.8
        picture = _mixed(picture, np.array(255), 2 * glints)
    if rng.random() < 0.12:
        pool = blob(size, os + rng.normal(0, 0.1, 2), rng.uniform(0.03, 0.09), rng)
        picture = _mixed(picture, picture * np.array([0.8, 0.12, 0.15]), 6 * pool)
    if rng.random() < 0.1:
        strand, steps = np.zeros((size, size), np.uint8), rng.normal((0, 0.07), 0.025, (6, 2))
        path = (size * (os + steps.cumsum(0) - steps[0])).astype(np.int32)
        cv2.polylines(strand, [path], False, 255, max(int(size * rng.uniform(0.02, 0.05)), 1))
        opacity = cv2.GaussianBlur(strand, (0, 0), size / 90) / 255 * rng.uniform(0.3, 0.8)
        picture = _mixed(picture, np.array([200, 190, 165]), opacity)
    if rng.random() < 0.2:
        angle, axis = rng.uniform(0, 2 * np.pi), (np.arange(size) + 0.5) / size - 0.5
        outwards = axis * np.cos(angle) + axis[:, None] * np.sin(angle) - rng.uniform(0.4, 0.55)
        steel = rng.uniform(60, 200) + 50 * np.sin(outwards * rng.uniform(20, 70))
        picture = _mixed(picture, steel[..., None], outwards * size / 2)
    return picture


def surrounded(picture: Plane, shown: Plane, wall: Plane, rng: Generator) -> Plane:
    """Fill what lies beyond the photograph, with a wall's texture and patches of other colours."""
    size, colours = len(picture), rng.permutation(_SURROUNDS)[:3]
    ground = _mixed(wall, colours[0], rng.uniform(-0.5, 1.5) + 2 * smooth_noise(size, 3, rng))
    for colour in colours[1:]:
        ground = _mixed(ground, colour, rng.uniform(1, 8) * (smooth_noise(size, 4, rng) - 0.5))
    grain = 1 + rng.uniform(0, 0.12) * smooth_noise(size, int(rng.integers(12, 60)), rng)
    return _mixed(ground * grain[..., None], picture, shown)


def photographed(picture: Plane, rng: Generator) -> Picture:
    """Change the lamp, the camera's colours, the lens and the compression."""
    size = len(picture)
    picture = picture * np.exp(rng.uniform(0, 0.18) * smooth_noise(size, 3, rng))[..., None]
    saturation = np.exp(rng.normal(0, 0.25))
    mixing = saturation * np.eye(3) + (1 - saturation) * _LUMA + rng.normal(0, 0.04, (3, 3))
    gains = np.exp(rng.normal(0, 0.1, (3, 1)) + rng.normal(0, 0.15))
    levels = (picture @ (gains * mixing).T.astype(np.float32)).clip(0, 255)
    levels = 255 * (levels / 255) ** np.float32(np.exp(rng.normal(0, 0.22)))
    detail = levels - cv2.GaussianBlur(levels, (0, 0), rng.uniform(0.7, 2))
    levels = levels + rng.choice([-1, -0.5, 0, 0, 0.6, 1.2]) * detail
    levels = levels + rng.choice([0, 0, 2, 5]) * rng.standard_normal(levels.shape)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 100))]
    _, file = cv2.imencode(".jpg", levels.clip(0, 255).astype(np.uint8), quality)
    return np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR), np.uint8)
