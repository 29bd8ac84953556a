"""Opens a file as a still or a video, going by its content and never by its name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from scopewise_media import limits
from scopewise_media.decoding import jpeg
from scopewise_media.decoding.byte_ranges import ByteRange, read_at
from scopewise_media.decoding.dicom import DicomFile, is_dicom
from scopewise_media.decoding.identity import Identity
from scopewise_media.decoding.images import decode_image, image_format, open_image
from scopewise_media.decoding.sampling import VideoSource
from scopewise_media.decoding.video import VideoFile
from scopewise_media.frame import Picture
from scopewise_media.shortage import raise_if_shortage, reporting_shortage
from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError

_HEAD_BYTES = 132
_OPENING_BYTES = 2**24
"""This much of a file holds the first few frames of Motion JPEG, even in 4K."""


class Still(NamedTuple):
    """Holds a single picture, which is decoded when `load` is called."""

    load: Callable[[bool], Picture]
    """It is told whether to reduce a very large picture."""
    side: Side | None = None
    """It is the patient's side, if the file states one."""


def open_file(path: Path) -> Still | VideoSource:
    """Open a still or a video, and check its header against the limits."""
    return open_with_identity(path)[0]


@reporting_shortage()
def open_with_identity(path: Path) -> tuple[Still | VideoSource, Identity]:
    try:
        if not path.is_file():
            raise InputError("The file does not exist, or is a folder. Check its path.")
        return _open(path, path.stat().st_size)
    except OSError as error:
        raise_if_shortage(error)
        raise InputError(f"The file can't be read: {error.strerror}. Check its path.") from None


def _open(path: Path, size: int) -> tuple[Still | VideoSource, Identity]:
    if size == 0:
        raise InputError("The file is empty. Copy or export it again.")
    limits.check_bytes(size, limits.MAX_BYTES)
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if is_dicom(head):
            dicom = DicomFile(path)
            content = Still(dicom.picture, dicom.side) if dicom.is_still else dicom.video_source()
            return content, dicom.identity
        if image_format(head) and not _is_motion_jpeg(file, head):
            limits.check_bytes(size, limits.MAX_STILL_BYTES)
            with open_image(file, limits.MAX_STILL_PIXELS):
                return Still(partial(_decode, path)), Identity()
    return VideoFile(path, [ByteRange(0, size)]), Identity()


def _is_motion_jpeg(file: BinaryIO, head: bytes) -> bool:
    is_jpeg = head.startswith(jpeg.START_OF_IMAGE)
    return is_jpeg and jpeg.is_motion_jpeg(read_at(file, 0, _OPENING_BYTES))


def _decode(path: Path, reduce: bool) -> Picture:
    with path.open("rb") as file:
        return decode_image(file, limits.MAX_STILL_PIXELS, reduce=reduce)
