"""Reduces a very large still as early as its format allows, before any copy of it is made."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

LARGEST_WHOLE_PIXELS = 30 * 10**6
"""A still up to this size keeps every pixel. It covers digital mammograms and most cameras."""
_MOST_REDUCED_PIXELS = 12 * 10**6
_STRIP_PIXELS = 2**20
_RESIZABLE = tuple(map(np.dtype, ("u1", "u2", "i2", "f4", "f8")))


def reduction_factor(width: int, height: int) -> int:
    """Return what a still's sides are divided by. JPEG decodes at powers of two directly."""
    factor = 1
    if width * height > LARGEST_WHOLE_PIXELS:
        while width * height > _MOST_REDUCED_PIXELS * factor**2:
            factor *= 2
    return factor


def reduce_samples(samples: NDArray[Any], factor: int) -> NDArray[Any]:
    """Average each square of `factor` samples a side, and keep their type."""
    if factor == 1:
        return samples
    height, width = samples.shape[:2]
    return reduce_strips(lambda top, bottom: samples[top:bottom], width, height, factor)


def reduce_strips(
    read: Callable[[int, int], NDArray[Any]], width: int, height: int, factor: int
) -> NDArray[Any]:
    """Reduce a picture whose rows `read` gives, with only a strip of it in hand at a time."""
    rows = factor * max(_STRIP_PIXELS // (factor * width), 1)
    strips = (read(top, min(top + rows, height)) for top in range(0, height, rows))
    return np.concatenate([_reduce_strip(strip, factor) for strip in strips])


def _reduce_strip(strip: NDArray[Any], factor: int) -> NDArray[Any]:
    size = -(-strip.shape[1] // factor), -(-strip.shape[0] // factor)
    samples = strip if strip.dtype in _RESIZABLE else strip.astype(np.float64)
    return cv2.resize(samples, size, interpolation=cv2.INTER_AREA).astype(strip.dtype, copy=False)
