"""Blends a small generated patch into a full-size picture, to look like the same tissue."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, maximum_filter

from scopewise_media.frame import Mask, Picture, resize

Levels = NDArray[np.float32]

_DISTANCES = (0.12, 0.25, 0.4, 0.6)
"""Texture is copied from these distances, the nearest first, as shares of the picture's side."""
_DIRECTIONS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]
_UNLIT = 16
"""Up to this level of 255 lie a scope's border and the air about a breast, which stay unchanged."""
_SHADOW = 12
"""A shadow is darker by this many levels of 255 in green, which blood absorbs."""
_DETAIL = 1.5
"""Detail finer than this sigma, in the patch's pixels, is not taken from the patch."""
_EDGE = 2.5
"""Detail this many times as strong as the median is an edge, a glint or lettering."""
_EDGE_SIGMA = 0.008
"""Its strength is averaged with this sigma, as a share of the picture's shorter side."""
_FINE_GRAIN = 0.006
"""The finest grain has this sigma, as a share of the picture's shorter side."""


def fit_patch(patch: Picture, picture: Picture, opacity: Levels, *, folds: bool = True) -> Levels:
    """Return the patch at the picture's size, in the colour and the grain of the tissue about it.

    It will replace the picture where `opacity` is 1, and fade out where it is less. Without
    `folds`, only the finest grain is copied.
    """
    height, width = opacity.shape
    small_size = patch.shape[1], patch.shape[0]
    small, cover = resize(picture, *small_size).astype(np.float32), resize(opacity, *small_size)
    matched = patch + _spread(small - patch, known=(cover > 0) & (cover < 0.9))
    smooth, brightness = _shading(matched, width, height), picture.max(axis=2)
    detail = picture - _shading(small, width, height)
    if not folds:
        detail -= cv2.GaussianBlur(detail, (0, 0), _FINE_GRAIN * min(width, height))
    grain = _copy_texture(detail, brightness, opacity > 0)
    tissue = np.clip(smooth + grain * np.minimum(smooth / (2 * _UNLIT), 1), 0, 255)
    lit = np.clip(brightness.astype(np.float32) / _UNLIT - 1.25, 0, 1)[..., None]
    return np.asarray(lit * tissue + (1 - lit) * picture)


def with_shadows_of(observed: Picture, redrawn: Picture) -> Picture:
    """Return the redrawn picture, except where the observed one is clearly darker or bloodier."""
    darker = redrawn[..., 1].astype(np.float32) - observed[..., 1]
    kept = np.clip(gaussian_filter(darker, min(darker.shape) / 300) / _SHADOW - 0.5, 0, 1)[
        ..., None
    ]
    return np.asarray(np.rint(kept * observed + (1 - kept) * redrawn), np.uint8)


def with_grey_change(observed: Picture, redrawn: Picture) -> Picture:
    """Return the redrawn picture without the colours that a generator adds to a grey one."""
    change = (redrawn.astype(np.int16) - observed).sum(axis=2, dtype=np.int16) // 3
    return np.asarray(np.clip(observed + change[..., None], 0, 255), np.uint8)


def _spread(errors: Levels, known: Mask) -> Levels:
    """Carry the errors along a patch's rim smoothly over it, as Poisson blending does."""
    weighted = np.dstack([errors, np.ones(known.shape, np.float32)]) * known[..., None]
    # Together these weigh each known error by about the inverse cube of its distance.
    blurs = [gaussian_filter(weighted, (sigma, sigma, 0)) / sigma for sigma in (2, 4, 8, 16, 32)]
    total = np.sum(blurs, axis=0)
    return np.asarray(total[..., :3] / (total[..., 3:] + 1e-9), np.float32)


def _copy_texture(detail: Levels, brightness: NDArray[np.uint8], hidden: Mask) -> Levels:
    """Fill what is hidden with detail from nearby. Its own would draw the lesion again."""
    usable = ~hidden & (brightness > _UNLIT)
    grain = np.zeros_like(detail)
    if not usable.any():
        return grain
    height, width = hidden.shape
    plain = usable & ~_near_edges(detail, usable)
    rows, columns = np.nonzero(hidden)
    for distance in _DISTANCES:
        for down, right in _DIRECTIONS:
            from_rows = (rows + round(distance * down * height)) % height
            from_columns = (columns + round(distance * right * width)) % width
            found = plain[from_rows, from_columns]
            grain[rows[found], columns[found]] = detail[from_rows[found], from_columns[found]]
            rows, columns = rows[~found], columns[~found]
    # A glint of a few pixels is too small to raise the strength about it.
    usual = np.quantile(np.abs(detail[usable][::7]), 0.8)
    return np.asarray(np.clip(grain, -usual, usual), np.float32)


def _near_edges(detail: Levels, tissue: Mask) -> Mask:
    """Mark borders, glints and lettering with their halos, since even a faint copy shows them."""
    sigma = _EDGE_SIGMA * min(tissue.shape)
    strength = cv2.GaussianBlur(np.abs(detail).max(axis=2), (0, 0), sigma)
    edges = strength > _EDGE * np.median(strength[tissue][::7])
    return np.asarray(maximum_filter(edges, 2 * round(2 * sigma) + 1), bool)


def _shading(levels: Levels, width: int, height: int) -> Levels:
    """Enlarge without the finest detail, which from a small generator is only noise."""
    soft = gaussian_filter(levels, (_DETAIL, _DETAIL, 0))
    return np.asarray(cv2.resize(soft, (width, height), interpolation=cv2.INTER_CUBIC), np.float32)
