"""Reads a video stream's packets on a clock that never jumps, and marks where some are lost.

It also spares the decoder the frames that are neither sampled nor predicted from.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import chain, repeat
from typing import BinaryIO, Literal, Protocol, TypeAlias

import av
from av.container import InputContainer

from scopewise_media.decoding.containers import demuxer_of, format_of
from scopewise_media.decoding.sampling import FrameLoss
from scopewise_media.shortage import rule_out_shortage

Packet: TypeAlias = "av.Packet[av.VideoStream]"
SkipFrame = Literal["NONE", "DEFAULT", "NONREF", "BIDIR", "NONINTRA", "NONKEY", "ALL"]
"""This tells a decoder which frames it may leave out."""

_CLOCK_JUMP_S = 10
"""A longer step is a new clock and not a pause, as the ffmpeg program also takes it."""
_GAP_PERIODS = 1.75
_LOOKAHEAD = 2
"""FFmpeg's mark of corruption can come this many packets before the fault itself."""
_STREAM_SUSPICION = 32
"""A stream need not time every packet, so a gap may show only this many after the damage."""
_DEMUX_RETRIES = 100

_SKIPPING_CODECS = {"h264"}
"""In HEVC, a frame that is marked as no reference may still be one for a higher temporal layer."""
_MOST_REORDERED = 16


class Decoder(Protocol):
    """Lists what reading a video needs of a codec context."""

    skip_frame: SkipFrame

    @property
    def name(self) -> str: ...
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def sample_aspect_ratio(self) -> Fraction | None: ...
    def decode(self, packet: "Packet | None") -> list[av.VideoFrame]: ...
    def flush_buffers(self) -> None: ...


class PacketReader:
    """Yields a stream's retimed packets, and a loss wherever some are missing.

    A gap in time is a loss only beside a sign of damage: a whole recording may hold a frame.
    `file` is a second handle on the container's bytes.
    """

    def __init__(
        self, container: InputContainer, stream: av.VideoStream, file: BinaryIO, period_s: float
    ) -> None:
        self._container, self._stream, self._file = container, stream, file
        self._format = format_of(container)
        self._tick_s = float(stream.time_base or 1)
        self._period = period_s / self._tick_s
        self._shift = 0
        self._latest: int | None = None
        self._suspicion = 0
        self.start_is_lost = False
        self.reached_s = 0.0
        """The streams that the stated duration covers have been read up to this time."""

    def __iter__(self) -> Iterator["Packet | FrameLoss"]:
        ahead: deque[tuple[Packet, bool]] = deque()
        for arrival in chain(self._video_packets(), repeat(None, _LOOKAHEAD)):
            if arrival:
                ahead.append(arrival)
            if len(ahead) > (_LOOKAHEAD if arrival else 0):
                packet, after_skip = ahead.popleft()
                # Joining two whole transport streams also leaves the mark, before a keyframe.
                joint = self._format.is_stream and any(later.is_keyframe for later, _ in ahead)
                if self._retime(packet, after_skip):
                    yield FrameLoss()
                yield FrameLoss() if packet.is_corrupt and not joint else packet

    def _video_packets(self) -> Iterator[tuple[Packet, bool]]:
        """Yield each packet, and whether bytes that may have held frames were skipped before it."""
        last: int | None = None
        read = 0
        for count, packet in enumerate(self._demux()):
            stamp = packet.dts if self._format.times_in_decoding_order else packet.pts
            is_video = packet.stream_index == self._stream.index
            if stamp is not None and (is_video or self._format.duration_covers_sound):
                end = (stamp + (packet.duration or 0)) * packet.time_base
                self.reached_s = max(self.reached_s, float(end) + self._shift * self._tick_s)
            if count == 0:
                self.start_is_lost = self._format.start_is_lost(self._file, packet.pos or 0)
            if is_video:
                yield packet, last is not None and self._skipped(last, packet, read)
                if packet.pos is not None:
                    last, read = packet.pos, 0
            read += packet.size

    def _skipped(self, last: int, packet: Packet, read: int) -> bool:
        if packet.pos is None or packet.pos - last - read <= self._format.slack_bytes:
            return False
        return self._format.is_broken(self._file, last, packet.pos)

    def _demux(self) -> Iterator[Packet]:
        failures = 0
        while failures < _DEMUX_RETRIES:
            try:
                for packet in self._container.demux():
                    if packet.size:
                        failures = 0
                        yield packet  # type: ignore[misc]
                return
            except av.FFmpegError as error:
                rule_out_shortage(error)
                failures += 1
                self._suspicion = _STREAM_SUSPICION

    def _retime(self, packet: Packet, after_skip: bool) -> bool:
        """Put the packet on the steady clock, and say whether frames were lost before it."""
        if after_skip or packet.is_corrupt:
            self._suspicion = _STREAM_SUSPICION if self._format.is_stream else 1 + _LOOKAHEAD
        suspect, self._suspicion = self._suspicion > 0, self._suspicion - 1
        stamp = packet.pts if packet.dts is None else packet.dts
        if stamp is None or not self._format.has_times:
            return False
        is_first = self._latest is None
        recounted = (after_skip or is_first) and self._recount(packet, stamp)
        latest = stamp + self._shift if self._latest is None else self._latest
        step = stamp + self._shift - latest
        # A new clock starts with a keyframe, and with no bytes skipped.
        is_loss = suspect and step > 0 and (after_skip or not packet.is_keyframe)
        if self._is_jump(step) and not is_loss:
            self._shift += round(self._period) - step
            step = round(self._period)
        self._latest = latest + max(step, 0)
        packet.pts = None if packet.pts is None else packet.pts + self._shift
        packet.dts = None if packet.dts is None else packet.dts + self._shift
        is_gap = suspect and step > _GAP_PERIODS * self._period
        return is_gap or recounted or (is_first and self.start_is_lost)

    def _is_jump(self, step: int) -> bool:
        longest = max(_CLOCK_JUMP_S / self._tick_s, 4 * self._period)
        return self._format.is_stream and not -4 * self._period < step < longest

    def _recount(self, packet: Packet, stamp: int) -> bool:
        """Correct AVI's only clock, a count of frames, which falls behind if some are skipped."""
        if demuxer_of(self._container) != "avi":
            return False
        entries, header = self._stream.index_entries, (packet.pos or 0) - 8
        place = bisect_left(entries, header, key=lambda entry: entry.pos)
        if place == len(entries) or entries[place].pos != header:
            return False
        behind = max(0, entries[place].timestamp - stamp - self._shift)
        self._shift += behind
        return behind > 0


def skip_unsampled(
    codec: Decoder,
    packets: Iterable["Packet | FrameLoss"],
    share_a_slot: Callable[[int, int], bool],
) -> Iterator["Packet | FrameLoss"]:
    """Yield every packet, and before each, tell the decoder whether the frame is needed.

    A frame is spare once two others are known: an earlier one in its slot, which is sampled in
    its stead, and a later one, which shows where the recording ends.
    """
    stamps: deque[int] = deque(maxlen=_MOST_REORDERED)
    for packet in packets:
        is_spare = False
        if isinstance(packet, FrameLoss):
            stamps.clear()
        elif codec.name in _SKIPPING_CODECS and (stamp := packet.pts) is not None:
            before = max((other for other in stamps if other < stamp), default=None)
            is_spare = before is not None and stamp < max(stamps) and share_a_slot(before, stamp)
            stamps.append(stamp)
            # While it skips, the decoder keeps quiet about a frame that it can't begin.
            is_spare &= not packet.is_keyframe
        codec.skip_frame = "NONREF" if is_spare else "DEFAULT"
        yield packet
