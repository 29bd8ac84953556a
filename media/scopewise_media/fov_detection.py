"""Finds the scope's field of view in one picture.

Borders and panels are flat colours that reach a corner. They are trimmed one colour at a time.
What tells them from a shadow is that the picture begins at their edge with a step, not a fade.
Text and insets around the scope's picture are told from it by their shape.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from scopewise_media.frame import Box, Mask, Picture, thumbnail

# Lengths are in pixels of the thumbnail, and colours in levels of 255.
SHORT_SIDE = 180
LONGEST_SIDE = 720
SMALLEST_FIELD = 45
CORNER = 9
MOST_BACKGROUNDS = 4
LEAST_TOLERANCE = 5
MOST_NOISE = 4
DARK = 40
LEAST_STEP = 9
BRIGHTEST_GLOW = 48

LEAST_FLAT_SHARE = 0.6
"""At least this share of a border is flat. The rest may be insets."""
LEAST_STEPPED = 0.5
"""At least this share of a border's outline is a step."""
LEAST_STEPPED_IF_DARK = 0.3
"""A dark border needs less, since the rest of it may lie against dark tissue."""
MOST_SHADOW_SHARE = 0.35
"""Flat darkness over more than this share of the picture is trimmed, even with no clear edge."""

SIDES = (np.s_[:, :2], np.s_[:2], np.s_[:, -2:], np.s_[-2:])
"""These are the outermost strips, in the order of a box's sides."""

THICKEST_TEXT = 7
NARROWEST_INSET = 10
INSET_FILL = 0.85
"""An inset fills its bounding box. A piece of the field, cut off by a dark tool, does not."""
TALLEST_INSET = 0.65
"""An inset is at most this share of the field's height."""
CIRCLE_SLACK = 1.5

Points = NDArray[np.float64]
"""The last axis holds x and y."""


class FieldOfView(NamedTuple):
    """Locates the scope's picture. Stream states store these fields by their names."""

    box: Box
    distinct: bool
    """If it is set, every side was seen as an edge, so none of the field hides in the dark."""


class _Background(NamedTuple):
    """Holds the flat colour of a border or panel, and how much its pixels vary."""

    colour: NDArray[np.int64]
    noise: int

    @property
    def tolerance(self) -> int:
        return LEAST_TOLERANCE + 3 * self.noise

    @property
    def dark(self) -> bool:
        return bool(self.colour.max() < DARK)


class _Trimmed(NamedTuple):
    """Holds what is left when one background is trimmed, and whether its edge is a step."""

    box: Box
    stepped: bool
    distinct: bool


def find_fov(picture: Picture) -> FieldOfView:
    """Return the bounding box of the scope's picture, or the whole picture if it has no border."""
    height, width = picture.shape[:2]
    scale = min(SHORT_SIDE / min(width, height), LONGEST_SIDE / max(width, height))
    if scale * min(width, height) < SMALLEST_FIELD:
        return FieldOfView(Box(0, 0, width, height), distinct=True)
    small = thumbnail(picture, round(width * scale), round(height * scale))
    (left, top, right, bottom), distinct = _trim_all(small)
    across, down = width / small.shape[1], height / small.shape[0]
    left, right = min(round(left * across), width - 1), round(right * across)
    top, bottom = min(round(top * down), height - 1), round(bottom * down)
    return FieldOfView(Box(left, top, max(right, left + 1), max(bottom, top + 1)), distinct)


def _trim_all(small: Picture) -> FieldOfView:
    box = whole = Box(0, 0, small.shape[1], small.shape[0])
    field = None
    trimmed: list[_Background] = []
    while len(trimmed) < MOST_BACKGROUNDS and (rest := _trim_next(box.crop(small), trimmed)):
        left, top, right, bottom = rest.box
        box = Box(box.left + left, box.top + top, box.left + right, box.top + bottom)
        # A faint edge, as between a black bar and a dark border, counts once a step lies within it.
        if rest.stepped:
            field = FieldOfView(box, rest.distinct)
    if field:
        return field
    if box.area < (1 - MOST_SHADOW_SHARE) * whole.area:
        return FieldOfView(box, distinct=False)
    return FieldOfView(whole, distinct=box == whole)


