"""What a file holds, told by its content and never by its name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from scopewise_media import limits
from scopewise_media.decoding.dicom import Dicom, is_dicom
from scopewise_media.decoding.images import decode_image, image_format, open_image
from scopewise_media.decoding.sampling import VideoSource
from scopewise_media.decoding.spans import Span
from scopewise_media.decoding.video import Video
from scopewise_media.frame import Picture
from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError

_HEAD_BYTES = 132


class Still(NamedTuple):
    develop: Callable[[], Picture]
    side: Side | None = None
    """The patient's side, if the file states one."""


def open_file(path: Path) -> Still | VideoSource:
    """Checks the header against the limits."""
    try:
        if not path.is_file():
            raise InputError("The file does not exist, or is a folder. Check its path.")
        return _open(path, path.stat().st_size)
    except OSError as error:
        raise InputError(f"The file can't be read: {error.strerror}. Check its path.") from None


def _open(path: Path, size: int) -> Still | VideoSource:
    if size == 0:
        raise InputError("The file is empty. Copy or export it again.")
    limits.check_bytes(size, limits.MAX_BYTES)
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if is_dicom(head):
            dicom = Dicom(path)
            return Still(dicom.picture, dicom.side) if dicom.is_still else dicom.footage()
        if image_format(head):
            limits.check_bytes(size, limits.MAX_STILL_BYTES)
            with open_image(file, limits.MAX_STILL_PIXELS):
                return Still(partial(_decode, path))
    return Video(path, [Span(0, size)])


def _decode(path: Path) -> Picture:
    with path.open("rb") as file:
        return decode_image(file, limits.MAX_STILL_PIXELS)
