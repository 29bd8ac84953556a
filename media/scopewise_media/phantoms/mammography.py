"""A pair of mammograms, with a mass on known sides."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
from numpy.random import Generator

from scopewise_media.frame import Mask, Picture
from scopewise_media.phantoms import paint
from scopewise_media.phantoms.base import Patient
from scopewise_media.phantoms.paint import Field
from scopewise_schemas.base import Side
from scopewise_schemas.results import SideScore

ROWS = 320
COLUMNS = 256

_X = np.arange(COLUMNS, dtype=np.float32)
_Y = np.arange(ROWS, dtype=np.float32)[:, None]


@dataclass(frozen=True)
class Breast:
    reach: float
    """From the chest wall to the nipple, in pixels as are the next two."""
    half_height: float
    middle: float
    droop: float
    glandular: float
    """0 for a fatty breast, 1 for a dense one."""
    oblique: bool

    @classmethod
    def of_some_patient(cls, random: Generator) -> Self:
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

    def placed_again(self, random: Generator) -> Self:
        """No two breasts lie quite alike on the detector."""
        return replace(
            self,
            reach=self.reach * random.uniform(0.97, 1.03),
            half_height=self.half_height * random.uniform(0.98, 1.02),
            middle=self.middle + random.uniform(-4, 4),
        )

    def somewhere(self, random: Generator) -> tuple[float, float]:
        """A point well inside."""
        depth, angle = random.uniform((0.32, -1.0), (0.68, 1.0))
        x = depth * np.cos(angle) * self.reach
        return x, self.middle + self.droop * x + depth * np.sin(angle) * self.half_height

    def paint(self, random: Generator, glands: Field) -> Field:
        """Healthy tissue. `glands` is the pattern that a patient's two breasts share."""
        across = (_Y - self.middle - self.droop * _X) / self.half_height
        radius = np.sqrt((_X / self.reach) ** 2 + across**2)
        thickness = paint.ramp(radius, 1.01, 0.98) * (0.4 + 0.6 * paint.ramp(radius, 1, 0.75))
        cone = paint.ramp(np.hypot(_X / self.reach - 0.5, 0.8 * across), 0.6, 0.15)
        pattern = paint.ramp(0.85 * glands + 0.4 * paint_glands(random), -1.6, 1.8)
        tissue = 0.3 + cone * pattern * (0.1 + 0.24 * self.glandular) + 0.014 * _noise(random, 3)
        tissue += 0.06 * paint.vessels(random, ROWS, 6)[:, :COLUMNS] + self._benign_things(random)
        nipple = _disc(self.reach, self.middle + self.droop * self.reach, 7)
        density = np.maximum(thickness * tissue, 0.2 * nipple)
        if self.oblique:
            slope = _X / (0.36 * self.reach) + _Y / (self.middle + 0.3 * self.half_height)
            density = np.maximum(density, 0.27 * paint.ramp(slope, 1.45, 1.1))
            density += 0.25 * paint.ramp(slope, 1.03, 0.9)
        return paint.field(density)

    def _benign_things(self, random: Generator) -> Field:
        """Faint, smooth cysts and coarse, bright calcifications."""
        density = np.zeros((ROWS, COLUMNS), np.float32)
        for radii, strengths in (((5, 10), (0.06, 0.13)), ((1.2, 2.4), (0.3, 0.5))):
            for _ in range(random.integers(0, 4)):
                disc = _disc(*self.somewhere(random), random.uniform(*radii))
                density = np.maximum(density, random.uniform(*strengths) * disc)
        return density


def paint_glands(random: Generator) -> Field:
    return paint.field(sum(gain * _noise(random, grain) for grain, gain in ((34, 0.7), (9, 0.6))))


def paint_mass(random: Generator, breast: Breast) -> Field:
    """The opacity of a lobed mass with spicules."""
    centre = np.array(breast.somewhere(random))
    radius = breast.reach * random.uniform(0.075, 0.115)
    shape = np.zeros((ROWS, COLUMNS), np.uint8)
    for angle in random.uniform(0, 2 * np.pi, 14):
        tip = centre + radius * random.uniform(1.4, 2.1) * paint.heading(angle)
        cv2.polylines(shape, [np.array([centre, tip], np.int32)], False, (130,), 1, cv2.LINE_AA)
    for x, y in centre + radius * random.uniform(-0.4, 0.4, (5, 2)):
        cv2.circle(shape, (round(x), round(y)), round(0.75 * radius), (255,), -1, cv2.LINE_AA)
    return paint.blur(shape / np.float32(255), 1.5)


def _noise(random: Generator, grain: float) -> Field:
    return paint.noise(random, ROWS, grain)[:, :COLUMNS]


def _disc(x: float, y: float, radius: float) -> Field:
    squared = (_X - np.float32(x)) ** 2 + (_Y - np.float32(y)) ** 2
    return paint.ramp(squared, 1.4 * radius**2, 0.6 * radius**2)


_BOTH_SIDES_SHARE = 0.08


class MammographyPhantom(Patient):
    """One view of each breast. A seed's healthy pair lacks the masses, nothing else."""

    def __init__(self, seed: int, healthy: bool = False) -> None:
        super().__init__(seed)
        random = self._random("mammography")
        breast = Breast.of_some_patient(random)
        self._breasts = {side: breast.placed_again(random) for side in Side}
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
        levels = paint.field(self._black + gain * np.clip(density, 0, 1) ** self._gamma + grain)
        picture = paint.to_picture(np.repeat(self._hang(levels, side)[..., None], 3, axis=2))
        self._label(picture, side)
        return picture

    def truth(self) -> dict[str, Any]:
        scores = (SideScore(side=side, probability=float(self.has_lesion(side))) for side in Side)
        return {"sides": [score.model_dump(mode="json") for score in scores]}

    @cached_property
    def _glands(self) -> Field:
        return paint_glands(self._random("glands"))

    def _mass(self, side: Side) -> Field:
        if not self.has_lesion(side):
            return np.zeros((ROWS, COLUMNS), np.float32)
        return paint_mass(self._random(f"{side} mass"), self._breasts[side])

    def _hang(self, values: Field, side: Side) -> Field:
        """Mammograms hang back to back: the right breast has its chest wall on the right."""
        return values[:, ::-1] if side == Side.RIGHT else values

    def _label(self, picture: Picture, side: Side) -> None:
        text = f"{side[0].upper()} {'MLO' if self._breasts[side].oblique else 'CC'}"
        corner = (8 if side == Side.RIGHT else COLUMNS - 54, 20)
        cv2.putText(
            picture, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.45, (235,) * 3, 1, cv2.LINE_AA
        )
