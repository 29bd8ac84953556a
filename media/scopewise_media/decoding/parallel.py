"""Decodes a video's pieces side by side, and gives the very frames and errors of one pass.

The packets are read once, in order. One decoder is the current one, and does what a single pass
would. Later pieces are decoded ahead by others. The current decoder runs on into the next piece
until it gives the same frame as that piece's decoder, for the same packet. From there, the frames
that were decoded ahead are used. Should anything be amiss later in the piece, it is decoded again
up to that packet, so that damage is always met by a decoder that is in the state of a single pass.
"""

import errno
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import av
from av.video.codeccontext import VideoCodecContext

from scopewise_media.decoding.conversion import display_data
from scopewise_media.decoding.packets import Packet
from scopewise_media.decoding.piece_decoder import CodecState, PieceDecoder, Sampling
from scopewise_media.decoding.pieces import Piece, cut_into_pieces
from scopewise_media.decoding.resources import DecodingResources
from scopewise_media.decoding.sampling import FrameLoss

MOST_PIECES = 8
"""More decoders would only wait, for the one thread that crops and checks their frames."""
_LONGEST_OVERLAP = 32
"""Two decoders that don't agree within this many packets never will."""


@dataclass
class _ReadPiece:
    piece: Piece
    decoder: PieceDecoder | None = None


class ParallelDecoder:
    """Acts as one codec context, for the packets that `read_ahead` yields, each in its turn."""

    def __init__(
        self,
        codec: VideoCodecContext,
        open_codec: Callable[[], VideoCodecContext],
        sampling: Sampling,
        resources: DecodingResources,
    ) -> None:
        self._open_codec, self._sampling, self._resources = open_codec, sampling, resources
        self.name, self.skip_frame = codec.name, codec.skip_frame
        self._codec: VideoCodecContext | None = codec
        """It is the current decoder, or None while frames that were decoded ahead are used."""
        self._idle_codecs: list[VideoCodecContext] = []
        self._pieces: deque[_ReadPiece] = deque()
        self._ahead: PieceDecoder | None = None
        """It has decoded the current piece, and has been given just what one pass would be."""
        self._place = 0
        """This many of the current piece's packets have been decoded."""
        self._note_state(codec)

    def read_ahead(self, packets: Iterable["Packet | FrameLoss"]) -> Iterator["Packet | FrameLoss"]:
        pieces = map(_ReadPiece, cut_into_pieces(packets, self._current_codec()))
        most = min(self._resources.threads, MOST_PIECES)
        while True:
            self._pieces += islice(pieces, most - len(self._pieces))
            if not self._pieces:
                return
            self._ahead, self._place = self._pieces[0].decoder, 0
            for packet in self._pieces[0].piece.packets:
                self._start_later_pieces()
                yield packet
            self._current_codec()
            self._stop_ahead()
            self._pieces.popleft()

    def decode(self, packet: "Packet | None") -> list[av.VideoFrame]:
        ahead = self._ahead.take() if self._ahead else None
        if ahead is None or ahead.skip_frame != self.skip_frame:
            codec = self._current_codec()
            self._stop_ahead()
            return self._decode_now(codec, packet)
        self._place += 1
        if self._codec is None:
            return ahead.frames
        frames = self._decode_now(self._codec, packet)
        if self._agrees(self._codec, frames, ahead.frames):
            self._codec.flush_buffers()
            self._idle_codecs.append(self._codec)
            self._codec = None
        elif self._place >= _LONGEST_OVERLAP:
            self._stop_ahead()
        return frames

    def flush_buffers(self) -> None:
        self._current_codec().flush_buffers()
        self._stop_ahead()

    def close(self) -> None:
        for read in self._pieces:
            if read.decoder:
                read.decoder.stop()
        self._pieces.clear()
        self._ahead = None

    def _start_later_pieces(self) -> None:
        for read in islice(self._pieces, 1, None):
            is_due = read.piece.is_independent and read.decoder is None
            if is_due and self._sampling.slot_of(0) is not None:
                codec = self._idle_codec()
                read.decoder = PieceDecoder(read.piece, codec, self._sampling, self._resources)

    def _agrees(
        self, codec: VideoCodecContext, frames: list[av.VideoFrame], ahead: list[av.VideoFrame]
    ) -> bool:
        if not (ahead and self._ahead and self._ahead.state == CodecState.of(codec)):
            return False
        return list(map(_traits, frames[-len(ahead) :])) == list(map(_traits, ahead))

    def _current_codec(self) -> VideoCodecContext:
        """Return a decoder in the state that one pass would have left it in by now."""
        if self._codec is not None:
            return self._codec
        assert self._ahead
        self._ahead.stop()
        if self._place == len(self._ahead.packets):
            self._codec = self._ahead.codec
            return self._codec
        codec = self._idle_codec()
        for packet, skip_frame in self._ahead.history(self._place):
            self._resources.before_step()
            codec.skip_frame = skip_frame
            try:
                codec.decode(packet)
            except av.FFmpegError:
                # These packets have been decoded once, so the fault is not in them.
                raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM)) from None
        self._codec = codec
        return codec

    def _stop_ahead(self) -> None:
        if self._ahead:
            self._ahead.stop()
        self._ahead = None

    def _idle_codec(self) -> VideoCodecContext:
        return self._idle_codecs.pop() if self._idle_codecs else self._open_codec()

    def _decode_now(self, codec: VideoCodecContext, packet: "Packet | None") -> list[av.VideoFrame]:
        codec.skip_frame = self.skip_frame
        try:
            return codec.decode(packet)
        finally:
            self._note_state(codec)

    def _note_state(self, codec: VideoCodecContext) -> None:
        self.width, self.height, self.sample_aspect_ratio, _ = CodecState.of(codec)


def _traits(frame: av.VideoFrame) -> tuple[object, ...]:
    """Return all that a decoder could have carried over to a frame from before its keyframe."""
    if not frame.width:
        return ()
    colours = frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries
    flags = frame.key_frame, frame.is_corrupt, frame.interlaced_frame
    return frame.pts, frame.duration, frame.format.name, colours, flags, display_data(frame)
