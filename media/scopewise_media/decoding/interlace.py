"""Frames woven from two fields that were taken at different moments."""

from fractions import Fraction

import av
import cv2
from av.filter import Graph
from av.video.reformatter import Interpolation, VideoReformatter

_COMB_RATIO = 1.15
_FAINTEST_COMB = 1.0

FIELD_ORDERS = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}
"""FFmpeg's interlaced `AVFieldOrder`s, by the field that it shows first."""


def is_combed(frame: av.VideoFrame, reformatter: VideoReformatter) -> bool:
    """Capture cards often store interlaced video as progressive.

    In a true picture, a row is more like the next row than like the one after that.
    """
    if frame.height < 3:
        return False
    rows = reformatter.reformat(
        frame, max(frame.width // 4, 1), format="gray", interpolation=Interpolation.POINT, threads=1
    ).to_ndarray()
    next_row, row_after = (cv2.mean(cv2.absdiff(rows[:-n], rows[n:]))[0] for n in (1, 2))
    return next_row > max(_COMB_RATIO * row_after, _FAINTEST_COMB)


def deinterlace(frame: av.VideoFrame, before: av.VideoFrame | None, parity: str) -> av.VideoFrame:
    """The first field at full height. Where nothing moved since `before`, no detail is lost."""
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
