"""Fills the strokes that are drawn about acetowhite areas.

A stroke is often left open, where its area leaves the picture or ends at the os. Its convex hull
would take in the healthy tissue between two lobes, and miss what lies between two strokes.
"""

import math
from itertools import combinations

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_fill_holes
from scipy.sparse.csgraph import breadth_first_order

from scopewise_media.frame import Mask, resize, resize_mask

Point = tuple[int, int]

SIDE = 384
"""Strokes are filled on a picture with this longer side. The lengths below are its pixels."""
THICKEST_STROKE = 14
"""Half of a stroke lies within a quarter of its thickness from its edge, unlike an area."""
AT_THE_EDGE = 8
CLOSED_SHARE = 0.35
"""A closed stroke encloses at least this share of its convex hull."""
DETOUR = 1.8
"""An open stroke is closed through the os, if that way is at most this many times the straight."""


def filled(strokes: Mask, os: tuple[float, float] | None = None) -> Mask:
    """Return the area that strokes mark. An area that is filled already stays as it is."""
    scale = SIDE / max(strokes.shape)
    height, width = (max(round(scale * side), 1) for side in strokes.shape)
    small = (resize(255 * strokes.astype(np.uint8), width, height) > 0).astype(np.uint8)
    drawn = np.asarray(cv2.dilate(small, np.ones((3, 3), np.uint8)), np.uint8)
    depths = np.asarray(cv2.distanceTransform(drawn, cv2.DIST_L2, 3))[drawn > 0]
    if not depths.size or np.median(depths.clip(max=SIDE)) > THICKEST_STROKE / 4 * max(scale, 1):
        return strokes
    count, parts = cv2.connectedComponents(drawn)
    ends = {end: n for n in range(1, count) if _is_open(parts == n) for end in _ends(parts == n)}
    centre = os and (round(os[0] * width), round(os[1] * height))
    for first, second in _pairs(ends, width, height):
        cv2.line(drawn, first, second, 1, 2)
        edges = [_edge_of(end, width, height) for end in (first, second)]
        if edges[0] is not None and edges[1] is not None and (edges[0] - edges[1]) % 2:
            corner = (first[0], second[1]) if edges[1] % 2 else (second[0], first[1])
            cv2.fillConvexPoly(drawn, np.array([first, corner, second]), 1)
        elif centre and edges == [None, None]:
            through_os = math.dist(first, centre) + math.dist(centre, second)
            if through_os <= DETOUR * math.dist(first, second):
                cv2.fillConvexPoly(drawn, np.array([first, centre, second]), 1)
    area = cv2.erode(binary_fill_holes(drawn).astype(np.uint8), np.ones((3, 3), np.uint8))
    return resize_mask(np.asarray(area, bool), *strokes.shape[::-1])


def _is_open(stroke: Mask) -> bool:
    hull = cv2.convexHull(np.argwhere(stroke).astype(np.int32))
    return bool(binary_fill_holes(stroke).sum() < CLOSED_SHARE * cv2.contourArea(hull))


def _ends(stroke: Mask) -> list[Point]:
    """Return the two pixels that lie farthest apart along a stroke."""
    # Scoring label files imports this module, and must not wait for scikit-learn.
    from sklearn.feature_extraction.image import grid_to_graph

    pixels: NDArray[np.int64] = np.argwhere(stroke)[:, ::-1]
    graph = grid_to_graph(*stroke.shape, mask=stroke).tocsr()
    first = breadth_first_order(graph, 0, return_predecessors=False)[-1]
    second = breadth_first_order(graph, first, return_predecessors=False)[-1]
    return [(int(pixels[end, 0]), int(pixels[end, 1])) for end in (first, second)]


def _pairs(ends: dict[Point, int], width: int, height: int) -> list[tuple[Point, Point]]:
    """Pair the strokes' ends, the nearest first.

    Two that leave by one edge of the picture count as nearer. So do those of two strokes, which
    are usually two sides of one area.
    """

    def gap(pair: tuple[Point, Point]) -> float:
        first, second = (_edge_of(end, width, height) for end in pair)
        shares_an_edge, joins_two = (
            first is not None and first == second,
            ends[pair[0]] != ends[pair[1]],
        )
        return math.dist(*pair) / (1 + 2 * shares_an_edge + 0.3 * joins_two)

    pairs, joined = [], set[Point]()
    for pair in sorted(combinations(ends, 2), key=gap):
        if joined.isdisjoint(pair):
            pairs.append(pair)
            joined.update(pair)
    return pairs


def _edge_of(point: Point, width: int, height: int) -> int | None:
    """Return 0 to 3 for the left, top, right and bottom edge, if the point lies at one."""
    distances = [*point, width - 1 - point[0], height - 1 - point[1]]
    return int(np.argmin(distances)) if min(distances) <= AT_THE_EDGE else None
