"""Reads masks and outlines, in the colours and class numbers that labelling tools save."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from scopewise_media.decoding.images import image_format
from scopewise_media.frame import Mask
from scopewise_schemas.errors import InputError
from scopewise_training.data.cases import ProblemLog
from scopewise_training.data.readers.recordings import open_still, shown_size

_MOST_MARKED = 0.9
"""An opaque outline that marks more than this has been drawn on white."""
_MOST_FLAT_LEVELS = 8
"""With more levels of brightness than this, a mask has been smoothed or compressed."""
_NOISE = 24
"""Away from any mark, compression lifts the ground by no more than this."""
_NEARBY = np.ones((33, 33), np.uint8)
"""A JPEG rings about a mark, to the end of its block of 16 pixels."""
_LIGHT_GROUND = "Its ground is light. Save the {} on a transparent or black ground."
_TOO_FAINT = "Its marks can't be told from the noise of compression. Export it again as PNG."


def check_fit(mask: Path, picture: Path) -> None:
    with picture.open("rb") as file:
        is_dicom = image_format(file.read(16)) is None
    size = shown_size(mask)
    if not is_dicom and size != shown_size(picture):
        raise InputError("It differs in size from its picture.")


def check_mask(path: Path, picture: Path, lesion: bool | None, log: ProblemLog) -> None:
    """Check that a mask fits its picture, and marks the lesion that its label speaks of."""
    check_fit(path, picture)
    if not lesion:
        return
    mask, is_blank = _read(path)
    if mask[[0, -1]].all() and mask[:, [0, -1]].all():
        raise InputError(_LIGHT_GROUND.format("mask"))
    if not mask.any():
        if not is_blank:
            raise InputError(_TOO_FAINT)
        log.note("Some masks are blank, though their label says that there is a lesion.")


def read_mask(path: Path) -> Mask:
    """Return what is opaque on a transparent ground, or else what is lighter than the ground."""
    return _read(path)[0]


def read_outline(path: Path) -> Mask:
    strokes, is_blank = _read(path, most_marked=_MOST_MARKED)
    if not strokes.any() and not is_blank:
        raise InputError(_TOO_FAINT)
    return strokes


def read_magenta(path: Path) -> Mask:
    """Return the magenta strokes among those of other colours."""
    with open_still(path) as image:
        pixels = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
    magenta: Mask = (pixels[..., 0] > 127) & (pixels[..., 1] < 100) & (pixels[..., 2] > 127)
    return magenta & _opaque(pixels[..., 3])


def _read(path: Path, most_marked: float = 1) -> tuple[Mask, bool]:
    """Return the marks, and whether the file shows nothing at all."""
    with open_still(path) as image:
        is_jpeg, upright = image.format in ("JPEG", "MPO"), ImageOps.exif_transpose(image)
        if upright.has_transparency_data:
            opaque = _opaque(np.asarray(upright.convert("RGBA").getchannel("A")))
            if not opaque.all():
                return opaque, not opaque.any()
        brightness = _brightness(upright)
    marks = _marks(brightness, is_jpeg)
    if marks.mean() > most_marked:
        raise InputError(_LIGHT_GROUND.format("strokes"))
    return marks, bool(brightness.min() == brightness.max())


def _opaque(alpha: NDArray[Any]) -> Mask:
    # A highlighter's strokes are less than half opaque.
    return np.asarray(alpha > min(127, alpha.max() // 2))


def _brightness(image: Image.Image) -> NDArray[np.uint8]:
    if Image.getmodebase(image.mode) == "L":
        return np.asarray(image.convert("L"))
    red, green, blue = (np.asarray(band) for band in image.convert("RGB").split())
    brightness: NDArray[np.uint8] = np.maximum(np.maximum(red, green), blue)
    # Class numbers are also saved as the indices of a palette that has no colours.
    return np.asarray(image) if image.mode == "P" and not brightness.any() else brightness


def _marks(brightness: NDArray[np.uint8], is_jpeg: bool) -> Mask:
    counts = np.array(Image.fromarray(brightness).histogram())
    levels = np.flatnonzero(counts)
    darkest, peak = int(levels[0]), int(levels[-1])
    if darkest == peak:
        return np.full(brightness.shape, peak == 1 or peak > 127)
    if peak == 1 or (not is_jpeg and (len(levels) <= _MOST_FLAT_LEVELS or peak <= _NOISE)):
        return (brightness > darkest) | (brightness > 127)
    # A soft edge lies halfway between the ground and the mark that it belongs to.
    ground = int(counts[: peak // 2 + 1].argmax())
    halfway = (cv2.dilate(brightness, _NEARBY).astype(np.uint16) + ground) // 2
    return np.asarray(brightness > np.clip(halfway, min(ground + _NOISE, 127), 127))
