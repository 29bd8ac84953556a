"""Defines pictures, boxes and frames, as every other module passes them, and their resizing."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_media.averaging import area_average, averages_faster

Picture = NDArray[np.uint8]
"""A picture has the shape rows × columns × RGB."""

Mask = NDArray[np.bool_]
"""A mask has the shape rows × columns."""

Plane = NDArray[np.float32]
"""A plane holds one number for each pixel, in the shape rows × columns."""

Pixel = TypeVar("Pixel", bound=np.generic)


class Box(NamedTuple):
    """Locates a rectangle of pixels. `right` and `bottom` lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

    def union(self, other: "Box") -> "Box":
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def intersection(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def crop(self, pixels: NDArray[Pixel]) -> NDArray[Pixel]:
        return pixels[self.top : self.bottom, self.left : self.right]

    def rescaled(self, before: tuple[int, int], after: tuple[int, int]) -> "Box":
        """Return the box in a picture of another width and height, rounded outwards."""
        (width, height), across, down = after, after[0] / before[0], after[1] / before[1]
        right, bottom = math.ceil(self.right * across), math.ceil(self.bottom * down)
        left, top = int(self.left * across), int(self.top * down)
        return Box(left, top, min(right, width), min(bottom, height))


@dataclass(frozen=True)
class Frame:
    """Holds one timed picture as a model gets it."""

    time_s: float
    picture: Picture
    """It is upright, has square pixels, and is cropped to the scope's field of view."""
    box: Box
    """It locates `picture` in the upright picture before the crop."""
    fault: str | None = None
    """It says why the frame can't be assessed, such as "black"."""
    unreduced: Callable[[], "Frame"] | None = field(default=None, compare=False)
    whole_size: tuple[int, int] | None = None
    """This is the width and height of the picture before the crop."""

    def place_in_whole(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Turn x and y, as shares of the crop, into shares of the picture before the crop."""
        left, top, right, bottom = self.box
        pixels = points * (right - left, bottom - top) + (left, top)
        return np.asarray(pixels / (self.whole_size or (right, bottom)))

    def reduced(self, longest_side: int) -> "Frame":
        """Return a frame that is cheap to keep. Its box still refers to the whole picture."""
        height, width = self.picture.shape[:2]
        scale = min(longest_side / max(width, height), 1)
        size = max(round(scale * width), 1), max(round(scale * height), 1)
        return replace(self, picture=resize(self.picture, *size), unreduced=None)

    def in_full(self) -> "Frame":
        """Return the frame at the recording's own resolution, which may convert it again."""
        return self.unreduced() if self.unreduced else self


def is_features(picture: Picture) -> bool:
    """Tell whether precomputed features, as tokens × channels, stand in a picture's place."""
    return picture.ndim == 2 and picture.dtype.kind == "f"


def aspect_of(picture: Picture) -> float:
    """Return width over height. Features are taken to come from a square picture."""
    return 1 if is_features(picture) else picture.shape[1] / picture.shape[0]


def resize(pixels: NDArray[Pixel], width: int, height: int) -> NDArray[Pixel]:
    """Resize in the one way that training and serving share. The aspect ratio is not kept."""
    if averages_faster(pixels, width, height):
        return np.asarray(area_average(pixels, width, height), pixels.dtype)
    shrinks = width * height < pixels.shape[0] * pixels.shape[1]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    resized = cv2.resize(np.asarray(pixels), (width, height), interpolation=method)
    return np.asarray(resized, dtype=pixels.dtype)


def resize_mask(mask: Mask, width: int, height: int) -> Mask:
    """Mark the pixels that are more than half covered."""
    return resize(255 * mask.astype(np.uint8), width, height) > 127


def thumbnail(picture: Picture, width: int, height: int) -> Picture:
    """Return a small copy at a fixed cost: each of its pixels averages at most 4 × 4."""
    if picture.shape[0] >= 2 * height or picture.shape[1] >= 2 * width:
        doubled = cv2.resize(picture, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
        return resize(np.asarray(doubled, np.uint8), width, height)
    return np.asarray(
        cv2.resize(picture, (width, height), interpolation=cv2.INTER_LINEAR), np.uint8
    )
