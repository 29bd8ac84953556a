"""Describes a mask's masses by their boxes, which is all that most datasets know of them."""

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_media.frame import Mask

MOST_MASSES = 8


def ellipses_of(mask: Mask) -> NDArray[np.float32]:
    """Return x, y and the two radii of the box of each of a mask's areas, the largest first."""
    stats = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]
    corners, sizes = np.split(stats[np.argsort(-stats[:, 4])][:MOST_MASSES, :4], 2, 1)
    return np.asarray(np.hstack([corners + sizes / 2, sizes / 2]), np.float32)


def mass_at(point: NDArray[np.float64], ellipses: NDArray[np.float32]) -> int | None:
    """Return the number of the first mass in whose box a point lies."""
    inside = (abs(point - ellipses[:, :2]) <= ellipses[:, 2:]).all(1)
    return int(inside.argmax()) if inside.any() else None
