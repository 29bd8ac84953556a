"""Finds the cervix in a picture, and maps its acetowhite tissue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from scopewise_inference.analyser import model_input
from scopewise_inference.bundle import Bundle
from scopewise_inference.runtime import Floats, Runtime
from scopewise_inference.tasks.colposcopy.preprocessing import (
    FLIPS,
    Flip,
    box_about,
    colour_balanced,
)
from scopewise_media.clock import Dial
from scopewise_media.frame import Box, Mask, Picture, Plane, resize, resize_mask
from scopewise_media.outlines import Points

SIDE = 168
"""The cervix's crop is mapped on a square of this side."""
FAR = 0.4
"""A cervix that takes less than this share of a picture is looked for again, from closer."""
LEAST_CERVIX = 0.01


@dataclass(frozen=True)
class CervixMap:
    """Holds what is found in one picture. The planes cover `box`, squeezed to a square."""

    size: tuple[int, int]
    """This is the picture's width and height."""
    box: Box
    cervix: Mask
    logits: Plane
    colours: Picture
    """These are balanced."""
    os: Points
    """It is x and y, in the picture's pixels."""
    tokens: Floats
    whiteness: float = 0
    """This is the cervix's median log of green over red, which balancing has taken out."""

    @property
    def centre(self) -> tuple[float, float]:
        x, y = (self.os / self.size).clip(0, 1).round(4).tolist()
        return x, y

    def in_picture(self, points: Points) -> Points:
        """Turn shares of the square into shares of the picture."""
        return np.asarray((self.box[:2] + points * _sides(self.box)) / self.size)

    def spread(self, plane: Plane) -> Plane:
        """Return a plane at the picture's size, with 0 beyond the box."""
        whole = np.zeros(self.size[::-1], np.float32)
        self.box.crop(whole)[...] = resize(plane, *_sides(self.box).tolist())
        return whole

    def sectors(self, dial: Dial) -> np.ndarray:
        """Return each place's hour on a dial that lies in the picture, and 0 off the cervix."""
        width, height = sides = _sides(self.box)
        x, y = (np.multiply(dial.centre, self.size) - self.box[:2]) / sides
        on_square = Dial((x, y), dial.rotation_deg, dial.mirrored)
        return np.asarray(on_square.hour_map(SIDE, SIDE, width / height) * self.cervix)

    def laid_over(self, other: "CervixMap", plane: Plane) -> Plane:
        """Move one of these planes onto another picture's square, os on os and size for size.

        Where this picture does not show the cervix, it is NaN.
        """
        own, theirs = _sides(self.box), _sides(other.box)
        zoom = np.sqrt(own.prod() * self.cervix.mean() / (theirs.prod() * other.cervix.mean()))
        linear = zoom * theirs / own
        shift = SIDE * (self.os - self.box[:2] - zoom * (other.os - other.box[:2])) / own
        inverse = np.column_stack([np.diag(linear), shift + (linear - 1) / 2])
        shown, flags = (
            np.where(self.cervix, plane, np.float32("nan")),
            cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
        )
        moved = cv2.warpAffine(shown, inverse, (SIDE, SIDE), flags=flags, borderValue=(np.nan,))
        return np.asarray(moved, np.float32)


def _sides(box: Box) -> np.ndarray:
    return np.asarray(np.subtract(box[2:], box[:2]))


def enlarged(logits: Plane) -> Plane:
    return np.asarray(cv2.resize(logits, (SIDE, SIDE), interpolation=cv2.INTER_LINEAR), np.float32)


class CervixMapper:
    def __init__(
        self, bundle: Bundle, runtime: Runtime, encode: Callable[[Picture], Floats]
    ) -> None:
        self._encode, self._size = encode, bundle.manifest.preprocessing.size
        self._finder = runtime.session(bundle, "cervix")
        self._mapper = runtime.session(bundle, "acetowhite")

    def map(self, picture: Picture, flips: Sequence[Flip] = FLIPS) -> CervixMap:
        whole = Box(0, 0, *picture.shape[1::-1])
        cervix = self._find(picture, whole)
        if box_about(cervix).area < FAR * whole.area:
            cervix = self._find(picture, box_about(cervix, margin=0.3))
        box = box_about(cervix)
        return self.map_within(picture, box, box.crop(cervix), flips)

    def map_within(
        self, picture: Picture, box: Box, cervix: Mask, flips: Sequence[Flip] = FLIPS
    ) -> CervixMap:
        """Map a known crop. `cervix` covers it at any size, and sets the colours."""
        size, views = self._size, []
        observed, inside = resize(box.crop(picture), size, size), resize_mask(cervix, size, size)
        square = colour_balanced(observed, inside)
        red, green, _ = np.median(observed[inside | ~inside.any()], 0) + 8
        for flip in flips:
            tokens = self._encode(flipped := flip.pixels(square))
            (found,), (os,) = self._finder(tokens=tokens)
            (logits,) = self._mapper(tokens=tokens, pictures=model_input(flipped, size))[0]
            views.append((flip.pixels(found[0]), flip.pixels(logits[0]), flip.point(os), tokens))
        cervices, maps, centres, encoded = zip(*views, strict=True)
        return CervixMap(
            (picture.shape[1], picture.shape[0]),
            box,
            _largest_area(enlarged(np.mean(cervices, 0))),
            enlarged(np.mean(maps, 0)),
            resize(square, SIDE, SIDE),
            box[:2] + np.median(centres, 0).astype(np.float64) * _sides(box),
            encoded[0][:, :1].copy(),
            float(np.log(green / red)),
        )

    def _find(self, picture: Picture, box: Box) -> Mask:
        """Mark the cervix in the whole picture, from a look at a part of it."""
        square = colour_balanced(resize(box.crop(picture), self._size, self._size))
        logits = self._finder(tokens=self._encode(square))[0][0, 0]
        cervix = np.zeros(picture.shape[:2], bool)
        box.crop(cervix)[...] = resize_mask(_largest_area(enlarged(logits)), *_sides(box).tolist())
        return cervix if cervix.any() else ~cervix


def _largest_area(logits: Plane) -> Mask:
    """Return the convex hull of the largest area above 0, or everything if there is none."""
    contours = cv2.findContours(
        (logits > 0).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )[0]
    largest = max(contours, key=cv2.contourArea, default=None)
    if largest is None or cv2.contourArea(largest) < LEAST_CERVIX * logits.size:
        return np.ones(logits.shape, bool)
    return np.asarray(
        cv2.fillConvexPoly(np.zeros(logits.shape, np.uint8), cv2.convexHull(largest), 1), bool
    )
