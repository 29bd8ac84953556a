"""Decodes one piece of a video ahead of its turn, in short jobs on borrowed threads."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice, takewhile
from typing import NamedTuple

import av
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import VideoReformatter

from scopewise_media.decoding.conversion import display_data
from scopewise_media.decoding.packets import Packet, SkipFrame, skip_unsampled
from scopewise_media.decoding.pieces import Piece
from scopewise_media.decoding.resources import DecodingResources
from scopewise_media.decoding.sampling import FrameLoss

MOST_WAITING_BYTES = 64 * 2**20
"""A piece's decoding pauses while its frames that wait take this much memory."""
_PACKETS_PER_JOB = 8


class Sampling(NamedTuple):
    """Tells which frames will be needed. The first two go by timestamps."""

    slot_of: Callable[[int], int | None]
    """It returns None until the first frame has fixed the clock."""
    share_a_slot: Callable[[int, int], bool]
    is_interlaced: Callable[[av.VideoFrame, VideoReformatter], bool]


class CodecState(NamedTuple):
    """Holds what a decoder has learned of its stream, beyond what the frames say."""

    width: int
    height: int
    sample_aspect_ratio: Fraction | None
    reorder_depth: int

    @classmethod
    def of(cls, codec: VideoCodecContext) -> "CodecState":
        return cls(codec.width, codec.height, codec.sample_aspect_ratio, codec.reorder_depth)


@dataclass
class DecodedPacket:
    """Holds the frames that came out for one packet, and which it was allowed to skip."""

    skip_frame: SkipFrame
    frames: list[av.VideoFrame]


class PieceDecoder:
    """Decodes a piece for as long as nothing is amiss, and keeps only the pixels that are needed.

    It stops at the first sign of damage or of a change in the stream, and leaves that to its owner.
    """

    def __init__(
        self,
        piece: Piece,
        codec: VideoCodecContext,
        sampling: Sampling,
        resources: DecodingResources,
    ) -> None:
        self.codec, self._sampling, self._resources = codec, sampling, resources
        whole = takewhile(lambda packet: not isinstance(packet, FrameLoss), piece.packets)
        self.packets = [packet for packet in whole if not isinstance(packet, FrameLoss)]
        """These are the piece's packets up to its first loss."""
        self.state: CodecState | None = None
        self._unread = skip_unsampled(codec, self.packets, sampling.share_a_slot)
        self._last_slot = -math.inf
        self._display: object = None
        self._unsampled: tuple[list[av.VideoFrame], int] | None = None
        """It locates the latest frame, unless that is needed for its own sake."""
        self._frame_bytes, self._reformatter = 0, VideoReformatter()

        self._changed = threading.Condition()
        self._decoded: list[DecodedPacket] = []
        self._taken = 0
        self._is_queued = self._has_stopped = False
        self._error: Exception | None = None
        self._queue_job()

    def take(self) -> DecodedPacket | None:
        """Wait for the next packet's frames. It returns None if the decoding stopped before it."""
        with self._changed:
            self._changed.wait_for(lambda: self._taken < len(self._decoded) or self._has_stopped)
            if self._error:
                raise self._error
            if self._taken == len(self._decoded):
                return None
            decoded = self._decoded[self._taken]
            self._decoded[self._taken] = DecodedPacket(decoded.skip_frame, [])
            self._taken += 1
        self._queue_job()
        return decoded

    def history(self, count: int) -> list[tuple[Packet, SkipFrame]]:
        """Return the first packets, each with which frames it was allowed to skip."""
        return [(self.packets[place], self._decoded[place].skip_frame) for place in range(count)]

    def stop(self) -> None:
        with self._changed:
            self._has_stopped = True
            self._changed.notify_all()

    def _queue_job(self) -> None:
        with self._changed:
            if self._is_queued or self._has_stopped or self._is_full():
                return
            self._is_queued = True
        self._resources.submit(self._run_job)

    def _is_full(self) -> bool:
        waiting = self._decoded[self._taken :]
        count = sum(frame.width > 0 for decoded in waiting for frame in decoded.frames)
        return count * self._frame_bytes >= MOST_WAITING_BYTES

    def _run_job(self) -> None:
        try:
            if self._has_stopped:
                return
            self._resources.before_step()
            packets = islice(self._unread, _PACKETS_PER_JOB)
            decoded = list(takewhile(bool, map(self._decode, packets)))
            with self._changed:
                self._decoded += filter(None, decoded)
                self._has_stopped |= len(decoded) < _PACKETS_PER_JOB
                self._is_queued = False
                self._changed.notify_all()
            self._queue_job()
        except Exception as error:
            self._error = error
            self.stop()

    def _decode(self, packet: "Packet | FrameLoss") -> DecodedPacket | None:
        assert not isinstance(packet, FrameLoss)
        try:
            frames, state = self.codec.decode(packet), CodecState.of(self.codec)
            self.state = self.state or state
            if state != self.state or any(one.is_corrupt or one.pts is None for one in frames):
                return None
            for place in range(len(frames)):
                self._free_unneeded(frames, place)
        except av.FFmpegError:
            return None
        return DecodedPacket(self.codec.skip_frame, frames)

    def _free_unneeded(self, frames: list[av.VideoFrame], place: int) -> None:
        """Drop the pixels of the frame before this one, unless it may be needed."""
        frame = frames[place]
        slot, display = self._sampling.slot_of(frame.pts or 0) or 0, display_data(frame)
        is_needed = slot > self._last_slot or frame.key_frame or display != self._display
        self._last_slot, self._display = max(slot, self._last_slot), display
        self._frame_bytes = self._frame_bytes or sum(plane.buffer_size for plane in frame.planes)
        # Deinterlacing a sampled frame takes the one before it too.
        if self._unsampled and not (
            is_needed and self._sampling.is_interlaced(frame, self._reformatter)
        ):
            earlier, earlier_place = self._unsampled
            earlier[earlier_place] = _without_pixels(earlier[earlier_place])
        self._unsampled = None if is_needed else (frames, place)


def _without_pixels(frame: av.VideoFrame) -> av.VideoFrame:
    empty = av.VideoFrame()
    empty.pts, empty.duration = frame.pts, frame.duration
    return empty
