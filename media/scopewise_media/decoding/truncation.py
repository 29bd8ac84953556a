"""Checks from a container's own structure whether its file is cut short or broken.

FFmpeg takes an early end for an ordinary one and skips damage in silence, so each container's
outer structure is read here.
"""

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO
from uuid import UUID

from scopewise_media.decoding import jpeg
from scopewise_media.decoding.byte_ranges import read_at

_ASF_FILE_PROPERTIES = UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
_ASF_PACKET = b"\x82\x00\x00"
_EBML_SEGMENT, _EBML_CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_EBML_BLOCKS = (b"\xa3", b"\xa0")
_TRANSPORT_PACKETS = re.compile(rb"G.{187}G.{187}G|G.{191}G.{191}G|G.{203}G.{203}G", re.DOTALL)
_LONGEST_AVI_HEADER = 2**24
_LONGEST_PES_PACKET = 6 + 0xFFFF
_MOST_PADDING = 2**20


def mp4_boxes(file: BinaryIO, size: int) -> Iterator[tuple[bytes, int]]:
    """Yield the type and the end of each top-level box."""
    end = 0
    while len(header := read_at(file, end, 16)) >= 8:
        length, kind = struct.unpack_from(">I4s", header)
        if length == 1:
            length = int.from_bytes(header[8:])
        end = end + length if length >= 8 else size
        yield kind, end
        if end >= size:
            return


def mp4_is_fragmented(file: BinaryIO, size: int) -> bool:
    return any(kind == b"moof" for kind, _ in mp4_boxes(file, size))


def mp4_is_cut(file: BinaryIO, size: int) -> bool:
    """Check for a cut. Bytes that a device appends hide no frames unless fragments may follow."""
    kinds = set()
    for kind, end in mp4_boxes(file, size):
        kinds.add(kind)
        if b"mfra" not in kinds and b"moof" in kinds and not kind.isalnum():
            return True
        if kind in (b"moof", b"mdat") and end > size:
            return True
        if kind == b"moof" and end == size:
            return True
    return False


def _ebml_elements(file: BinaryIO, size: int, *, enter: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield the id and the end of each element, as far as they make sense."""
    end = 0
    while end < size:
        header = read_at(file, end, 16).ljust(16, b"\x01")
        id_length = 9 - header[0].bit_length()
        size_length = 9 - header[id_length].bit_length()
        if id_length > 4 or size_length > 8:
            return
        element, unknown = header[:id_length], (1 << 7 * size_length) - 1
        length = int.from_bytes(header[id_length : id_length + size_length]) & unknown
        # A live recorder states no length for a segment or cluster: step into those.
        end += id_length + size_length + (0 if length == unknown or element == enter else length)
        yield element, end


def matroska_is_cut(file: BinaryIO, size: int) -> bool:
    return any(
        end > size and element in (_EBML_SEGMENT, _EBML_CLUSTER, *_EBML_BLOCKS)
        for element, end in _ebml_elements(file, size, enter=b"")
    )


def matroska_start_is_lost(file: BinaryIO, first_packet: int) -> bool:
    """Return whether the first packet that FFmpeg found lies outside the first cluster."""
    for element, end in _ebml_elements(file, first_packet, enter=_EBML_SEGMENT):
        if element == _EBML_CLUSTER:
            return first_packet - end > 256
    return True


def avi_is_cut(file: BinaryIO, size: int) -> bool:
    end = 0
    while (header := read_at(file, end, 8)).startswith(b"RIFF"):
        length = int.from_bytes(header[4:], "little")
        if length == 0xFFFFFFFF:  # Written to a pipe, so no length is stated.
            return False
        if length == 0:  # The recorder never came back to fill it in.
            return True
        end += 8 + length
    return end > size


def avi_start_is_lost(file: BinaryIO, first_packet: int) -> bool:
    """Return whether the list of frames fails to open with a chunk's name."""
    head = read_at(file, 0, min(first_packet, _LONGEST_AVI_HEADER))
    return not re.search(rb"movi[\w ]{4}", head)


def asf_is_cut(file: BinaryIO, size: int) -> bool:
    return int.from_bytes(_asf_properties(file)[24:32], "little") > size


def asf_is_broken(file: BinaryIO, start: int, end: int) -> bool:
    """Check the packets, which have one size and from nearly all writers the same first bytes."""
    if start == end or read_at(file, start, 3) != _ASF_PACKET:
        return False
    stride = int.from_bytes(_asf_properties(file)[76:80], "little") or end
    return any(read_at(file, place, 3) != _ASF_PACKET for place in range(start, end + 1, stride))


def _asf_properties(file: BinaryIO) -> bytes:
    return read_at(file, 0, 1 << 16).partition(_ASF_FILE_PROPERTIES)[2]


def flv_is_cut(file: BinaryIO, size: int) -> bool:
    """Return whether the last tag is incomplete. Each tag is followed by its own length."""
    length = int.from_bytes(read_at(file, size - 4, 4))
    if length > size - 4:
        return True
    return int.from_bytes(read_at(file, size - 3 - length, 3)) + 11 != length


def motion_jpeg_is_cut(file: BinaryIO, size: int) -> bool:
    return not jpeg.is_finished(read_at(file, max(0, size - _MOST_PADDING), _MOST_PADDING))


def transport_stream_is_cut(file: BinaryIO, size: int) -> bool:
    """Check the last packets: 188 bytes, after a 4-byte time code or before 16 of parity."""
    return not any(
        read_at(file, max(0, size - last - 2 * stride), 3 * stride)[::stride] == b"\x47" * 3
        for last, stride in ((188, 188), (188, 192), (204, 204))
    )


def transport_stream_is_broken(file: BinaryIO, start: int, end: int) -> bool:
    """Check whether bytes that gave no frame are damage. Stuffing comes in packets too."""
    places = range(start, end - 1024, max(1024, (end - start) // 16))
    return not all(_TRANSPORT_PACKETS.search(read_at(file, place, 1024)) for place in places)


def program_stream_is_cut(file: BinaryIO, size: int) -> bool:
    """Check for a cut. A whole stream has a packet followed only by zeros or the end code."""
    tail = read_at(file, max(0, size - 2 * _LONGEST_PES_PACKET), 2 * _LONGEST_PES_PACKET)
    content = len(tail.rstrip(b"\0"))
    return not any(
        content <= packet.end() + int.from_bytes(packet[1]) <= len(tail)
        for packet in re.finditer(rb"\x00\x00\x01[\xbb-\xff](..)", tail, re.DOTALL)
    ) and not tail[:content].endswith(b"\x00\x00\x01\xb9")
