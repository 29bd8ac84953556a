"""Crops a mammogram to the breast, and draws pairs of mammograms with a mass on known sides.

A mammogram is no scope's picture, so it is cropped and checked by rules of its own.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from scopewise_media.frame import (
    Box,
    Frame,
    Mask,
    Picture,
    Plane,
    is_features,
    resize,
    resize_mask,
    thumbnail,
)
from scopewise_media.shortage import reporting_shortage
from scopewise_media.stills import encode_png
from scopewise_media.tasks import rendering
from scopewise_media.tasks.base import BasePhantom, MediaTask
from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError
from scopewise_schemas.results import SideScore

Grey = NDArray[np.uint8]

THUMBNAIL_SIDE = 192
"""The breast is found on a thumbnail with this longer side. The widths below are its pixels."""
THINNEST_TISSUE = 7
"""Lettering, tape and a scanner's lines are thinner than this."""
MARGIN = 4
"""This margin keeps the skin and the nipple, which are too faint or too thin to be found."""
SATURATED = 240
LEAST_AIR = 0.13
"""At least this share of a mammogram is dark. An inverted one or a grey photograph has less."""
LEAST_LEAN = 0.2
"""A half ellipse leans by 0.5, a scope's round picture by nothing."""

# A phantom's picture has this size.
ROWS = 320
COLUMNS = 256
_BOTH_SIDES_SHARE = 0.08

_X = np.arange(COLUMNS, dtype=np.float32)
_Y = np.arange(ROWS, dtype=np.float32)[:, None]


# The crop


@reporting_shortage()
def crop_mammogram(picture: Picture, time_s: float) -> Frame:
    """Check a mammogram, crop it to the breast and erase labels beside it, without mirroring."""
    height, width = picture.shape[:2]
    parts = _BreastSegmentation(picture)
    if fault := parts.fault():
        return Frame(time_s, picture, Box(0, 0, width, height), fault)
    kept = _dilate(parts.breast, MARGIN) & ~parts.border
    box = _bounds(kept, width, height)
    cropped = box.crop(picture).copy()
    labels = _dilate(parts.lit & ~kept, 2) & ~kept
    if labels.any():
        full_size = resize(labels.astype(np.uint8), width, height)
        cropped[box.crop(full_size) > 0] = parts.background
    return Frame(time_s, cropped, box, whole_size=(width, height))


def chest_is_on_the_right(picture: Picture) -> bool:
    """Return whether to mirror the picture, since models see every chest wall on the left."""
    return not is_features(picture) and _BreastSegmentation(picture).lean > 0


def breast_tissue(picture: Picture) -> Mask:
    """Mark the breast, without the air, the labels and the film's rims."""
    return resize_mask(_BreastSegmentation(picture).breast, picture.shape[1], picture.shape[0])


class _BreastSegmentation:
    """Parts a picture's thumbnail into background, border, breast and other lit things."""

    def __init__(self, picture: Picture) -> None:
        scale = THUMBNAIL_SIDE / max(picture.shape[:2])
        height, width = (max(round(scale * side), 1) for side in picture.shape[:2])
        self._colours = thumbnail(picture, width, height)
        self._grey = np.asarray(cv2.cvtColor(self._colours, cv2.COLOR_RGB2GRAY), np.uint8)
        self.border = _white_border(self._grey)
        self.background = _background(self._grey)
        brightest = np.quantile(np.where(self.border, 0, self._grey), 0.98)
        self.lit: Mask = self._grey > self.background + max(0.05 * (brightest - self.background), 4)
        self.breast = _largest_component(self.lit & ~self.border)

    @property
    def lean(self) -> float:
        """Return how much taller the breast is at its right end than at its left, from -1 to 1.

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
        if (tissue > SATURATED).mean() > 0.6:
            return "overexposed"
        return "blank" if tissue.std() < 2.5 else None


def _background(grey: Grey) -> int:
    """Return the level of the air. A film's fog is lighter than the pure black of its padding."""
    padding = (grey.max(axis=0) == 0) | (grey.max(axis=1) == 0)[:, None]
    film = grey[~padding]
    return int(np.quantile(film, 0.05)) if film.size else 0


def _white_border(grey: Grey) -> Mask:
    """Mark a scanned film's clear rims: saturated rows and columns that run in from an edge."""
    saturated = grey > SATURATED
    rows, columns = (_from_the_ends(saturated.mean(axis=axis) > 0.9) for axis in (1, 0))
    return _dilate(rows[:, None] | columns, 1)


def _from_the_ends(flags: Mask) -> Mask:
    leading, trailing = (np.logical_and.accumulate(order) for order in (flags, flags[::-1]))
    return leading | trailing[::-1]


