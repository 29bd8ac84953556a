"""Single pictures: files, and the frames of a live stream."""

import io
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from scopewise_media import limits
from scopewise_media.decoding.files import Still, open_file
from scopewise_media.decoding.images import decode_image, image_format
from scopewise_media.frame import Picture
from scopewise_schemas.errors import InputError


def decode_picture(data: bytes, least_side: int | None = None) -> Picture:
    """A live frame, upright. With a least side, it may come reduced."""
    limits.check_bytes(len(data), limits.MAX_LIVE_FRAME_BYTES)
    if image_format(data) not in ("JPEG", "PNG", "WEBP"):
        raise InputError("The frame is not a JPEG, PNG or WebP file. Send one whole file a frame.")
    return decode_image(io.BytesIO(data), limits.MAX_PIXELS, least_side)


def read_still(path: Path) -> Picture:
    """Any supported still, upright and uncropped."""
    still = open_file(path)
    if not isinstance(still, Still):
        raise InputError("The file is a video. Send a single picture.")
    return still.develop()


def encode_jpeg(picture: Picture) -> bytes:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=90)
    return file.getvalue()


def encode_png(picture: Picture, **text: str) -> bytes:
    """A PNG file, with `text` as its text chunks."""
    chunks = PngInfo()
    for key, value in text.items():
        chunks.add_text(key, value)
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "PNG", pnginfo=chunks, compress_level=3)
    return file.getvalue()
