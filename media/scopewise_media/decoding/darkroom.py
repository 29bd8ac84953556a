"""Decoded video frames to upright RGB pictures, made only for the frames that are sampled."""

from collections.abc import Callable
from functools import partial

import av
from av.sidedata.sidedata import Type as SideDataType
from av.video.reformatter import VideoReformatter

from scopewise_media.decoding import geometry
from scopewise_media.decoding.colour import video_to_rgb
from scopewise_media.decoding.interlace import FIELD_ORDERS, deinterlace, is_combed
from scopewise_media.decoding.shots import DamageError
from scopewise_media.frame import Picture


class Darkroom:
    def __init__(self, stream: av.VideoStream, pixel_aspect: float | None) -> None:
        self._codec = stream.codec_context
        self._container_aspect = stream.sample_aspect_ratio or pixel_aspect
        self._container_parity = FIELD_ORDERS.get(self._codec.field_order)
        self._codec_aspect = 1.0
        self._turn = geometry.UPRIGHT
        self._before: av.VideoFrame | None = None
        self._to_rgb, self._to_rows = VideoReformatter(), VideoReformatter()
        self.needs_every_frame = False
        """Once fields have been met, since each is completed from the frame before it."""

    def admit(self, frame: av.VideoFrame) -> Callable[[int | None], Picture]:
        """Note what every frame says, and put off the costly work."""
        # A matrix inside the bit stream comes with keyframes only, and holds until the next.
        if matrix := frame.side_data.get(SideDataType.DISPLAYMATRIX):
            self._turn = geometry.read_display_matrix(bytes(matrix))
        # At a change of resolution, the decoder is a few frames ahead of its output.
        if (frame.width, frame.height) == (self._codec.width, self._codec.height):
            self._codec_aspect = float(self._codec.sample_aspect_ratio or 1)
        aspect = float(self._container_aspect or self._codec_aspect)
        before, self._before = self._before, frame
        return partial(self._develop, frame, before, aspect, self._turn)

    def _develop(
        self,
        frame: av.VideoFrame,
        before: av.VideoFrame | None,
        aspect: float,
        turn: geometry.Turn,
        least_side: int | None,
    ) -> Picture:
        try:
            picture = video_to_rgb(self._progressive(frame, before), self._to_rgb, least_side)
        except av.FFmpegError:
            raise DamageError("The frame's colours can't be converted.") from None
        return geometry.turn_upright(geometry.square_pixels(picture, aspect), turn)

    def _progressive(self, frame: av.VideoFrame, before: av.VideoFrame | None) -> av.VideoFrame:
        parity = "auto" if frame.interlaced_frame else self._container_parity
        if parity is None and not is_combed(frame, self._to_rows):
            return frame
        self.needs_every_frame = True
        return deinterlace(frame, before, parity or "tff")
