"""Reads a DICOM file's wrapped video, series of frames or one picture, without loading it whole.

Encapsulated pixel data (PS3.5, A.4) is parsed here, because pydicom's own parser reads each
fragment whole and gives up on a cut file."""

import logging
import math
import re
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_dataset

from scopewise_media import limits
from scopewise_media.decoding import dicom_pixels
from scopewise_media.decoding.byte_ranges import ByteRange, open_ranges, read_at
from scopewise_media.decoding.conversion import square_pixels
from scopewise_media.decoding.sampling import DamageError, FrameLoss, LazyFrame, VideoSource
from scopewise_media.decoding.video import VideoFile
from scopewise_media.frame import Picture
from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError

# pydicom quotes the values that it dislikes, and they may name the patient.
logging.getLogger("pydicom").disabled = True
logging.getLogger("pydicom").propagate = False
warnings.filterwarnings("ignore", module=r"pydicom\b|scopewise_media\.decoding\.dicom")

_PREAMBLE = 128
_FIRST_ELEMENT = re.compile(rb"[\x02\x08]\x00[\x00-\x18]\x00")
_PIXEL_DATA = (b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10")
_LONGEST_ELEMENT = 2**20
"""Longer elements are not loaded. None that is used here can be."""
_ASSUMED_FPS = 1.0
_EXPORT_AGAIN = "Export it again, uncompressed or as JPEG, JPEG 2000, RLE or H.264."

_ITEM, _DELIMITER = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_ITEM_HEADER = 8
_FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ")
"""These bytes open JPEG and JPEG-LS, a JPEG 2000 code stream, and a JP2 file."""


def is_dicom(head: bytes) -> bool:
    """Return whether a file is DICOM. Old ones have no preamble, and start with group 2 or 8."""
    return head[_PREAMBLE : _PREAMBLE + 4] == b"DICM" or bool(_FIRST_ELEMENT.match(head))


class DicomFile:
    """Reads one DICOM file. A series of frames is its own `VideoSource`."""

    tick_s = 0.0

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, path.stat().st_size
        with path.open("rb") as file, _refusing_damage():
            self._header = _read_header(file)
            self._syntax = self._header.file_meta.TransferSyntaxUID
            self._start, self._vr = _find_pixels(file)
            self._count = max(1, int(self._header.get("NumberOfFrames") or 1))
            self._is_video = self._syntax in uid.MPEGTransferSyntaxes
            self.is_still = self._count == 1 and not self._is_video
            max_pixels = limits.MAX_STILL_PIXELS if self.is_still else limits.MAX_PIXELS
            limits.check_pixels(self._header.Columns, self._header.Rows, max_pixels)
            self._pixel_aspect = _pixel_aspect(self._header)
            self.side = _side(self._header)
            self._read_times()
        if not (self._is_video or dicom_pixels.can_decode(self._syntax)):
            raise InputError(f"The DICOM file's compression is not supported. {_EXPORT_AGAIN}")

    def video_source(self) -> VideoSource:
        if not self._is_video:
            limits.check_duration(self.duration_s or 0)
            return self
        with self._path.open("rb") as file:
            ranges, is_whole = _fragments(file, self._start, self._size)
        return VideoFile(
            self._path,
            ranges[1:],  # The first item is the table of offsets.
            period_s=None if self.assumed_fps else self._period_s,
            pixel_aspect=self._pixel_aspect,
            is_cut=not is_whole,
        )

    def lazy_frames(self, slot_of: Callable[[float], int]) -> Iterator[LazyFrame | FrameLoss]:
        count = 0
        for count, ranges in enumerate(self._frames(), 1):
            yield LazyFrame(
                self._time_s(count - 1), self._time_s(count), partial(self._decode, ranges)
            )
        if count < self._count:
            yield FrameLoss(self.duration_s)

    def picture(self) -> Picture:
        return self._decode(next(self._frames(), []))

    def _frames(self) -> Iterator[list[ByteRange]]:
        if self._syntax.is_encapsulated:
            with self._path.open("rb") as file:
                yield from _encapsulated_frames(file, self._start, self._size, self._count)
            return
        with _refusing_damage():
            size = dicom_pixels.native_frame_bytes(self._header)
            present = min(self._count, (self._size - self._start) // size)
        for index in range(present):
            yield [ByteRange(self._start + index * size, size)]

    def _decode(self, ranges: list[ByteRange], least_side: int | None = None) -> Picture:
        with _refusing_damage():
            if sum(part.size for part in ranges) > dicom_pixels.most_frame_bytes(self._header):
                raise ValueError("frame larger than its pixels")
            with open_ranges(self._path, ranges) as file:
                picture = dicom_pixels.decode(file.read(), self._header, self._vr)
        return square_pixels(picture, self._pixel_aspect or 1)

    def _read_times(self) -> None:
        header = self._header
        steps_ms = header.get("FrameTimeVector", []) if self._count > 1 else []
        listed = steps_ms and self._count <= header["FrameTimeVector"].VM and min(steps_ms) >= 0
        times_ms = accumulate(steps_ms[1 : self._count], initial=0) if listed else []
        self._times_s = [time_ms / 1000 for time_ms in times_ms]
        rate = header.get("CineRate") or header.get("RecommendedDisplayFrameRate")
        if self._times_s and self._times_s[-1] > 0:
            period_s = self._times_s[-1] / (self._count - 1)
        else:
            self._times_s = []
            period_s = float(header.get("FrameTime") or 0) / 1000 or (1 / rate if rate else 0)
        self.assumed_fps = None if 0 < period_s < math.inf else _ASSUMED_FPS
        self._period_s = 1 / _ASSUMED_FPS if self.assumed_fps else period_s
        self.duration_s: float | None = self._time_s(self._count)

    def _time_s(self, index: int) -> float:
        return self._times_s[index] if index < len(self._times_s) else index * self._period_s


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """Replace pydicom's errors, which are of many types and may quote the file, with one."""
    try:
        yield
    except InputError:
        raise
    except Exception:
        raise DamageError(
            f"The DICOM file is damaged, cut short or unusually encoded. {_EXPORT_AGAIN}"
        ) from None


def _read_header(file: BinaryIO) -> Dataset:
    """Read the header, and leave the file at the start of the pixel data element."""
    file.seek(_PREAMBLE + 4 if read_at(file, _PREAMBLE, 4) == b"DICM" else 0)
    meta = read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        # pydicom would inflate it whole, to a size that can't be known beforehand.
        raise InputError(f"Deflated DICOM files are not supported. {_EXPORT_AGAIN}")
    file.seek(0)
    header = dcmread(file, _LONGEST_ELEMENT, stop_before_pixels=True, force=True)
    if "TransferSyntaxUID" not in header.file_meta:
        is_implicit = header.original_encoding[0]
        header.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        )
    return header


def _find_pixels(file: BinaryIO) -> tuple[int, str]:
    """Return where the pixel data's value starts, and its value representation."""
    start = file.tell()
    element = file.read(6)
    if element[:4] not in _PIXEL_DATA:
        raise InputError(
            "The DICOM file holds no picture: it is a report or a directory, or it is cut short. "
            "Send the file that holds the video or the picture."
        )
    is_explicit = element[4:] in (b"OB", b"OW", b"UN")
    return start + (12 if is_explicit else 8), "OW" if element[4:] == b"OW" else "OB"


def _side(header: Dataset) -> Side | None:
    """Return the picture's laterality, or else its series'. "Both" and "unpaired" give None."""
    stated = header.get("ImageLaterality") or header.get("Laterality") or ""
    return {"L": Side.LEFT, "R": Side.RIGHT}.get(str(stated).strip().upper())


def _pixel_aspect(header: Dataset) -> float | None:
    for keyword in ("PixelAspectRatio", "PixelSpacing", "ImagerPixelSpacing"):
        if keyword in header and header[keyword].VM == 2 and all(header[keyword].value):
            height, width = header[keyword].value
            return float(width / height)
    return None


def _fragments(file: BinaryIO, start: int, end: int) -> tuple[list[ByteRange], bool]:
    """Return the items from `start` on, and whether they run unbroken up to the delimiter."""
    ranges = list(_items(file, start, end))
    return ranges, bool(ranges) and read_at(file, sum(ranges[-1]), 4) == _DELIMITER


def _encapsulated_frames(
    file: BinaryIO, start: int, end: int, count: int
) -> Iterator[list[ByteRange]]:
    """Yield each frame's fragments. With a table of offsets, frames after damage are found too."""
    table = next(_items(file, start, end), None)
    if table is None:
        return
    first = table.start + table.size
    if count == 1:
        yield list(_items(file, first, end))
    elif table.size == 4 * count:
        offsets = struct.unpack(f"<{count}I", read_at(file, *table))
        for offset, following in pairwise((*offsets, end)):
            yield list(_items(file, first + offset, min(end, first + following)))
    else:
        yield from _group(file, list(_items(file, first, end)), count)


def _items(file: BinaryIO, position: int, end: int) -> Iterator[ByteRange]:
    while position + _ITEM_HEADER <= end:
        tag, size = struct.unpack("<4sI", read_at(file, position, _ITEM_HEADER))
        if tag != _ITEM:
            return
        position += _ITEM_HEADER
        yield ByteRange(position, min(size, end - position))
        position += size


def _group(file: BinaryIO, ranges: list[ByteRange], count: int) -> Iterator[list[ByteRange]]:
    starts = list(range(len(ranges)))
    if len(ranges) != count:
        # RLE has no mark at a frame's start, but always one fragment for each frame.
        marked = [i for i in starts if read_at(file, ranges[i].start, 8).startswith(_FRAME_STARTS)]
        starts = marked or starts
    for first, following in pairwise([*starts, len(ranges)][: count + 1]):
        yield ranges[first:following]
