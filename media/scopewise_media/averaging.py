"""Shrinks a video's frame as OpenCV's `INTER_AREA` does, in under half the time.

OpenCV averages along each row one sample at a time. Here, whole rows are averaged at once, and then
whole columns. Only a mean that lies halfway between two levels may be rounded the other way.
"""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_FEWEST_PIXELS, _MOST_PIXELS = 200_000, 2_500_000
"""A smaller picture is quick anyway, and a larger one would take much memory as floats."""
_LONGEST_SIDE = 2048


def averages_faster(pixels: NDArray[Any], width: int, height: int) -> bool:
    rows, columns = pixels.shape[:2]
    is_frame = pixels.dtype == np.uint8 and pixels.shape[2:] == (3,)
    is_frame &= _FEWEST_PIXELS <= rows * columns <= _MOST_PIXELS
    shrinks = width < columns <= _LONGEST_SIDE and height < rows <= _LONGEST_SIDE
    # OpenCV has a fast way of its own for whole ratios.
    return is_frame and shrinks and bool(columns % width or rows % height)


def area_average(picture: NDArray[Any], width: int, height: int) -> NDArray[np.uint8]:
    levels = picture.astype(np.float32)
    for length in (height, width):
        rows = _weights(len(levels), length) @ levels.reshape(len(levels), -1)
        levels = np.asarray(cv2.transpose(rows.reshape(length, -1, 3)), np.float32)
    return np.asarray(cv2.convertScaleAbs(levels), np.uint8)


@lru_cache(128)
def _weights(before: int, after: int) -> Any:
    """Return a sparse matrix of the share that each old row has in each new one."""
    from scipy.sparse import csr_array

    edges = np.union1d(np.arange(before + 1) * after, np.arange(after + 1) * before)
    places = edges[:-1] // before, edges[:-1] // after
    return csr_array(((np.diff(edges) / before).astype(np.float32), places), (after, before))
