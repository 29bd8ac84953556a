"""Reads the outer structure of JPEG and JPEG-LS data (ITU T.81, annex B), without decoding it."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8\xff", b"\xff\xd9"

_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_START_OF_SCAN, _APP2 = 0xDA, 0xE2
_PADDING = b"\0\xff \r\n"
_FRAMES_WITH_FRAMING = 4
"""This many pictures make a video even if a recorder has put bytes of its own between them."""


class FrameHeader(NamedTuple):
    """Holds what the decoder will go by, whatever the file around the data says."""

    precision: int
    rows: int
    columns: int
    components: int


def frame_header(data: bytes, picture: int = 0) -> FrameHeader | None:
    for marker, start, _ in _segments(data, picture):
        if marker in _START_OF_FRAME and start + 6 <= len(data):
            return FrameHeader(*struct.unpack_from(">BHHB", data, start))
    return None


def is_finished(data: bytes) -> bool:
    """Return whether the data ends with its end marker. Decoders make up what a cut has taken."""
    return END_OF_IMAGE in data.rstrip(_PADDING)[-16:]


def is_motion_jpeg(data: bytes) -> bool:
    """Return whether a file's first picture is followed by others of its size.

    A camera's photograph may be followed by a preview, a depth map or a second eye. Those differ in
    size, are listed in a multi-picture segment, or are few and have other bytes before them.
    """
    if any(m == _APP2 and data.startswith(b"MPF\0", start) for m, start, _ in _segments(data, 0)):
        return False
    first, picture = frame_header(data), 0
    for _ in range(_FRAMES_WITH_FRAMING - 1):
        # The search starts at the scan, past any thumbnail with an end marker of its own.
        scan = max((end for *_, end in _segments(data, picture)), default=len(data))
        if (end := data.find(END_OF_IMAGE, scan)) < 0:
            return False
        picture = data.find(START_OF_IMAGE, end)
        if picture < 0 or frame_header(data, picture) != first:
            return False
        if not data[end + len(END_OF_IMAGE) : picture].strip(_PADDING):
            break
    return True


def _segments(data: bytes, picture: int) -> Iterator[tuple[int, int, int]]:
    """Yield each segment's marker, and the start and end of its content, up to the first scan."""
    end = picture + 2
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
