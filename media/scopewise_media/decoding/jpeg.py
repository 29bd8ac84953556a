"""Reads the outer structure of JPEG and JPEG-LS data (ITU T.81, annex B), without decoding it."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8\xff", b"\xff\xd9"

_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_START_OF_SCAN = 0xDA
_PADDING = b"\0\xff \r\n"


class FrameHeader(NamedTuple):
    """Holds what the decoder will go by, whatever the file around the data says."""

    precision: int
    rows: int
    columns: int
    components: int


def frame_header(data: bytes) -> FrameHeader | None:
    for marker, start, _ in _segments(data):
        if marker in _START_OF_FRAME and start + 6 <= len(data):
            return FrameHeader(*struct.unpack_from(">BHHB", data, start))
    return None


def is_finished(data: bytes) -> bool:
    """Return whether the data ends with its end marker. Decoders make up what a cut has taken."""
    return END_OF_IMAGE in data.rstrip(_PADDING)[-16:]


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield each segment's marker, and the start and end of its content, up to the first scan."""
    end = 2
    # Decoders skip stray bytes between segments, and so does this.
    while 0 <= (place := data.find(b"\xff", end)) <= len(data) - 4:
        marker = data[place + 1]
        if marker in (0, 1, 0xFF) or 0xD0 <= marker <= 0xD9:  # These have no length.
            end = place + 1
            continue
        end = place + 2 + int.from_bytes(data[place + 2 : place + 4])
        yield marker, place + 4, end
        if marker == _START_OF_SCAN:
            return
