"""What differs between clinics' screens and is no tissue: blur, borders and overlays."""

import cv2
import numpy as np

from scopewise_media.frame import Picture, resize


def blurred(picture: Picture, rng: np.random.Generator) -> Picture:
    sigma = rng.uniform(0.002, 0.008) * min(picture.shape[:2])
    return np.asarray(cv2.GaussianBlur(picture, (0, 0), sigma), np.uint8)


def bordered(picture: Picture, rng: np.random.Generator) -> Picture:
    """Dark outside a circle or an octagon, and along the sides. Nothing moves, so labels hold."""
    height, width = picture.shape[:2]
    x, y = np.abs(np.linspace(-1, 1, width)), np.abs(np.linspace(-1, 1, height))[:, None]
    reach = np.hypot(x, y) if rng.random() < 0.5 else (x + y) / np.sqrt(2)
    dark = (reach > rng.uniform(1, 1.25)) | (x > rng.uniform(0.85, 1.1))
    return np.where(dark[..., None], np.uint8(rng.integers(16)), picture)


def overlaid(picture: Picture, rng: np.random.Generator) -> Picture:
    """A banner with text, or in a corner a coloured panel or a small second picture."""
    height, width = picture.shape[:2]
    is_banner = rng.random() < 0.3
    tall = max(round(height * (rng.uniform(0.05, 0.1) if is_banner else rng.uniform(0.15, 0.3))), 1)
    wide = width if is_banner else max(round(width * rng.uniform(0.15, 0.3)), 1)
    panel = np.full((tall, wide, 3), rng.integers(200, size=3), np.uint8)
    if not is_banner and rng.random() < 0.3:
        panel = resize(np.ascontiguousarray(picture[::-1, :, rng.permutation(3)]), wide, tall)
    text = "".join(map(chr, rng.integers(ord("0"), ord("Z"), 24)))
    font = cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(panel, text, (2, tall * 3 // 4), font, height / 700, (255, 255, 255))
    top, left = rng.integers(2) * (height - tall), rng.integers(2) * (width - wide)
    covered = picture.copy()
    covered[top : top + tall, left : left + wide] = panel
    return covered