def _largest_component(lit: Mask) -> Mask:
    solid = cv2.morphologyEx(
        lit.astype(np.uint8), cv2.MORPH_OPEN, _round_kernel(THINNEST_TISSUE), borderValue=(0,)
    )
    count, components, stats, _ = cv2.connectedComponentsWithStats(solid)
    if count == 1:
        return np.zeros_like(lit)
    largest: Mask = components == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    return largest


def _dilate(mask: Mask, pixels: int) -> Mask:
    return np.asarray(cv2.dilate(mask.astype(np.uint8), _round_kernel(2 * pixels + 1)), bool)


def _round_kernel(diameter: int) -> Grey:
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter)), np.uint8)


def _bounds(mask: Mask, width: int, height: int) -> Box:
    """Return the mask's bounding box, in a picture of this size."""
    left, top, wide, tall = cv2.boundingRect(mask.astype(np.uint8))
    rows, columns = mask.shape
    return Box(
        left * width // columns,
        top * height // rows,
        math.ceil((left + wide) * width / columns),
        math.ceil((top + tall) * height / rows),
    )


# The phantom


@dataclass(frozen=True)
class _BreastShape:
    """Paints a breast as X-rays see it, with its chest wall on the left and densities of 0 to 1."""

    reach: float
    """It runs from the chest wall to the nipple, and is in pixels, as the next two are."""
    half_height: float
    middle: float
    droop: float
    glandular: float
    """It is 0 for a fatty breast, and 1 for a dense one."""
    oblique: bool

    @classmethod
    def sample(cls, random: Generator) -> Self:
        oblique = bool(random.random() < 0.5)
        size = random.uniform(0.72, 1)
        return cls(
            reach=size * random.uniform(175, 215),
            half_height=size * random.uniform(130, 148),
            middle=ROWS / 2 - 12 * oblique + random.uniform(-6, 6),
            droop=random.uniform(0.12, 0.26) if oblique else random.uniform(-0.05, 0.05),
            glandular=random.uniform(0.1, 1),
            oblique=oblique,
        )

    def jittered(self, random: Generator) -> Self:
        """Return a slightly changed shape, since no two breasts lie quite alike on the detector."""
        return replace(
            self,
            reach=self.reach * random.uniform(0.97, 1.03),
            half_height=self.half_height * random.uniform(0.98, 1.02),
            middle=self.middle + random.uniform(-4, 4),
        )

    def inner_point(self, random: Generator) -> tuple[float, float]:
        """Return a random point well inside the breast."""
        depth, angle = random.uniform((0.32, -1.0), (0.68, 1.0))
        x = depth * np.cos(angle) * self.reach
        return x, self.middle + self.droop * x + depth * np.sin(angle) * self.half_height

    def paint(self, random: Generator, glands: Plane) -> Plane:
        """Paint healthy tissue. `glands` is the pattern that a patient's two breasts share."""
        across = (_Y - self.middle - self.droop * _X) / self.half_height
        radius = np.sqrt((_X / self.reach) ** 2 + across**2)
        thickness = rendering.ramp(radius, 1.01, 0.98) * (
            0.4 + 0.6 * rendering.ramp(radius, 1, 0.75)
        )
        cone = rendering.ramp(np.hypot(_X / self.reach - 0.5, 0.8 * across), 0.6, 0.15)
        pattern = rendering.ramp(0.85 * glands + 0.4 * paint_glands(random), -1.6, 1.8)
        tissue = 0.3 + cone * pattern * (0.1 + 0.24 * self.glandular) + 0.014 * _noise(random, 3)
        tissue += 0.06 * rendering.vessels(random, ROWS, 6)[:, :COLUMNS] + self._benign_findings(
            random
        )
        nipple = _disc(self.reach, self.middle + self.droop * self.reach, 7)
        density = np.maximum(thickness * tissue, 0.2 * nipple)
        if self.oblique:
            slope = _X / (0.36 * self.reach) + _Y / (self.middle + 0.3 * self.half_height)
            density = np.maximum(density, 0.27 * rendering.ramp(slope, 1.45, 1.1))
            density += 0.25 * rendering.ramp(slope, 1.03, 0.9)
        return rendering.as_plane(density)

    def _benign_findings(self, random: Generator) -> Plane:
        """Paint faint, smooth cysts and coarse, bright calcifications."""
        density = np.zeros((ROWS, COLUMNS), np.float32)
        for radii, strengths in (((5, 10), (0.06, 0.13)), ((1.2, 2.4), (0.3, 0.5))):
            for _ in range(random.integers(0, 4)):
                disc = _disc(*self.inner_point(random), random.uniform(*radii))
                density = np.maximum(density, random.uniform(*strengths) * disc)
        return density


def paint_glands(random: Generator) -> Plane:
    return rendering.as_plane(
        sum(gain * _noise(random, grain) for grain, gain in ((34, 0.7), (9, 0.6)))
    )


