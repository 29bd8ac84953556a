"""Between a feature map's cells, clock hours and biopsy sites."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from scopewise_inference.sessions import Floats
from scopewise_media.clock import DEGREES_PER_HOUR, HOURS, Dial

MAX_BIOPSIES = 4
VALLEY = 0.1
"""Two peaks are separate areas only if the probability falls by this much between them."""
SUBSAMPLES = 8


def sector_weights(dial: Dial, aspect: float, grid: int) -> Floats:
    """Hours × cells: each cell's share of each hour's sector. `aspect` is width over height."""
    side = grid * SUBSAMPLES
    hours = dial.hour_map(side, side, pixel_aspect=aspect)
    inside = hours == np.arange(1, HOURS + 1)[:, None, None]
    weights = inside.reshape(HOURS, grid, SUBSAMPLES, grid, SUBSAMPLES).sum((2, 4), np.float32)
    # With the centre on an edge, some sectors lie outside the picture. They get the centre's cell.
    column, row = (min(int(share * grid), grid - 1) for share in dial.centre)
    weights[:, row, column] += 1e-3
    shares: Floats = (weights / weights.sum((1, 2), keepdims=True)).reshape(HOURS, -1)
    return shares


def upright(dial: Dial) -> tuple[Dial, list[int]]:
    """A clockwise dial with the same sectors and 12 nearest the top, as a model is trained.

    Also gives, for hours 1 to 12 of `dial`, the index of that sector on the new one.
    """
    turns = round(dial.rotation_deg / DEGREES_PER_HOUR)
    sense = -1 if dial.mirrored else 1
    order = [(turns + sense * hour - 1) % HOURS for hour in range(1, HOURS + 1)]
    return Dial(dial.centre, dial.rotation_deg - turns * DEGREES_PER_HOUR), order


def biopsy_hours(probabilities: Sequence[float], threshold: float) -> list[int]:
    """The peak hour of each separate suspicious area, the most suspicious first."""
    # Ties go to the earlier hour, so that a plateau has one peak.
    ring = np.asarray(probabilities, np.float64) - 1e-9 * np.arange(HOURS)
    peaks = np.flatnonzero((ring > np.roll(ring, 1)) & (ring > np.roll(ring, -1)))
    separate = [
        index
        for index in peaks.tolist()
        if index == ring.argmax() or prominence(ring.tolist(), index) >= VALLEY
    ]
    suspicious = [index for index in separate if probabilities[index] >= threshold]
    return [index + 1 for index in sorted(suspicious, key=lambda i: -ring[i])[:MAX_BIOPSIES]]


def prominence(ring: list[float], peak: int) -> float:
    """The least descent from a peak to higher ground. SciPy's would add a second to every start."""
    height, onward = ring[peak], ring[peak + 1 :] + ring[:peak]
    ways = (takewhile(lambda level: level <= height, way) for way in (onward, onward[::-1]))
    return height - max(map(min, ways))
