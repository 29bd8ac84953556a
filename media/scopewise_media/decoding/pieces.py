"""Cuts an H.264 or HEVC stream's packets into pieces, at keyframes where a decoder can start.

A container's keyframe flag is not enough, so the packets' NAL units are read (annex B and ISO/IEC
14496-15). Pictures that follow an H.264 keyframe may refer to earlier ones unless it is an IDR
picture, and a parameter set may have come with any earlier packet.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from av.video.codeccontext import VideoCodecContext

from scopewise_media.decoding.packets import Packet
from scopewise_media.decoding.sampling import FrameLoss

FIRST_PIECE_PACKETS = 50
LONGEST_PIECE_PACKETS = 400
"""A piece ends at the first entry point after so many packets. The number doubles from the first
to the longest: short recordings still get several, and long ones lose little at each cut."""
_ENOUGH_BYTES = 16 * 2**20
_MOST_BYTES, _MOST_PACKETS = 64 * 2**20, 4000
"""A piece ends here even without an entry point, so that the memory stays bounded."""
_MOST_PARAMETER_SETS = 32
_START_CODE = b"\0\0\1"


class _Syntax(NamedTuple):
    """Says how to read one codec's NAL units."""

    type_shift: int
    type_mask: int
    entry_types: Container[int]
    parameter_types: Container[int]
    length_size_at: int
    """This byte of the container's configuration record holds the size of a unit's length."""


_SYNTAXES = {
    "h264": _Syntax(0, 0x1F, {5}, {7, 8}, 4),
    # No picture that is shown after one of HEVC's random access points refers to any before it.
    "hevc": _Syntax(1, 0x3F, range(16, 22), {32, 33, 34}, 21),
}


@dataclass
class Piece:
    """Holds consecutive packets, and the losses among them."""

    is_independent: bool
    """A new decoder can start at its first packet."""
    packets: list["Packet | FrameLoss"] = field(default_factory=list)
    size: int = 0


def can_cut(codec: VideoCodecContext) -> bool:
    # FFmpeg decodes 4:4:4 by the version of x264, which only the first packet names.
    return codec.name in _SYNTAXES and "4:4:4" not in (codec.profile or "")


def cut_into_pieces(
    packets: Iterable["Packet | FrameLoss"], codec: VideoCodecContext
) -> Iterator[Piece]:
    entry_points = _EntryPoints(codec)
    piece, enough = Piece(is_independent=False), FIRST_PIECE_PACKETS
    for packet in packets:
        is_entry = not isinstance(packet, FrameLoss) and entry_points.observe(packet)
        count = len(piece.packets)
        is_due = is_entry and (count >= enough or piece.size >= _ENOUGH_BYTES)
        if is_due or count >= _MOST_PACKETS or piece.size >= _MOST_BYTES:
            yield piece
            piece, enough = Piece(is_entry), min(2 * enough, LONGEST_PIECE_PACKETS)
        piece.packets.append(packet)
        piece.size += 0 if isinstance(packet, FrameLoss) else packet.size
    yield piece


class _EntryPoints:
    """Follows the parameter sets that a stream has sent, to tell where a decoder can start."""

    def __init__(self, codec: VideoCodecContext) -> None:
        self._syntax, self._header = _SYNTAXES[codec.name], codec.extradata or b""
        place = self._syntax.length_size_at
        has_lengths = len(self._header) > place and not self._header.startswith(
            (_START_CODE, b"\0" + _START_CODE)
        )
        self._length_size = (self._header[place] & 3) + 1 if has_lengths else 0
        self._parameter_sets: set[bytes] = set()
        self._is_known = True

    def observe(self, packet: Packet) -> bool:
        """Note the next packet, and return whether a new decoder can start at it."""
        self._is_known &= len(self._parameter_sets) <= _MOST_PARAMETER_SETS
        self._is_known &= not packet.has_sidedata("new_extradata")
        if not self._is_known:
            return False
        syntax, own_sets, is_entry = self._syntax, set(), False
        for unit in filter(None, self._units(bytes(packet))):
            kind = unit[0] >> syntax.type_shift & syntax.type_mask
            is_entry |= kind in syntax.entry_types
            if kind in syntax.parameter_types:
                own_sets.add(unit.rstrip(b"\0"))
        self._parameter_sets |= own_sets
        if not (is_entry and packet.is_keyframe):
            return False
        sent = self._parameter_sets
        return sent == own_sets or all(one in self._header for one in sent)

    def _units(self, data: bytes) -> Iterator[bytes]:
        if not self._length_size:
            yield from data.split(_START_CODE)[1:]
            return
        end = 0
        while (start := end + self._length_size) < len(data):
            if not (length := int.from_bytes(data[end:start])):
                return  # Only padding or damage follows.
            end = start + length
            yield data[start:end]
