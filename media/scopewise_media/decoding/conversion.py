"""Converts stored pixels to the picture that was meant: upright, progressive, square-pixel RGB."""

import threading
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.filter import Graph
from av.sidedata.sidedata import Type as SideDataType
from av.video.reformatter import (
    ColorPrimaries,
    Colorspace,
    ColorTrc,
    Interpolation,
    VideoReformatter,
)
from numpy.typing import NDArray

from scopewise_media.decoding.halving import halved_rgb
from scopewise_media.decoding.packets import Decoder
from scopewise_media.decoding.sampling import DamageError
from scopewise_media.decoding.stereo import StereoPacking, read_stereo_packing
from scopewise_media.frame import Picture, resize
from scopewise_media.shortage import rule_out_shortage

_UNSPECIFIED_MATRIX = 2
_HDR_CURVES = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_SENSOR_DEPTHS = (8, 10, 12, 14, 16)
# The default path rounds down, which darkens by a level or two and differs between processors.
_EXACT = Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT

MAX_PIXEL_ASPECT = 4
"""No camera's pixels are further from square: a header that says so is wrong."""

_COMB_RATIO = 1.15
_FAINTEST_COMB = 1.0

_FIELD_ORDERS = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}
"""Maps FFmpeg's interlaced `AVFieldOrder`s to the field that it shows first."""


class DisplayMatrix(NamedTuple):
    """Rotates or mirrors a picture: the stored point (x, y) is shown at (ax + cy, bx + dy)."""

    a: float = 1
    b: float = 0
    c: float = 0
    d: float = 1


UPRIGHT = DisplayMatrix()

EXIF_MATRICES = {
    2: DisplayMatrix(-1, 0, 0, 1),
    3: DisplayMatrix(-1, 0, 0, -1),
    4: DisplayMatrix(1, 0, 0, -1),
    5: DisplayMatrix(0, 1, 1, 0),
    6: DisplayMatrix(0, 1, -1, 0),
    7: DisplayMatrix(0, -1, -1, 0),
    8: DisplayMatrix(0, -1, 1, 0),
}


class FrameConverter:
    """Converts one stream's decoded frames to pictures, but only those that are asked for."""

    def __init__(
        self, stream: av.VideoStream, pixel_aspect: float | None, decoder: Decoder | None = None
    ) -> None:
        self._codec = decoder or stream.codec_context
        self._container_aspect = stream.sample_aspect_ratio or pixel_aspect
        self._container_parity = _FIELD_ORDERS.get(stream.codec_context.field_order)
        self._codec_aspect = 1.0
        self._matrix = UPRIGHT
        self.packing: StereoPacking | None = None
        """It is set if the latest frame is 3D, and only its left eye is shown."""
        self._previous: av.VideoFrame | None = None
        self._to_rgb, self._to_rows = VideoReformatter(), VideoReformatter()
        self._converting = threading.Lock()
        """Any thread may ask for a picture again, and a reformatter serves one at a time."""
        self.needs_every_frame = False
        """It is set once interlacing is met, since deinterlacing needs the frame before."""

    def defer(self, frame: av.VideoFrame) -> Callable[[int | None], Picture]:
        """Note a frame's metadata, and return a function that does its costly conversion."""
        matrix, stereo = display_data(frame)
        # A matrix inside the bit stream comes with keyframes only, and holds until the next.
        if matrix:
            self._matrix = read_display_matrix(matrix)
        # A packing inside the bit stream holds only until the next keyframe.
        if stereo:
            self.packing = read_stereo_packing(stereo)
        elif frame.key_frame:
            self.packing = None
        # At a change of resolution, the decoder is a few frames ahead of its output.
        if (frame.width, frame.height) == (self._codec.width, self._codec.height):
            self._codec_aspect = float(self._codec.sample_aspect_ratio or 1)
        aspect = float(self._container_aspect or self._codec_aspect)
        before, self._previous = self._previous, frame
        return partial(self._convert, frame, before, aspect, self._matrix, self.packing)

    def is_interlaced(self, frame: av.VideoFrame, reformatter: VideoReformatter) -> bool:
        """Return whether converting this frame needs the one before. Any thread may ask."""
        is_flagged = frame.interlaced_frame or self._container_parity is not None
        return is_flagged or is_combed(frame, reformatter)

    def note_loss(self) -> None:
        """Forget the latest frame, which is too old to help deinterlace the next."""
        self._previous = None

    def _convert(
        self,
        frame: av.VideoFrame,
        before: av.VideoFrame | None,
        aspect: float,
        turn: DisplayMatrix,
        packing: StereoPacking | None,
        least_side: int | None,
    ) -> Picture:
        if not frame.width:  # Its pixels were dropped, since an earlier frame stood for its slot.
            raise DamageError("The frame has no pixels.")
        if packing and least_side:
            least_side *= 2
        try:
            with self._converting:
                picture = video_to_rgb(self._progressive(frame, before), self._to_rgb, least_side)
        except av.FFmpegError as error:
            rule_out_shortage(error, frame.width * frame.height)
            raise DamageError("The frame's colours can't be converted.") from None
        if packing:
            picture, aspect = packing.left_eye(picture, aspect)
        return turn_upright(square_pixels(picture, aspect), turn)

    def _progressive(self, frame: av.VideoFrame, before: av.VideoFrame | None) -> av.VideoFrame:
        if not self.is_interlaced(frame, self._to_rows):
            return frame
        self.needs_every_frame = True
        parity = "auto" if frame.interlaced_frame else self._container_parity
        return deinterlace(frame, before, parity or "tff")


