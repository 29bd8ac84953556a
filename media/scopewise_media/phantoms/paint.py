"""Brushes for tissue. A field is rows × columns of floats; a canvas has RGB as well."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from scopewise_media.frame import Picture

Field = NDArray[np.float32]
Canvas = NDArray[np.float32]

GLINT = (255, 252, 250)
BLOOD = (140, 16, 26)


def field(values: ArrayLike) -> Field:
    return np.asarray(values, dtype=np.float32)


def to_picture(canvas: Canvas) -> Picture:
    return np.asarray(np.clip(canvas + 0.5, 0, 255), np.uint8)


def heading(angle_rad: float) -> NDArray[np.float64]:
    """A step of one pixel, as x and y."""
    return np.array([np.cos(angle_rad), np.sin(angle_rad)])


def blur(values: ArrayLike, sigma: float) -> Field:
    return field(cv2.GaussianBlur(field(values), (0, 0), sigma))


def ramp(values: ArrayLike, start: float, end: float) -> Field:
    """0 up to `start`, 1 from `end` on, and smooth in between. `end` may be the smaller."""
    share = np.clip((field(values) - start) / (end - start), 0, 1)
    return field(share * share * (3 - 2 * share))


def noise(random: Generator, size: int, grain: float) -> Field:
    """A square of smooth noise of about unit spread, which tiles. `grain` is in pixels."""
    cells = max(2, round(size / grain))
    coarse = np.pad(random.standard_normal((cells, cells), dtype=np.float32), 2, mode="wrap")
    margin = round(2 * size / cells)
    side = size + 2 * margin
    smooth = cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)
    return field(smooth[margin:-margin, margin:-margin])


def polar(size: int, x: float = 0, y: float = 0) -> tuple[Field, Field]:
    """Each pixel's distance from a point, and its bearing in degrees clockwise from the top.

    The point is measured from the square's middle.
    """
    axis = np.arange(size, dtype=np.float32) - (size - 1) / 2
    right, down = axis - np.float32(x), axis[:, None] - np.float32(y)
    return field(np.sqrt(right**2 + down**2)), field(np.degrees(np.arctan2(right, -down)))


def oval(size: int, x: float, y: float, radii: tuple[float, float], turn_rad: float) -> Field:
    """0 at an ellipse's centre and 1 on its outline. The centre is as for `polar`."""
    axis = np.arange(size, dtype=np.float32) - (size - 1) / 2
    right, down = axis - np.float32(x), axis[:, None] - np.float32(y)
    cos, sin = np.float32(np.cos(turn_rad)), np.float32(np.sin(turn_rad))
    along, across = (right * cos + down * sin) / radii[0], (down * cos - right * sin) / radii[1]
    return field(np.sqrt(along**2 + across**2))


def tint(random: Generator, colour: ArrayLike, spread: float = 5) -> Field:
    """A colour near the given one."""
    return field(field(colour) * random.uniform(0.95, 1.05) + random.uniform(-spread, spread, 3))


def coat(canvas: Canvas, colour: ArrayLike, opacity: ArrayLike) -> Canvas:
    """Lay a colour, or another canvas, over a canvas."""
    layer = field(colour)
    if layer.ndim == 1:
        layer = np.tile(layer, (canvas.shape[1], 1))[None].repeat(len(canvas), axis=0)
    weight = field(opacity)
    return field(cv2.blendLinear(layer, canvas, weight, 1 - weight))


def shade(canvas: Canvas, gain: ArrayLike) -> Canvas:
    return field(canvas * cv2.cvtColor(field(gain), cv2.COLOR_GRAY2RGB))


def relief(random: Generator, size: int) -> Field:
    """The gain that gives tissue its mottle and its fine texture."""
    strength = random.uniform(0.8, 1.3)
    layers = ((70, 0.04), (18, 0.022), (6, 0.02), (2.5, 0.022))
    return field(1 + strength * sum(gain * noise(random, size, grain) for grain, gain in layers))


def flesh(random: Generator, size: int, colour: ArrayLike, flush: ArrayLike) -> Canvas:
    """Tissue of one colour, with patches of another."""
    plain = np.full((size, size, 3), tint(random, colour), dtype=np.float32)
    return coat(plain, tint(random, flush), ramp(noise(random, size, 55), -1.2, 2.2))


def vessels(random: Generator, size: int, count: int) -> Field:
    """The opacity of thin, wandering, forking lines."""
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


def glints(random: Generator, size: int, clusters: int) -> Field:
    """The opacity of the lamp's reflections in wet tissue: small, sharp and in clusters."""
    spots = np.zeros((size, size), np.uint8)
    for middle in random.uniform(0, size, (clusters, 2)):
        turn_deg = random.uniform(0, 180)
        for x, y in middle + random.normal(0, 9, (random.integers(2, 7), 2)):
            axes = random.uniform(1, 7), random.uniform(1, 3)
            cv2.ellipse(spots, ((x, y), axes, turn_deg), (255,), -1, cv2.LINE_AA)
    return blur(spots / 255, 0.6)


STEEL = (150, 152, 158)
_SUBPIXEL_BITS = 3


def draw_rod(
    picture: Picture, start: ArrayLike, end: ArrayLike, width: float, colour: ArrayLike
) -> None:
    """A cylinder with round ends, brightest along its axis."""
    first, last = (np.round(field(p) * 2**_SUBPIXEL_BITS).astype(int) for p in (start, end))
    for share, gain in ((1, 0.65), (0.72, 0.85), (0.42, 1), (0.12, 1.25)):
        lit = np.minimum(field(colour) * gain, 255).tolist()
        thickness = max(1, round(width * share))
        cv2.line(picture, tuple(first), tuple(last), lit, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


@dataclass(frozen=True)
class Cutout:
    """A small square of paint."""

    canvas: Canvas
    opacity: Field

    def paste(self, picture: Picture, at: ArrayLike) -> None:
        """Lay it on a picture, with its middle at the pixel `at`."""
        size = len(self.opacity)
        left, top = np.round(field(at) - size / 2).astype(int)
        under = picture[max(top, 0) : max(top + size, 0), max(left, 0) : max(left + size, 0)]
        if under.size:
            rows, columns = under.shape[:2]
            part = np.s_[
                max(-top, 0) : max(-top, 0) + rows, max(-left, 0) : max(-left, 0) + columns
            ]
            under[:] = to_picture(coat(field(under), self.canvas[part], self.opacity[part]))