def _trim_next(small: Picture, trimmed: list[_Background]) -> _Trimmed | None:
    """Trim the first new background that removes something, and add it to `trimmed`."""
    tried = list(trimmed)
    for background in _corner_backgrounds(small):
        if not (background.dark or all(old.dark for old in trimmed)):
            continue  # A screen has one bright background at most. More are colour bars.
        if any(np.abs(background.colour - old.colour).max() <= old.tolerance // 2 for old in tried):
            continue
        tried.append(background)
        rest = _trim(small, background)
        if rest and (rest.stepped or background.dark):
            trimmed.append(background)
            return rest
    return None


def _corner_backgrounds(small: Picture) -> Iterator[_Background]:
    ends = (slice(None, CORNER), slice(-CORNER, None))
    for rows in ends:
        for columns in ends:
            # Medians pass over any text or icon in the corner.
            corner = small[rows, columns].astype(np.int64)
            colour = _median(corner)
            noise = int(_median(np.abs(corner - colour)).max())
            if noise > MOST_NOISE:
                continue
            # Shading also spreads the levels, but leaves neighbours in line with each other.
            if noise <= 1 or noise <= 1 + _grain(corner):
                yield _Background(colour, noise)


def _grain(pixels: NDArray[np.int64]) -> int:
    return int(_median(np.abs(np.diff(np.diff(pixels, axis=0), axis=1))).max())


def _median(pixels: NDArray[np.int64]) -> NDArray[np.int64]:
    ranked = np.sort(pixels.reshape(-1, 3), axis=0)
    return np.asarray(ranked[len(ranked) // 2])


def _trim(small: Picture, background: _Background) -> _Trimmed | None:
    red, green, blue = cv2.split(cv2.absdiff(small, np.append(background.colour, 0).astype(float)))
    contrast = np.asarray(np.maximum(np.maximum(red, green), blue), np.uint8)
    # The ringing beside anything bright belongs to the background.
    lit = (contrast > background.tolerance) & (contrast > _peak(contrast, 3) // 4)
    shape = _main_shape(lit, contrast)
    outline = shape & (_peak((~shape).view(np.uint8), 1) > 0)
    steps = outline & _rises_at_once(contrast * shape, background.tolerance)
    circle = _enclosing_circle_box(steps, shape & (contrast > BRIGHTEST_GLOW))

    left, top, width, height = cv2.boundingRect(shape.view(np.uint8))
    box = Box(left, top, left + width, top + height)
    seen = _sides_seen(box.crop(outline), box.crop(steps))
    if circle:
        # The circle restores a rim that is too dim to see, and cuts off any glow beyond it.
        box = _choose(seen, box.intersection(circle), circle)
    else:
        # An unseen side with no background beyond it is only tissue of the background's colour.
        beyond = [np.median(contrast[side]) <= background.tolerance for side in SIDES]
        box = _choose(np.logical_or(seen, beyond), box, Box(0, 0, *shape.shape[::-1]))

    if min(box.right - box.left, box.bottom - box.top) < SMALLEST_FIELD or box.area == shape.size:
        return None
    if circle:
        return _Trimmed(box, stepped=True, distinct=True)
    stepped = float(steps.sum() / max(outline.sum(), 1))
    # Compression stains a panel around its text. A step all along its edge makes up for that.
    level = DARK if background.dark else background.noise + (8 if stepped > 0.95 else 2)
    if not _is_border(contrast, box, level):
        return None
    least = LEAST_STEPPED_IF_DARK if background.dark else LEAST_STEPPED
    return _Trimmed(box, stepped >= least, all(seen))


def _rises_at_once(contrast: NDArray[np.uint8], floor: int) -> Mask:
    """Mark the steps, which make most of their rise within 3 pixels. A fade rises for 8."""
    rise, later_rise = (_peak(contrast, reach).astype(np.int16) - floor for reach in (3, 8))
    return (rise >= LEAST_STEP) & (9 * rise > 5 * later_rise)


def _peak(levels: NDArray[np.uint8], reach: int) -> NDArray[np.uint8]:
    return np.asarray(cv2.dilate(levels, np.ones((2 * reach + 1,) * 2, np.uint8)), np.uint8)


def _choose(sides: ArrayLike, box: Box, otherwise: Box) -> Box:
    return Box(*np.where(sides, box, otherwise).tolist())


def _is_border(contrast: NDArray[np.uint8], box: Box, level: int) -> bool:
    """Return whether most of what the box leaves out is within this level of the background."""
    left_out = np.ones(contrast.shape, np.bool_)
    box.crop(left_out)[:] = False
    between_letters = cv2.erode(contrast, np.ones((5, 5), np.uint8))
    if np.mean(between_letters[left_out] <= level) < LEAST_FLAT_SHARE:
        return False
    # Smooth tissue strays all round one colour. A border stays on it.
    levels = contrast[left_out]
    return bool(2 * np.count_nonzero(levels <= level) >= np.count_nonzero(levels <= level + 14))


def _sides_seen(outline: Mask, steps: Mask) -> list[bool]:
    """Return for each side whether the outline touches it as a step, mostly or for long."""
    return [bool(steps[at].sum() >= min(outline[at].sum() / 2, SMALLEST_FIELD)) for at in SIDES]


def _main_shape(lit: Mask, contrast: NDArray[np.uint8]) -> Mask:
    """Return the part of `lit` that is the scope's picture, with its holes filled."""
    kernel = np.ones((THICKEST_TEXT, THICKEST_TEXT), np.uint8)
    solid = cv2.morphologyEx(
        lit.view(np.uint8), cv2.MORPH_OPEN, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=[0]
    )
    contours, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = np.zeros(lit.shape, np.uint8)
    if not contours:
        return filled.view(np.bool_)
    pieces = sorted(contours, key=lambda piece: -_weight(contrast, *cv2.boundingRect(piece)))
    for rank, piece in enumerate(pieces):
        _, _, width, height = cv2.boundingRect(piece)
        if rank == 0 or cv2.contourArea(piece) < INSET_FILL * (width - 1) * (height - 1):
            cv2.drawContours(filled, [piece], 0, [1], cv2.FILLED)
    for view, weights in ((filled, contrast), (filled.T, contrast.T)):
        start, stop = _main_span(view.sum(axis=0, dtype=np.int64), (view * weights).sum(axis=0))
        view[:, :start] = view[:, stop:] = 0
    return filled.view(np.bool_)


def _weight(contrast: NDArray[np.uint8], left: int, top: int, width: int, height: int) -> int:
    """Weigh by contrast, not area, lest a wide but faint border be taken for the picture."""
    return int(contrast[top : top + height, left : left + width].sum())


def _main_span(heights: NDArray[np.int64], weights: NDArray[np.uint64]) -> tuple[int, int]:
    """Return the heaviest unbroken run of columns, less any inset that touches either end of it."""
    filled = np.concatenate([[False], heights > 0, [False]])
    runs = np.flatnonzero(filled[1:] != filled[:-1]).reshape(-1, 2)
    start, stop = max(runs.tolist(), key=lambda run: weights[run[0] : run[1]].sum())
    run = heights[start:stop]
    return start + _inset_width(run), stop - _inset_width(run[::-1])


def _inset_width(heights: NDArray[np.int64]) -> int:
    """Return how many of the first columns form a low ledge, which no convex field has."""
    ledge = heights[min(2, len(heights) - 1)]
    if ledge > TALLEST_INSET * heights.max():
        return 0
    width = 2 + int(np.argmax(np.abs(heights[2:] - ledge) > 1)) if len(heights) > 2 else 0
    return width if width >= NARROWEST_INSET else 0


def _enclosing_circle_box(edge: Mask, shape: Mask) -> Box | None:
    """Return the box of the circle that most of `edge` lies on, if one does and holds `shape`."""
    rows, columns = np.divmod(np.flatnonzero(edge), edge.shape[1])
    if len(rows) < min(shape.shape) / 2:
        return None
    points = np.column_stack([columns, rows]) + 0.5
    # Each of a fixed set of triples proposes a circle, and the best supported one is refined.
    centres, radii = _circles_through(points[_triples(len(points))])
    if not len(radii):
        return None
    across, down = (points[:, axis] - centres[:, axis, None] for axis in (0, 1))
    supports = np.abs(np.sqrt(across * across + down * down) - radii[:, None]) < CIRCLE_SLACK
    on_circle = supports[supports.sum(axis=1).argmax()]
    if on_circle.mean() < 0.6:
        return None
    x, y, radius = _fit_circle(points[on_circle])
    if on_circle.sum() < radius:
        return None  # An arc of under a radian says little about its circle.
    outside = shape.astype(np.uint8)
    cv2.circle(outside, (int(x), int(y)), round(radius + 2 * CIRCLE_SLACK), [0], cv2.FILLED)
    if np.count_nonzero(outside) > 0.005 * np.count_nonzero(shape):
        return None
    left, right = np.clip([x - radius - 0.5, x + radius + 0.5], 0, shape.shape[1])
    top, bottom = np.clip([y - radius - 0.5, y + radius + 0.5], 0, shape.shape[0])
    return Box(round(left), round(top), round(right), round(bottom))


@lru_cache(1024)
def _triples(count: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).integers(count, size=(32, 3))


def _circles_through(triples: Points) -> tuple[Points, NDArray[np.float64]]:
    """Return the centre and the radius for each triple of points that is not in one line."""
    terms, squares = _circle_equations(triples)
    # Pixels that span a triangle give a determinant of at least 4.
    spans = np.abs(np.linalg.det(terms)) > 1
    centres = np.linalg.solve(terms[spans], squares[spans])[:, :2, 0]
    return centres, np.hypot(*(triples[spans, 0] - centres).T)


def _fit_circle(points: Points) -> tuple[float, float, float]:
    """Return the x and y of the centre, and the radius, by least squares."""
    x, y, _ = np.linalg.lstsq(*_circle_equations(points), rcond=None)[0][:, 0]
    return x, y, float(np.hypot(points[:, 0] - x, points[:, 1] - y).mean())


def _circle_equations(points: Points) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return both sides of 2ax + 2by + c = x² + y², for a circle about (a, b)."""
    terms = np.concatenate([2 * points, np.ones_like(points[..., :1])], axis=-1)
    return terms, (points**2).sum(axis=-1, keepdims=True)