def display_data(frame: av.VideoFrame) -> tuple[bytes, bytes]:
    """Return a frame's display matrix and its 3D packing. Each is empty if it states none."""
    side_data = frame.side_data
    matrix, stereo = map(side_data.get, (SideDataType.DISPLAYMATRIX, SideDataType.STEREO3D))
    return bytes(matrix or b""), bytes(stereo or b"")


# Colour


def video_to_rgb(
    frame: av.VideoFrame, reformatter: VideoReformatter, least_side: int | None = None
) -> Picture:
    """Convert a frame to RGB, halving it for as long as its sides stay `least_side` or longer."""
    width, height = frame.width, frame.height
    while least_side and min(width, height) >= 2 * least_side:
        width, height = width // 2, height // 2
    has_alpha = any(component.is_alpha for component in frame.format.components)
    is_hdr = frame.color_trc in _HDR_CURVES
    matrix = _assumed_matrix(frame)
    if not is_hdr and (halved := halved_rgb(frame, width, height, matrix)) is not None:
        return halved
    converted = reformatter.reformat(
        frame,
        width,
        height,
        format="rgba" if has_alpha else "rgb24",
        src_colorspace=matrix,
        dst_color_trc=ColorTrc.BT709 if is_hdr else None,
        dst_color_primaries=ColorPrimaries.BT709 if is_hdr else None,
        interpolation=_EXACT
        | (Interpolation.AREA if width < frame.width else Interpolation.BILINEAR),
        threads=1,
    )
    return to_rgb(np.array(converted.to_ndarray(), np.uint8))


def _assumed_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """Return the matrix that players assume for untagged video: BT.709 if it is HD, else BT.601."""
    if frame.colorspace != _UNSPECIFIED_MATRIX or frame.format.is_rgb:
        return None
    short_side, long_side = sorted((frame.width, frame.height))
    return Colorspace.ITU709 if long_side >= 1280 or short_side >= 720 else Colorspace.ITU601


def to_rgb(pixels: NDArray[np.uint8]) -> Picture:
    """Convert grey, RGB or RGBA to RGB. Transparency becomes black, like a scope's border."""
    if pixels.ndim == 2:
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB), np.uint8)
    if pixels.shape[2] == 4:
        return np.array(cv2.cvtColor(pixels, cv2.COLOR_RGBA2mRGBA)[..., :3], np.uint8)
    return pixels


