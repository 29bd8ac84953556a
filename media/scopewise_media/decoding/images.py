"""Decodes JPEG, PNG, WebP, HEIC, AVIF, TIFF, BMP and PNM files to upright sRGB pictures."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import cv2
import imagecodecs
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
from scopewise_media.decoding.reduction import reduce_samples, reduce_strips, reduction_factor
from scopewise_media.decoding.sampling import DamageError
from scopewise_media.frame import Picture
from scopewise_media.shortage import raise_if_shortage, rule_out_shortage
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
    # libwebp reserves two canvases before it tells their size.
    reserved = max_pixels // 2 if image_format(read_at(file, 0, 12)) == "WEBP" else 0
    with _refusing_damage(max_pixels, reserved):
        image = Image.open(file, formats=list(_SIGNATURES))
    with image, _refusing_damage(max_pixels, image.width * image.height):
        limits.check_pixels(*image.size, max_pixels)
        if image.format in ("PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False):
            raise InputError("The picture is an animation. Export it as an MP4 video.")
        yield image


def decode_image(
    file: BinaryIO, max_pixels: int, least_side: int | None = None, *, reduce: bool = False
) -> Picture:
    """Decode an image file. A JPEG comes at the smallest scale whose sides reach `least_side`.

    With `reduce`, a very large picture of any format comes smaller.
    """
    with open_image(file, max_pixels) as image:
        factor = reduction_factor(*image.size) if reduce else 1
        if least_side:
            image.draft(None, (least_side, least_side))
        elif factor > 1 and image.draft(None, (image.width // factor, image.height // factor)):
            factor = 1
        if _has_deep_colour(image):
            pixels = _deep_colour(file, factor)
        elif factor > 1 and image.format == "WEBP":
            pixels = _pixels(_reduced_webp(file, image, factor))
        else:
            pixels = _pixels(image, factor)
        return _upright(pixels, image)


def convert_image(image: Image.Image, max_pixels: int) -> Picture:
    """Return an open image's picture, with its orientation and colour profile applied.

    A very large one is reduced.
    """
    with _refusing_damage(max_pixels, image.width * image.height):
        limits.check_pixels(*image.size, max_pixels)
        return _upright(_pixels(image, reduction_factor(*image.size)), image)


@contextmanager
def _refusing_damage(max_pixels: int, pixels: int) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise limits.too_many_pixels(max_pixels) from None
    except Exception as error:  # Pillow's plugins raise errors of many types.
        rule_out_shortage(error, pixels)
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


def _deep_colour(file: BinaryIO, factor: int) -> NDArray[np.uint8]:
    """Decode 16-bit colour with OpenCV. Pillow keeps the high byte: 4 bits of a 12-bit picture."""
    stored = cv2.imdecode(np.frombuffer(read_at(file, 0, -1), np.uint8), cv2.IMREAD_UNCHANGED)
    if stored is None:
        raise ValueError("undecodable")
    stored = reduce_samples(stored, factor)
    colours = to_eight_bits(stored[..., 2::-1])
    return np.dstack([colours, to_eight_bits(stored[..., 3])]) if stored.shape[2] > 3 else colours


def _reduced_webp(file: BinaryIO, image: Image.Image, factor: int) -> Image.Image:
    """Decode with libwebp alone. Pillow would hold four whole copies."""
    reduced = Image.fromarray(reduce_samples(imagecodecs.webp_decode(read_at(file, 0, -1)), factor))
    reduced.info = image.info
    return reduced


def _reduced(image: Image.Image, mode: str | None, factor: int) -> NDArray[Any]:
    def read(top: int, bottom: int) -> NDArray[Any]:
        strip = image.crop((0, top, image.width, bottom))
        return np.asarray(strip.convert(mode) if mode else strip)

    return reduce_strips(read, image.width, image.height, factor)


def _pixels(image: Image.Image, factor: int = 1) -> NDArray[np.uint8]:
    image.load()
    if image.mode.startswith(("I", "F")):
        return to_eight_bits(_reduced(image, None, factor) if factor > 1 else np.asarray(image))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if factor > 1:
        kept, profile = "CMYK" if image.mode == "CMYK" else mode, image.info.get("icc_profile")
        samples, has_own_mode = _reduced(image, kept, factor), image.mode == kept
        image = Image.frombytes(kept, (samples.shape[1], samples.shape[0]), samples.tobytes())
        image.info["icc_profile"] = profile if has_own_mode else None
    image = _in_srgb(image, mode)
    image = image if image.mode == mode else image.convert(mode)
    if mode == "RGBA":
        return np.array(image)
    # Pillow keeps four bytes for each pixel, and OpenCV drops the fourth faster than it does.
    padded = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(-1, image.width, 4)
    return np.asarray(cv2.cvtColor(padded, cv2.COLOR_RGBA2RGB), np.uint8)


def _in_srgb(image: Image.Image, mode: str) -> Image.Image:
    """Convert to sRGB. Cameras also save Adobe RGB and Display P3, where red looks duller."""
    if image.info.get("icc_profile") and image.mode in (mode, "CMYK"):
        try:
            profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
            if "sRGB" not in ImageCms.getProfileDescription(profile):
                srgb = ImageCms.createProfile("sRGB")
                return ImageCms.profileToProfile(image, profile, srgb, outputMode=mode) or image
        except (OSError, ImageCms.PyCMSError) as error:  # Viewers ignore a broken profile too.
            raise_if_shortage(error)
    return image
