"""Reads a DICOM file's wrapped video, series of frames or one picture, without loading it whole.

Encapsulated pixel data (PS3.5, A.4) is parsed here, because pydicom's own parser reads each
fragment whole and gives up on a cut file."""

import math
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, uid

from scopewise_media import limits
from scopewise_media.decoding import dicom_codecs, dicom_header, dicom_pixels
from scopewise_media.decoding.byte_ranges import ByteRange, open_ranges, read_at
from scopewise_media.decoding.conversion import square_pixels
from scopewise_media.decoding.dicom_header import PREAMBLE, InflatingReader
from scopewise_media.decoding.identity import read_identity
from scopewise_media.decoding.reduction import reduction_factor
from scopewise_media.decoding.sampling import DamageError, FrameLoss, LazyFrame, VideoSource
from scopewise_media.decoding.video import VideoFile
from scopewise_media.frame import Picture
from scopewise_media.shortage import rule_out_shortage
from scopewise_schemas.errors import InputError

_FIRST_ELEMENT = re.compile(rb"[\x02\x08]\x00[\x00-\x18]\x00")
_ASSUMED_FPS = 1.0
_EXPORT_AGAIN = "Export it again, uncompressed or as JPEG, JPEG 2000, RLE or H.264."
_DAMAGED_HEADER = "The DICOM file's header is damaged or incomplete. Copy or export it again."
_DAMAGED_PIXELS = f"The DICOM file is damaged, cut short or unusually encoded. {_EXPORT_AGAIN}"

_ITEM, _DELIMITER = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_ITEM_HEADER = 8
_FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ")
"""These bytes open JPEG and JPEG-LS, a JPEG 2000 code stream, and a JP2 file."""


def is_dicom(head: bytes) -> bool:
    """Return whether a file is DICOM. Old ones have no preamble, and start with group 2 or 8."""
    return head[PREAMBLE : PREAMBLE + 4] == b"DICM" or bool(_FIRST_ELEMENT.match(head))


class DicomFile:
    """Reads one DICOM file. A series of frames is its own `VideoSource`."""

    tick_s = 0.0
    is_stereo = False

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, path.stat().st_size
        with path.open("rb") as file, _refusing_damage(_DAMAGED_HEADER):
            self._header, pixels = dicom_header.read_header(file)
            if pixels is None:
                raise InputError(_why_no_picture(self._header))
            dicom_header.check_is_for_presentation(self._header)
            self._pixels, self._start = pixels, pixels.start
            self._syntax = self._header.file_meta.TransferSyntaxUID
            self._count = max(1, int(self._header.get("NumberOfFrames") or 1))
            self._is_video = self._syntax in uid.MPEGTransferSyntaxes
            self.is_still = self._count == 1 and not self._is_video
            max_pixels = limits.MAX_STILL_PIXELS if self.is_still else limits.MAX_PIXELS
            limits.check_pixels(self._header.Columns, self._header.Rows, max_pixels)
            self._pixel_aspect = dicom_header.pixel_aspect(self._header)
            self.side = dicom_header.side(self._header)
            self.identity = read_identity(self._header)
            self._read_times()
        if not (self._is_video or dicom_codecs.can_decode(self._syntax)):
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
        for count, read in enumerate(self._frames(), 1):
            load = partial(self._decode, read, count - 1)
            yield LazyFrame(self._time_s(count - 1), self._time_s(count), load)
        if count < self._count:
            yield FrameLoss(self.duration_s)

    def picture(self, reduce: bool) -> Picture:
        factor = reduction_factor(self._header.Columns, self._header.Rows) if reduce else 1
        for read in self._frames():
            return self._decode(read, 0, factor=factor)
        raise DamageError("The DICOM file is cut short, in its picture. Copy or export it again.")

    def _frames(self) -> Iterator[Callable[[], bytes]]:
        """Yield, for each frame that is there, a function that returns its stored bytes."""
        if self._syntax.is_encapsulated:
            with self._path.open("rb") as file:
                for ranges in _encapsulated_frames(file, self._start, self._size, self._count):
                    yield partial(self._read, ranges)
            return
        size = self._native_frame_bytes()
        if self._syntax.is_deflated:
            limits.check_bytes(size * self._count, limits.MAX_BYTES)
            with self._path.open("rb") as file:
                inflated = InflatingReader(file)
                inflated.read(self._start)
                for _ in range(self._count):
                    if len(data := inflated.read(size)) < size:
                        return
                    yield partial(bytes, data)
            return
        # In big-endian words, the last of an odd number of bytes comes after the padding.
        padding = size % 2 if self._count == 1 else 0
        for index in range(min(self._count, (self._size - self._start) // size)):
            yield partial(self._read, [ByteRange(self._start + index * size, size + padding)])

    def _native_frame_bytes(self) -> int:
        with _refusing_damage(_DAMAGED_HEADER):
            bits = dicom_codecs.native_frame_bits(self._header)
        if not 0 < bits <= 8 * dicom_codecs.most_frame_bytes(self._header):
            raise DamageError(_DAMAGED_HEADER)
        if bits % 8 and self._count > 1:
            raise InputError(f"The DICOM file's one-bit frames are not supported. {_EXPORT_AGAIN}")
        return math.ceil(bits / 8)

    def _read(self, ranges: list[ByteRange]) -> bytes:
        if sum(part.size for part in ranges) > dicom_codecs.most_frame_bytes(self._header):
            raise ValueError("frame larger than its pixels")
        with open_ranges(self._path, ranges) as file:
            return file.read()

    def _decode(
        self, read: Callable[[], bytes], index: int, least_side: int | None = None, factor: int = 1
    ) -> Picture:
        with _refusing_damage(_DAMAGED_PIXELS, self._header.Columns * self._header.Rows):
            samples = dicom_codecs.decompress(read(), self._header, self._pixels, factor)
            picture = dicom_pixels.display(samples, self._header, index)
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
def _refusing_damage(message: str, pixels: int = 0) -> Iterator[None]:
    """Replace pydicom's errors, which are of many types and may quote the file, with one."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        rule_out_shortage(error, pixels)
        raise DamageError(message) from None


def _why_no_picture(header: Dataset) -> str:
    if "Rows" in header:
        return (
            "The DICOM file holds no picture, though it describes one: it is cut short, or its "
            "pixels were removed. Copy or export it again."
        )
    return (
        "The DICOM file holds no picture: it is a report or a directory, or it is cut short. "
        "Send the file that holds the video or the picture."
    )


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
