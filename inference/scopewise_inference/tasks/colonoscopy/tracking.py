"""Turns a detector's maps into outlined lesions, and follows each from frame to frame."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from scopewise_inference.runtime import Floats
from scopewise_media.outlines import Points, trace

Item = TypeVar("Item")
Corners = tuple[float, float, float, float]

SIDE = 224
"""Outlines are traced on a square of this side."""
POINTS = 40
MOST_LESIONS = 4
LEAST_PIXELS = 12
"""An area smaller than this on that square is a speck, unless it is the best there is."""
STEADYING_S = 0.05
"""Maps are averaged over about this long. At 25 frames a second, that stops outlines shaking."""
FOLLOWED_FOR_S = 2.0
"""A lesion that shows again within this time, and near its last place, is the same one."""
NEAR = 0.1
"""Two boxes are near if the gap between them is at most this share of the picture."""
REACH = 3
"""Smoothing looks this many standard deviations ahead and back."""


class Candidate(NamedTuple):
    """Holds one area of the mask, and how far its logit lies below the frame's."""

    outline: Points
    """Its points are shares of the cropped frame."""
    shortfall: float


def find_candidates(mask: Floats, presence: Floats) -> list[Candidate]:
    """Outline the mask's areas, the most suspicious first.

    The first lies at the peak of the presence map, even where the mask is too faint there to hold
    an area by itself, so that every alarm has an outline.
    """
    logits = cv2.resize(mask, (SIDE, SIDE), interpolation=cv2.INTER_LINEAR)
    evidence = cv2.resize(presence, (SIDE, SIDE), interpolation=cv2.INTER_NEAREST)
    peak = evidence == presence.max()
    about_peak = cv2.dilate(peak.astype(np.uint8), np.ones((2 * SIDE // len(presence),) * 2))
    inside = (logits > 0) | ((logits > logits[peak].max() - 1) & (about_peak > 0))
    count, areas = cv2.connectedComponents(inside.astype(np.uint8))
    numbers = areas[inside]
    sizes, highest = np.bincount(numbers, minlength=count), np.full(count, -np.inf)
    # NumPy has a fast path only for values of the array's own type.
    np.maximum.at(highest, numbers, evidence[inside].astype(highest.dtype))
    best, *others = sorted(range(1, count), key=lambda n: (-highest[n], -sizes[n]))
    kept = [best, *(n for n in others if sizes[n] >= LEAST_PIXELS)][:MOST_LESIONS]
    return [Candidate(trace(areas == n, POINTS), float(highest[best] - highest[n])) for n in kept]


def kept_share(elapsed_s: float, time_constant_s: float) -> float:
    """Return how much of its past a moving average keeps, so that it is alike at any frame rate."""
    return math.exp(-elapsed_s / time_constant_s) if time_constant_s else 0.0


@dataclass(frozen=True)
class Track:
    """Remembers where a lesion was last seen."""

    number: int
    box: Corners
    time_s: float


def follow(
    tracks: list[Track], boxes: list[Corners], time_s: float, first_free: int
) -> tuple[list[Track], list[Track]]:
    """Give each box the nearest recent track, or a new one.

    It returns the boxes' tracks, in order, and the other tracks that are still recent.
    """
    others = [track for track in tracks if time_s - track.time_s <= FOLLOWED_FOR_S]
    seen = []
    for box in boxes:
        if near := [track for track in others if _gap(track.box, box) <= NEAR]:
            others.remove(match := min(near, key=lambda track: math.dist(track.box, box)))
            seen.append(Track(match.number, box, time_s))
        else:
            seen.append(Track(first_free, box, time_s))
            first_free += 1
    return seen, others


def _gap(one: Corners, other: Corners) -> float:
    return max(one[0] - other[2], other[0] - one[2], one[1] - other[3], other[1] - one[3])


def smoothed_in_time(
    frames: Iterable[tuple[float, float, Item]], smoothing_s: float
) -> Iterator[tuple[float, Item]]:
    """Average timed logits under a Gaussian, and yield each with its item, a little late."""
    past, waiting = deque[tuple[float, float]](), deque[tuple[float, float, Item]]()

    def answer() -> tuple[float, Item]:
        time_s, logit, item = waiting.popleft()
        while past[0][0] < time_s - REACH * smoothing_s:
            past.popleft()
        if not smoothing_s:
            return logit, item
        weights = [math.exp(-0.5 * ((other_s - time_s) / smoothing_s) ** 2) for other_s, _ in past]
        return math.fsum(w * x for w, (_, x) in zip(weights, past, strict=True)) / sum(
            weights
        ), item

    for frame in frames:
        while waiting and frame[0] > waiting[0][0] + REACH * smoothing_s:
            yield answer()
        past.append(frame[:2])
        waiting.append(frame)
    while waiting:
        yield answer()
