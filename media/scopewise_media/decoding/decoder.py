"""Finds a file's real video among its cover art, thumbnails and previews, and decodes it.

Frames are decoded under a cap on their size, and all that damage has touched is left out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.codeccontext import VideoCodecContext

from scopewise_media import limits
from scopewise_media.decoding.containers import EXPORT_AGAIN, format_of, why_unreadable
from scopewise_media.decoding.packets import Decoder, Packet
from scopewise_media.decoding.sampling import FrameLoss
from scopewise_media.shortage import rule_out_shortage
from scopewise_schemas.errors import InputError, LimitError

_ARTWORK = Disposition.attached_pic | Disposition.timed_thumbnails
_PROBE_PACKETS = 200
_MOST_STREAMS = 8


@dataclass
class CandidateStream:
    """Holds a video stream, and what its opening packets show."""

    stream: av.VideoStream
    packets: int = 0
    start: int | None = None
    """It is the earliest time shown, in ticks."""
    has_decoded: bool = False
    """The size and the rate in the codec context are sure only once a frame has been decoded."""

    def observe(self, packet: "av.Packet[Any]") -> None:
        self.packets += packet.size > 0
        in_decoding_order = format_of(self.stream.container).times_in_decoding_order
        stamp = packet.dts if in_decoding_order else packet.pts
        if stamp is not None and not packet.is_discard:
            self.start = stamp if self.start is None else min(self.start, stamp)
        self.has_decoded = self.has_decoded or _decodes(packet)

    def rank(self) -> tuple[bool, int, bool]:
        frames = self.stream.frames or self.packets
        is_default = bool(self.stream.disposition & Disposition.default)
        return frames > 1, self.stream.width * self.stream.height * frames, is_default


def choose_stream(container: InputContainer, file: BinaryIO) -> CandidateStream:
    """Return the stream that shows the most: its pixels times its frames."""
    videos = _videos(container, file)
    for stream in videos:
        limits.check_pixels(stream.width, stream.height, limits.MAX_PIXELS)
        limit_decoder(stream.codec_context, limits.MAX_PIXELS)
    candidates = {stream.index: CandidateStream(stream) for stream in videos}
    try:
        for packet in islice(container.demux(videos), _PROBE_PACKETS):
            candidates[packet.stream.index].observe(packet)
            if len(videos) == 1 and candidates[packet.stream.index].has_decoded:
                break
    except av.FFmpegError as error:  # Damage is reported when the frames are read.
        rule_out_shortage(error)
    return max(candidates.values(), key=CandidateStream.rank)


def _videos(container: InputContainer, file: BinaryIO) -> list[av.VideoStream]:
    videos = [stream for stream in container.streams.video if not stream.disposition & _ARTWORK]
    if not videos and container.streams.audio:
        raise InputError("The file holds sound but no video. Export it again with its video.")
    if not videos:
        raise InputError(why_unreadable(file))
    # The stubs don't say so, but a stream with no decoder has no codec context.
    videos = [stream for stream in videos if getattr(stream, "codec_context", None)]
    if not videos:
        raise InputError(f"The video's codec is not supported. {EXPORT_AGAIN}")
    if len(videos) > _MOST_STREAMS:
        raise LimitError(
            f"The file has more than {_MOST_STREAMS} videos. Export the scope's alone."
        )
    return videos


def _decodes(packet: Packet) -> bool:
    codec = packet.stream.codec_context
    try:
        frames = codec.decode(packet)
    except av.FFmpegError as error:
        if is_oversized(codec, error):
            raise limits.too_many_pixels(limits.MAX_PIXELS) from None
        _rule_out_shortage(codec, error)
        return False
    limits.check_pixels(codec.width, codec.height, limits.MAX_PIXELS)
    return bool(frames)


def intact_frames(
    codec: Decoder, packets: Iterable["Packet | FrameLoss"]
) -> Iterator[av.VideoFrame | FrameLoss]:
    """Yield the frames that no damage has touched, and a loss where others are left out.

    Frames are predicted from one another, so damage lasts until the next keyframe.
    The frame before a loss goes too: damage often starts inside it, and few decoders notice.
    """
    held: av.VideoFrame | None = None
    broken = False
    for frame in _decode(codec, packets):
        if isinstance(frame, FrameLoss) or frame.is_corrupt:
            _rule_out_shortage(codec)
            held, broken = None, True
            yield FrameLoss()
        elif frame.key_frame or not broken:
            limits.check_pixels(frame.width, frame.height, limits.MAX_PIXELS)
            if held:
                yield held
            held, broken = frame, False
    if held:
        yield held


def _decode(
    codec: Decoder, packets: Iterable["Packet | FrameLoss"]
) -> Iterator[av.VideoFrame | FrameLoss]:
    waiting = was_oversized = False
    for packet in chain(packets, [None]):  # None draws out the last frames.
        if not isinstance(packet, FrameLoss):
            if waiting and not (packet and packet.is_keyframe):
                continue
            try:
                yield from codec.decode(packet)
                waiting = was_oversized = False
                continue
            except av.FFmpegError as error:
                _rule_out_shortage(codec, error)
                # Once may be a damaged frame header. Twice is the video's size.
                if was_oversized and is_oversized(codec, error):
                    break
                was_oversized = is_oversized(codec, error)
        codec.flush_buffers()
        waiting = True
        yield FrameLoss()
    if was_oversized:
        raise limits.too_many_pixels(limits.MAX_PIXELS)


def _rule_out_shortage(codec: Decoder, error: av.FFmpegError | None = None) -> None:
    pixels = codec.width * codec.height
    rule_out_shortage(error, pixels if pixels <= limits.MAX_PIXELS else 0)


def limit_decoder(codec: VideoCodecContext, max_pixels: int) -> None:
    # FFmpeg counts each row's padding too, so the exact limit is checked on the frames.
    codec.options = {"max_pixels": str(max_pixels * 9 // 8)}
    # With threads, decoders report damage late or not at all.
    codec.thread_count = 1


def is_oversized(codec: Decoder, error: av.FFmpegError) -> bool:
    """Return whether the decoder met the cap: it then keeps the size asked for, or sets it to 0."""
    pixels = codec.width * codec.height
    return pixels > limits.MAX_PIXELS or (pixels == 0 and isinstance(error, av.ArgumentError))
