"""Finds the tags of ordinary pictures and videos, where a camera or a recorder may put a name."""

import re
import struct
from collections.abc import Iterator
from mmap import mmap
from typing import BinaryIO

from PIL import ExifTags, Image

from scopewise_media.decoding.byte_ranges import read_at
from scopewise_service.reviews.deidentify.edits import Edit

_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_END_OF_IMAGE, _START_OF_SCAN = 0xD9, 0xDA
_JPEG_TAGS = {*range(0xE0, 0xF0), 0xFE}
_JPEG_COLOURS = (b"JFIF\0", b"AVI1", b"ICC_PROFILE\0", b"Adobe", b"SPIFF\0", b"mrfx")
"""The segments that begin so tell how to decode the picture."""
_PNG_KEPT = {
    *(b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"pHYs"),
    *(b"cHRM", b"gAMA", b"iCCP", b"sBIT", b"sRGB", b"cICP"),
}
_MP4_FIRST = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_MP4_TAG_LISTS = (b"udta", b"meta", b"ilst")
_MP4_KEPT_TAGS = (b"hdlr", b"\xa9too")
"""These name the kind of list and the encoder."""
_MATROSKA, _SEGMENT, _INFO, _CLUSTER = 0x1A45DFA3, 0x18538067, 0x1549A966, 0x1F43B675
_MATROSKA_LISTS = (0x1254C367, 0x1941A469, 0x1043A770)
"""These are the tags, the attachments and the chapters."""
_MATROSKA_VALUES = (0x7BA9, 0x4461, 0x7384, 0x536E)
"""These are the title, the date, the file's name and a track's name."""
_MATROSKA_PARENTS = (_SEGMENT, _INFO, 0x1654AE6B, 0xAE)
_AVI_TAGS = (b"INFO", b"IDIT", b"strn", b"strd", b"exif", b"_PMX")


def jpeg_tags(data: mmap, start: int, end: int) -> Iterator[Edit]:
    """Blank the content of the segments before a picture's first scan."""
    for marker, first, last in _jpeg_segments(data, start, end):
        if marker == _START_OF_SCAN:
            return
        if _is_jpeg_tag(data, marker, first):
            yield Edit(first + 4, last)


def jpeg_edits(data: mmap, orientation: int) -> Iterator[Edit]:
    """Drop all tags but the orientation, and what follows the picture, such as a second one."""
    if orientation != 1:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        content = exif.tobytes()
        yield Edit(2, 2, b"\xff\xe1" + struct.pack(">H", len(content) + 2) + content)
    for marker, first, last in _jpeg_segments(data, 0, len(data)):
        if marker == _END_OF_IMAGE:
            yield Edit(last, len(data), b"")
        elif _is_jpeg_tag(data, marker, first):
            yield Edit(first, last, b"")


def _is_jpeg_tag(data: mmap, marker: int, start: int) -> bool:
    return marker in _JPEG_TAGS and not data[start + 4 : start + 16].startswith(_JPEG_COLOURS)


def _jpeg_segments(data: mmap, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    while found := _JPEG_MARKER.search(data, start, end):
        if (marker := found[0][1]) == _END_OF_IMAGE:
            yield marker, found.start(), found.end()
            return
        length = int.from_bytes(data[found.end() : found.end() + 2])
        if length < 2 or (start := found.end() + length) > end:
            return
        yield marker, found.start(), start


def png_edits(data: mmap) -> Iterator[Edit]:
    start, kind = 8, b""
    while kind != b"IEND" and start + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        end = min(start + 12 + length, len(data))
        if kind not in _PNG_KEPT:
            yield Edit(start, end, b"")
        start = end
    yield Edit(start, len(data), b"")


def video_edits(file: BinaryIO) -> Iterator[Edit]:
    """Blank the tags of MP4, Matroska and AVI. No byte moves, so their indexes stay true."""
    size, head = file.seek(0, 2), read_at(file, 0, 12)
    if head[4:8] in _MP4_FIRST:
        yield from _mp4_edits(file, 0, size, b"")
    elif int.from_bytes(head[:4]) == _MATROSKA:
        yield from _matroska_edits(file, 0, size)
    elif head.startswith(b"RIFF"):
        yield from _avi_edits(file, 0, size)


def _mp4_edits(file: BinaryIO, start: int, end: int, parent: bytes) -> Iterator[Edit]:
    while start + 8 <= end:
        size, kind = struct.unpack(">I4s", read_at(file, start, 8))
        content = start + (16 if size == 1 else 8)
        size = int.from_bytes(read_at(file, start + 8, 8)) if size == 1 else size or end - start
        if not content <= (last := min(start + size, end)):
            return
        if kind in (b"moov", b"trak", b"mdia", *_MP4_TAG_LISTS):
            # ISO gives this box four bytes of version, and QuickTime doesn't.
            has_version = kind == b"meta" and read_at(file, content, 4) == bytes(4)
            yield from _mp4_edits(file, content + 4 * has_version, last, kind)
        elif (
            (parent in _MP4_TAG_LISTS and kind not in _MP4_KEPT_TAGS)
            or kind in (b"free", b"skip", b"XMP_")
            or (kind == b"uuid" and parent != b"trak")  # A track's may say that it is stereo.
        ):
            yield from (Edit(start + 4, start + 8, b"free"), Edit(content, last))
        start = last


def _matroska_edits(file: BinaryIO, start: int, end: int) -> Iterator[Edit]:
    while start + 2 <= end:
        head = read_at(file, start, 16).ljust(16, b"\0")
        id_bytes = 9 - head[0].bit_length()
        size_bytes = 9 - head[id_bytes].bit_length()
        if id_bytes > 4 or size_bytes > 8:
            return
        kind, unknown = int.from_bytes(head[:id_bytes]), 2 ** (7 * size_bytes) - 1
        size = int.from_bytes(head[id_bytes : id_bytes + size_bytes]) & unknown
        content = start + id_bytes + size_bytes
        if kind in _MATROSKA_PARENTS or (kind == _CLUSTER and size == unknown):
            start = content  # Its children follow, and their ids are their own.
            continue
        if (start := content + size) > end:
            return
        if kind in _MATROSKA_VALUES:
            yield Edit(content, start)
        elif kind in _MATROSKA_LISTS and size >= 9:
            void = b"\xec\x01" + (size - 9).to_bytes(7)
            yield from (Edit(content, content + 9, void), Edit(content + 9, start))


def _avi_edits(file: BinaryIO, start: int, end: int) -> Iterator[Edit]:
    while start + 12 <= end:
        kind, size, listed = struct.unpack("<4sI4s", read_at(file, start, 12))
        last = min(start + 8 + size, end)
        if (listed if kind == b"LIST" else kind) in _AVI_TAGS:
            yield from (Edit(start, start + 4, b"JUNK"), Edit(start + 8, last))
        elif kind in (b"RIFF", b"LIST") and listed != b"movi":
            start += 12  # Its children follow.
            continue
        start = last + size % 2
