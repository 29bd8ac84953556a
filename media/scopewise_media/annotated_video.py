"""Copies a video's pictures into an MP4 file, with outlines on them and a band of text below.

Frames pass through one at a time. Nothing but their pixels and times is taken from the source.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image, ImageDraw, ImageFont

from scopewise_media.decoding.sampling import FrameSampler, VideoSource
from scopewise_media.drawing import Colour, timestamp
from scopewise_media.frame import Picture, resize, thumbnail
from scopewise_media.outlines import draw_outlines
from scopewise_media.shortage import raise_if_shortage
from scopewise_media.withholding import placeholder
from scopewise_schemas.errors import InputError
from scopewise_schemas.results import Lesion

MAX_FPS = 30
LONGEST_SIDE = 1280
"""This includes the band."""
LEAST_WIDTH = 320
"""A narrower picture gets black margins, so that the text stays legible."""

State = Literal["calm", "alarm", "not_assessed"]

_PLATE, _WHITE, _GREY = (16, 16, 20), (255, 255, 255), (200, 204, 210)
STATE_COLOURS: dict[State, tuple[Colour, Colour]] = {
    "calm": (_PLATE, _GREY),
    "alarm": ((214, 0, 28), _WHITE),
    "not_assessed": (_GREY, _PLATE),
}
"""These are the status line's background and text. They differ in brightness, not only in hue."""

_LEAST_DECODED_SIDE = 1080
_LONGEST_FREEZE_S, _FIRST_REPEAT_S, _REPEAT_S = 2.0, 0.2, 1.0
_TICKS_A_SECOND = 90_000
_BT709 = 1
"""FFmpeg has this number for BT.709's matrix, primaries and curve alike."""
# Without B-frames, uneven times and the last frame's length come through as they are.
_X264 = {"preset": "superfast", "crf": "23", "bf": "0", "threads": "1"}
_X264_FOR_TRAINING = _X264 | {"crf": "16"}


class Annotation(NamedTuple):
    """Holds what is drawn on the frame at one time."""

    state: State
    text: str
    lesions: Sequence[Lesion] = ()


Annotator = Callable[[float], Annotation]
"""This gives the annotation for a time, in seconds from the start."""


class _TimedPicture(NamedTuple):
    time_s: float
    length_s: float
    picture: Picture
    taken_s: float
    """A picture that is repeated through a gap is older than its time."""


def write_annotated_video(
    source: VideoSource,
    target: Path,
    annotate: Annotator,
    notice: Sequence[str],
    is_withheld: Callable[[float], bool] = lambda time_s: False,
) -> None:
    """Write H.264 that a browser plays as it loads. Every frame has the lines of `notice`."""
    first = _first(frames := _timed_pictures(source))
    height, width = first.picture.shape[:2]
    layout = _Layout(width, height, notice)

    def draw(one: _TimedPicture) -> _TimedPicture:
        picture, annotation = one.picture, annotate(one.time_s)
        if is_withheld(one.time_s) or is_withheld(one.taken_s):
            picture, annotation = layout.placeholder, annotation._replace(lesions=())
        return one._replace(picture=layout.draw(picture, one.time_s, annotation))

    drawn = map(draw, chain([first], frames))
    with _unnamed_errors():
        for _ in _encode(drawn, target, layout.width, layout.height, first.length_s, _X264):
            pass


def write_blanked_video(
    source: VideoSource, target: Path, fps: float, is_withheld: Callable[[float], bool]
) -> Iterator[None]:
    """Copy a video at its own size and this rate, with black for each withheld frame.

    It pauses after each frame, so that the caller can give way or give up.
    """
    frames = (
        _TimedPicture(time_s, max(lazy_frame.end_s - time_s, 1 / fps), picture, time_s)
        for time_s, picture, lazy_frame in FrameSampler(source, fps)
    )
    first = _first(frames)
    height, width = map(_even, first.picture.shape[:2])
    black = np.zeros((height, width, 3), np.uint8)
    blanked = (
        one._replace(
            picture=black if is_withheld(one.time_s) else resize(one.picture, width, height)
        )
        for one in chain([first], frames)
    )
    with _unnamed_errors():
        yield from _encode(blanked, target, width, height, first.length_s, _X264_FOR_TRAINING)


def _first(frames: Iterator[_TimedPicture]) -> _TimedPicture:
    if (first := next(frames, None)) is None:
        raise InputError("The video holds no frame that can be decoded.")
    return first


@contextmanager
def _unnamed_errors() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise_if_shortage(error)
        if isinstance(error, OSError):  # PyAV's own errors name the file.
            raise OSError(error.errno, error.strerror) from None
        raise


