"""Renders the phantoms: tissue textures, props, and the scope's lamp, sensor and aperture."""

from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from scopewise_media.frame import Picture, Plane
from scopewise_media.tasks.base import HEIGHT, WIDTH

Canvas = NDArray[np.float32]
"""A canvas is a picture in floats, with the shape rows × columns × RGB."""

GLINT = (255, 252, 250)
BLOOD = (140, 16, 26)
STEEL = (150, 152, 158)

_SUBPIXEL_BITS = 3
_UNIT_GAIN = 128
_GRAIN_SLACK = 61

MIDDLE = np.array([WIDTH, HEIGHT]) / 2
ACROSS = np.arange(WIDTH, dtype=np.float32) - (WIDTH - 1) / 2
DOWN = np.arange(HEIGHT, dtype=np.float32)[:, None] - (HEIGHT - 1) / 2


def as_plane(values: ArrayLike) -> Plane:
    return np.asarray(values, dtype=np.float32)


def to_picture(canvas: Canvas) -> Picture:
    return np.asarray(np.clip(canvas + 0.5, 0, 255), np.uint8)


def heading(angle_rad: float) -> NDArray[np.float64]:
    """Return a step of one pixel in this direction, as x and y."""
    return np.array([np.cos(angle_rad), np.sin(angle_rad)])


def blur(values: ArrayLike, sigma: float) -> Plane:
    return as_plane(cv2.GaussianBlur(as_plane(values), (0, 0), sigma))


def ramp(values: ArrayLike, start: float, end: float) -> Plane:
    """Return a smoothstep that is 0 up to `start` and 1 from `end` on. `end` may be the smaller."""
    share = np.clip((as_plane(values) - start) / (end - start), 0, 1)
    return as_plane(share * share * (3 - 2 * share))


def noise(random: Generator, size: int, grain: float) -> Plane:
    """Return a square of smooth noise of about unit spread, which tiles. `grain` is in pixels."""
    cells = max(2, round(size / grain))
    coarse = np.pad(random.standard_normal((cells, cells), dtype=np.float32), 2, mode="wrap")
    margin = round(2 * size / cells)
    side = size + 2 * margin
    smooth = cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)
    return as_plane(smooth[margin:-margin, margin:-margin])


def polar(size: int) -> tuple[Plane, Plane]:
    """Return each pixel's distance from the middle, and its degrees clockwise from the top."""
    right, down = _offsets(size, 0, 0)
    return as_plane(np.sqrt(right**2 + down**2)), as_plane(np.degrees(np.arctan2(right, -down)))


def oval(size: int, x: float, y: float, radii: tuple[float, float], turn_rad: float) -> Plane:
    """Return 0 at an ellipse's centre and 1 on its outline. x and y count from the middle."""
    right, down = _offsets(size, x, y)
    cos, sin = np.float32(np.cos(turn_rad)), np.float32(np.sin(turn_rad))
    along, across = (right * cos + down * sin) / radii[0], (down * cos - right * sin) / radii[1]
    return as_plane(np.sqrt(along**2 + across**2))


def _offsets(size: int, x: float, y: float) -> tuple[Plane, Plane]:
    axis = np.arange(size, dtype=np.float32) - (size - 1) / 2
    return axis - np.float32(x), axis[:, None] - np.float32(y)


# Tissue


def tint(random: Generator, colour: ArrayLike, spread: float = 5) -> Plane:
    """Return a colour near the given one."""
    return as_plane(
        as_plane(colour) * random.uniform(0.95, 1.05) + random.uniform(-spread, spread, 3)
    )


def blend(canvas: Canvas, colour: ArrayLike, opacity: ArrayLike) -> Canvas:
    """Lay a colour, or another canvas, over a canvas."""
    layer = as_plane(colour)
    if layer.ndim == 1:
        layer = np.tile(layer, (canvas.shape[1], 1))[None].repeat(len(canvas), axis=0)
    weight = as_plane(opacity)
    return as_plane(cv2.blendLinear(layer, canvas, weight, 1 - weight))


def shade(canvas: Canvas, gain: ArrayLike) -> Canvas:
    return as_plane(canvas * cv2.cvtColor(as_plane(gain), cv2.COLOR_GRAY2RGB))


def relief(random: Generator, size: int) -> Plane:
    """Return the gain that gives tissue its mottle and its fine texture."""
    strength = random.uniform(0.8, 1.3)
    layers = ((70, 0.04), (18, 0.022), (6, 0.02), (2.5, 0.022))
    return as_plane(1 + strength * sum(gain * noise(random, size, grain) for grain, gain in layers))


def flesh(random: Generator, size: int, colour: ArrayLike, flush: ArrayLike) -> Canvas:
    """Return tissue of one colour, with patches of another."""
    plain = np.full((size, size, 3), tint(random, colour), dtype=np.float32)
    return blend(plain, tint(random, flush), ramp(noise(random, size, 55), -1.2, 2.2))


