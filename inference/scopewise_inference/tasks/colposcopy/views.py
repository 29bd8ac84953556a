"""Measures what a picture of the cervix says about its stage, and keeps the best ones."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_media.frame import Frame, Picture, resize
from scopewise_media.quality import sharpness

_SIDE = 96
_AXIS = np.linspace(-1, 1, _SIDE)
_RADIUS = np.hypot(_AXIS, _AXIS[:, None])
# A disc, so that turning the picture changes nothing. Outside it lie the walls and the speculum.
_MIDDLE = _RADIUS < 0.7
_CENTRALITY = np.clip(1.8 - 2 * _RADIUS[_MIDDLE], 0, 1)

_STAINED_SHARE = 0.3
_SAME_VIEW_CORRELATION = 0.9
_SAME_VIEW_CHANGE = 0.09
_SAME_VIEW_SHIFT = 8
KEPT = 4
"""A stage keeps this many views, unless it is told otherwise."""
_RUNNER_UP_SIDE = 1280
_REPEAT_CHANGE = 0.005


class Appearance(Enum):
    UNSTAINED = auto()
    IODINE = auto()
    GREEN_FILTER = auto()
    MONOCHROME = auto()


@dataclass(frozen=True)
class StageFeatures:
    """Holds a thumbnail, and measures the cues to its stage."""

    thumbnail: Picture

    @classmethod
    def at(cls, picture: Picture) -> "StageFeatures":
        return cls(resize(picture, _SIDE, _SIDE))

    @cached_property
    def appearance(self) -> Appearance:
        red, green, _ = self._colours.T
        if np.percentile(np.ptp(self._colours, axis=1), 95) < 6:
            return Appearance.MONOCHROME
        if np.mean(green > 1.1 * red + 4) > 0.5:
            return Appearance.GREEN_FILTER
        return Appearance.IODINE if self.stained_share > _STAINED_SHARE else Appearance.UNSTAINED

    @cached_property
    def stained_share(self) -> float:
        """Return the share of the middle that has one of Lugol's colours.

        Pink tissue and blood have about as much blue as green, and iodine absorbs the blue.
        """
        hsv = cv2.cvtColor(self._colours[None] / np.float32(255), cv2.COLOR_RGB2HSV)
        hue_deg, saturation, value = np.asarray(hsv)[0].T
        is_amber = (hue_deg > 2 + 14 * value) & (hue_deg < 58)
        mahogany = is_amber & (saturation > 0.45 + 0.45 * value) & (value < 0.65)
        mustard = is_amber & (hue_deg > 30) & (saturation > 0.5)
        # Dark beside the rest of the picture, unlike dim light, and not the pure red of a clot.
        lit = np.percentile(self.thumbnail[..., 0], 95) / 255
        near_black = (value < min(0.22, 0.35 * lit)) & (saturation < 0.75)
        # Shadows look the same, so black counts in full only at the very centre.
        return float(np.mean(np.where(mahogany | mustard, 1, near_black * _CENTRALITY)))

    @cached_property
    def whiteness(self) -> float:
        """Return green as a share of red: acetic acid raises it, and exposure leaves it alone."""
        red, green, _ = self._colours.T
        # Shadows, glints, cotton and steel say nothing about the epithelium.
        is_tissue = (red > 40) & (green < 0.92 * red)
        return float(np.mean(green[is_tissue] / red[is_tissue])) if is_tissue.any() else 0

    def change_from(self, other: "StageFeatures") -> float:
        """Return how far two pictures differ, as a share of their brightness."""
        return float(np.abs(self._shading - other._shading).mean())

    def is_same_view(self, other: "StageFeatures") -> bool:
        """Tell whether both show one cervix from one place, but for a shift and its colour."""
        if self.change_from(other) > _SAME_VIEW_CHANGE:
            return False
        inner = slice(_SAME_VIEW_SHIFT, -_SAME_VIEW_SHIFT)
        match = cv2.matchTemplate(self._detail, other._detail[inner, inner], cv2.TM_CCOEFF_NORMED)
        return bool(match.max() > _SAME_VIEW_CORRELATION)

    @cached_property
    def _colours(self) -> NDArray[np.float32]:
        return np.asarray(cv2.medianBlur(self.thumbnail, 3), np.float32)[_MIDDLE]

    @cached_property
    def _shading(self) -> NDArray[np.float32]:
        grey = cv2.cvtColor(self.thumbnail, cv2.COLOR_RGB2GRAY).astype(np.float32)
        return np.asarray(cv2.GaussianBlur(grey, (0, 0), 1.5) / max(grey.mean(), 1), np.float32)

    @cached_property
    def _detail(self) -> NDArray[np.float32]:
        # Whitening changes red the least, and an opening takes out the glints.
        red = cv2.morphologyEx(self.thumbnail[..., 0], cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        red = red.astype(np.float32)
        detail = cv2.GaussianBlur(red, (0, 0), 0.8) - cv2.GaussianBlur(red, (0, 0), 3)
        return np.asarray(detail, np.float32)


@dataclass(frozen=True)
class View:
    frame: Frame
    features: StageFeatures
    sharpness: float

    @classmethod
    def of(cls, frame: Frame) -> "View":
        return cls(frame, StageFeatures.at(frame.picture), sharpness(frame.picture))

    def is_nearly_as_sharp_as(self, other: "View") -> bool:
        return self.sharpness >= 0.9 * other.sharpness

    def shrunk(self) -> "View":
        """Return the view at a size that is cheap to keep."""
        height, width = self.frame.picture.shape[:2]
        scale = _RUNNER_UP_SIDE / max(width, height)
        if scale >= 1:
            return self
        picture = resize(self.frame.picture, round(scale * width), round(scale * height))
        return replace(self, frame=replace(self.frame, picture=picture))


class BestViews:
    """Keeps the sharpest views, best first, without repeats. Only the best keeps its full size."""

    def __init__(self, views: Iterable[View] = (), most: int = KEPT) -> None:
        self._most = most
        self.views: list[View] = []
        self.extend(views)

    def extend(self, views: Iterable[View]) -> None:
        distinct: list[View] = []
        for view in sorted([*self.views, *views], key=lambda view: -view.sharpness):
            if all(view.features.change_from(kept.features) > _REPEAT_CHANGE for kept in distinct):
                distinct.append(view)
        self.views = distinct[:1] + [view.shrunk() for view in distinct[1 : self._most]]

    def drop_blurred(self) -> None:
        self.views = [view for view in self.views if view.is_nearly_as_sharp_as(self.views[0])]
