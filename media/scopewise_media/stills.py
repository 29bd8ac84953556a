"""Reads, checks and encodes single pictures: files, arrays, and the frames of a live stream."""

import io
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from scopewise_media import limits
from scopewise_media.decoding.conversion import to_rgb
from scopewise_media.decoding.files import Still, open_file
from scopewise_media.decoding.images import convert_image, decode_image, image_format
from scopewise_media.decoding.reduction import reduce_samples, reduction_factor
from scopewise_media.frame import Picture
from scopewise_media.shortage import reporting_shortage
from scopewise_schemas.errors import InputError


@reporting_shortage()
def decode_picture(data: bytes, least_side: int | None = None) -> Picture:
    """Decode a live frame, upright. With a least side, it may come reduced."""
    limits.check_bytes(len(data), limits.MAX_LIVE_FRAME_BYTES)
    if image_format(data) not in ("JPEG", "PNG", "WEBP"):
        raise InputError("The frame is not a JPEG, PNG or WebP file. Send one whole file a frame.")
    return decode_image(io.BytesIO(data), limits.MAX_PIXELS, least_side)


@reporting_shortage()
def read_still(path: Path) -> Picture:
    """Read any supported still, upright, uncropped and at its full size."""
    still = open_file(path)
    if not isinstance(still, Still):
        raise InputError("The file is a video. Send a single picture.")
    return still.load(False)


@reporting_shortage()
def check_picture(array: object, max_pixels: int) -> Picture:
    """Return a uint8 RGB or greyscale array, or a PIL image, as a contiguous RGB picture.

    The picture is a copy, so the caller may reuse its buffer. A very large one is reduced.
    Anything else is refused.
    """
    if not isinstance(array, np.ndarray | Image.Image):
        raise InputError(
            f"The picture is of type {type(array).__name__}, not an array. "
            "Pass a NumPy array or a PIL image."
        )
    if 0 in (array.shape if isinstance(array, np.ndarray) else array.size):
        raise InputError("The picture is empty. Pass one with at least one pixel.")
    if isinstance(array, Image.Image):
        return convert_image(array, max_pixels)
    if array.dtype != np.uint8:
        raise InputError(
            f"The picture holds {array.dtype.name}, not uint8. Scale it to 0-255 and convert it."
        )
    if array.ndim != 2 and array.shape[2:] != (3,):
        if array.ndim == 3 and len(array) == 3:
            raise InputError("The picture has its channels first. Pass array.transpose(1, 2, 0).")
        raise InputError(
            f"The picture has the shape {array.shape}. "
            "Pass rows × columns × 3 for RGB, or rows × columns for greyscale."
        )
    limits.check_pixels(array.shape[1], array.shape[0], max_pixels)
    reduced = reduce_samples(array, reduction_factor(array.shape[1], array.shape[0]))
    return to_rgb(np.array(reduced, order="C"))


def encode_jpeg(picture: Picture) -> bytes:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=90)
    return file.getvalue()


def encode_png(picture: Picture, **text: str) -> bytes:
    """Return a PNG file, with `text` as its text chunks."""
    chunks = PngInfo()
    for key, value in text.items():
        chunks.add_text(key, value)
    file = io.BytesIO()
    # On photographs, run lengths take half the time of a search for matches, and less room.
    Image.fromarray(picture).save(file, "PNG", pnginfo=chunks, compress_type=zlib.Z_RLE)
    return file.getvalue()
