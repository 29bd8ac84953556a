"""Spares the decoder the frames that are neither sampled nor predicted from."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from av.video.codeccontext import VideoCodecContext

from scopewise_media.decoding.packets import Packet
from scopewise_media.decoding.shots import Loss

_CODECS = {"h264"}
"""In HEVC, a frame that is marked as no reference may still be one for a higher temporal layer."""
_MOST_REORDERED = 16


def skipping(
    codec: VideoCodecContext,
    packets: Iterable["Packet | Loss"],
    share_a_slot: Callable[[int, int], bool],
) -> Iterator["Packet | Loss"]:
    """Passes every packet on. Before each, it tells the decoder whether the frame is needed.

    A frame is spare once two others are known: an earlier one in its slot, which is sampled in
    its stead, and a later one, which shows where the recording ends.
    """
    stamps: deque[int] = deque(maxlen=_MOST_REORDERED)
    for packet in packets:
        is_spare = False
        if isinstance(packet, Loss):
            stamps.clear()
        elif codec.name in _CODECS and (stamp := packet.pts) is not None:
            before = max((other for other in stamps if other < stamp), default=None)
            is_spare = before is not None and stamp < max(stamps) and share_a_slot(before, stamp)
            stamps.append(stamp)
            # While it skips, the decoder keeps quiet about a frame that it can't begin.
            is_spare &= not packet.is_keyframe
        codec.skip_frame = "NONREF" if is_spare else "DEFAULT"
        yield packet
