"""Draws a new view of a picture and its lesion mask at each step of fine-tuning.

The changes stand for what differs between scopes, recorders and moments, so that none of it can
tell a picture with a lesion from a clean one. OpenCV makes them in a few milliseconds a picture,
which matters where the loader shares its cores with the network.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from scopewise_media.frame import Picture
from scopewise_training.data.augmentation import overlaid

SPANS = (0.65, 1.45)
"""A view spans these shares of its picture's side. Over 1, lesions shrink and a border shows."""
CLEAN_SPANS = (0.4, 0.75)
WHOLE_SPANS = (1.0, 1.3)
CLEAN_ATTEMPTS = 12
PASTED_SIDES = (0.08, 0.35)
"""A pasted lesion takes these shares of the picture's side. Public sets have few so small."""
_LIT = 70
_LUMA = np.array([[0.3, 0.59, 0.11]] * 3)


class MaskedPicture(NamedTuple):
    picture: Picture
    mask: Picture
    """It has one channel, with 255 inside a lesion."""


def warped(
    source: MaskedPicture, size: int, spans: tuple[float, float], rng: Generator
) -> MaskedPicture:
    """Return a square view at any turn, mirroring, place and scale."""
    transform = _random_transform(len(source.mask), size, spans, rng)
    return MaskedPicture(*(_warp(layer, transform, size) for layer in source))


def warped_past_lesions(source: MaskedPicture, size: int, rng: Generator) -> MaskedPicture:
    """Return a close view with no lesion in it, if a few tries find one."""
    for _ in range(CLEAN_ATTEMPTS):
        transform = _random_transform(len(source.mask), size, CLEAN_SPANS, rng)
        if not (mask := _warp(source.mask, transform, size)).any():
            break
    return MaskedPicture(_warp(source.picture, transform, size), mask)


def _random_transform(
    side: int, size: int, spans: tuple[float, float], rng: Generator
) -> np.ndarray:
    span, stretch = _log_uniform(spans, rng), np.exp(rng.uniform(-0.2, 0.2))
    angle = rng.integers(4) * np.pi / 2 + rng.uniform(-0.5, 0.5) * rng.integers(2)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = turn @ np.diag([stretch * rng.choice([-1, 1]), 1 / stretch]) * span * side / size
    centre = side * (0.5 + rng.uniform(-1, 1, 2) * (abs(1 - span) / 2 + 0.08))
    return np.column_stack([linear, centre - linear @ [size / 2, size / 2]])


def _warp(pixels: Picture, inverse: np.ndarray, size: int) -> Picture:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(pixels, inverse, (size, size), flags=flags), np.uint8)


def _log_uniform(ends: tuple[float, float], rng: Generator) -> float:
    return float(np.exp(rng.uniform(*np.log(ends))))


def pasted(target: MaskedPicture, donor: MaskedPicture, rng: Generator) -> MaskedPicture:
    """Blend a donor's lesion into a clean picture, or as often its healthy tissue in that shape.

    The healthy patch has the same seam, so a seam is no sign of a lesion.
    """
    size, (left, top, width, height) = len(target.mask), cv2.boundingRect(donor.mask)
    margin = size // 8
    place = _lit_point(target.picture[margin:-margin, margin:-margin, 0] > _LIT, rng)
    if place is None or not width:
        return target
    scale = _log_uniform(PASTED_SIDES, rng) * size / max(width, height)
    centre = np.array([left + width / 2, top + height / 2])

    def moved(pixels: Picture, origin: np.ndarray, border: int) -> Picture:
        matrix = np.column_stack([scale * np.eye(2), place + margin - scale * origin])
        return np.asarray(cv2.warpAffine(pixels, matrix, (size, size), borderMode=border), np.uint8)

    shape, is_lesion = moved(donor.mask, centre, cv2.BORDER_CONSTANT), rng.random() < 0.5
    reach = np.ones((height + 16, width + 16), np.uint8)
    healthy = (cv2.dilate(donor.mask, reach) == 0) & (donor.picture[..., 0] > _LIT)
    if (origin := centre if is_lesion else _lit_point(healthy, rng)) is None:
        return target
    sharp = donor.picture
    smooth = (
        np.asarray(cv2.GaussianBlur(sharp, (0, 0), 0.4 / scale), np.uint8) if scale < 0.7 else sharp
    )
    feather = int(max(0.48 * scale * max(width, height), 6)) | 1
    opacity = np.clip(2.6 / 255 * cv2.blur(shape.astype(np.float32), (feather, feather)), 0, 1)
    patch = moved(smooth, origin, cv2.BORDER_REFLECT)
    picture = _blended(patch, target.picture, np.asarray(cv2.blur(opacity, (5, 5))), shape)
    return MaskedPicture(picture, shape if is_lesion else target.mask)