def _timed_pictures(source: VideoSource) -> Iterator[_TimedPicture]:
    """Yield the frames at their own times, and repeat the one before a gap in the recording.

    A player would else hold that frame through the gap, with its time and its answer.
    """
    last = None
    for time_s, picture, lazy_frame in FrameSampler(source, MAX_FPS, _LEAST_DECODED_SIDE):
        if last and time_s - last.time_s > _LONGEST_FREEZE_S:
            repeats_s = np.arange(last.time_s + _FIRST_REPEAT_S, time_s - 1 / MAX_FPS, _REPEAT_S)
            for repeat_s in repeats_s.tolist():
                yield _TimedPicture(repeat_s, _REPEAT_S, last.picture, last.time_s)
        last = _TimedPicture(time_s, max(lazy_frame.end_s - time_s, 1 / MAX_FPS), picture, time_s)
        yield last


def _encode(
    frames: Iterator[_TimedPicture],
    target: Path,
    width: int,
    height: int,
    period_s: float,
    options: dict[str, str],
) -> Iterator[None]:
    """Write the frames, and pause after each."""
    tick, to_yuv, length = Fraction(1, _TICKS_A_SECOND), VideoReformatter(), 0
    with av.open(str(target.absolute()), "w", "mp4", {"movflags": "+faststart"}) as container:
        rate = 1 / Fraction(period_s).limit_denominator(_TICKS_A_SECOND)
        stream = container.add_stream("libx264", rate, options)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base = stream.time_base = tick
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = ColorRange.MPEG

        def write(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = length  # Only the last one's counts.
                container.mux(packet)

        for time_s, length_s, picture, _ in frames:
            frame = to_yuv.reformat(
                av.VideoFrame.from_ndarray(picture, "rgb24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            frame.pts, frame.time_base = round(time_s * _TICKS_A_SECOND), tick
            length = round(length_s * _TICKS_A_SECOND)
            write(frame)
            yield
        write(None)


class _Layout:
    """Places each picture above a status line and the notice, on a canvas of one even size."""

    def __init__(self, width: int, height: int, notice: Sequence[str]) -> None:
        scale = min(LONGEST_SIDE / max(width, height), 1)
        self._text_size = size = max(round(scale * width / 56), 12)
        self._status_height, line_height = 2 * round(1.2 * size), 2 * round(0.65 * size)
        band_height = self._status_height + len(notice) * line_height + 2 * (size // 4)
        scale = min(scale, (LONGEST_SIDE - band_height) / height)
        self.width = max(_even(scale * width), LEAST_WIDTH)
        self._picture_height = _even(scale * height)
        self.height = self._picture_height + band_height

        self._font = ImageFont.load_default(round(1.35 * size))
        blank = Image.new("RGB", (self.width, self.height))
        pen, top = ImageDraw.Draw(blank), self._picture_height + self._status_height + size // 4
        pen.rectangle((0, self._picture_height, *blank.size), _PLATE)
        for number, line in enumerate(notice):
            font = _fitted(ImageFont.load_default(size), line, self.width - size)
            pen.text((size / 2, top + (number + 0.5) * line_height), line, _GREY, font, "lm")
        self._blank = np.array(blank)
        self.placeholder = placeholder(self.width, self._picture_height)

    def draw(self, picture: Picture, time_s: float, annotation: Annotation) -> Picture:
        canvas, picture = self._blank.copy(), self._scaled(picture)
        if annotation.lesions:
            picture = draw_outlines(picture, annotation.lesions)
        height, width = picture.shape[:2]
        top, left = (self._picture_height - height) // 2, (self.width - width) // 2
        canvas[top : top + height, left : left + width] = picture
        status = slice(self._picture_height, self._picture_height + self._status_height)
        canvas[status] = self._status_line(time_s, annotation)
        return canvas

    def _scaled(self, picture: Picture) -> Picture:
        """Fit a picture to its room. A video's size and shape may change as it goes."""
        height, width = picture.shape[:2]
        scale = min(self.width / width, self._picture_height / height)
        size = min(_even(scale * width), self.width), _even(scale * height)
        return picture if size == (width, height) else thumbnail(picture, *size)

    def _status_line(self, time_s: float, annotation: Annotation) -> Picture:
        background, ink = STATE_COLOURS[annotation.state]
        line = Image.new("RGB", (self.width, self._status_height), background)
        pen, margin, middle = ImageDraw.Draw(line), self._text_size / 2, self._status_height / 2
        clock = timestamp(time_s, tenths=True)
        pen.text((self.width - margin, middle), clock, ink, self._font, "rm")
        room = self.width - 3 * margin - self._font.getlength(clock)
        font = _fitted(self._font, annotation.text, room)
        pen.text((margin, middle), annotation.text, ink, font, "lm")
        return np.asarray(line)


_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def _fitted(font: _Font, text: str, room: float) -> _Font:
    """Return the font, or a smaller one if the text would be cut off."""
    length = font.getlength(text)
    if length <= room or not isinstance(font, ImageFont.FreeTypeFont):
        return font
    return ImageFont.load_default(max(int(0.95 * font.size * room / length), 1))


def _even(length: float) -> int:
    """Round to an even number, which H.264 needs for colour at half the resolution."""
    return max(2 * round(length / 2), 2)
