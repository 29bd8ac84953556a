"""The least decoding that gives a model its picture, for the floor and the peers.

It finds no field of view, fault or damage. Where the server has the faster way, it uses that.
"""

from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np

from scopewise_inference.reader import second_of
from scopewise_media.averaging import area_average
from scopewise_media.decoding.conversion import video_to_rgb
from scopewise_media.frame import Picture

_QUARTER_RGB = cv2.IMREAD_REDUCED_GRAYSCALE_4 | cv2.IMREAD_COLOR_RGB
"""A quarter of 1080p is a JPEG's smallest scale that covers a model's input. In OpenCV's flags,
grey is only the absence of a colour bit."""


def least_decoded(file: bytes, size: int) -> Picture:
    return area_average(cv2.imdecode(np.frombuffer(file, np.uint8), _QUARTER_RGB), size, size)


def sampled_pictures(
    path: Path, start_s: float, end_s: float, fps: float, size: int, threads: int = 1
) -> Iterator[Picture]:
    """Yield a picture for each 1/fps. A frame that nothing refers to is never decoded, so the next
    may be taken in its stead."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.skip_frame, stream.codec_context.thread_count = "NONREF", threads
        stream.thread_type = "AUTO"
        container.seek(int(start_s * av.time_base))
        due, scaler = second_of(start_s * fps), av.video.reformatter.VideoReformatter()
        for frame in container.decode(stream):
            if (slot := second_of(frame.time * fps)) >= second_of(end_s * fps):
                return
            if slot >= due:
                due = slot + 1
                yield area_average(video_to_rgb(frame, scaler, size), size, size)