def vessels(random: Generator, size: int, count: int) -> Plane:
    """Return the opacity of thin, wandering, forking lines."""
    lines = np.zeros((size, size), np.uint8)
    for _ in range(count):
        start, course = random.uniform(0, size, 2), random.uniform(0, 2 * np.pi)
        for steps in (22, 12, 8):
            courses = course + np.cumsum(random.normal(0, 0.35, steps))
            path = start + np.cumsum(3 * np.stack([np.cos(courses), np.sin(courses)], 1), 0)
            points = [np.round(path).astype(np.int32)]
            cv2.polylines(lines, points, False, (random.uniform(120, 255),), 1, cv2.LINE_AA)
            start, course = path[steps // 2], course + random.choice([-0.9, 0.9])
    return blur(lines / 255, 0.6)


def glints(random: Generator, size: int, clusters: int) -> Plane:
    """Return the opacity of the lamp's reflections in wet tissue: small, sharp and clustered."""
    spots = np.zeros((size, size), np.uint8)
    for middle in random.uniform(0, size, (clusters, 2)):
        turn_deg = random.uniform(0, 180)
        for x, y in middle + random.normal(0, 9, (random.integers(2, 7), 2)):
            axes = random.uniform(1, 7), random.uniform(1, 3)
            cv2.ellipse(spots, ((x, y), axes, turn_deg), (255,), -1, cv2.LINE_AA)
    return blur(spots / 255, 0.6)


# Props


def draw_rod(
    picture: Picture, start: ArrayLike, end: ArrayLike, width: float, colour: ArrayLike
) -> None:
    """Draw a cylinder with round ends, brightest along its axis."""
    first, last = (np.round(as_plane(p) * 2**_SUBPIXEL_BITS).astype(int) for p in (start, end))
    for share, gain in ((1, 0.65), (0.72, 0.85), (0.42, 1), (0.12, 1.25)):
        lit = np.minimum(as_plane(colour) * gain, 255).tolist()
        thickness = max(1, round(width * share))
        cv2.line(picture, tuple(first), tuple(last), lit, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


@dataclass(frozen=True)
class Sprite:
    """Holds a small square picture with its opacity, which moves over a scene."""

    canvas: Canvas
    opacity: Plane

    def paste(self, picture: Picture, at: ArrayLike) -> None:
        """Lay it on a picture, with its middle at the pixel `at`."""
        size = len(self.opacity)
        left, top = np.round(as_plane(at) - size / 2).astype(int)
        under = picture[max(top, 0) : max(top + size, 0), max(left, 0) : max(left + size, 0)]
        if under.size:
            rows, columns = under.shape[:2]
            part = np.s_[
                max(-top, 0) : max(-top, 0) + rows, max(-left, 0) : max(-left, 0) + columns
            ]
            under[:] = to_picture(blend(as_plane(under), self.canvas[part], self.opacity[part]))


# The scope


class SmoothMotion:
    """Wanders smoothly over time in two directions, each within ±1."""

    def __init__(self, random: Generator, period_s: float) -> None:
        self._rates = 2 * np.pi / period_s * random.uniform(0.7, 1.4, (2, 3)) * (1, 1.7, 2.9)
        self._phases = random.uniform(0, 2 * np.pi, (2, 3))

    def __call__(self, time_s: float) -> NDArray[np.float64]:
        return np.asarray(np.sin(self._rates * time_s + self._phases) @ (0.6, 0.28, 0.12))


class Camera:
    """Turns a scene into a picture, with one scope's lamp, white balance and sensor noise."""

    def __init__(self, random: Generator, falloff: float, aperture: ArrayLike = 1) -> None:
        self._balance = random.uniform(0.82, 1.12) * random.uniform(0.96, 1.04, 3)
        self._beam = random.uniform(-35, 35, 2)
        self._falloff = falloff * random.uniform(0.7, 1.3)
        self._flicker = SmoothMotion(random, 6)
        self._noise_gain = random.uniform(0.06, 0.12)
        self._aperture = aperture

    def expose(self, scene: Picture, time_s: float) -> Picture:
        gain = (1 + 0.03 * self._flicker(time_s)[0]) / _UNIT_GAIN
        top, left = divmod(round(time_s * 1000) * 977 % _GRAIN_SLACK**2, _GRAIN_SLACK)
        grain = _grain()[top : top + HEIGHT, left : left + WIDTH]
        noisy = cv2.addWeighted(scene, 1, grain, self._noise_gain, -128 * self._noise_gain)
        return np.asarray(cv2.multiply(noisy, self._light, scale=gain), np.uint8)

    @cached_property
    def _light(self) -> Picture:
        off_beam = np.hypot(ACROSS - self._beam[0], DOWN - self._beam[1]) / (WIDTH / 2)
        light = (1 - self._falloff * ramp(off_beam, 0.2, 1.3)) * as_plane(self._aperture)
        return to_picture(as_plane(_UNIT_GAIN * light[..., None] * self._balance))


def round_aperture(radius: float) -> Plane:
    return ramp(np.hypot(ACROSS, DOWN), radius + 1, radius - 1)


def octagonal_aperture(half_width: float, half_height: float, corner: float) -> Plane:
    beyond_side, beyond_top = abs(ACROSS) - half_width, abs(DOWN) - half_height
    beyond = np.maximum(np.maximum(beyond_side, beyond_top), beyond_side + beyond_top + corner)
    return ramp(beyond, 1, -1)


def view(scene: Picture, at: ArrayLike, zoom: float = 1, turn_deg: float = 0) -> Picture:
    """Return the view of a square scene with its middle at the pixel `at`."""
    middle = (len(scene) - 1) / 2
    matrix = np.asarray(cv2.getRotationMatrix2D((middle, middle), turn_deg, zoom))
    matrix[:, 2] += np.asarray(at) - middle
    seen = cv2.warpAffine(scene, matrix, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)
    return np.asarray(seen, np.uint8)


@cache
def _grain() -> Picture:
    shape = (HEIGHT + _GRAIN_SLACK, WIDTH + _GRAIN_SLACK, 3)
    return to_picture(as_plane(np.random.default_rng(0).normal(128, 16, shape)))
