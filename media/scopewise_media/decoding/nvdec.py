"""Decodes on an NVIDIA GPU where that works, and goes on in software where it doesn't."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing

import av
from av.codec.hwaccel import HWAccel, hwdevices_available

from scopewise_media.decoding.sampling import FrameLoss, LazyFrame
from scopewise_schemas.errors import InputError

logger = logging.getLogger(__name__)

_CODECS = ("h264", "hevc", "vp9", "mpeg2video")
_FAILURES = (av.FFmpegError, InputError, OSError, RuntimeError)
"""PyAV raises `RuntimeError` if no stream suits the device. Software meets a real fault again."""


def accelerator(codec_name: str) -> HWAccel | None:
    """Return PyAV's settings for NVDEC, unless the codec or PyAV's build rules it out."""
    if codec_name not in _CODECS or "cuda" not in hwdevices_available():
        return None
    # PyAV's own fallback is silent, so the result could not say which decoder ran.
    return HWAccel("cuda", allow_software_fallback=False)


def with_fallback(
    on_gpu: Generator[LazyFrame | FrameLoss, None, None],
    in_software: Iterator[LazyFrame | FrameLoss],
) -> Iterator[LazyFrame | FrameLoss]:
    """Yield the GPU's frames up to its first failure or loss, and software's frames from there.

    A failing GPU looks like damage, so only software may report any.
    """
    reached_s, is_whole = None, False
    with closing(on_gpu):
        try:
            for event in on_gpu:
                if isinstance(event, FrameLoss):
                    break
                reached_s = max(event.time_s, reached_s or 0)
                yield event
            else:
                is_whole = reached_s is not None
        except _FAILURES as error:
            logger.info("NVDEC failed with %s, so software decodes", type(error).__name__)
    if not is_whole:
        yield from in_software if reached_s is None else _after(reached_s, in_software)


def _after(
    time_s: float, events: Iterator[LazyFrame | FrameLoss]
) -> Iterator[LazyFrame | FrameLoss]:
    """Yield the frames after a time, with any loss that lies directly before them."""
    unsent: list[LazyFrame | FrameLoss] = []
    for event in events:
        if isinstance(event, FrameLoss):
            unsent = [event]
        elif event.time_s <= time_s:
            unsent = []
        else:
            unsent.append(event)
            break
    yield from unsent
    yield from events
