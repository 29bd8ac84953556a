"""One random change of viewpoint and colour, applied alike to pictures, masks, points and hours."""

import zlib
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_media.clock import HOURS
from scopewise_media.frame import Box, Picture, Pixel
from scopewise_training.clutter import blurred, bordered, overlaid
from scopewise_training.datasets.cases import Case
from scopewise_training.settings import AugmentationSettings


@dataclass(frozen=True)
class View:
    """The default changes nothing."""

    kept: float = 1
    corner: tuple[float, float] = (0, 0)
    mirrored: bool = False
    turns: int = 0
    """Anticlockwise quarter turns."""
    gains: tuple[float, ...] = (1, 1, 1)
    gamma: float = 1
    saturation: float = 1
    blur: float = 0
    clutter: float = 0
    """As in the settings. Which pictures get them depends on their pixels alone."""

    @classmethod
    def all_of(cls, case: Case, settings: AugmentationSettings, count: int) -> list["View"]:
        """They depend on the case alone, so that runs with other seeds can share a cache."""
        rng = np.random.default_rng(zlib.crc32(case.fingerprint.encode()))
        return [cls(), *(cls._draw(number, settings, rng) for number in range(1, count))]

    @classmethod
    def _draw(cls, number: int, settings: AugmentationSettings, rng: np.random.Generator) -> "View":
        kept = rng.uniform(settings.zoom, 1)
        gains = np.exp(settings.colour * (rng.normal() + rng.normal(size=3) / 2))
        return cls(
            kept=kept,
            corner=(rng.uniform(0, 1 - kept), rng.uniform(0, 1 - kept)),
            mirrored=settings.mirror and number % 2 == 1,
            turns=int(rng.integers(4)) if settings.turns else 0,
            gains=tuple(gains.tolist()),
            gamma=float(np.exp(settings.colour * rng.normal())),
            saturation=float(np.exp(1.5 * settings.colour * rng.normal())),
            blur=settings.blur,
            clutter=settings.clutter,
        )

    def picture(self, picture: Picture) -> Picture:
        levels = 255 * (np.arange(256)[:, None, None] / 255) ** self.gamma * self.gains
        table = np.rint(levels).clip(0, 255).astype(np.uint8)
        changed = np.asarray(cv2.LUT(self.move(picture), table), np.uint8)
        if self.saturation != 1:
            grey = cv2.cvtColor(cv2.cvtColor(changed, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
            mixed = cv2.addWeighted(changed, self.saturation, grey, 1 - self.saturation, 0)
            changed = np.asarray(mixed, np.uint8)
        rng = np.random.default_rng(zlib.crc32(changed[::16, ::16].tobytes()))
        for share, spoil in (
            (self.blur, blurred),
            (self.clutter, bordered),
            (self.clutter, overlaid),
        ):
            if rng.random() < share:
                changed = spoil(changed, rng)
        return changed

    def move(self, pixels: NDArray[Pixel]) -> NDArray[Pixel]:
        (height, width), (x, y) = pixels.shape[:2], self.corner
        edges = (x * width, y * height, (x + self.kept) * width, (y + self.kept) * height)
        pixels = Box(*map(round, edges)).crop(pixels)
        return np.ascontiguousarray(np.rot90(pixels[:, :: -1 if self.mirrored else 1], self.turns))

    def point(self, point: tuple[float, float]) -> tuple[float, float]:
        x, y = ((share - edge) / self.kept for share, edge in zip(point, self.corner, strict=True))
        if self.mirrored:
            x = 1 - x
        for _ in range(self.turns):
            x, y = y, 1 - x
        return x, y

    def hour(self, hour: int) -> int:
        return ((-hour if self.mirrored else hour) - self.turns * HOURS // 4 - 1) % HOURS + 1
