"""Decodes JPEG, PNG, WebP, HEIC, AVIF, TIFF, BMP and PNM files to upright sRGB pictures."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile
from pillow_heif import register_heif_opener

from scopewise_media import limits
from scopewise_media.decoding.byte_ranges import read_at
from scopewise_media.decoding.conversion import (
    EXIF_MATRICES,
    UPRIGHT,
    to_eight_bits,
    to_rgb,
    turn_upright,
)
from scopewise_media.decoding.sampling import DamageError
from scopewise_media.frame import Picture
from scopewise_schemas.errors import InputError

# At the level DEBUG, Pillow logs the value of every EXIF tag.
logging.getLogger("PIL").setLevel(logging.INFO)
register_heif_opener()

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "WEBP": rb"RIFF....WEBP",
    # Either kind may bear the general brand mif1. The brands of sequences are left to FFmpeg.
    "AVIF": rb"....ftyp(avif|mif1(....){1,6}avif)",
    "HEIF": rb"....ftyp(hei[cxms]|mif1)",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM....\0\0\0\0",
    "PPM": rb"P[1-6]\s+[#\d]",
}


def image_format(head: bytes) -> str | None:
    return next((name for name, mark in _SIGNATURES.items() if re.match(mark, head, re.S)), None)


@contextmanager
def open_image(file: BinaryIO, max_pixels: int) -> Iterator[ImageFile.ImageFile]:
    """Open an image file and check its header, without decoding its pixels."""
    with _refusing_damage(max_pixels), Image.open(file, formats=list(_SIGNATURES)) as image:
        limits.check_pixels(*image.size, max_pixels)
        if image.format in ("PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False):
            raise InputError("The picture is an animation. Export it as an MP4 video.")
        yield image


def decode_image(file: BinaryIO, max_pixels: int, least_side: int | None = None) -> Picture:
    """Decode an image file. A JPEG comes at the smallest scale whose sides reach `least_side`."""
    with open_image(file, max_pixels) as image:
        if least_side:
            image.draft(None, (least_side, least_side))
        pixels = _deep_colour(file) if _has_deep_colour(image) else _pixels(image)
        return _upright(pixels, image)


def convert_image(image: Image.Image, max_pixels: int) -> Picture:
    """Return an open image's picture, with its orientation and colour profile applied."""
    with _refusing_damage(max_pixels):
        limits.check_pixels(*image.size, max_pixels)
        return _upright(_pixels(image), image)


@contextmanager
def _refusing_damage(max_pixels: int) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise limits.too_many_pixels(max_pixels) from None
    except Exception:  # Pillow's plugins raise errors of many types.
        raise DamageError("The picture is damaged or cut short. Copy or export it again.") from None


def _upright(pixels: NDArray[np.uint8], image: Image.Image) -> Picture:
    # Both libraries turn a TIFF themselves.
    orientation = 1 if image.format == "TIFF" else _orientation(image)
    return turn_upright(to_rgb(pixels), EXIF_MATRICES.get(orientation, UPRIGHT))


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, TypeError, ValueError):  # Viewers ignore broken EXIF too.
        return 1


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    return image.mode in ("RGB", "RGBA") and any(
        re.search(r";16[BLN]", str(tile.args)) for tile in image.tile[:1]
    )


def _deep_colour(file: BinaryIO) -> NDArray[np.uint8]:
    """Decode 16-bit colour with OpenCV. Pillow keeps the high byte: 4 bits of a 12-bit picture."""
    stored = cv2.imdecode(np.frombuffer(read_at(file, 0, -1), np.uint8), cv2.IMREAD_UNCHANGED)
    if stored is None:
        raise ValueError("undecodable")
    colours = to_eight_bits(stored[..., 2::-1])
    return np.dstack([colours, to_eight_bits(stored[..., 3])]) if stored.shape[2] > 3 else colours


def _pixels(image: Image.Image) -> NDArray[np.uint8]:
    image.load()
    if image.mode.startswith(("I", "F")):
        return to_eight_bits(np.asarray(image))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    image = _in_srgb(image, mode)
    return np.array(image if image.mode == mode else image.convert(mode))


def _in_srgb(image: Image.Image, mode: str) -> Image.Image:
    """Convert to sRGB. Cameras also save Adobe RGB and Display P3, where red looks duller."""
    if image.info.get("icc_profile") and image.mode in (mode, "CMYK"):
        with suppress(OSError, ImageCms.PyCMSError):
            profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
            if "sRGB" not in ImageCms.getProfileDescription(profile):
                srgb = ImageCms.createProfile("sRGB")
                return ImageCms.profileToProfile(image, profile, srgb, outputMode=mode) or image
    return image