def _lit_point(lit: np.ndarray, rng: Generator) -> np.ndarray | None:
    points = np.argwhere(lit[::8, ::8])
    return 8 * points[rng.integers(len(points)), ::-1] if len(points) else None


def _blended(patch: Picture, picture: Picture, opacity: np.ndarray, shape: Picture) -> Picture:
    """Give the patch's rim the colour of what it covers, and fade it in."""
    rim = ((opacity > 0.05) & (shape < 64)).astype(np.uint8)
    wanted, found = (np.array(cv2.mean(one, rim)[:3]) + 5 for one in (picture, patch))
    matched = cv2.transform(patch, np.diag(np.clip(wanted / found, 0.4, 2.2)))
    return np.asarray(cv2.blendLinear(matched, picture, opacity, 1 - opacity), np.uint8)


def degraded(view: MaskedPicture, rng: Generator) -> MaskedPicture:
    """Change colour, glare, focus, motion, compression, border and insets, each now and then."""
    picture = view.picture
    for share, change in ((0.9, _recoloured), (0.25, _glared), (0.55, _refocused), (0.25, _jpeg)):
        if rng.random() < share:
            picture = change(picture, rng)
    shown = np.full_like(view.mask, 255)
    if rng.random() < 0.45:
        size, shown = len(shown), np.zeros_like(shown)
        cv2.circle(shown, (size // 2, size // 2), int(size * rng.uniform(0.52, 0.68)), 255, -1)
        picture = np.asarray(cv2.bitwise_and(picture, picture, mask=shown), np.uint8)
    for share, cover in ((0.15, overlaid), (0.15, _with_bar)):
        if rng.random() < share:
            before, picture = picture, cover(picture, rng)
            shown[cv2.absdiff(before, picture)[..., 0] > 0] = 0
    return MaskedPicture(picture, view.mask & shown)


def _recoloured(picture: Picture, rng: Generator) -> Picture:
    saturation = np.exp(rng.normal(0, 0.25))
    mixing = saturation * np.eye(3) + (1 - saturation) * _LUMA + rng.normal(0, 0.05, (3, 3))
    gains = np.exp(rng.normal(0, 0.09, (3, 1)) + rng.normal(0, 0.18))
    gamma = 255 * np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.22))
    return np.asarray(cv2.LUT(cv2.transform(picture, gains * mixing), gamma.astype(np.uint8)))


def _glared(picture: Picture, rng: Generator) -> Picture:
    glared = picture.copy()
    for x, y in rng.integers(len(picture), size=(rng.integers(1, 8), 2)).tolist():
        radii, angle = rng.integers(1, (6, 3)).tolist(), rng.uniform(0, 180)
        cv2.ellipse(glared, (x, y), radii, angle, 0, 360, (255, 255, 255), -1, cv2.LINE_AA)
    return glared


def _refocused(picture: Picture, rng: Generator) -> Picture:
    """Defocus the picture, smear it as motion does, or sharpen it as a video processor does."""
    kind = rng.integers(3)
    if kind == 0:
        return np.asarray(cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.5, 2.2)), np.uint8)
    if kind == 1:
        length = 2 * int(rng.integers(2, 6))
        path, start = np.zeros((length + 1, length + 1), np.float32), int(rng.integers(length + 1))
        cv2.line(path, (0, start), (length, length - start), 1)
        kernel = path.T if rng.random() < 0.5 else path
        return np.asarray(cv2.filter2D(picture, -1, kernel / kernel.sum()), np.uint8)
    soft = cv2.GaussianBlur(picture, (0, 0), 1.2)
    return np.asarray(cv2.addWeighted(picture, 1.8, soft, -0.8, 0), np.uint8)


def _jpeg(picture: Picture, rng: Generator) -> Picture:
    _, file = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 80))])
    return np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR), np.uint8)


def _with_bar(picture: Picture, rng: Generator) -> Picture:
    """Lay a blue or grey bar anywhere, as a processor's message or an instrument lies."""
    size, covered = len(picture), picture.copy()
    start, end = rng.integers(size, size=(2, 2)).tolist()
    grey, blue = [int(rng.integers(40, 220))] * 3, rng.integers((0, 0, 120), (40, 40, 220)).tolist()
    thickness = max(int(size * rng.uniform(0.02, 0.07)), 1)
    cv2.line(covered, start, end, blue if rng.random() < 0.6 else grey, thickness)
    return covered