def paint_mass(random: Generator, breast: _BreastShape) -> Plane:
    """Return the opacity of a lobed mass with spicules."""
    centre = np.array(breast.inner_point(random))
    radius = breast.reach * random.uniform(0.075, 0.115)
    shape = np.zeros((ROWS, COLUMNS), np.uint8)
    for angle in random.uniform(0, 2 * np.pi, 14):
        tip = centre + radius * random.uniform(1.4, 2.1) * rendering.heading(angle)
        cv2.polylines(shape, [np.array([centre, tip], np.int32)], False, (130,), 1, cv2.LINE_AA)
    for x, y in centre + radius * random.uniform(-0.4, 0.4, (5, 2)):
        cv2.circle(shape, (round(x), round(y)), round(0.75 * radius), (255,), -1, cv2.LINE_AA)
    return rendering.blur(shape / np.float32(255), 1.5)


def _noise(random: Generator, grain: float) -> Plane:
    return rendering.noise(random, ROWS, grain)[:, :COLUMNS]


def _disc(x: float, y: float, radius: float) -> Plane:
    squared = (_X - np.float32(x)) ** 2 + (_Y - np.float32(y)) ** 2
    return rendering.ramp(squared, 1.4 * radius**2, 0.6 * radius**2)


class MammographyPhantom(BasePhantom):
    """Draws one view of each breast. A seed's healthy pair lacks the masses, nothing else."""

    media_type = "image/png"

    def __init__(self, seed: int, healthy: bool = False) -> None:
        super().__init__(seed)
        random = self._random("mammography")
        breast = _BreastShape.sample(random)
        self._breasts = {side: breast.jittered(random) for side in Side}
        self._exposure, self._gamma = random.uniform((0.85, 0.85), (1.12, 1.2))
        self._black = random.uniform(0, 10)
        one_side = list(Side)[random.integers(2)]
        affected = set(Side) if random.random() < _BOTH_SIDES_SHARE else {one_side}
        self._affected = set() if healthy else affected

    def has_lesion(self, side: Side) -> bool:
        return side in self._affected

    def lesion_mask(self, side: Side) -> Mask:
        return np.ascontiguousarray(self._hang(self._mass(side), side) > 0.4)

    def picture_of(self, side: Side) -> Picture:
        random = self._random(f"{side} breast")
        density = self._breasts[side].paint(random, self._glands)
        density += random.uniform(0.6, 0.8) * self._mass(side) * (1 - density)
        gain = 255 * self._exposure * random.uniform(0.97, 1.03)
        grain = 1.5 * random.standard_normal(density.shape, dtype=np.float32)
        levels = rendering.as_plane(
            self._black + gain * np.clip(density, 0, 1) ** self._gamma + grain
        )
        picture = rendering.to_picture(np.repeat(self._hang(levels, side)[..., None], 3, axis=2))
        self._label(picture, side)
        return picture

    def truth(self) -> dict[str, Any]:
        scores = (SideScore(side=side, probability=float(self.has_lesion(side))) for side in Side)
        return {"sides": [score.model_dump(mode="json") for score in scores]}

    def save(self, path: Path) -> dict[str, Any]:
        """Write the left breast to the path, and the right one beside it."""
        if path.suffix.lower() != ".png":
            raise InputError("The mammography phantom is two stills: end the file's name in .png.")
        files = {Side.LEFT: path, Side.RIGHT: path.with_stem(f"{path.stem}-right")}
        for side, data in self.encode().items():
            files[side].write_bytes(data)
        return {**self.truth(), "files": files}

    def encode(self) -> Mapping[Side, bytes]:
        return {side: encode_png(self.picture_of(side)) for side in Side}

    @cached_property
    def _glands(self) -> Plane:
        return paint_glands(self._random("glands"))

    def _mass(self, side: Side) -> Plane:
        if not self.has_lesion(side):
            return np.zeros((ROWS, COLUMNS), np.float32)
        return paint_mass(self._random(f"{side} mass"), self._breasts[side])

    def _hang(self, values: Plane, side: Side) -> Plane:
        """Mirror the right breast, since mammograms hang back to back."""
        return values[:, ::-1] if side == Side.RIGHT else values

    def _label(self, picture: Picture, side: Side) -> None:
        text = f"{side[0].upper()} {'MLO' if self._breasts[side].oblique else 'CC'}"
        corner = (8 if side == Side.RIGHT else COLUMNS - 54, 20)
        cv2.putText(
            picture, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.45, (235,) * 3, 1, cv2.LINE_AA
        )


# Seed 7 is one of the few that the phantom model finds out of distribution.
TASK = MediaTask(MammographyPhantom, crop=crop_mammogram, demo_seed=8)