def to_eight_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale samples to 8 bits.

    Sensors put 10, 12 or 14 bits into 16 without saying so: the brightest sample tells."""
    if samples.dtype == np.uint8:
        return samples
    darkest, brightest = float(samples.min()), float(samples.max())
    if samples.dtype.kind == "f" or darkest < 0 or brightest >= 2**16:
        black, white = darkest, brightest
    else:
        black, white = 0, next(2**bits - 1 for bits in _SENSOR_DEPTHS if brightest < 2**bits)
    scaled = np.subtract(samples, black, dtype=np.float32)
    scaled *= 255 / ((white - black) or 1)
    return np.asarray(np.rint(scaled, out=scaled), np.uint8)


# Geometry


def read_display_matrix(matrix: bytes) -> DisplayMatrix:
    """Parse a display matrix without its scale, which FFmpeg reports as the pixel aspect ratio."""
    axes = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].astype(float)
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    return DisplayMatrix(*(axes / lengths).ravel().tolist()) if np.linalg.det(axes) else UPRIGHT


def square_pixels(picture: Picture, pixel_aspect: float) -> Picture:
    """Resample to square pixels. `pixel_aspect` is a stored pixel's width over its height."""
    if not 1 / MAX_PIXEL_ASPECT <= pixel_aspect <= MAX_PIXEL_ASPECT:
        return picture
    height, width = picture.shape[:2]
    shown_width = max(1, round(width * pixel_aspect))
    return picture if shown_width == width else resize(picture, shown_width, height)


def turn_upright(picture: Picture, turn: DisplayMatrix) -> Picture:
    if turn.b == turn.c == 0:
        return np.ascontiguousarray(picture[:: round(turn.d), :: round(turn.a)])
    if turn.a == turn.d == 0:
        return np.ascontiguousarray(picture.swapaxes(0, 1)[:: round(turn.b), :: round(turn.c)])
    return _turn_obliquely(picture, turn)


def _turn_obliquely(picture: Picture, turn: DisplayMatrix) -> Picture:
    matrix = np.reshape(turn, (2, 2)).T
    size = np.array(picture.shape[1::-1])
    # The cap keeps a long, thin picture from turning into a huge square one.
    canvas = np.minimum(np.ceil(np.abs(matrix) @ size), 2 * np.sqrt(size.prod())).astype(int)
    shift = (canvas - 1) / 2 - matrix @ (size - 1) / 2
    turned = cv2.warpAffine(picture, np.column_stack([matrix, shift]), canvas.tolist())
    return np.asarray(turned, np.uint8)


# Interlacing


def is_combed(frame: av.VideoFrame, reformatter: VideoReformatter) -> bool:
    """Return whether the frame is woven from two fields that were taken at different moments.

    Capture cards often store interlaced video as progressive. In a true picture, a row is more
    like the next row than like the one after that.
    """
    if frame.height < 3:
        return False
    rows = reformatter.reformat(
        frame, max(frame.width // 4, 1), format="gray", interpolation=Interpolation.POINT, threads=1
    ).to_ndarray()
    next_row, row_after = (cv2.mean(cv2.absdiff(rows[:-n], rows[n:]))[0] for n in (1, 2))
    return next_row > max(_COMB_RATIO * row_after, _FAINTEST_COMB)


def deinterlace(frame: av.VideoFrame, before: av.VideoFrame | None, parity: str) -> av.VideoFrame:
    """Return the first field at full height. What has not moved since `before` keeps its detail."""
    graph = Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base or Fraction(1, 1000)),
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    if before and _layout(before) == _layout(frame):
        frames, method = [before, frame], graph.add("yadif", parity=parity)
    else:  # With nothing to compare, yadif would take the frame for still.
        frames, method = [frame], graph.add("estdif", mode="frame", parity=parity)
    graph.link_nodes(source, method, graph.add("buffersink")).configure()
    for pushed in (*frames, None):
        graph.vpush(pushed)
    return [graph.vpull() for _ in frames][-1]


def _layout(frame: av.VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, frame.format.name
