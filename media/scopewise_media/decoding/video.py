"""Reads a video file, or the video inside a DICOM file, as timed frames."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import VideoReformatter

from scopewise_media import limits
from scopewise_media.decoding import containers, nvdec
from scopewise_media.decoding.byte_ranges import ByteRange, open_ranges
from scopewise_media.decoding.conversion import FrameConverter
from scopewise_media.decoding.decoder import choose_stream, intact_frames, limit_decoder
from scopewise_media.decoding.packets import Decoder, Packet, PacketReader, skip_unsampled
from scopewise_media.decoding.parallel import ParallelDecoder
from scopewise_media.decoding.piece_decoder import Sampling
from scopewise_media.decoding.pieces import can_cut
from scopewise_media.decoding.resources import DecodingResources
from scopewise_media.decoding.sampling import FrameLoss, LazyFrame
from scopewise_media.decoding.truncation import mp4_is_fragmented

_ASSUMED_FPS = 25.0
_COARSEST_ROUNDING_S = 0.001
"""A slower clock counts whole frames, and is exact."""


class VideoFile:
    """Reads the video that lies in some ranges of a file, as a `VideoSource`.

    The keywords are what a DICOM wrapper states. The video's own times and aspect come first."""

    is_stereo = False
    resources = DecodingResources()

    def __init__(
        self,
        path: Path,
        ranges: Sequence[ByteRange],
        *,
        period_s: float | None = None,
        pixel_aspect: float | None = None,
        is_cut: bool = False,
    ) -> None:
        self._path, self._ranges, self._pixel_aspect = path, ranges, pixel_aspect
        with open_ranges(path, ranges) as file, containers.open_container(file) as container:
            self._format = containers.format_of(container)
            chosen = choose_stream(container, file)
            self._index, self._start = chosen.stream.index, chosen.start or 0
            self._codec_name = chosen.stream.codec_context.name
            self._can_cut = can_cut(chosen.stream.codec_context)
            self._tick_s = float(chosen.stream.time_base or 1)
            self._read_rate(chosen.stream, period_s)
            self._read_end(container, chosen.stream, file, is_cut)
        self.tick_s = self._tick_s if self._tick_s <= _COARSEST_ROUNDING_S else 0
        self._stamps_are_times = self._format.has_times and not self._format.times_in_decoding_order
        self.decoders: set[str] = set()
        """These gave the frames of the latest pass: "nvdec", "software" or both."""
        self._check_duration()

    def lazy_frames(self, slot_of: Callable[[float], int]) -> Iterator[LazyFrame | FrameLoss]:
        self.decoders = set()
        in_software = self._frames(slot_of)
        if self.resources.use_nvdec and (hwaccel := nvdec.accelerator(self._codec_name)):
            return nvdec.with_fallback(self._frames(slot_of, hwaccel), in_software)
        return in_software

    def _frames(
        self, slot_of: Callable[[float], int], hwaccel: HWAccel | None = None
    ) -> Generator[LazyFrame | FrameLoss, None, None]:
        def slot_of_stamp(stamp: int) -> int | None:
            return None if origin is None else slot_of((stamp - origin) * self._tick_s)

        def share_a_slot(first: int, second: int) -> bool:
            if origin is None or not self._stamps_are_times or converter.needs_every_frame:
                return False
            return slot_of_stamp(first) == slot_of_stamp(second)

        def is_interlaced(frame: av.VideoFrame, reformatter: VideoReformatter) -> bool:
            return converter.is_interlaced(frame, reformatter)

        origin: int | None = None
        sampling = Sampling(slot_of_stamp, share_a_slot, is_interlaced)
        with (
            self._open(hwaccel) as (stream, packets),
            self._decoder(stream, packets, sampling) as (codec, read),
        ):
            converter = FrameConverter(stream, self._pixel_aspect, codec)
            end_s, after_loss = 0.0, False
            for frame in intact_frames(codec, skip_unsampled(codec, read, share_a_slot)):
                if isinstance(frame, FrameLoss):
                    after_loss = True
                    converter.note_loss()
                    yield FrameLoss(self._end_s(packets))
                    continue
                if (stamp := self._stamp(frame)) is not None:
                    if origin is None:
                        first = self._origin(packets) + self._lag(stream)
                        origin = min(stamp, first) if after_loss else stamp
                    time_s = (stamp - origin) * self._tick_s
                elif after_loss and self._format.has_times:
                    continue  # Its time can't be known until a frame states one.
                else:
                    time_s = end_s
                end_s, after_loss = time_s + self._length_s(frame), False
                load = converter.defer(frame)
                self.is_stereo |= converter.packing is not None
                self.decoders.add("nvdec" if hwaccel else "software")
                yield LazyFrame(time_s, end_s, load)

    @contextmanager
    def _decoder(
        self, stream: av.VideoStream, packets: PacketReader, sampling: Sampling
    ) -> Iterator[tuple[Decoder, Iterator["Packet | FrameLoss"]]]:
        """Yield a decoder, and the packets to give it."""
        codec, read = stream.codec_context, self._to_the_end(packets)
        # Without its own time, a frame that is decoded ahead can't be known to be unsampled.
        can_divide = self._can_cut and self._stamps_are_times and not codec.is_hwaccel
        if can_divide and self.resources.threads > 1:
            with closing(
                ParallelDecoder(codec, self._open_codec, sampling, self.resources)
            ) as parallel:
                yield parallel, parallel.read_ahead(read)
        else:
            yield codec, read

    def _open_codec(self) -> VideoCodecContext:
        """Return another decoder. Only a container can give it all of the stream's parameters."""
        with self._open() as (stream, _):
            return stream.codec_context

    @contextmanager
    def _open(
        self, hwaccel: HWAccel | None = None
    ) -> Iterator[tuple[av.VideoStream, PacketReader]]:
        with (
            open_ranges(self._path, self._ranges) as file,
            open_ranges(self._path, self._ranges) as second_handle,
            containers.open_container(file, hwaccel) as container,
        ):
            [stream] = (video for video in container.streams.video if video.index == self._index)
            if hwaccel and not stream.codec_context.is_hwaccel:
                raise RuntimeError("Only another of the file's streams suits the GPU.")
            limit_decoder(stream.codec_context, limits.MAX_PIXELS)
            yield stream, PacketReader(container, stream, second_handle, self._period_s)

    def _read_rate(self, stream: av.VideoStream, period_s: float | None) -> None:
        has_times = self._format.has_times
        rate = stream.guessed_rate if has_times else stream.codec_context.framerate
        rate = rate if self._format.may_state_rate else None
        if period_s and not (rate and has_times):
            self._period_s = period_s
        else:
            self._period_s = 1 / float(rate or _ASSUMED_FPS)
        self.assumed_fps = None if has_times or rate or period_s else _ASSUMED_FPS

    def _read_end(
        self, container: InputContainer, stream: av.VideoStream, file: BinaryIO, is_cut: bool
    ) -> None:
        size = sum(part.size for part in self._ranges)
        self._is_cut = is_cut or self._format.is_cut(file, size)
        demuxer = containers.demuxer_of(container)
        is_fragmented = demuxer == "mov" and mp4_is_fragmented(file, size)
        end_s = containers.stated_end_s(container, stream, self._start, is_fragmented)
        duration_s = round((end_s or 0) - self._start * self._tick_s, 6)
        self.duration_s = duration_s if duration_s > 0 and self._format.has_times else None
        # For these, FFmpeg works the duration out from what is left.
        is_shortened = self._is_cut and (is_fragmented or demuxer == "asf")
        self._stated_end_s = None if is_shortened or self._format.slack_s is None else end_s

    def _check_duration(self) -> None:
        if self._format.is_stream and (self.duration_s or 0) > limits.MAX_DURATION_S:
            # The estimate may span a jump of the clock. Only the packets can tell.
            with self._open() as (_, packets):
                for packet in packets:
                    if not isinstance(packet, FrameLoss) and packet.pts is not None:
                        self.duration_s = (packet.pts - self._start) * self._tick_s
                        limits.check_duration(self.duration_s)
        limits.check_duration(self.duration_s or 0)

    def _to_the_end(self, packets: PacketReader) -> Iterator["Packet | FrameLoss"]:
        yield from packets
        if self._stated_end_s is None:
            stops_early = self._is_cut
        else:
            # A cut that took only the index, after the last frame, loses nothing.
            slack_s = self._period_s / 2 if self._is_cut else self._format.slack_s or 0
            stops_early = self._stated_end_s - packets.reached_s > slack_s
        if stops_early:
            yield FrameLoss()

    def _origin(self, packets: PacketReader) -> int:
        return 0 if packets.start_is_lost else self._start

    def _end_s(self, packets: PacketReader) -> float | None:
        return self._stated_end_s and self._stated_end_s - self._origin(packets) * self._tick_s

    def _stamp(self, frame: av.VideoFrame) -> int | None:
        if not self._format.has_times:
            return None
        return frame.dts if self._format.times_in_decoding_order else frame.pts

    def _lag(self, stream: av.VideoStream) -> int:
        """Return the delay in ticks: with B-frames, a frame gets a later packet's decoding time."""
        frames = stream.codec_context.reorder_depth if self._format.times_in_decoding_order else 0
        return round(frames * self._period_s / self._tick_s)

    def _length_s(self, frame: av.VideoFrame) -> float:
        if self._format.times_in_decoding_order or not self._format.has_times:
            return self._period_s
        return frame.duration * self._tick_s or self._period_s
