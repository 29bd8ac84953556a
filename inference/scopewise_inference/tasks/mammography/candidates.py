"""Turns the detector's maps into candidate masses, and weighs them against the other breast."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import expit, log_expit

from scopewise_inference.runtime import Floats
from scopewise_inference.tasks.mammography.preprocessing import PreparedBreast
from scopewise_media.frame import Mask, resize
from scopewise_media.outlines import Points

MOST_CANDIDATES = 8
LEAST_RADIUS = 0.008
"""A mass has at least this radius, as a share of the square's side."""
POINTS = 32
SIZE_WEIGHT, SMOOTHING = 1.25, 0.7
"""A logit gains the first for each unit of its radius's log, and is smoothed over the second."""
USUAL_LOG_RADIUS, LOG_RADII = 0.7, (-1, 2)
"""These and the smoothing are in cells."""
SAME_PLACE = 0.1
"""Two places correspond within this share of their breasts' widths and heights."""
SYMMETRY_DISCOUNT = 0.6
"""A candidate's logit loses up to this, and half as much to a counterpart of the same strength."""

FLIPS: tuple[tuple[int, ...], ...] = ((), (0,), (1,), (0, 1))
"""The maps are averaged over the square flipped along these axes."""


class Candidate(NamedTuple):
    """Holds a peak of the mass map. Places are x and y, in the prepared square's pixels."""

    centre: Points
    radii: Points
    mass_logit: float
    malignancy_logit: float

    def outline(self, growth: float = 1) -> Points:
        """Return an ellipse, since the detector learned from boxes and knows no finer shape."""
        angles = np.linspace(0, 2 * np.pi, POINTS, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        return np.asarray(self.centre + growth * self.radii * circle, np.float64)


def unflipped(maps: Floats, axes: tuple[int, ...]) -> Floats:
    """Undo a flip of the six maps: mass, the way to the centre, the radii and malignancy."""
    signs = np.ones((len(maps), 1, 1), np.float32)
    signs[[2 - axis for axis in axes]] = -1
    return np.asarray(signs * np.flip(maps, tuple(axis + 1 for axis in axes)), np.float32)


def averaged(views: Sequence[Floats]) -> Floats:
    """Average the maps of several flips, and make a peak's height speak for its whole mass.

    Training spreads each mass's weight over its cells, so a large mass has a lower, wider peak than
    a small one that is as clear.
    """
    maps = np.asarray(np.mean(views, 0), np.float32)
    maps[0] += SIZE_WEIGHT * (maps[3:5].mean(0).clip(*LOG_RADII) - USUAL_LOG_RADIUS)
    for logits in (maps[0], maps[-1]):
        logits[...] = cv2.GaussianBlur(logits, (0, 0), SMOOTHING)
    return maps


def find_candidates(maps: Floats, tissue: Mask) -> list[Candidate]:
    """Return the peaks that lie in the breast and apart from each other, the highest first."""
    side, grid = len(tissue), maps.shape[1]
    in_breast = resize(255 * tissue.astype(np.uint8), grid, grid) > 0
    mass = np.where(in_breast | ~in_breast.any(), maps[0], -np.inf).astype(np.float32)
    peaks = np.argwhere((mass == cv2.dilate(mass, np.ones((3, 3), np.uint8))) & np.isfinite(mass))
    found: list[Candidate] = []
    for row, column in sorted(peaks.tolist(), key=lambda cell: -mass[*cell]):
        logit, across, down, *log_radii, malignancy = maps[:, row, column].tolist()
        centre = side / grid * (np.array([column, row]) + 0.5 + np.clip([across, down], -1, 1))
        radii = np.clip(
            side / grid * np.exp(np.minimum(log_radii, 9)), LEAST_RADIUS * side, side / 4
        )
        if all(
            np.hypot(*(centre - one.centre) / np.maximum(one.radii, radii)) > 1 for one in found
        ):
            found.append(Candidate(centre, radii, logit, malignancy))
        if len(found) == MOST_CANDIDATES:
            break
    return found


def against_other_breast(
    one: Candidate, breast: PreparedBreast, other: PreparedBreast, others: Sequence[Candidate]
) -> Candidate:
    """Lower a candidate that has a counterpart, since normal tissue tends to be symmetrical.

    The weight is small, so that masses in both breasts are still marked.
    """
    near = [
        match.mass_logit
        for match in others
        if np.hypot(*one.centre / breast.size - match.centre / other.size) < SAME_PLACE
    ]
    likeness = float(expit(max(near, default=-np.inf) - one.mass_logit))
    return one._replace(mass_logit=one.mass_logit - SYMMETRY_DISCOUNT * likeness)


def breast_logit(candidates: Sequence[Candidate], mass_scale: float, mass_shift: float) -> float:
    """Return the logit of the likeliest malignant mass, before its own calibration."""
    both = max(
        log_expit(mass_scale * one.mass_logit + mass_shift) + log_expit(one.malignancy_logit)
        for one in candidates
    )
    return float(both - np.log(max(-np.expm1(both), 1e-9)))
