"""Pictures and frames, as every other module passes them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint8]
"""Rows × columns × RGB."""

Mask = NDArray[np.bool_]
"""Rows × columns."""

Pixel = TypeVar("Pixel", bound=np.generic)


class Box(NamedTuple):
    """A rectangle of pixels. `right` and `bottom` lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    def crop(self, pixels: NDArray[Pixel]) -> NDArray[Pixel]:
        return pixels[self.top : self.bottom, self.left : self.right]

    def rescaled(self, before: tuple[int, int], after: tuple[int, int]) -> "Box":
        """The box in a picture of another width and height. It loses nothing to rounding."""
        (width, height), across, down = after, after[0] / before[0], after[1] / before[1]
        right, bottom = math.ceil(self.right * across), math.ceil(self.bottom * down)
        left, top = int(self.left * across), int(self.top * down)
        return Box(left, top, min(right, width), min(bottom, height))


@dataclass(frozen=True)
class Frame:
    time_s: float
    picture: Picture
    """Upright, with square pixels, cropped to the scope's field of view."""
    box: Box
    """Where `picture` lies in the upright picture before the crop."""
    fault: str | None = None
    """Why the frame can't be assessed, such as "black"."""
    unreduced: Callable[[], "Frame"] | None = field(default=None, compare=False)

    def in_full(self) -> "Frame":
        """At the recording's own resolution, which may take a second conversion."""
        return self.unreduced() if self.unreduced else self


def resize(pixels: NDArray[Pixel], width: int, height: int) -> NDArray[Pixel]:
    """The one resampling that training and serving share. It does not keep the aspect ratio."""
    shrinks = width * height < pixels.shape[0] * pixels.shape[1]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    resized = cv2.resize(np.asarray(pixels), (width, height), interpolation=method)
    return np.asarray(resized, dtype=pixels.dtype)


def thumbnail(picture: Picture, width: int, height: int) -> Picture:
    """Averages at most 4 × 4 pixels for each one that it returns."""
    if picture.shape[0] >= 2 * height or picture.shape[1] >= 2 * width:
        doubled = cv2.resize(picture, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
        return resize(np.asarray(doubled, np.uint8), width, height)
    return np.asarray(
        cv2.resize(picture, (width, height), interpolation=cv2.INTER_LINEAR), np.uint8
    )
